import pytest

from scheduler.framework import Claim, Volume
from scheduler.model.node import BETA_ZONE
from scheduler.plugins.volumes.claims import SELECTED_NODE
from scheduler.sandbox import manifests as m
from scheduler.testing import make_node, make_pod
from tests.support.scenes import HOST, ZONE, bound_claim, fitting, gang, scene

ZONES = make_node("a", zone="a"), make_node("b", zone="b")
DYNAMIC = m.storage_class("dynamic")
LOCAL = m.storage_class("local", provisioner="kubernetes.io/no-provisioner")
LOCAL_CLAIM, DYNAMIC_CLAIM = m.claim("c", storage_class="local"), m.claim("c", storage_class="dynamic")
IN_A = [{"matchLabelExpressions": [{"key": ZONE, "values": ["a"]}]}]


def local(name, node, **fields):
    return m.volume(name, storage_class="local", node_labels={HOST: node}, **fields)


def room(zone, size):
    return m.storage_capacity(zone, storage_class="dynamic", capacity=size, node_labels={ZONE: zone})


PLACES = {
    "a zone label": (bound_claim("c", labels={ZONE: "a"}), "a"),
    "a beta label on the volume and the current one on nodes": (bound_claim("c", labels={BETA_ZONE: "a"}), "a"),
    "but not the other way round": (
        [*bound_claim("c", labels={ZONE: "a"}), make_node("o", labels={BETA_ZONE: "a"})],
        "a",
    ),
    "several zones": (bound_claim("c", labels={ZONE: "a__b"}), "a b"),
    "a node without zone labels": ([*bound_claim("c", labels={ZONE: "a"}), make_node("bare")], "a bare"),
    "node affinity": (bound_claim("c", node_labels={ZONE: "b"}), "b"),
    "a free volume": ([LOCAL, LOCAL_CLAIM, local("v", "a")], "a"),
    "one that is too small": ([LOCAL, LOCAL_CLAIM, local("v", "a", size="1Mi")], ""),
    "another access mode": ([LOCAL, LOCAL_CLAIM, local("v", "a", access_modes=["ReadOnlyMany"])], ""),
    "another volume mode": ([LOCAL, LOCAL_CLAIM, local("v", "a", volumeMode="Block")], ""),
    "another claim's": ([LOCAL, LOCAL_CLAIM, local("v", "a", claim="other")], ""),
    "one that names the claim wins": ([LOCAL, LOCAL_CLAIM, local("v", "a"), local("w", "b", claim="c")], "b"),
    "the claim's selector": (
        [
            LOCAL,
            m.claim("c", storage_class="local", selector={"matchLabels": {"disk": "ssd"}}),
            local("v", "a"),
            local("w", "b", labels={"disk": "ssd"}),
        ],
        "b",
    ),
    "provisioning": ([DYNAMIC, DYNAMIC_CLAIM], "a b"),
    "allowed topologies": ([DYNAMIC | {"allowedTopologies": IN_A}, DYNAMIC_CLAIM], "a"),
    "capacity": ([DYNAMIC, DYNAMIC_CLAIM, m.csi_driver(storageCapacity=True), room("a", "1Mi"), room("b", "1Gi")], "b"),
    "capacity that is not tracked": ([DYNAMIC, DYNAMIC_CLAIM, room("a", "1Mi")], "a b"),
    "a selected node": ([DYNAMIC, m.claim("c", storage_class="dynamic", annotations={SELECTED_NODE: "b"})], "b"),
}


@pytest.mark.parametrize(("objects", "fits"), PLACES.values(), ids=PLACES)
def test_where_a_claim_lets_its_pod_go(objects, fits):
    assert fitting(scene(*ZONES, *objects), make_pod("p", claims=["c"])) == fits


