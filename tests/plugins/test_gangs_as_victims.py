from collections import Counter
from itertools import combinations
from random import Random

import pytest

from scheduler.framework import VictimLimit, VictimLimitPlugin
from scheduler.plugins.coscheduling.members import Members
from scheduler.testing import make_node, make_pod
from tests.support.scenes import ZONE, app_pod, budget, changed, find, member, pod_group, scene

PLUGINS = {"one node": {}, "across nodes": {"without": ["DefaultPreemption"], "CrossNodePreemption": {}}}
both_searches = pytest.mark.parametrize("options", PLUGINS.values(), ids=PLUGINS)


def running(name, nodes, minimum=None, *, cpu=4, **fields):
    """A gang with a member on the node of each digit."""
    members = [member(name, number, node=f"n{node}", cpu=cpu, **fields) for number, node in enumerate(nodes)]
    return [pod_group(name, minimum or len(members)), *members]


def victims(options, *items, nodes, cpu=4, **more):
    harness = scene(*(make_node(f"n{n}") for n in range(nodes)), *items, Coscheduling={}, **options, **more)
    outcome = harness.verdict(make_pod("p", cpu=cpu, priority=9))
    assert not harness.errors
    return list(outcome.victims)


@both_searches
@pytest.mark.parametrize(
    ("others", "nodes", "cpu", "gangs"),
    [
        ([*running("big", "012"), *running("small", "34", priority=5)], 5, 4, ["small"]),
        ([*running("a", "01", cpu=2), *running("b", "01", cpu=2), *running("c", "2222", cpu=1)], 3, 4, ["c"] * 4),
        ([*running("a", "00", cpu=2), *running("b", "123")], 4, 4, ["a", "a"]),
        ([*running("a", "012", 2, priority=5), *running("b", "3")], 4, 4, ["a"]),
        ([*running("a", "01", 3, priority=5), make_pod("loose", node="n2", cpu=4)], 3, 4, ["a"]),
    ],
    ids=["the smaller", "the fewer", "charged once", "a spare member", "already broken"],
)
def test_gangs_cost_by_the_job(options, others, nodes, cpu, gangs):
    assert [name.partition("-")[0] for name in victims(options, *others, nodes=nodes, cpu=cpu)] == gangs


def crowded(gangs, loose, needed, *, topology=None):
    """A pod on each node, and a waiting gang of a higher priority. `gangs` gives each one's size and minimum."""
    items, nodes = [], []
    for name, (size, minimum) in gangs.items():
        items += running(name, range(len(nodes), len(nodes) + size), minimum)
        nodes += [name] * size
    items += [make_pod(f"loose-{n}", node=f"n{len(nodes) + n}", cpu=4) for n in range(loose)]
    items += [make_node(f"n{n}", labels={ZONE: zone}) for n, zone in enumerate(nodes + ["z"] * loose)]
    waiting = (member("new", number, cpu=4, priority=9) for number in range(needed))
    return [*items, pod_group("new", needed, topology=topology), *waiting]


@both_searches
@pytest.mark.parametrize(
    ("gangs", "loose", "needed", "expected"),
    [
        ({"a": (2, 2), "b": (4, 4)}, 0, 4, {"b": 4}),
        ({"a": (3, 3), "b": (3, 3), "c": (4, 4)}, 0, 4, {"c": 4}),
        ({"a": (2, 2), "b": (2, 2), "c": (4, 4)}, 0, 4, {"c": 4}),
        ({"a": (2, 2), "b": (2, 2), "c": (5, 5)}, 0, 4, {"a": 2, "b": 2}),
        ({"a": (2, 2), "b": (4, 4), "c": (4, 4)}, 0, 8, {"b": 4, "c": 4}),
        ({"a": (4, 4), "b": (3, 2)}, 0, 4, {"a": 4}),
        ({"a": (4, 4)}, 2, 4, {"a": 4}),
        ({"a": (3, 3)}, 3, 4, {"a": 3, "loose": 1}),
        ({"a": (4, 4)}, 4, 4, {"loose": 4}),
    ],
)
def test_a_gang_pays_for_its_victims_as_a_whole(options, gangs, loose, needed, expected):
    harness = scene(*crowded(gangs, loose, needed), Coscheduling={}, **options)
    assert len(harness.run()) == needed
    assert Counter(name.partition("-")[0] for name in harness.evicted) == expected


@pytest.mark.parametrize("seed", range(3))
def test_a_gang_takes_the_domain_where_it_breaks_no_other(seed):
    harness = scene(*crowded({"a": (2, 2), "b": (2, 2)}, 2, 2, topology=ZONE), Coscheduling={}, seed=seed)
    harness.run()
    assert sorted(harness.evicted) == ["loose-0", "loose-1"]


def test_a_budget_counts_for_more_than_a_second_broken_gang():
    guarded = [member("b", n, node=f"n{n + 2}", cpu=4, labels={"app": "x"}) for n in range(4)]
    harness = scene(*crowded({"a": (2, 2), "b": (4, 4)}, 0, 4), budget("x", 2), Coscheduling={})
    harness.add(*(changed(find(harness, pod.name), labels=pod.labels) for pod in guarded))
    harness.run()
    assert Counter(name[0] for name in harness.evicted) == {"a": 2, "b": 2}


