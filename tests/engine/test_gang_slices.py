"""A gang's search goes on in slices, while the cluster changes in between. Here a slice ends after a few members."""

from itertools import count
from random import Random

import pytest

from scheduler.engine.results import Placement
from scheduler.sandbox import manifests as m
from scheduler.testing import make_node, make_pod
from tests.engine.gang_instances import Pod, can_place, nodes_by_number, random_instance
from tests.support.scenes import (
    ZONE,
    app_pod,
    avoiding,
    budget,
    engine_of,
    find,
    gang,
    member,
    pod_group,
    scene,
)


def cluster(*items, nodes=4, **options):
    return scene(*(make_node(f"n{n}", zone=f"z{n}") for n in range(nodes)), *items, Coscheduling={}, **options)


def search(harness, between=lambda number: None, *, members=1, once=False):
    """Makes one attempt and commits it. `between` is called after each slice but the last.

    With `once`, only the first slice ends early.
    """
    engine, asked = engine_of(harness), count(1)
    unit = engine.next_unit()
    steps = engine.schedule_in_slices(unit, {}, lambda: next(asked) == 1 if once else next(asked) % members == 0)
    slices = count(1)
    while True:
        before = {pod.uid: pod.node_name for pod in engine.cache.placed.table.pods.values()}
        try:
            next(steps)
        except StopIteration as done:
            engine.commit(unit, done.value)
            return done.value
        assert {pod.uid: pod.node_name for pod in engine.cache.placed.table.pods.values()} == before
        between(next(slices))


def after(slices, change):
    return lambda number: change() if number == slices else None


def nodes_of(results):
    return {each.pod.name: each.node_name for each in results if isinstance(each, Placement)}


def victims_of(results):
    return sorted(victim.pod.name for each in results for victim in getattr(each, "victims", ()))


def low_pods(*priorities):
    return [app_pod(f"low{n}", f"low{n}", f"n{n}", cpu=4, priority=priority) for n, priority in enumerate(priorities)]


def test_slices_do_not_change_the_result():
    for seed in range(40):
        instance = random_instance(Random(seed))
        whole, sliced = (search(instance.harness(seed), members=members) for members in (10**6, 1))
        assert nodes_of(sliced) == nodes_of(whole), seed
        assert [getattr(each, "message", "") for each in sliced] == [getattr(each, "message", "") for each in whole]


def test_a_result_holds_in_the_cluster_as_it_is_at_the_end():
    outcomes = []
    for seed in range(80):
        instance = random_instance(random := Random(seed))
        harness = instance.harness(seed)

        def intrude(number, instance=instance, harness=harness, random=random):
            if number < 8 and random.random() < 0.4:
                repels = random.choice([(), (), (ZONE, random.choice("xyz"))])
                pod, node = Pod(1, random.choice("xyz"), avoiding=repels, priority=9), random.choice(instance.nodes)
                harness.add(make_pod(f"late{number}", node=node.name, **pod.fields()))
                instance.running.append((pod, node))

        if placed := nodes_by_number(nodes_of(search(harness, intrude))):
            assert len(placed) >= instance.minimum, seed
            assert can_place(instance, only=placed), seed
        outcomes.append(bool(placed))
    assert 15 < sum(outcomes) < 65


BLOCKS = {
    "a pod takes its room": lambda harness: harness.add(make_pod("other", node="n0", cpu=1)),
    "its node is cordoned": lambda harness: harness.add(make_node("n0", zone="z0", unschedulable=True)),
    "its node is deleted": lambda harness: harness.remove(make_node("n0")),
    "a pod on another node repels it": lambda harness: harness.add(
        make_node("tiny", cpu=1, zone="z0"), make_pod("other", node="tiny", affinity=avoiding(ZONE, "x"))
    ),
}


@pytest.mark.parametrize("block", BLOCKS.values(), ids=BLOCKS)
def test_a_member_is_placed_again_when(block):
    roomiest = make_node("n0", zone="z0", memory="999Gi")
    harness = cluster(roomiest, *gang("g", 3, cpu=4, memory="1Gi", labels={"app": "x"}))
    assert sorted(nodes_of(search(harness, after(3, lambda: block(harness)))).values()) == ["n1", "n2", "n3"]


def test_a_search_survives_the_growth_of_the_node_table():
    harness = cluster(*gang("g", 3, cpu=4))
    results = search(harness, lambda number: harness.add(*(make_node(f"new{number}-{n}") for n in range(50))))
    assert len(nodes_of(results)) == 3


