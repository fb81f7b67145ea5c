"""Backfill's rules. A pod's namespace is its name up to the first hyphen."""

from datetime import UTC, datetime

import pytest
import yaml

from scheduler.plugins.backfill import Backfill
from scheduler.sandbox import devices as d
from scheduler.sandbox import manifests as m
from scheduler.testing import Harness
from tests.devices.rig import Rig
from tests.devices.rig import gpus as devices
from tests.support.commands import CONFIG
from tests.support.daemon import profile
from tests.support.native_gangs import native_group, native_members
from tests.support.sharing import GPU, example_profile, gang, gpu_node, gpu_pod, gpu_pods, harness_with, owned_by, quota

STARTED = {"startTime": datetime.fromtimestamp(Harness().cluster.now(), UTC).isoformat()}


@pytest.fixture
def waited():
    """A cluster whose pending pods have waited for a minute."""
    made = []

    def make(*objects, chosen=None, **args):
        made.append(harness := harness_with(chosen or example_profile(Backfill=args), *objects))
        assert harness.run() == {}
        assert later(harness, 60) == {}
        return harness

    yield make
    assert [error for harness in made for error in harness.errors] == []


def later(harness, seconds, *objects):
    harness.advance(seconds)
    harness.add(*objects)
    return harness.run()


def held(harness):
    return sorted((pod.name, pod.node_name) for hold in harness.cluster.holds for pod in hold.pods)


def held_nodes(harness):
    return sorted(node for _, node in held(harness))


def used(name, gpus, *, size=8, labels=None, **options):
    """A node with one pod on it."""
    return [gpu_node(name, size, labels=labels), gpu_pod(f"x-{name}", gpus, node=name, **options)]


GANGS_BY_PRIORITY = profile("Backfill")
GANGS_BY_PRIORITY["plugins"]["permit"] = {"enabled": [{"name": "Coscheduling"}]}


@pytest.mark.parametrize("chosen", [example_profile(), GANGS_BY_PRIORITY], ids=["Coscheduling", "PrioritySort"])
@pytest.mark.parametrize("spec", [{}, {"minResources": {GPU: 32}}], ids=["plain", "minResources"])
def test_a_gang_runs_once_the_pods_that_were_there_before_it_have_ended(waited, chosen, spec):
    nodes = [gpu_node(f"n{number}") for number in range(4)]
    running = [gpu_pod(f"a-old-{number}", node=f"n{number % 4}") for number in range(32)]
    harness = waited(*nodes, *running, *gang("a-train", 4, spec=spec), chosen=chosen)
    for number, pod in enumerate(running):
        harness.remove(pod)
        placed = later(harness, 30, gpu_pod(f"a-young-{number}"))
        assert sorted(placed) == ([f"a-train-{member}" for member in range(4)] if pod is running[-1] else [])
    assert harness.evicted == []
    assert not any(outcome.nominated_node for _, outcome in harness.attempts)


def test_nothing_is_held_before_reserve_after_seconds(waited):
    harness = waited(*used("n1", 4), gpu_pod("a-large", 8), reserveAfterSeconds=100)
    assert later(harness, 39, gpu_pod("a-early")) == {"a-early": "n1"}
    assert later(harness, 1, gpu_pod("a-late")) == {}
    assert harness.pending["a-late"].message == (
        "0/1 nodes are available: 1 Insufficient nvidia.com/gpu. "
        "Backfill holds 8 nvidia.com/gpu on n1 for pod a/a-large."
    )
    assert harness.pending["a-large"].message.startswith(harness.pending["a-late"].message)


JOB, SERVICE, DAEMON = ({"metadata": owned_by(kind)} for kind in ("Job", "ReplicaSet", "DaemonSet"))
CHOICES = {
    "least to drain": ([*used("n1", 5), *used("n2", 2), *used("n3", 3)], ["n2"]),
    "of equal ones, the fewest pods": ([gpu_node("n1"), *gpu_pods("x", 2, 2, node="n1"), *used("n2", 4)], ["n2"]),
    "a job before a service": ([*used("n1", 1, **SERVICE), *used("n2", 8, **JOB)], ["n2"]),
    "a deadline before none": ([*used("n1", 1), *used("n2", 8, activeDeadlineSeconds=999)], ["n2"]),
    "the sooner deadline": (
        [*used("n1", 8, activeDeadlineSeconds=999), *used("n2", 8, activeDeadlineSeconds=500)],
        ["n2"],
    ),
    "a service if nothing else": (used("n1", 1, **SERVICE), ["n1"]),
    "never a daemon": (used("n1", 1, **DAEMON), []),
    "never too small a node": (used("n1", 1, size=4), []),
    "never a cordoned node": ([gpu_node("n1", unschedulable=True), *used("n2", 8)], ["n2"]),
    "nothing over max": ([quota("a", most=7), *used("n1", 1)], []),
    "nothing while its own pods use max": ([quota("a", most=8), gpu_node("n1"), gpu_pod("a-0", node="n1")], []),
}