@pytest.mark.parametrize(
    ("objects", "reason"),
    [
        ([], 'persistentvolumeclaim "c" not found'),
        ([m.claim("c")], "pod has unbound immediate PersistentVolumeClaims"),
        ([m.claim("c", volume="v")], 'persistentvolume "v" not found'),
        ([m.claim("c", volume="v") | {"status": {"phase": "Lost"}}], 'bound to non-existent persistentvolume "v"'),
        ([LOCAL, LOCAL_CLAIM], "2 node(s) didn't find available persistent volumes to bind"),
        ([DYNAMIC, DYNAMIC_CLAIM, m.csi_driver(storageCapacity=True)], "2 node(s) did not have enough free storage"),
    ],
)
def test_a_missing_piece_is_named(objects, reason):
    assert f"{reason}. preemption" in scene(*ZONES, *objects).verdict(make_pod("p", claims=["c"])).message


def test_an_ephemeral_volume_needs_a_claim_made_for_its_pod():
    pod, harness = make_pod("p", volumes=[{"name": "tmp", "ephemeral": {}}]), scene(*ZONES, DYNAMIC)
    assert "waiting for ephemeral volume controller" in harness.verdict(pod).message
    claim = m.claim("p-tmp", storage_class="dynamic")
    harness.add(claim)
    assert "pod is not owner" in harness.verdict(pod).message
    claim["metadata"]["ownerReferences"] = [{"uid": pod.uid, "controller": True}]
    harness.add(claim)
    assert harness.verdict(pod).node


def test_volumes_in_two_zones_leave_a_pod_pending_and_evict_nobody():
    volumes = *bound_claim("one", labels={ZONE: "a"}), *bound_claim("two", node_labels={ZONE: "b"})
    low = [make_pod(f"low-{node}", node=node, cpu=4) for node in "ab"]
    harness = scene(
        *ZONES, *volumes, *low, make_pod("p", cpu=1, priority=9, claims=["one", "two"]), CrossNodePreemption={}
    )
    assert (harness.run(), harness.evicted) == ({}, [])


def test_two_delayed_claims_are_provisioned_for_one_node():
    harness = scene(*ZONES, DYNAMIC, *(m.claim(name, storage_class="dynamic") for name in ("one", "two")))
    harness.add(make_pod("p", claims=["one", "two"]))
    node = harness.run()["p"]
    assert [claim.metadata.annotations[SELECTED_NODE] for claim in harness.cluster.all(Claim)] == [node, node]


def test_two_claims_never_get_one_volume_and_each_gets_the_smallest():
    claims = [m.claim(name, storage_class="local") for name in ("c", "d", "e")]
    harness = scene(*ZONES, LOCAL, *claims, local("large", "a", size="9Gi"), local("small", "a"), local("lone", "b"))
    assert fitting(harness, make_pod("both", claims=["c", "d"])) == "a"
    harness.add(*(make_pod(name, claims=[name], nodeSelector={ZONE: "a"}) for name in ("c", "d", "e")))
    assert harness.run() == {"c": "a", "d": "a"}
    assert [harness.cluster.get(Volume, name).spec.claim_ref.name for name in ("small", "large")] == ["c", "d"]
    harness.add(local("small", "a"))
    assert harness.run() == {"e": "a"}


def test_a_claim_selected_for_a_deleted_node_says_so_and_retries_when_released():
    stuck = m.claim("c", storage_class="dynamic", annotations={SELECTED_NODE: "n1"})
    harness = scene(make_node("n2"), DYNAMIC, stuck, make_pod("p", claims=["c"]))
    assert harness.run() == {}
    assert 'node "n1", which does not exist' in harness.pending["p"].message
    harness.add(DYNAMIC_CLAIM)
    assert harness.run() == {"p": "n2"}


def test_a_running_pods_missing_claim_troubles_no_other_pod():
    running = make_pod("a", namespace="other", node="n1", claims=["gone"])
    harness = scene(make_node("n1"), m.csi_node("n1", limit=1), running, *bound_claim("c"), make_pod("b", claims=["c"]))
    assert harness.run() == {"b": "n1"}


