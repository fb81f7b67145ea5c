"""Which room counts towards a PodGroup's minResources, and what a gang that has started is promised."""

import pytest

from scheduler.sandbox import manifests as m
from scheduler.testing import make_node, make_pod
from tests.support.scenes import ZONE, find, gang, member, pod_group, scene
from tests.support.sharing import GPU, example_profile, gpu_node, gpu_pod, gpu_pods, harness_with, quota
from tests.support.sharing import gang as gpu_gang


def driver(name, *, topology=None, needs=3, **fields):
    """As in Spark: one small pod, whose PodGroup names the room for executors that do not exist yet."""
    group = pod_group(name, 1, topology=topology, minResources={"cpu": needs}, scheduleTimeoutSeconds=30)
    return group, member(name, 0, cpu=1, **fields)


def two_drivers():
    harness = scene(make_node("n1", cpu=4), *driver("a"), *driver("b"), Coscheduling={})
    assert list(harness.run()) == ["a-0"]
    return harness


def test_room_is_promised_to_one_gang_at_a_time():
    harness = two_drivers()
    assert harness.pending["b-0"].message == (
        "gang b needs 3 cpu (minResources), and the cluster has 1 free on the nodes that it can use; "
        "2 more is promised to other gangs"
    )
    harness.add(member("a", 1, cpu=1), member("a", 2, cpu=1))
    assert sorted(harness.run()) == ["a-1", "a-2"]


@pytest.mark.parametrize(
    "end",
    [
        lambda harness: harness.advance(31),
        lambda harness: harness.remove(find(harness, "a-0")),
        lambda harness: harness.remove(driver("a")[0]),
        lambda harness: (harness.add(pod := member("a", 1, cpu=2)), harness.run(), harness.remove(pod)),
    ],
    ids=["time is up", "no member runs", "the PodGroup is gone", "it was used"],
)
def test_a_promise_ends(end):
    harness = two_drivers()
    end(harness)
    assert list(harness.run()) == ["b-0"]


def test_a_promise_binds_only_gangs_of_no_higher_priority():
    harness = two_drivers()
    assert harness.verdict(make_pod("plain", cpu=3)).node
    harness.add(*gang("c", 3, cpu=1))
    assert harness.run() == {}
    assert "promised to other gangs" in harness.pending["c-0"].message
    harness.add(*driver("urgent", priority=1))
    assert list(harness.run()) == ["urgent-0"]


def test_a_second_gang_does_not_evict_for_room_that_is_promised_to_a_nominated_one():
    low = [make_pod(f"low{number}", cpu=1, node="n1", priority=-1) for number in range(4)]
    harness = scene(make_node("n1", cpu=4), *low, *driver("a"), *driver("b"), Coscheduling={})
    harness.run(victims_linger=True)
    assert len(harness.evicted) == 1
    assert "promised to other gangs" in harness.pending["b-0"].message


@pytest.mark.parametrize(
    "args", [{"ignoredResources": ["example.com/seat"]}, {"ignoredResourceGroups": ["example.com"]}]
)
def test_an_ignored_resource_is_not_checked(args):
    objects = make_node("n1"), pod_group("g", 1, minResources={"example.com/seat": 1}), member("g", 0)
    assert not scene(*objects, Coscheduling={}).run()
    assert scene(*objects, Coscheduling={}, NodeResourcesFit=args).run()


@pytest.mark.parametrize(
    ("other_node", "fields", "starts"),
    [
        ({}, {}, True),
        ({"unschedulable": True}, {}, False),
        ({"taints": [m.taint("team", "x")]}, {}, False),
        ({"taints": [m.taint("team", "x")]}, {"tolerations": [{"operator": "Exists"}]}, True),
        ({"zone": "b"}, {"nodeSelector": {ZONE: "a"}}, False),
        ({"zone": "b"}, {"topology": ZONE}, False),
        ({"zone": "a"}, {"topology": ZONE}, True),
    ],
)
def test_only_nodes_that_the_gang_can_use_count(other_node, fields, starts):
    nodes = make_node("n1", cpu=2, zone="a"), make_node("n2", cpu=2, **other_node)
    assert bool(scene(*nodes, *driver("g", **fields), Coscheduling={}).run()) == starts


def test_a_gang_starts_in_a_domain_that_has_its_min_resources():
    nodes = make_node("tight", cpu=1, zone="a"), make_node("roomy", cpu=3, zone="b")
    assert scene(*nodes, *driver("g", topology=ZONE), Coscheduling={}).run() == {"g-0": "roomy"}


@pytest.mark.parametrize(("fields", "starts"), [({}, True), ({"preemptionPolicy": "Never"}, False)])
def test_room_that_the_gang_could_preempt_counts(fields, starts):
    low = make_pod("low", cpu=3, node="n1", priority=-1)
    assert bool(scene(make_node("n1", cpu=4), low, *driver("g", **fields), Coscheduling={}).run()) == starts


def test_room_that_the_gang_could_reclaim_counts():
    borrowers = [gpu_pod(f"b-{node}", 8, node=node) for node in ("n1", "n2")]
    job = gpu_gang("a-job", 2, spec={"minResources": {GPU: 16}})
    harness = harness_with(example_profile(), gpu_node("n1"), gpu_node("n2"), *borrowers, *job)
    assert (harness.run(), harness.evicted) == ({}, [])
    harness.add(quota("a", 16))
    assert (harness.run(victims_linger=True), sorted(harness.evicted)) == ({}, ["b-n1", "b-n2"])
    assert all(outcome.nominated_node for outcome in harness.pending.values())
    harness.remove(*borrowers)
    assert sorted(harness.run()) == ["a-job-0", "a-job-1"]


def test_room_that_another_namespace_is_guaranteed_does_not_count():
    job = gpu_gang("a-job", 1, 1, spec={"minResources": {GPU: 8}}, priority=1)
    harness = harness_with(example_profile(), gpu_node("n1"), quota("b", 4), gpu_pod("b-own", 4, node="n1"), *job)
    assert harness.run() == {}
    assert "the cluster has 4 free" in harness.pending["a-job-0"].message


def test_room_that_backfill_holds_does_not_count():
    harness = harness_with(example_profile(), gpu_node("n1"), gpu_node("n2", 1), *gpu_pods("x", 2, node="n1"))
    harness.add(gpu_pod("b-large", 8))
    harness.run()
    harness.advance(100)
    harness.add(*gpu_gang("a-job", 1, 1, spec={"minResources": {GPU: 4}}))
    assert (harness.run(), harness.errors) == ({}, [])
    assert "the cluster has 1 free" in harness.pending["a-job-0"].message
    harness.remove(find(harness, "b-large"))
    assert list(harness.run()) == ["a-job-0"]
