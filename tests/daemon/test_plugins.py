"""A user's plugins in the daemon. Those that raise are among the faults."""

from scheduler.sandbox import manifests as m
from tests.support.daemon import SAMPLE_PLUGINS, bound, pending, profile, reaches, until


async def test_refreshed_data_wakes_a_pod_and_a_pre_bind_step_holds_only_its_own(admin, berth, audit):
    await admin.create_all([m.node("n1"), m.node("n2")])
    daemon = await berth(config={"profiles": [profile("OpenNodes", "Approval")]}, args=SAMPLE_PLUGINS)

    # Its ConfigMap is missing, so each refresh fails, and yet is tried again.
    await reaches(daemon, "berth_plugin_errors_total", 2, plugin="OpenNodes", extension_point="Refresh")
    await pending(admin, pod := await admin.create(m.pod("a", annotations={"needs-open": ""})), "2 node(s) were closed")
    await admin.create(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "open-nodes"}, "data": {"n2": ""}}
    )
    assert await bound(admin, pod) == "n2"

    held = await admin.create(m.pod("held", annotations={"needs-approval": ""}))

    async def asked_for():
        return (await admin.get(held))["metadata"]["annotations"].get("asked-for")

    node = await until(asked_for)
    await bound(admin, await admin.create(m.pod("free")))
    assert "nodeName" not in (await admin.get(held))["spec"]
    await admin.patch(m.node(node), {"metadata": {"labels": {"approved": "yes"}}})
    assert await bound(admin, held) == node
    await audit.passes()
