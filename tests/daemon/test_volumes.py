"""Volume binding and attach limits, with the real PersistentVolume controller."""

import pytest

from scheduler.daemon.loop import MAX_WRITES_IN_FLIGHT
from scheduler.model import resource as kinds
from scheduler.sandbox import manifests as m
from tests.support import provisioner
from tests.support.daemon import (
    GANG_LABEL,
    bound,
    events,
    metric,
    nominated,
    pending,
    pod_group,
    pod_group_definition,
    profile,
    reaches,
    until,
)
from tests.support.provisioner import SELECTED_NODE

OVER_LIMIT = "exceed max volume count"
LOCAL = m.storage_class("local", provisioner="kubernetes.io/no-provisioner")


@pytest.fixture(scope="module", autouse=True)
def controller(plane):
    process = plane.start_controller_manager(
        ["persistentvolume-binder-controller"], args=["--pvclaimbinder-sync-period=1s"]
    )
    yield
    process.stop()


async def selected_node(admin, name):
    return await provisioner.selected_node(admin, m.claim(name))


async def provision(admin, name, **options):
    """Returns the selected node."""
    await provisioner.provision(admin, m.claim(name), **options)
    return await selected_node(admin, name)


async def bound_pair(admin, name, **options):
    """A claim and a volume of this name, once the controller has bound them."""
    await admin.create(m.volume(name, claim=name, **options) | {"status": None})
    claim = await admin.create(m.claim(name, volumeName=name))

    async def is_bound():
        return (await admin.get(claim))["status"]["phase"] == "Bound"

    await until(is_bound)


async def test_static_volumes_go_to_one_pod_each_even_when_writes_fail(admin, berth, proxy, audit):
    await admin.create_all([LOCAL, *(m.node(f"n{i}") for i in range(3))])
    volumes = [m.volume(f"v{i}", storage_class="local", node_labels={m.HOSTNAME: f"n{i % 2}"}) for i in range(7)]
    await admin.create_all([*volumes[:6], *(m.claim(f"c{i}", storage_class="local") for i in range(9))])
    await admin.create_all(m.pod(f"p{i}", claims=[f"c{i}"]) for i in range(9))
    refused = proxy.on("PATCH", "/persistentvolumes/", times=2).answer(500)
    unanswered = proxy.on("PATCH", "/persistentvolumes/", times=2).drop_reply()
    await berth(kubeconfig=proxy.kubeconfig)

    await audit.passes(waiting=3)
    assert (refused.hits, unanswered.hits) == (2, 2)
    loser = next(pod for pod in audit.pods() if not pod["spec"].get("nodeName"))
    await pending(admin, loser, "3 node(s) didn't find available persistent volumes to bind")
    await admin.create(volumes[6])
    await audit.passes(waiting=2)


async def test_provisioning(admin, berth, audit):
    await admin.create_all([m.storage_class("fast"), m.node("n1", cpu=1, zone="a"), m.node("n2", cpu=1, zone="b")])
    await admin.create_all(m.claim(name, storage_class="fast") for name in ("data", "logs", "flaky"))
    daemon = await berth()

    # Both claims of a pod are made on one node, and the pod waits for both.
    pod = await admin.create(m.pod("db", cpu=1, claims=["data", "logs"]))
    node = await provision(admin, "data")
    assert "nodeName" not in (await admin.get(pod))["spec"]
    assert await provision(admin, "logs") == node == await bound(admin, pod)

    # A provisioner gives up by removing the annotation. The room is then free again.
    flaky = await admin.create(m.pod("flaky", cpu=1, claims=["flaky"]))
    other = await selected_node(admin, "flaky")
    await pending(admin, plain := await admin.create(m.pod("plain", cpu=1)), "Insufficient cpu")
    await admin.patch(m.claim("flaky"), {"metadata": {"annotations": {SELECTED_NODE: None}}})
    assert await bound(admin, plain) == other
    await pending(admin, flaky, "Insufficient cpu")
    notes = [event["note"] for event in await events(admin, flaky, "FailedScheduling")]
    assert 'running PreBind plugin "VolumeBinding": binding volumes: provisioning failed for PVC "flaky"' in notes

    # More pods wait for a volume than may write at once, and none of them holds up a pod that needs none.
    slow = [f"slow-{i}" for i in range(MAX_WRITES_IN_FLIGHT + 20)]
    await admin.create_all(m.claim(name, storage_class="fast") for name in slow)
    await admin.create_all(m.pod(name, claims=[name]) for name in slow)
    await reaches(daemon, "berth_assumed_pods", len(slow))
    await bound(admin, await admin.create(m.pod("quick")))
    await admin.delete_all(map(m.pod, slow))
    await audit.passes(waiting=1)
    assert await metric(daemon, "berth_assumed_pods") == 0