@pytest.mark.parametrize(
    ("source", "held_read_only", "wanted_read_only", "fits"),
    [
        ({"gcePersistentDisk": {"pdName": "d"}}, True, True, "a b"),
        ({"gcePersistentDisk": {"pdName": "d"}}, True, False, "b"),
        ({"iscsi": {"iqn": "d"}}, False, True, "b"),
        ({"rbd": {"image": "d", "monitors": ["m"]}}, False, False, "b"),
        ({"awsElasticBlockStore": {"volumeID": "d"}}, True, True, "b"),
    ],
)
def test_a_disk_is_shared_on_a_node_only_for_reading(source, held_read_only, wanted_read_only, fits):
    def volumes(read_only):
        return [{"name": "d"} | {kind: fields | {"readOnly": read_only} for kind, fields in source.items()}]

    harness = scene(*ZONES, make_pod("holder", node="a", volumes=volumes(held_read_only)))
    assert fitting(harness, make_pod("p", volumes=volumes(wanted_read_only))) == fits


@pytest.mark.parametrize(("mode", "fits"), [("ReadWriteOncePod", ""), ("ReadWriteOnce", "a b")])
def test_a_claim_for_one_pod_rules_out_every_node(mode, fits):
    harness = scene(*ZONES, *bound_claim("c", access_modes=[mode]), make_pod("holder", node="a", claims=["c"]))
    assert fitting(harness, make_pod("p", claims=["c"])) == fits


def one_slot(*more, **options):
    return scene(make_node("n1"), m.csi_node("n1", limit=1), *bound_claim("c"), *bound_claim("d"), *more, **options)


LIMIT = f"attachable-volumes-csi-{m.DRIVER}"


@pytest.mark.parametrize(
    ("objects", "fits"),
    [
        ([], ""),
        ([m.csi_node("n1", limit=2)], "n1"),
        ([m.csi_node("n1")], "n1"),
        ([m.csi_node("n1", driver="another", limit=1)], "n1"),
        ([m.csi_node("n1"), make_node("n1", resources={LIMIT: 1})], ""),
        ([m.csi_node("n1", limit=2), make_node("n1", resources={LIMIT: 1})], "n1"),
        ([m.volume("c", claim="c", driver="another")], "n1"),
    ],
)
def test_an_attach_limit_is_by_driver_and_falls_back_to_allocatable(objects, fits):
    assert fitting(one_slot(make_pod("a", node="n1", claims=["c"]), *objects), make_pod("b", claims=["d"])) == fits


def test_a_shared_volume_takes_one_slot():
    assert one_slot(make_pod("a", claims=["c"]), make_pod("b", claims=["c"])).run() == {"a": "n1", "b": "n1"}


def test_a_detaching_volume_keeps_its_slot_except_from_a_pod_that_reuses_it():
    attachment = m.volume_attachment("c", volume="c", node="n1")
    harness = one_slot(attachment, make_pod("b", claims=["d"]))
    assert harness.run() == {}
    assert "exceed max volume count" in harness.pending["b"].message
    assert fitting(harness, make_pod("reuser", claims=["c"], priority=1)) == "n1"
    harness.remove(attachment)
    assert harness.run() == {"b": "n1"}


def test_unbound_claims_count_against_the_limit():
    harness = scene(DYNAMIC)
    for number in range(3):
        harness.add(make_node(f"n{number}"), m.csi_node(f"n{number}", limit=1))
    for number in range(5):
        harness.add(m.claim(f"c{number}", storage_class="dynamic"), make_pod(f"p{number}", claims=[f"c{number}"]))
    assert sorted(harness.run().values()) == ["n0", "n1", "n2"]