@pytest.mark.parametrize(("objects", "nodes"), CHOICES.values(), ids=CHOICES)
def test_which_node_is_held(waited, objects, nodes):
    assert held_nodes(waited(*objects, gpu_pod("a-large", 8))) == nodes


@pytest.mark.parametrize("spec", [{}, {"minResources": {GPU: 16}}], ids=["plain", "minResources"])
def test_a_gang_holds_within_one_topology_domain(waited, spec):
    racks = {"n1": ("r1", 1), "n2": ("r1", 8), "n3": ("r2", 8), "n4": ("r2", 8), "n5": ("r3", 2)}
    nodes = [each for name, (rack, gpus) in racks.items() for each in used(name, gpus, labels={"rack": rack})]
    harness = waited(*nodes, *gang("a-train", 2, annotations={"berth/topology-key": "rack"}, spec=spec))
    assert held_nodes(harness) == ["n1", "n2"]


@pytest.mark.parametrize("spec", [{}, {"minResources": {GPU: 16}}], ids=["plain", "minResources"])
def test_a_gang_holds_the_domain_with_least_to_drain_though_the_emptiest_nodes_are_elsewhere(waited, spec):
    racks = {f"r{number}": (1, 8) for number in range(40)} | {"z": (3, 3)}
    nodes = (used(f"{rack}n{n}", gpus[n], labels={"rack": rack}) for rack, gpus in racks.items() for n in (0, 1))
    members = gang("a-train", 2, annotations={"berth/topology-key": "rack"}, spec=spec)
    harness = waited(*(each for node in nodes for each in node), *members)
    for name in ("a-train-0", "a-train-1"):
        assert "Backfill holds 16 nvidia.com/gpu on zn0, zn1 for gang a/a-train." in harness.pending[name].message


@pytest.mark.parametrize("spec", [{}, {"minResources": {GPU: 16}}], ids=["plain", "minResources"])
def test_spare_members_need_fit_neither_the_cluster_nor_the_quota(waited, spec):
    quotas = [quota("a", 16, 16), quota("b", 1), quota("x", 3)]
    running = [*used("n1", 1), *used("n2", 2)]
    harness = waited(*running, *quotas, *gang("a-train", 3, min_member=2, spec=spec))
    assert (later(harness, 0, gpu_pod("b-0")), held_nodes(harness)) == ({}, ["n1", "n2"])
    harness.remove(running[1], running[3])
    assert sorted(harness.run().values()) == ["n1", "n2"]


def test_a_gang_whose_min_resources_are_in_held_room_is_told_who_holds_it(waited):
    harness = waited(*used("n1", 1), gpu_pod("a-large", 8))
    assert later(harness, 0, *gang("b-train", 2, 2, spec={"minResources": {GPU: 4}})) == {}
    assert harness.pending["b-train-0"].message == (
        "gang b-train needs 4 nvidia.com/gpu (minResources), and the cluster has 0 free on the nodes that it can use. "
        "Backfill holds 8 nvidia.com/gpu on n1 for pod a/a-large."
    )


def test_a_gang_holds_only_for_its_minimum_and_nothing_while_it_is_incomplete(waited):
    group, *members = gang("a-train", 3, min_member=2)
    harness = waited(*used("n1", 1), *used("n2", 2), *used("n3", 3), group, members[0])
    assert held(harness) == []
    later(harness, 0, *members[1:])
    later(harness, 60)
    assert held_nodes(harness) == ["n1", "n2"]


def test_members_that_cannot_share_a_node_hold_one_each(waited):
    harness = waited(*used("n1", 1), *used("n2", 8), *gang("a-train", 2, 2, host_ports=[29500]))
    assert held_nodes(harness) == ["n1", "n2"]


def test_a_native_gang_holds_room_too(waited):
    members = native_members("train", 2, requests={GPU: 8})
    harness = waited(*used("n1", 1), *used("n2", 2), *used("n3", 3), native_group("train", 2), *members)
    assert held_nodes(harness) == ["n1", "n2"]


