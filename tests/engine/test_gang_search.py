"""Which members go where: priorities, choices that are revisited, and what arithmetic spares the search."""

from random import Random
from unittest.mock import create_autospec

import pytest

from scheduler import framework as f
from scheduler.testing import make_node, make_pod
from tests.engine.gang_instances import can_place, compare, compare_preempting, random_instance
from tests.support.scenes import HOST, ZONE, avoiding, budget, find, gang, member, near, pod_group, scene, spread, wakes


class Cycles(f.FilterPlugin):
    """Records the nodes that each run of the filters is asked about."""

    def __init__(self):
        super().__init__()
        self.asked = []

    def filter(self, pod, cluster, nodes):
        self.asked.append({cluster.node(row).name for row in nodes.nonzero()[0]})
        return ()


def cluster(*items, **options):
    return scene(*items, Coscheduling={}, **options)


def racks(*sizes):
    return [
        make_node(f"{rack}{number}", zone=rack)
        for rack, size in zip("abc", sizes, strict=False)
        for number in range(size)
    ]


@pytest.mark.parametrize("first", range(0, 150, 50))
def test_a_placement_is_found_whenever_an_exhaustive_search_finds_one(first):
    assert 10 < sum(map(compare, range(first, first + 50))) < 40


def test_a_gang_evicts_exactly_when_an_exhaustive_search_says_that_it_must_and_can():
    assert sum(map(compare_preempting, range(60))) > 5


def test_a_gang_is_placed_as_soon_as_enough_pods_have_left():
    woken = 0
    for seed in range(120):
        instance = random_instance(Random(seed))
        if not instance.running or can_place(instance):
            continue
        harness = instance.harness()
        assert harness.run() == {}
        while instance.running and not can_place(instance):
            instance.running.pop()
            harness.remove(make_pod(f"r{len(instance.running)}"))
            placed = harness.run()
            assert bool(placed) == can_place(instance), seed
            woken += bool(placed)
    assert woken > 5


def test_a_member_of_higher_priority_is_among_those_placed():
    workers = [member("g", number, cpu=2, priority=1) for number in (1, 2)]
    harness = cluster(make_node("n0"), pod_group("g", 2), *workers, member("g", 0, cpu=1, priority=9))
    placed = harness.run()
    assert len(placed) == 2
    assert "g-0" in placed


@pytest.mark.parametrize("spare", [{"priority": 0}, {"priority": 9, "preemptionPolicy": "Never"}])
def test_a_spare_member_does_not_weaken_the_right_to_preempt(spare):
    others = [make_pod(f"mid{number}", node=f"a{number}", cpu=4, priority=5) for number in range(3)]
    members = [member("g", number, cpu=4, priority=9) for number in range(2)]
    harness = cluster(*racks(3), *others, pod_group("g", 2), *members, member("g", 2, cpu=4, **spare))
    assert (sorted(harness.run()), len(harness.evicted)) == (["g-0", "g-1"], 2)


@pytest.mark.parametrize(("priority", "placed"), [(1, ["g-1", "g-2"]), (5, [])])
def test_a_gang_that_needs_a_member_of_lower_priority_evicts_only_below_that(priority, placed):
    others = [make_pod(f"other{number}", node=f"a{number}", cpu=4, priority=priority) for number in range(2)]
    members = member("g", 0, cpu=64, priority=9), member("g", 1, cpu=4, priority=9), member("g", 2, cpu=4, priority=3)
    harness = cluster(*racks(2), *others, pod_group("g", 2), *members)
    assert (sorted(harness.run()), len(harness.evicted)) == (placed, len(placed))


@pytest.mark.parametrize("preempting", [False, True])
@pytest.mark.parametrize("size", [2, 80])
@pytest.mark.parametrize("seed", range(2))
def test_a_member_that_may_go_anywhere_leaves_the_only_node_that_another_can_use(seed, size, preempting):
    members = [member("g", n, cpu=4, priority=9, nodeSelector={HOST: f"a{n}"} if n % 2 else {}) for n in range(size)]
    low = [make_pod(f"low{n}", node=f"a{n}", cpu=4) for n in range(0, size, 2) if preempting]
    harness = cluster(*racks(size), *low, pod_group("g", size), *members, seed=seed)
    assert len(harness.run()) == size


@pytest.mark.parametrize("preempting", [False, True])
def test_members_with_affinity_to_each_other_move_on_to_a_zone_that_holds_them_all(preempting):
    # The large nodes score best, so the first member goes to a zone that is too small.
    nodes = [make_node(f"a{number}", zone="a", cpu=5, memory="64Gi") for number in range(69)], racks(0, 70)
    low = [make_pod(f"low{number}", node=f"b{number}", cpu=4) for number in range(70) if preempting]
    members = gang("g", 70, cpu=4, priority=9, labels={"app": "x"}, affinity=near(ZONE, "x"))
    placed = cluster(*nodes[0], *nodes[1], *low, *members).run()
    assert [node[0] for node in placed.values()] == ["b"] * 70


def test_sizes_are_packed_in_a_way_that_no_greedy_order_finds():
    members = [member("g", number, cpu=cpu) for number, cpu in enumerate([3, 3, 2, 2, 2])]
    harness = cluster(make_node("n0", cpu=6), make_node("n1", cpu=6), pod_group("g", 5), *members)
    assert len(harness.run()) == 5


