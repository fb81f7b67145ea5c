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


async def test_required_data_holds_only_its_profile_and_readiness_says_why(admin, berth, proxy):
    config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "labels": {"census": ""}}}
    await admin.create_all([node := m.node("n1"), config_map])
    denied = proxy.on("GET", "/configmaps$").answer(403)
    profiles = [profile("Census"), profile(name="plain")]
    daemon = berth.start(kubeconfig=proxy.kubeconfig, config={"profiles": profiles}, args=SAMPLE_PLUGINS)

    await pending(admin, pod := await admin.create(m.pod("a")), "waiting for the data of Census")
    await bound(admin, await admin.create(m.pod("b", scheduler="plain")))
    status, text = await daemon.get("/readyz")
    assert (status, "Census" in text, "403" in text) == (503, True, True)

    denied.release()
    await bound(admin, pod)
    await daemon.ready()
    await reaches(daemon, "sample_config_maps", selector="census")

    async def written():
        return (await admin.get(node))["status"]["nodeInfo"]["machineID"] == "1"

    await until(written)