def test_claimed_devices_are_held_as_they_free():
    rig = Rig(yaml.safe_dump(CONFIG | {"profiles": [example_profile()]}), n1=devices(4))
    rig.ask("old")
    rig.run()
    rig.ask("large", d.request(count=4))
    assert rig.run() == later(rig, 60) == {}
    rig.ask("small")
    assert rig.run() == {}
    rig.finish("old")
    assert rig.run() == {"large": "n1"}


def test_a_unit_that_could_never_fit_does_not_keep_the_next_from_holding(waited):
    assert held(waited(*used("n1", 1), gpu_pod("a-huge", 9), gpu_pod("a-large", 8))) == [("a-large", "n1")]


def running_until(*deadlines):
    pods = (
        gpu_pod(f"x-{number}", 2, node="n1", activeDeadlineSeconds=seconds, status=STARTED)
        for number, seconds in enumerate(deadlines)
    )
    return [gpu_node("n1"), *pods]


@pytest.mark.parametrize(
    ("deadlines", "options", "passes"),
    [
        ((500, 1000), {}, False),
        ((500, 1000), {"activeDeadlineSeconds": 940}, True),
        ((500, 1000), {"activeDeadlineSeconds": 941}, False),
        ((500, 1000), {"activeDeadlineSeconds": 940, "terminationGracePeriodSeconds": 31}, False),
        ((None, 1000), {"activeDeadlineSeconds": 1}, False),
        ((None,), {"priority": 1}, True),
        ((None,), {"priority": -1}, False),
    ],
)
def test_who_may_use_held_room(waited, deadlines, options, passes):
    harness = waited(*running_until(*deadlines), gpu_pod("a-large", 8))
    assert later(harness, 0, gpu_pod("a-small", **options)) == ({"a-small": "n1"} if passes else {})


def test_only_the_pods_that_it_waits_for_need_a_deadline(waited):
    harness = waited(*running_until(None, 500, 1000), gpu_pod("a-large", 4))
    short, long = gpu_pod("a-short", activeDeadlineSeconds=400), gpu_pod("a-long", activeDeadlineSeconds=500)
    assert later(harness, 0, short, long) == {"a-short": "n1"}


def test_a_short_pod_starts_once_the_holders_start_is_known(waited):
    objects = running_until(None, 1000)
    harness = waited(*objects, gpu_pod("a-large", 8))
    assert later(harness, 0, gpu_pod("a-short", activeDeadlineSeconds=60)) == {}
    harness.remove(objects[1])
    assert harness.run() == {"a-short": "n1"}


def test_a_member_of_a_started_gang_passes_and_a_new_gang_does_not(waited):
    group, first, second = gang("b-train", 2, 1)
    first["spec"]["nodeName"] = "n1"
    harness = waited(gpu_node("n1"), group, first, gpu_pod("a-large", 8))
    assert later(harness, 0, *gang("b-new", 2, 1), second) == {"b-train-1": "n1"}


@pytest.mark.parametrize(
    ("holders_min", "newcomers", "placed"),
    [(7, [gpu_pod("b-0", 2)], 1), (8, [gpu_pod("b-0", 2)], 0), (7, [gpu_pod("b-0", 3)], 0), (7, gang("b-g", 2, 2), 0)],
    ids=["the holder borrows", "the holder is within min", "the pod borrows", "its gang borrows"],
)
def test_a_pod_within_its_min_passes_a_holder_that_would_borrow(waited, holders_min, newcomers, placed):
    quotas = [quota("a", holders_min), quota("b", 2), quota("x", 1)]
    harness = waited(*used("n1", 1), *quotas, gpu_pod("a-large", 8))
    assert len(later(harness, 0, *newcomers)) == placed


def test_held_room_is_not_usage(waited):
    harness = waited(*used("n1", 1), gpu_node("n2", 1), quota("a", most=8), gpu_pod("a-large", 8))
    assert later(harness, 0, gpu_pod("a-small")) == {"a-small": "n2"}
    assert held(harness) == []


def test_nobody_is_evicted_for_a_pod_that_fits_in_held_room(waited):
    harness = waited(*used("n1", 4, priority=9), *used("n2", 2, size=2), gpu_pod("a-large", 8, priority=5))
    assert (later(harness, 0, gpu_pod("a-small", priority=5)), harness.evicted) == ({}, [])