def test_a_member_is_not_blocked_by_one_that_its_spread_constraint_counts():
    spreading = member("g", 0, cpu=1, labels={"app": "x"}, topologySpreadConstraints=[spread(ZONE, "x")])
    fixed = [member("g", number, cpu=1, labels={"app": "x"}, nodeSelector={ZONE: "a"}) for number in (1, 2)]
    harness = cluster(*racks(1, 1), make_pod("full", node="b0", cpu=4), pod_group("g", 3), spreading, *fixed)
    assert len(harness.run()) == 3


def test_backtracking_stops_at_its_limit_and_says_so():
    members = [member("g", n, cpu=f"{n + 1}m", labels={"app": "x"}, affinity=avoiding(HOST, "x")) for n in range(9)]
    harness = cluster(*racks(8), pod_group("g", 9), *members)
    assert harness.run() == {}
    assert harness.pending["g-0"].message.startswith("gang g needs 9 members, and 8 fit. The next, g-0: 0/8 nodes")
    assert harness.pending["g-0"].message.endswith("The search stopped at its limit.")


@pytest.mark.parametrize("priority", [0, 9], ids=["by free room", "by what it could preempt"])
def test_no_member_is_tried_in_a_domain_that_is_too_small_except_for_the_message(priority):
    others = [make_pod(f"low{rack}", node=f"{rack}0", cpu=1) for rack in "abc"]
    harness = cluster(
        *racks(2, 3, 2), *others, *gang("g", 4, topology=ZONE, cpu=4, priority=priority), plugins=[cycles := Cycles()]
    )
    assert harness.run() == {}
    assert {name[0] for asked in cycles.asked for name in asked} == {"b"}
    assert harness.pending["g-0"].message.startswith(
        f"gang g needs 4 members, and {3 if priority else 2} fit in {ZONE}=b."
    )


def test_arithmetic_leaves_out_a_resource_that_no_filter_enforces():
    members = gang("g", 2, requests={"example.com/licence": 1})
    assert len(cluster(*racks(1), *members, NodeResourcesFit={"ignoredResources": ["example.com/licence"]}).run()) == 2


def waiting_for_a_rack(priority=0):
    """Each rack of three nodes has one that is free."""
    full = [make_pod(f"on-{name}", node=name, cpu=3, priority=5) for name in ("a0", "a1", "b0", "b1")]
    small = make_pod("small", node="a0", cpu="10m", priority=5)
    return cluster(*racks(3, 3), *full, small, *gang("g", 3, topology=ZONE, cpu=3, priority=priority))


@pytest.mark.parametrize(
    ("leaving", "woken"),
    [(["small"], False), (["on-a0"], False), (["on-a0", "on-b0"], False), (["on-a0", "on-a1"], True)],
)
@pytest.mark.parametrize("priority", [0, 5])
def test_a_gang_wakes_only_when_one_domain_may_have_room_for_it(priority, leaving, woken):
    assert wakes(waiting_for_a_rack(priority), remove=map(make_pod, leaving)) == woken


def test_a_gang_does_not_wake_for_room_that_has_been_taken_again():
    harness = waiting_for_a_rack()
    assert not wakes(harness, remove=[make_pod("on-a0")])
    assert not wakes(harness, add=[make_pod("next", node="a0", cpu=3)], remove=[make_pod("on-a1")])
    assert wakes(harness, remove=[make_pod("next")])


def test_a_gang_wakes_when_it_could_preempt_for_the_rest():
    harness = waiting_for_a_rack(priority=3)
    assert not wakes(harness, add=[make_pod("low", node="a0", cpu=3)], remove=[make_pod("on-a0")])
    assert wakes(harness, remove=[make_pod("on-a1")])
    assert harness.evicted == ["low"]


def test_a_gang_that_has_evicted_wakes_for_its_last_victim_only():
    victims = [make_pod(f"low{number}", node=f"a{number}", cpu=4) for number in range(5)]
    harness = cluster(*racks(5), *victims, *gang("g", 5, cpu=4, priority=9))
    harness.run(victims_linger=True)
    assert [wakes(harness, remove=[find(harness, pod.name)]) for pod in victims] == [False] * 4 + [True]
    assert not harness.pending


def test_each_member_sees_what_the_earlier_ones_took_from_a_budget():
    low = [make_pod(f"low{n}", node=f"a{n}", cpu=4, priority=n, labels={"app": "xxxyy"[n]}) for n in range(5)]
    harness = cluster(*racks(5), *low, budget("x", 1), budget("y", 2), *gang("g", 3, cpu=4, priority=9))
    assert (len(harness.run()), sorted(harness.evicted)) == (3, ["low0", "low3", "low4"])


@pytest.mark.parametrize("strict", [False, True])
def test_budgets_and_gangs_are_not_counted_again_for_each_member(monkeypatch, strict):
    harness = cluster(*racks(40), DefaultPreemption={"respectDisruptionBudgets": strict})
    for n in range(40):
        harness.add(*gang(f"low{n}", 1, node=f"a{n}", cpu=4, labels={"app": f"low{n}"}), budget(f"low{n}", 1))
    harness.add(*gang("g", 20, cpu=4, priority=9))
    counters = []
    for owner, name in (f.PlacedPods, "allowance"), *((type(index), "spare") for index in harness.cluster.gangs):
        counters.append(create_autospec(getattr(owner, name), side_effect=getattr(owner, name)))
        monkeypatch.setattr(owner, name, counters[-1])
    assert len(harness.run()) == 20
    assert 80 <= sum(counter.call_count for counter in counters) <= 80 + 5 * 20
