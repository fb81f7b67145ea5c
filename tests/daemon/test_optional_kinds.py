"""A kind that comes and goes while the daemon runs, and a PreBind on it that is undone."""

from pathlib import Path

from scheduler.model.resource import Permission, Resource
from scheduler.sandbox import manifests as m
from tests.support.accounts import account_token, grant
from tests.support.daemon import bound, define, metric, pending, profile, until

WIDGETS = Resource("Widget", "widgets.example.com/v1", "widgets")
PLUGINS = ["--plugin", str(Path(__file__).with_name("widget_plugins.py"))]


async def test_an_optional_kind_is_used_while_it_is_served_and_permitted(plane, admin, berth, priorities):
    await admin.create(m.node("n1"))
    token = await account_token(admin, "berth")
    everything = [Resource("", f"{group}/v1".lstrip("/"), "*") for group in ("", "apps", "policy", "storage.k8s.io")]
    everything.append(Resource("", "events.k8s.io/v1", "*"))
    await grant(plane, admin, "berth", *(Permission("*", each) for each in everything))
    config = {"profiles": [profile("Widgets")]}
    daemon = await berth(kubeconfig=plane.kubeconfig_for(token=token), config=config, args=PLUGINS)

    await bound(admin, await admin.create(m.pod("plain")))
    await pending(admin, pod := await admin.create(m.pod("a", annotations={"widget": "take"})), "does not serve")

    await grant(plane, admin, "berth", Permission("list", WIDGETS), Permission("watch", WIDGETS))
    await define(admin, WIDGETS)
    await pending(admin, pod, "RBAC does not allow Berth to patch widgets.widgets.example.com/status")
    assert (await daemon.get("/readyz"))[0] == 200

    widget = await admin.create(m.reference(WIDGETS, "w", namespace="default", labels={"usable": ""}))
    await admin.create(m.reference(WIDGETS, "unlabelled", namespace="default"))
    await grant(plane, admin, "berth", Permission("patch", WIDGETS, "status"))
    await bound(admin, pod)
    assert [await metric(daemon, "sample_objects", kind=kind) for kind in ("Widget", "Named")] == [1, 1]
    warnings = [line for line in daemon.output().splitlines() if "going on without" in line and "widgets.ex" in line]
    assert [("RBAC" in line) for line in warnings] == [True]

    async def records(**expected):
        async def check():
            assert expected.items() <= (await admin.get(widget))["status"].items()
            return True

        await until(check)

    failing = await admin.create(m.pod("failing", annotations={"widget": "fail"}))
    deleted = await admin.create(m.pod("deleted", annotations={"widget": "wait"}))
    await admin.create(m.node("n2", resources={"example.com/gpu": 1}))
    gpu = {"example.com/gpu": 1}
    victim = await admin.create(m.pod("victim", annotations={"widget": "wait"}, requests=gpu))
    await records(a="taken", failing="undone", deleted="taken", victim="taken")
    await admin.delete_all([failing, deleted])
    await bound(admin, await admin.create(m.pod("urgent", requests=gpu, priority_class="high")))
    await records(a="taken", deleted="undone", victim="undone")
    await pending(admin, victim, "Insufficient")
    assert await metric(daemon, "berth_assumed_pods") == 0

    definition = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    await admin.delete(definition | {"metadata": {"name": str(WIDGETS)}})
    await pending(admin, victim, "does not serve")
    await bound(admin, await admin.create(m.pod("later")))
    assert (await daemon.get("/readyz"))[0] == 200