@pytest.mark.parametrize(("wait", "before", "after"), [(True, 0, 1), (False, 10, 0)])
def test_pods_can_wait_for_a_new_nodes_driver(wait, before, after):
    harness = scene(make_node("n1"), NodeVolumeLimits={"waitForDriver": wait})
    for number in range(10):
        harness.add(*bound_claim(f"c{number}"), make_pod(f"p{number}", claims=[f"c{number}"]))
    assert len(harness.run()) == before
    harness.add(m.csi_node("n1", limit=1))
    assert len(harness.run()) == after


@pytest.mark.parametrize(
    ("extra", "nodes"),
    [
        ([], "b"),
        ([room("a", "10Gi") | {"metadata": {"name": "second", "namespace": "default"}}], "a b"),
        ([room("a", "10Gi") | {"capacity": None, "maximumVolumeSize": "8Gi"}], "a b"),
        ([m.volume("free", storage_class="dynamic", size="8Gi", node_labels={ZONE: "a"})], "a b"),
    ],
    ids=["one pool", "a pool for each", "no total stated", "one takes a free volume"],
)
def test_a_pods_claims_must_fit_a_capacity_together(extra, nodes):
    claims = [m.claim(name, storage_class="dynamic", size="8Gi") for name in ("one", "two")]
    storage = DYNAMIC, m.csi_driver(storageCapacity=True), room("a", "10Gi"), room("b", "99Gi")
    assert fitting(scene(*ZONES, *storage, *claims, *extra), make_pod("p", claims=["one", "two"])) == nodes


@pytest.mark.parametrize("without", [(), ("VolumeBinding",)])
@pytest.mark.parametrize("storage", [bound_claim("c"), (DYNAMIC, DYNAMIC_CLAIM)], ids=["bound", "unbound"])
def test_a_driver_can_keep_pods_off_nodes_that_lack_it(storage, without):
    harness = scene(*ZONES, *storage, m.csi_driver(), m.csi_node("b", driver="other"), without=without)
    pod = make_pod("p", claims=["c"])
    assert fitting(harness, pod) == "a b"
    harness.add(m.csi_driver(preventPodSchedulingIfMissing=True), pod)
    assert harness.run() == {}
    assert f"2 {m.DRIVER} CSI driver is not installed on the node" in harness.pending["p"].message
    harness.add(m.csi_node("b"))
    assert harness.run() == {"p": "b"}


@pytest.mark.parametrize(("mode", "nodes"), [("ReadWriteMany", 2), ("ReadOnlyMany", 2), ("ReadWriteOnce", 0)])
def test_members_share_a_claim_that_has_no_volume_yet(mode, nodes):
    claim = m.claim("c", storage_class="dynamic", access_modes=[mode])
    machines = (make_node(name, cpu=1) for name in "ab")
    harness = scene(*machines, DYNAMIC, claim, *gang("g", 2, cpu=1, claims=["c"]), Coscheduling={})
    assert len(set(harness.run().values())) == nodes


def test_a_changed_volume_affinity_wakes_its_pod():
    harness = scene(*ZONES, *bound_claim("c", node_labels={ZONE: "c"}), make_pod("p", claims=["c"]))
    assert harness.run() == {}
    harness.add(*bound_claim("c", node_labels={ZONE: "b"}))
    assert harness.run() == {"p": "b"}


@pytest.mark.parametrize(("nominees_claim", "fits"), [("held", "a"), ("other", ""), ("c", "a")])
def test_a_nominees_volume_takes_a_slot_unless_the_node_has_it_or_the_pod_shares_it(nominees_claim, fits):
    holder = make_pod("holder", claims=["held"], node="a")
    nominee = make_pod("nominee", claims=[nominees_claim], priority=9, status={"nominatedNodeName": "a"})
    harness = scene(make_node("a"), m.csi_node("a", limit=2), *bound_claim("c"), *bound_claim("held"), holder, nominee)
    assert fitting(harness, make_pod("p", claims=["c"])) == "a"
    harness.add(*bound_claim("other"))
    assert fitting(harness, make_pod("p", claims=["c"])) == fits
    harness.remove(nominee)
    assert fitting(harness, make_pod("p", claims=["c"])) == "a"