@pytest.mark.parametrize(("most", "expected"), [(1, [("a-0", "n1")]), (2, [("a-0", "n1"), ("a-1", "n2")])])
def test_how_many_hold_at_once(waited, most, expected):
    nodes = [*used("n1", 1), *used("n2", 2), *used("n3", 3)]
    harness = waited(*nodes, *gpu_pods("a", 30, 8), maxHolders=most)
    assert held(harness) == expected
    harness.remove(nodes[2 * most - 1])
    assert list(harness.run().values()) == [f"n{most}"]


def test_the_holder_gets_its_room_before_identical_pods_that_are_retried_first(waited):
    harness = waited(*(nodes := used("n1", 1)), *gpu_pods("a", 30, 8))
    later(harness, 300)
    harness.remove(nodes[1])
    assert harness.run() == {"a-0": "n1"}


def test_a_hold_that_stalls_is_released_for_longer_each_time(waited):
    harness = waited(*running_until(None, None), gpu_pod("a-large", 8), stalledAfterSeconds=100)
    timeline = [(99, True), (1, False), (99, False), (1, True), (100, False), (199, False), (1, True)]
    for seconds, holds in timeline:
        later(harness, seconds)
        assert bool(held(harness)) == holds


def test_the_end_of_an_awaited_pod_is_progress_and_release_wakes_those_kept_out(waited):
    objects = running_until(None, None)
    harness = waited(*objects, gpu_pod("a-large", 8), stalledAfterSeconds=100)
    harness.advance(90)
    harness.remove(objects[1])
    assert later(harness, 0, gpu_pod("a-small")) == later(harness, 99) == {}
    assert later(harness, 1) == {"a-small": "n1"}


def test_queue_order_does_not_move_a_hold_and_the_holder_takes_other_room(waited):
    harness = waited(*used("n1", 1), *(other := used("n2", 2)), gpu_pod("a-large", 8))
    later(harness, 0, urgent := gpu_pod("a-urgent", 8, priority=9, preemptionPolicy="Never"))
    later(harness, 120)
    assert held(harness) == [("a-large", "n1")]
    harness.remove(urgent, other[1])
    assert (harness.run(), held(harness)) == ({"a-large": "n2"}, [])


@pytest.mark.parametrize(
    "change",
    [
        lambda harness: harness.remove(gpu_node("n1")),
        lambda harness: harness.add(gpu_node("n1", taints=[m.taint("broken")])),
        lambda harness: harness.add(gpu_pod("x-service", 4, node="n1", **SERVICE)),
    ],
    ids=["deleted", "tainted", "taken by another scheduler"],
)
def test_a_hold_moves_when_its_node_is_lost(waited, change):
    harness = waited(*used("n1", 1), *used("n2", 2), gpu_pod("a-large", 8))
    change(harness)
    harness.run()
    assert held(harness) == [("a-large", "n2")]


def test_deleting_the_holder_frees_the_room(waited):
    harness = waited(*used("n1", 1), large := gpu_pod("a-large", 8))
    assert later(harness, 0, gpu_pod("a-small")) == {}
    harness.remove(large)
    assert harness.run() == {"a-small": "n1"}


@pytest.mark.parametrize(("minimum", "nodes"), [(None, []), (1, ["n1"]), (3, ["n1", "n2", "n3"]), (4, [])])
def test_a_hold_follows_its_pod_group(waited, minimum, nodes):
    group, *members = gang("a-train", 3, min_member=2)
    harness = waited(*used("n1", 1), *used("n2", 2), *used("n3", 3), group, *members)
    if minimum:
        harness.add(gang("a-train", minimum)[0])
    else:
        harness.remove(group)
    harness.run()
    assert held_nodes(harness) == nodes


def test_a_hold_ends_when_the_holders_claim_is_deleted():
    rig = Rig(yaml.safe_dump(CONFIG | {"profiles": [example_profile()]}), n1=devices(4))
    rig.ask("old")
    rig.ask("large", d.request(count=4))
    assert (rig.run(), later(rig, 60), later(rig, 30), held_nodes(rig)) == ({"old": "n1"}, {}, {}, ["n1"])
    rig.remove(d.claim("large"))
    assert (later(rig, 30), held_nodes(rig)) == ({}, [])


def test_the_metric_shows_the_room_held_idle():
    harness = Harness(plugin := Backfill())
    harness.add(*used("n1", 3, cpu=63), gpu_pod("a-large", 8, cpu=4))
    harness.run()
    later(harness, 60)
    samples = {each.labels.get("resource", each.name): each.value for each in plugin.measure(harness.cluster)}
    assert samples == {"berth_backfill_holders": 1, GPU: 5, "cpu": 1, "pods": 1}
