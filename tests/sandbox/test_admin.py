import pytest

from scheduler.kube.client import ApiError
from scheduler.model.resource import NAMESPACES, NODES, PODS, PRIORITY_CLASSES
from scheduler.sandbox import manifests as m


async def test_the_server_accepts_every_builder_and_keeps_its_status(admin):
    manifests = [
        m.namespace("team", labels={"a": "b"}),
        m.node("n", zone="a", resources={"example.com/gpu": 2}, taints=[m.taint("k")]),
        m.priority_class("high", 10, preemptionPolicy="Never"),
        m.pod("p", cpu=1, requests={"example.com/gpu": 1}, host_ports=[80], claims=["c"], priority_class="high"),
        m.pod("placed", namespace="team", node="n", status={"phase": "Running"}),
        m.disruption_budget("b", match_labels={"a": "b"}, minAvailable=1, status={"disruptionsAllowed": 2}),
        m.storage_class("fast"),
        m.volume("v", claim="c", node_labels={m.ZONE: "a"}),
        m.claim("c", volume="v"),
        m.csi_driver(storageCapacity=True),
        m.csi_node("n", limit=3),
        m.storage_capacity("room", storage_class="fast", capacity="1Ti", node_labels={m.ZONE: "a"}),
        m.volume_attachment("va", volume="v", node="n"),
    ]
    for manifest in manifests:
        await admin.create(manifest)
        stored = await admin.get(manifest)
        for field, value in manifest.get("status", {}).items():
            assert field == "conditions" or stored["status"][field] == value


async def test_objects_are_created_changed_and_deleted_in_bulk(admin):
    pods = await admin.create_all(m.pod(f"p{i}") for i in range(50))
    assert [pod["metadata"]["name"] for pod in pods] == [f"p{i}" for i in range(50)]
    await admin.patch(pods[0], {"metadata": {"labels": {"keep": "yes"}}})
    await admin.bind(m.reference(PODS, "p0"), "n")

    await admin.delete_all(await admin.list(PODS, label_selector="!keep"))

    assert [pod["spec"]["nodeName"] for pod in await admin.list(PODS)] == ["n"]
    assert await admin.find(pods[1]) is None


async def test_a_refusal_in_bulk_is_raised_as_itself(admin):
    with pytest.raises(ApiError, match="422"):
        await admin.create_all([m.pod("good"), m.pod("Not Valid")])


async def test_wiping_leaves_nothing_behind(admin):
    await admin.create_all([m.namespace("team"), m.node("n"), m.priority_class("high", 1)])
    await admin.create(m.pod("p", namespace="team", node="n", metadata={"finalizers": ["example.com/hold"]}))

    await admin.wipe()

    assert await admin.list(PODS) == await admin.list(NODES) == []
    assert await admin.find(m.reference(NAMESPACES, "team")) is None
    assert await admin.find(m.reference(PRIORITY_CLASSES, "high")) is None