async def test_volumes_that_rule_nodes_out(admin, berth, audit, priorities):
    await admin.create_all([m.storage_class("fast"), m.node("n1", zone="a"), m.node("n2", zone="b")])
    for zone in "ab":
        await bound_pair(admin, zone, node_labels={m.ZONE: zone})
    await admin.create_all(m.pod(f"low-{node}", node=node) for node in ("n1", "n2"))
    orphaned = await admin.create(m.claim("orphaned", storage_class="fast", annotations={SELECTED_NODE: "vanished"}))
    await berth()

    torn = await admin.create(m.pod("torn", claims=["a", "b"], priority_class="high"))
    found = await pending(admin, torn, "2 node(s) didn't match PersistentVolume's node affinity")
    assert "2 Preemption is not helpful" in found["message"]

    await pending(admin, pod := await admin.create(m.pod("orphan", claims=["orphaned"])), "vanished")
    await admin.patch(orphaned, {"metadata": {"annotations": {SELECTED_NODE: None}}})

    async def chosen_again():
        return await selected_node(admin, "orphaned") != "vanished"

    await until(chosen_again)
    assert await provision(admin, "orphaned") == await bound(admin, pod)
    await audit.passes(waiting=1)


async def test_unbound_claims_count_against_the_limit_and_a_node_waits_for_its_driver(admin, berth, audit):
    await admin.create_all([m.storage_class("fast"), m.csi_driver(), *(m.node(f"n{i}") for i in range(3))])
    await admin.create_all(m.claim(f"c{i}", storage_class="fast") for i in range(5))
    pods = await admin.create_all(m.pod(f"p{i}", claims=[f"c{i}"]) for i in range(5))
    daemon = await berth(config={"profiles": [profile(NodeVolumeLimits={"waitForDriver": True})]})
    for pod in pods:
        await pending(admin, pod, "driver")

    await admin.create_all(m.csi_node(f"n{i}", limit=1) for i in range(3))

    async def selected():
        claims = await admin.list(kinds.CLAIMS)
        names = [
            each["metadata"]["name"] for each in claims if SELECTED_NODE in each["metadata"].get("annotations", {})
        ]
        return len(names) >= 3 and names

    names = await until(selected)
    await reaches(daemon, "scheduler_pending_pods", 2, queue="unschedulable")
    assert sorted([await provision(admin, name) for name in names]) == ["n0", "n1", "n2"]
    await audit.passes(waiting=2)


async def test_a_detaching_volume_holds_its_slot_except_against_its_own_pod(admin, berth, audit):
    await admin.create_all([m.node("n1"), m.csi_node("n1", limit=1)])
    for name in "ab":
        await bound_pair(admin, name)
    attachment = await admin.create(m.volume_attachment("a-on-n1", volume="a", node="n1"))
    await berth()

    await bound(admin, same := await admin.create(m.pod("same", claims=["a"])))
    await admin.delete(same)
    await pending(admin, await admin.create(m.pod("other", claims=["b"])), OVER_LIMIT)
    await admin.delete(attachment)
    await audit.passes()


async def test_members_share_a_claim_that_is_provisioned_for_one_of_them(admin, berth, proxy):
    await admin.create_all(
        [pod_group_definition(), m.storage_class("fast"), *(m.node(f"n{i}", cpu=1) for i in range(3))]
    )
    await admin.create(m.claim("data", storage_class="fast", access_modes=["ReadWriteMany"]))
    await admin.create(pod_group("job", 3))
    pods = await admin.create_all(m.pod(f"w{i}", cpu=1, claims=["data"], labels={GANG_LABEL: "job"}) for i in range(3))
    await berth(kubeconfig=proxy.kubeconfig, config={"profiles": [profile("Coscheduling")]})

    await provision(admin, "data", node_labels={})
    assert len({await bound(admin, pod) for pod in pods}) == 3
    assert len(proxy.seen("PATCH", "/persistentvolumeclaims/")) == 1


async def test_no_member_is_bound_until_enough_have_a_volume_that_their_node_reaches(admin, berth, proxy, audit):
    nodes = [m.node(f"n{i}", cpu=1, zone=zone) for i, zone in enumerate("ab")]
    await admin.create_all([pod_group_definition(), m.storage_class("fast"), *nodes])
    await admin.create_all([pod_group("own", 2), pod_group("shared", 2)])
    await admin.create_all(m.claim(f"c{i}", storage_class="fast") for i in range(2))
    await berth(kubeconfig=proxy.kubeconfig, config={"profiles": [profile("Coscheduling")]})

    # One member's volume never comes, so the other gives its room back.
    pods = await admin.create_all(
        m.pod(f"own-{i}", cpu=1, claims=[f"c{i}"], labels={GANG_LABEL: "own"}) for i in (0, 1)
    )
    assert await provision(admin, "c0") == await nominated(admin, pods[0])
    assert await selected_node(admin, "c1") == await nominated(admin, pods[1])
    plain = await admin.create_all(m.pod(f"plain-{i}", cpu=1) for i in range(2))
    for pod in plain:
        await pending(admin, pod, "Insufficient cpu")
    await admin.delete(m.claim("c1"))
    for pod in plain:
        await bound(admin, pod)
    assert not proxy.seen("POST", "/own-./binding$")
    await admin.delete_all([*pods, *plain])

    # The volume that they share turns out to be in one member's zone only.
    await admin.create(m.claim("data", storage_class="fast", access_modes=["ReadWriteMany"]))
    labels = {GANG_LABEL: "shared"}
    pods = await admin.create_all(m.pod(f"shared-{i}", cpu=1, claims=["data"], labels=labels) for i in range(2))
    await provision(admin, "data", node_labels={m.ZONE: "a"})
    await audit.passes(waiting=2)
    assert not proxy.seen("POST", "/shared-./binding$")
    await admin.create(m.node("n2", cpu=1, zone="a"))
    assert {await bound(admin, pod) for pod in pods} == {"n0", "n2"}
