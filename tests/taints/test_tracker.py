"""The rules, on a clock that the test turns."""

import itertools
from collections import Counter

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scheduler.taints.nodes import Node
from scheduler.taints.tracker import TaintTracker
from tests.taints.harness import configuration, rule


class Cluster:
    """Stores every planned write at once."""

    def __init__(self, *rules, **fields):
        self.tracker = TaintTracker(configuration(*rules, **fields))
        self.nodes = {}
        self._versions = itertools.count(1)

    def put(self, name, now, *, listed=False, **changes):
        state = self.nodes[name] = self.nodes.get(name, {"statuses": [], "labels": {}, "effects": []}) | changes
        version = str(next(self._versions))
        node = {
            "metadata": {"name": name, "uid": name, "resourceVersion": version, "labels": state["labels"]},
            "spec": {"taints": [{"key": "condition.berth/Sick", "effect": effect} for effect in state["effects"]]},
            "status": {"conditions": [{"type": "Sick", "status": status} for status in state["statuses"]]},
        }
        return self.tracker.observe(msgspec.convert(node, Node), now, listed=listed)

    def settle(self, now):
        while (plan := self.tracker.decide(self.nodes.keys(), now)).writes:
            for entry in plan.writes:
                effects = sorted(taint.effect for taint in entry.allowed(now))
                self.put(entry.node.metadata.name, now, effects=effects)
        return plan


SICK, WELL, UNKNOWN, ABSENT = ({"statuses": each} for each in (["True"], ["False"], ["Unknown"], []))
TAINTED, CLEAN, EVICTING = ["NoSchedule"], [], ["NoExecute", "NoSchedule"]
DELAYED = rule(hold_for="30s", clearAfter="60s")
ESCALATING = [rule(clearAfter="60s"), rule(hold_for="30s", effects=["NoExecute"])]

# Each step is a time, a change to the node, and the effects that it then has.
TIMELINES = {
    "both delays run out": (
        [DELAYED],
        [(0, SICK, CLEAN), (29, {}, CLEAN), (30, {}, TAINTED), (40, WELL, TAINTED), (99, {}, TAINTED), (100, {}, [])],
    ),
    "a short fault starts over": (
        [DELAYED],
        [(0, SICK, CLEAN), (20, WELL, CLEAN), (21, SICK, CLEAN), (50, {}, CLEAN), (51, {}, TAINTED)],
    ),
    "a new list starts both delays again": (
        [DELAYED],
        [
            (0, SICK, CLEAN),
            (20, {"listed": True}, CLEAN),
            (49, {}, CLEAN),
            (50, {}, TAINTED),
            (51, WELL, TAINTED),
            (100, {"listed": True}, TAINTED),
            (159, {}, TAINTED),
            (160, {}, CLEAN),
        ],
    ),
    "a blip during recovery starts that over": (
        [DELAYED],
        [(0, WELL | {"effects": TAINTED}, TAINTED), (50, SICK, TAINTED), (51, WELL, TAINTED), (110, {}, TAINTED)],
    ),
    "a taint that is found stays while its condition holds": (
        [DELAYED],
        [(0, SICK | {"effects": TAINTED}, TAINTED), (500, {}, TAINTED)],
    ),
    "a condition that vanishes is gone": (
        [rule(clearAfter="60s")],
        [(0, SICK, TAINTED), (1, ABSENT, TAINTED), (61, {}, CLEAN)],
    ),
    "a hung probe is no recovery": (
        [rule(clearAfter="60s")],
        [(0, SICK, TAINTED), (1, UNKNOWN, TAINTED), (500, {}, TAINTED), (501, WELL, TAINTED), (561, {}, CLEAN)],
    ),
    "a hung probe interrupts a recovery": (
        [rule(clearAfter="60s")],
        [(0, SICK, TAINTED), (1, WELL, TAINTED), (50, UNKNOWN, TAINTED), (70, WELL, TAINTED), (129, {}, TAINTED)],
    ),
    "a taint that is found stays while the probe hangs": (
        [rule()],
        [(0, UNKNOWN | {"effects": TAINTED}, TAINTED), (500, {"listed": True}, TAINTED), (501, WELL, CLEAN)],
    ),
    "a hung probe adds no taint": (
        ESCALATING,
        [(0, UNKNOWN, CLEAN), (1, SICK, TAINTED), (2, UNKNOWN, TAINTED), (500, {}, TAINTED)],
    ),
    "only the named status counts": ([rule(status="Unknown")], [(0, SICK, []), (1, WELL, []), (2, UNKNOWN, TAINTED)]),
    "an absent condition is not False": ([rule(status=False)], [(0, ABSENT, CLEAN), (1, WELL, TAINTED)]),
    "the first of a repeated condition counts": ([rule()], [(0, {"statuses": ["False", "True"]}, CLEAN)]),
    "two rules add up, each with its delays": (
        ESCALATING,
        [(0, SICK, TAINTED), (30, {}, EVICTING), (31, WELL, TAINTED), (91, {}, CLEAN)],
    ),
    "a found taint does not hasten another effect": (
        [rule(hold_for="30s", effects=EVICTING)],
        [(0, SICK | {"effects": TAINTED}, TAINTED), (30, {}, EVICTING)],
    ),
    "a rule that never held keeps nothing": (
        [rule(), rule(status="Unknown", clearAfter="1h")],
        [(0, SICK, TAINTED), (1, WELL, CLEAN)],
    ),
    "a selector takes a node in and lets it go": (
        [rule(nodeSelector={"pool": "gpu"}, clearAfter="1h")],
        [(0, SICK, CLEAN), (1, {"labels": {"pool": "gpu"}}, TAINTED), (2, {"labels": {}}, CLEAN)],
    ),
    "a removed taint comes back only while the node is sick": (
        [rule(clearAfter="1h")],
        [(0, SICK, TAINTED), (1, {"effects": []}, TAINTED), (2, WELL, TAINTED), (3, {"effects": []}, CLEAN)],
    ),
}