def test_once_a_gang_must_break_its_members_go_before_other_pods():
    others = *running("a", "000", cpu=1, priority=1), make_pod("loose", node="n0", cpu=1)
    assert [name[0] for name in victims({}, *others, nodes=1, cpu=2)] == ["a", "a"]


@both_searches
def test_gangs_that_share_a_node_are_not_both_broken(options):
    members = [member(name, n, node="n0", cpu=1, priority=n) for n in range(2) for name in "ab"]
    found = victims(options, pod_group("a", 2), pod_group("b", 2), *members, nodes=1, cpu=2)
    assert found in (["a-0", "a-1"], ["b-0", "b-1"])


def test_the_smallest_gang_is_found_among_more_nodes_than_there_are_trials():
    large = [item for n in range(0, 30, 3) for item in running(f"g{n}", range(n, n + 3))]
    options = {"without": ["DefaultPreemption"], "CrossNodePreemption": {"maxTrials": 3}}
    assert victims(options, *large, *running("small", [30, 31], priority=5), nodes=32)[0].startswith("small")


@pytest.fixture
def evicted_together(monkeypatch):
    monkeypatch.setattr(Members, "evicted_together", lambda self, number: True)


@both_searches
@pytest.mark.usefixtures("evicted_together")
@pytest.mark.parametrize(
    ("others", "expected"),
    [
        (running("a", "012", 1), ["a-0", "a-1", "a-2"]),
        ([*running("a", "01", 1), make_pod("loose", node="n2", cpu=4, priority=5)], ["loose"]),
        ([*running("a", "0", 1), member("a", 1, node="n1", cpu=4, priority=9), *running("b", "2", priority=9)], []),
        ([*running("a", "00", cpu=2), member("a", 2, node="n1", cpu=4), *running("b", "22", cpu=2)], ["b-0", "b-1"]),
    ],
    ids=["all go", "none is spare", "one must stay", "members elsewhere count"],
)
def test_a_gang_that_is_evicted_together(options, others, expected):
    assert victims(options, *others, nodes=3) == expected


@pytest.mark.usefixtures("evicted_together")
@pytest.mark.parametrize("allowed", [1, 2])
def test_a_budget_must_cover_a_whole_gang_that_is_evicted_together(allowed):
    options = {"DefaultPreemption": {"respectDisruptionBudgets": True}}
    found = victims(options, *running("a", "01", labels={"app": "x"}), budget("x", allowed), nodes=2)
    assert found == (["a-0", "a-1"] if allowed == 2 else [])


@both_searches
def test_a_mirror_pod_is_never_a_victim(options):
    mirror = make_pod("static", node="n0", cpu=4, annotations={"kubernetes.io/config.mirror": "hash"})
    assert victims(options, mirror, nodes=1) == []
    assert victims(options, mirror, make_pod("other", node="n1", cpu=4, priority=5), nodes=2) == ["other"]


class CpuLimit(VictimLimitPlugin):
    """Each app may lose so many CPUs."""

    def __init__(self, limits):
        super().__init__()
        self.limits = limits

    def allows(self, pods):
        def lost(app):
            return sum(pod.requests.amounts["cpu"] for pod in pods if pod.labels["app"] == app)

        return all(lost(app) <= 1000 * limit for app, limit in self.limits.items())

    def victim_limit(self, pod, attempt):
        return VictimLimit(allows=self.allows)


@both_searches
def test_allowed_victims_are_found_whenever_there_are_any(options):
    answered = 0
    for seed in range(60):
        random = Random(seed)
        limit = CpuLimit({app: random.randint(0, 4) for app in "xy"})
        pods = [
            app_pod(f"v{n}", random.choice("xy"), "n0", cpu=random.randint(1, 3), priority=random.randint(0, 3))
            for n in range(6)
        ]
        node, cpu = make_node("n0", cpu=sum(pod.requests.amounts["cpu"] for pod in pods) // 1000), random.randint(2, 6)
        sets = [each for size in range(7) for each in combinations(pods, size) if limit.allows(each)]
        enough = [{p.name for p in each} for each in sets if sum(p.requests.amounts["cpu"] for p in each) >= cpu * 1000]
        found = set(victims(options, node, *pods, nodes=0, cpu=cpu, plugins=[limit]))
        assert found in enough if enough else not found, seed
        answered += bool(found)
    assert 15 < answered < 55


def test_many_nodes_with_victims_that_are_not_allowed_do_not_hide_one_that_has_some():
    pods = [app_pod(f"x{n}-{k}", "x", f"n{n}", cpu=1) for n in range(450) for k in range(4)]
    last = app_pod("y", "y", "n450", cpu=4, priority=5)
    assert victims({}, *pods, last, nodes=451, plugins=[CpuLimit({"x": 1})]) == ["y"]