def test_a_member_does_not_stay_on_a_node_that_has_left_the_domain():
    nodes = [make_node(f"n{number}", zone="a", memory="999Gi" if number == 0 else "8Gi") for number in range(4)]
    harness = cluster(*nodes, *gang("g", 3, topology=ZONE, cpu=4, memory="1Gi"))
    results = search(harness, after(3, lambda: harness.add(make_node("n0", zone="b"))))
    assert sorted(nodes_of(results).values()) == ["n1", "n2", "n3"]


def test_a_try_that_follows_a_failed_check_keeps_to_its_domain_as_it_is_now():
    nodes = [make_node(f"{zone}{number}", zone=zone) for zone in "ab" for number in range(2)]
    harness = cluster(*nodes, *gang("g", 2, topology=ZONE, cpu=4), nodes=0)

    def spoil_both_zones():
        harness.add(make_pod("other", node="a0", cpu=4), make_node("b0", zone="c"))

    assert nodes_of(search(harness, after(2, spoil_both_zones), once=True)) == {}


def test_a_member_does_not_keep_a_volume_that_another_claim_has_taken():
    volumes = [m.volume(name, storage_class="local") for name in "vw"]
    claims = [m.claim(name, storage_class="local") for name in ("mine", "theirs")]
    members = pod_group("g", 2), member("g", 1, claims=["mine"]), member("g", 0)
    harness = cluster(m.storage_class("local", provisioner=""), volumes[0], *claims, *members)

    def take_the_volume():
        harness.add(make_pod("other", claims=["theirs"]))
        assert list(harness.run()) == ["other"]

    assert nodes_of(search(harness, after(3, take_the_volume))) == {}
    harness.add(volumes[1])
    assert len(harness.run()) == 2


@pytest.mark.parametrize(
    "change",
    [lambda harness: harness.remove(pod_group("g", 3)), lambda harness: harness.add(pod_group("g", 4))],
    ids=["deleted", "raised"],
)
def test_nothing_is_placed_for_a_pod_group_that_was(change):
    harness = cluster(*gang("g", 3, cpu=4))
    assert all(each.stale for each in search(harness, after(2, lambda: change(harness))))


def test_a_gang_that_missed_a_helpful_change_is_tried_again():
    harness = cluster(*low_pods(0, 0), *gang("g", 3, cpu=4))

    def leave_too_late(number):
        if number == 2:
            harness.add(make_pod("other", node="n2", cpu=1), make_pod("another", node="n3", cpu=1))
        if number == 3:
            harness.remove(*low_pods(0, 0), make_pod("other"), make_pod("another"))

    search(harness, leave_too_late)
    harness.run()
    assert not harness.pending


def test_a_gang_whose_room_is_taken_after_every_check_gives_up_for_now():
    harness = cluster(make_node("v0", cpu=8), *gang("g", 2, cpu=4), nodes=0)

    def replace_the_node(number):
        harness.remove(make_node(f"v{number - 1}"))
        harness.add(make_node(f"v{number}", cpu=8))

    results = search(harness, replace_the_node)
    assert all(each.error and "other pods took its room" in each.message for each in results)


SPARES = {
    "its budget is used up": (lambda harness: harness.add(budget("low0", 0)), ["low1", "low2"]),
    "its node is cordoned": (lambda harness: harness.add(make_node("n0", unschedulable=True)), ["low1", "low2"]),
    "another node has come free": (lambda harness: harness.remove(make_pod("low3")), ["low1"]),
}


@pytest.mark.parametrize(("change", "victims"), SPARES.values(), ids=SPARES)
def test_a_chosen_victim_is_spared_when(change, victims):
    strict = {"respectDisruptionBudgets": True}
    harness = cluster(*low_pods(0, 1, 2, 3), *gang("g", 2, cpu=4, priority=9), DefaultPreemption=strict)
    results = search(harness, after(4, lambda: change(harness)))
    assert victims_of(results) == victims
    assert len({each.nominated_node for each in results} - {""}) == 2


def test_a_victim_that_another_pod_has_preempted_meanwhile_is_not_counted_on():
    harness = cluster(*low_pods(0, 1, 2, 3), budget("low0", 5), *gang("g", 2, cpu=4, priority=9))

    def preempt():
        harness.add(make_pod("rival", cpu=4, priority=9))
        harness.run(victims_linger=True)
        assert harness.evicted == ["low0"]

    assert victims_of(search(harness, after(3, preempt))) == ["low1", "low2"]
    placed = harness.cluster.placed
    assert [placed.allowance(each) for each in placed.budgets_of(find(harness, "low0"), blanket=True)] == [4]