@pytest.mark.parametrize(("rules", "steps"), TIMELINES.values(), ids=TIMELINES)
def test_timeline(rules, steps):
    cluster = Cluster(*rules)
    for now, change, effects in steps:
        cluster.put("a", now, **change)
        cluster.settle(now)
        assert (now, cluster.nodes["a"]["effects"]) == (now, effects)


def test_a_heartbeat_causes_no_planning():
    cluster = Cluster(DELAYED)
    assert cluster.put("a", 0, **SICK)
    assert not cluster.put("a", 1)
    assert cluster.settle(1).next_at == 30


def test_room_goes_to_the_node_that_has_been_sick_longest():
    cluster = Cluster(rule(), maxTaintedNodes=1)
    for name in "abc":
        cluster.put(name, 0, **WELL)
    for now, name in enumerate("acb"):
        cluster.put(name, now, **SICK)
        cluster.settle(now)
    cluster.put("a", 5, **WELL)
    assert [entry.node.metadata.name for entry in cluster.settle(5).held_back] == ["b"]


MILD = ["PreferNoSchedule"]


def test_mild_taints_leave_the_limit_to_blocking_ones():
    cluster = Cluster(rule(), rule(status="Unknown", effects=MILD), maxTaintedNodes=2)
    for name in "ab":
        cluster.put(name, 0, effects=MILD, **UNKNOWN)
    for now, (name, status) in enumerate([("c", UNKNOWN), ("d", SICK), ("e", SICK), ("f", SICK)]):
        cluster.put(name, now, **status)
        plan = cluster.settle(now)
    assert [state["effects"] for state in cluster.nodes.values()] == [MILD, MILD, CLEAN, TAINTED, TAINTED, CLEAN]
    assert {entry.node.metadata.name for entry in plan.held_back} == {"c", "f"}


def test_a_mild_taint_is_no_way_around_the_limit():
    cluster = Cluster(rule(), rule(status="Unknown", effects=MILD), maxTaintedNodes=1)
    cluster.put("a", 0, effects=MILD, **UNKNOWN)
    cluster.put("b", 0, **SICK)
    cluster.settle(0)
    cluster.put("a", 1, **SICK)
    assert [entry.node.metadata.name for entry in cluster.settle(1).held_back] == ["a"]
    assert [state["effects"] for state in cluster.nodes.values()] == [CLEAN, TAINTED]
    cluster.put("b", 2, **WELL)
    cluster.settle(2)
    assert [state["effects"] for state in cluster.nodes.values()] == [TAINTED, CLEAN]


def test_a_lower_limit_removes_no_taint():
    cluster = Cluster(rule(), maxTaintedNodes=0)
    cluster.put("a", 0, effects=TAINTED, **SICK)
    assert cluster.settle(0).tainted == 1


@given(share=st.integers(0, 100), flips=st.lists(st.tuples(st.integers(0, 11), st.booleans()), max_size=40))
def test_no_share_is_exceeded_and_no_room_is_wasted(share, flips):
    cluster = Cluster(rule(), rule(nodeSelector={"pool": "gpu"}), maxTaintedNodes=f"{share}%")
    for name in map(str, range(12)):
        cluster.put(name, 0, labels={"pool": "gpu" if int(name) < 4 else "cpu"})
    most, most_gpu = -(-12 * share // 100), -(-4 * share // 100)
    for now, (name, sick) in enumerate(flips):
        cluster.put(str(name), now, **(SICK if sick else WELL))
        cluster.settle(now)
        tainted = Counter(state["labels"]["pool"] for state in cluster.nodes.values() if state["effects"])
        ill = Counter(state["labels"]["pool"] for state in cluster.nodes.values() if state["statuses"] == ["True"])
        assert tainted["gpu"] <= most_gpu
        assert tainted.total() == min(most, ill["cpu"] + min(ill["gpu"], most_gpu))
