"""Kubernetes' own PodGroup, with no configuration."""

import pytest
from kubernetes_asyncio import client as api

from scheduler.framework import Area, Gang, GangPlugin
from scheduler.model.groups import POD_GROUP_LABEL
from scheduler.plugins.native_gangs.kinds import V1ALPHA2, NativePodGroup
from scheduler.sandbox import manifests as m
from scheduler.testing import make_node, make_pod
from tests.plugins.test_newer_fields import as_json
from tests.support.commands import command, write
from tests.support.jobs import owner
from tests.support.native_gangs import V1BETA1, native_group, native_members
from tests.support.scenes import ZONE, changed, engine_of, find, pod_group, scene
from tests.support.sharing import GPU, example_profile, gpu_node, gpu_pod, harness_with


def cluster(*items, nodes=3, **options):
    return scene(*(make_node(f"n{number}", cpu=1) for number in range(nodes)), *items, **options)


def message(harness, name="g-0"):
    assert harness.run() == {}
    return harness.pending[name].message


@pytest.mark.parametrize("version", [V1BETA1, *NativePodGroup.other_versions])
def test_a_gang_waits_for_its_group_its_members_and_room_for_all(version):
    harness = cluster(*native_members("g", 3))
    assert message(harness) == 'podgroup.scheduling.k8s.io "g" not found'
    harness.add(native_group("g", 4, version=version))
    assert message(harness) == "gang g is waiting until 4 of its pods exist and are ungated"
    harness.add(*native_members("g", 2, first=3))
    assert message(harness).startswith("gang g needs 4 members, and 3 fit")
    harness.add(make_node("n3", cpu=1))
    assert (len(harness.run()), len(harness.pending)) == (4, 1)


def test_a_lowered_min_count_starts_the_gang():
    harness = cluster(native_group("g", 4), *native_members("g", 4))
    assert harness.run() == {}
    harness.add(native_group("g", 3))
    assert len(harness.run()) == 3


def test_a_basic_group_has_no_quorum():
    assert len(cluster(native_group("g"), *native_members("g", 4)).run()) == 3


@pytest.mark.parametrize("min_count", [None, 2])
def test_a_topology_constraint_keeps_the_members_in_one_domain(min_count):
    nodes = [make_node(f"{zone}{number}", cpu=1, zone=zone) for zone in "ab" for number in range(2)]
    group = native_group("g", min_count, schedulingConstraints={"topology": [{"key": ZONE}]})
    placed = scene(*nodes, group, *native_members("g", 3)).run()
    assert (len(placed), len({node[0] for node in placed.values()})) == (2, 1)


def test_successes_count_and_a_lost_members_room_is_kept():
    harness = cluster(native_group("g", 3), *native_members("g", 3, metadata=owner("job")))
    harness.run()
    harness.add(changed(find(harness, "g-0"), phase="Succeeded"), changed(find(harness, "g-1"), phase="Failed"))
    harness.add(make_pod("a", cpu=1), make_pod("b", cpu=1))
    assert list(harness.run()) == ["a"]
    harness.add(*native_members("g", 1, first=3, metadata=owner("job")))
    assert list(harness.run()) == ["g-3"]


@pytest.mark.parametrize(
    ("spec", "odd_one", "expected"),
    [
        ({"priority": 0}, {"priority": 5}, "must have its priority 0, and one has 5"),
        ({}, {"preemptionPolicy": "Never"}, "must have one preemptionPolicy"),
        ({}, {"scheduler": "other", "node": "n0"}, "must have one schedulerName, and have berth and other"),
    ],
)
def test_members_that_disagree_fail_the_group_until_the_odd_one_goes(spec, odd_one, expected):
    (odd,) = native_members("g", 1, first=2, **odd_one)
    harness = cluster(native_group("g", 2, **spec), *native_members("g", 2), odd)
    assert expected in message(harness)
    harness.remove(odd)
    assert len(harness.run()) == 2


@pytest.mark.parametrize(
    "spec",
    [
        {"parentCompositePodGroupName": "parent"},
        {"resourceClaims": [{"name": "shared"}]},
        {"schedulingConstraints": {"topology": [{"key": "a"}, {"key": "b"}]}},
        {"schedulingPolicy": {"elastic": {}}},
    ],
)
def test_a_group_that_asks_for_more_is_refused(spec):
    assert "Berth does not support" in message(cluster(native_group("g", **spec), *native_members("g", 1)))


def test_a_member_is_never_bound_if_its_group_cannot_be_read():
    harness = cluster(*native_members("g", 1))
    engine_of(harness).set_unavailable(NativePodGroup, "RBAC forbids it")
    assert message(harness).endswith("so it will not bind this pod: RBAC forbids it")
    assert "spec.schedulingGroup" in message(cluster(*native_members("g", 1), without=["GangScheduling"]))


@pytest.mark.parametrize(
    ("group", "evicted"),
    [
        (native_group("g", 2), 1),
        (native_group("g", 2, disruptionMode={"single": {}}), 1),
        (native_group("g", 2, disruptionMode={"all": {}}), 3),
        (native_group("g", disruptionMode={"all": {}}), 3),
        (native_group("g", 2, version=V1ALPHA2, disruptionMode="Pod"), 1),
        (native_group("g", 2, version=V1ALPHA2, disruptionMode="PodGroup"), 3),
    ],
)
def test_the_disruption_mode_says_whether_members_are_evicted_together(group, evicted):
    harness = cluster(group, *native_members("g", 3))
    harness.run()
    harness.add(make_pod("urgent", cpu=1, priority=1))
    assert (list(harness.run()), len(harness.evicted)) == (["urgent"], evicted)


def test_a_gang_preempts_as_a_whole():
    low = [make_pod(f"low{number}", cpu=1, node=f"n{number}") for number in range(3)]
    harness = cluster(*low, native_group("g", 4, priority=1), *native_members("g", 4, priority=1))
    assert (harness.run(), harness.evicted) == ({}, [])
    harness.add(native_group("g", 2, priority=1))
    assert len(harness.run()) >= 2


class ByAnnotation(GangPlugin):
    def gang_name(self, pod):
        return pod.annotations.get("gang")

    def gang(self, pod, cluster):
        return Gang(name="own", min_members=4, placed=[], areas=lambda members: [Area("", cluster.nodes)])


@pytest.mark.parametrize(
    ("options", "joins"),
    [
        ({"Coscheduling": {}}, {"labels": {POD_GROUP_LABEL: "own"}}),
        ({"plugins": [ByAnnotation()]}, {"annotations": {"gang": "own"}}),
    ],
    ids=["Coscheduling", "a user's plugin"],
)
def test_beside_another_gang_plugin(options, joins):
    harness = cluster(pod_group("own", 4), native_group("g"), *native_members("g", 4, **joins), **options)
    assert message(harness).startswith("gang own needs 4 members, and 3 fit")
    harness.add(native_group("h", 2), *native_members("h", 2))
    assert sorted(harness.run()) == ["h-0", "h-1"]

    harness.add(native_group("g", 2), *(make_node(f"more{number}", cpu=1) for number in range(3)))
    assert "so its PodGroup g must be plain basic" in message(harness)
    harness.add(native_group("g"))
    assert len(harness.run()) == 4


def test_the_pods_of_a_basic_group_stay_out_of_room_that_backfill_holds():
    first, second = (native_members("g", 1, first=n, requests={GPU: 1})[0] for n in range(2))
    harness = harness_with(example_profile(), gpu_node("n1"), native_group("g"), first)
    harness.run()
    harness.add(gpu_pod("b-large", 8))
    harness.run()
    harness.advance(100)
    harness.add(second)
    assert "Backfill holds" in message(harness, "g-1")


def test_backfill_holds_room_for_a_basic_groups_pod_behind_one_that_can_never_run():
    harness = harness_with(example_profile(), gpu_node("n1"), gpu_pod("a-running"), native_group("g"))
    for number, gpus in enumerate([9, 8]):
        harness.run()
        harness.advance(1)
        harness.add(*native_members("g", 1, first=number, requests={GPU: gpus}))
    harness.run()
    harness.advance(100)
    harness.add(gpu_pod("a-small"))
    assert "Backfill holds 1 cpu, 8 nvidia.com/gpu on n1" in message(harness, "a-small")


def test_the_generated_models_shapes_are_read():
    spec = api.V1beta1PodGroupSpec(
        scheduling_policy=api.V1beta1PodGroupSchedulingPolicy(gang=api.V1beta1GangSchedulingPolicy(min_count=3)),
        disruption_mode=api.V1beta1DisruptionMode(all={}),
        scheduling_constraints=api.V1beta1PodGroupSchedulingConstraints([api.V1beta1TopologyConstraint(ZONE)]),
        parent_composite_pod_group_name="parent",
        resource_claims=[api.V1beta1PodGroupResourceClaim(name="shared")],
    )
    harness = scene(native_group("g") | {"spec": as_json(spec)})
    (group,) = harness.cluster.all(NativePodGroup)
    assert (group.minimum, group.evicted_together, group.topology_keys) == (3, True, [ZONE])
    assert group.unsupported == ["spec.parentCompositePodGroupName", "spec.resourceClaims"]


@pytest.mark.parametrize(
    ("group", "cause"),
    [
        (native_group("g", -1), "minCount must be at least 1"),
        (native_group("g", disruptionMode="All"), "disruptionMode"),
    ],
)
def test_simulate_names_the_fault_in_a_group(tmp_path, group, cause):
    result = command("simulate", "-f", write(tmp_path / "in.yaml", m.node("n1"), group))
    assert (result.code, "in.yaml:" in result.err, cause in result.err) == (2, True, True)


def test_simulate_reads_native_groups(tmp_path):
    path = write(tmp_path / "in.yaml", m.node("n1", cpu=3), native_group("g", 4), *native_members("g", 4))
    result = command("simulate", "-f", path)
    assert (result.code, result.err) == (1, "")
    assert "gang g needs 4 members, and 3 fit" in result.out
