import pytest

from scheduler.engine.preemption.recheck import Recheck
from scheduler.sandbox import manifests as m
from scheduler.testing import make_node, make_pod
from tests.support.scenes import (
    HOST,
    ZONE,
    app_pod,
    avoiding,
    bound_claim,
    budget,
    changed,
    engine_of,
    find,
    gang,
    member,
    near,
    pod_group,
    scene,
    timestamp,
)


def cluster(*items, nodes=2, **options):
    return scene(*(make_node(f"n{number}") for number in range(nodes)), *items, Coscheduling={}, **options)


def fillers(*nodes, cpu=4, **fields):
    return [app_pod(f"low{number}", "low", node, cpu=cpu, **fields) for number, node in enumerate(nodes)]


def nominations(harness):
    return sorted(each.pod.node_name for each in engine_of(harness).cache.nominations.by_uid.values())


def test_of_two_interleaved_gangs_with_room_for_one_exactly_one_runs():
    harness = cluster(pod_group("a", 3), pod_group("b", 3))
    for number in range(3):
        harness.add(member("a", number, cpu=2), member("b", number, cpu=2))
        placed = harness.run()
    assert sorted(placed) == ["a-0", "a-1", "a-2"]
    harness.remove(*(find(harness, name) for name in placed))
    assert sorted(harness.run()) == ["b-0", "b-1", "b-2"]


def test_a_gang_that_is_too_big_holds_nothing_and_every_member_says_why():
    harness = cluster(*gang("g", 3, cpu=4, priority=9), make_pod("small", cpu=4))
    assert list(harness.run()) == ["small"]
    assert nominations(harness) == []
    assert len(harness.pending) == 3
    [message] = {outcome.message for outcome in harness.pending.values()}
    assert message.startswith(
        "gang g needs 3 members, and 2 fit. The next, g-0: 0/2 nodes are available: 2 Insufficient cpu."
    )


@pytest.mark.parametrize(
    ("objects", "message", "cure"),
    [
        ([], 'podgroup.scheduling.x-k8s.io "g" not found', pod_group("g", 1)),
        ([pod_group("g", 2)], "gang g is waiting until 2 of its pods exist and are ungated", member("g", 1)),
        ([pod_group("g", 2)], "gang g is waiting until 2 of", member("g", 1, node="n0")),
        ([pod_group("g", 2)], "gang g is waiting until 2 of", pod_group("g", 1)),
        ([pod_group("g", 2), member("g", 1, schedulingGates=[{"name": "a"}])], "gang g is waiting", member("g", 1)),
        (
            [pod_group("g", 1, minResources={"cpu": "9"})],
            "gang g needs 9 cpu (minResources), and the cluster has 8 free",
            make_node("n0", cpu=5),
        ),
        (
            [pod_group("g", 1, topology="rack")],
            "gang g needs 1 members, and 0 fit",
            make_node("n0", labels={"rack": "1"}),
        ),
    ],
)
def test_a_member_says_what_its_gang_lacks_and_goes_when_that_comes(objects, message, cure):
    harness = cluster(*objects, member("g", 0))
    assert harness.run() == {}
    assert harness.pending["g-0"].message.startswith(message)
    harness.add(cure)
    assert "g-0" in harness.run()


def test_a_large_gang_is_tried_once_it_is_complete():
    harness = cluster(pod_group("g", 30))
    for number in range(30):
        harness.add(member("g", number))
        placed = harness.run()
    assert (len(placed), len(harness.attempts)) == (30, 29 + 30)


@pytest.mark.parametrize(("minimum", "unit"), [(1, ["g-9"]), (3, ["g-9", "g-1"]), (4, ["g-9"])])
def test_a_pod_that_was_never_queued_is_tried_with_the_members_that_its_gang_needs(minimum, unit):
    gated = member("g", 2, schedulingGates=[{"name": "a"}])
    harness = cluster(pod_group("g", minimum), member("g", 0, node="n0"), member("g", 1), gated, member("other", 0))
    assert [pod.name for pod in engine_of(harness).unit_of(member("g", 9))] == unit


def test_spare_members_go_where_there_is_room_and_wait_otherwise():
    harness = cluster(pod_group("g", 2), *(member("g", number, cpu=4) for number in range(4)), nodes=3)
    assert len(harness.run()) == 3
    [outcome] = harness.pending.values()
    assert outcome.message.startswith("0/3 nodes are available: 3 Insufficient cpu.")


MIXED = {
    "the largest first": (4, [{"cpu": 1}, {"cpu": 1}, {"cpu": 2}, {"cpu": 4}]),
    "the smallest first, if that places enough": (4, [{"cpu": 4}, {"cpu": 4}, *[{"cpu": 1}] * 4]),
    "one needs a smaller one as its peer": (2, [{"cpu": 2, "affinity": near(HOST, "x")}, {"labels": {"app": "x"}}]),
    "they avoid each other": (2, [{"labels": {"app": "x"}, "affinity": avoiding(HOST, "x")}] * 2),
    "the one with a selector first": (2, [{"cpu": 3, "nodeSelector": {HOST: "n0"}}, {"cpu": 4}]),
}


@pytest.mark.parametrize(("minimum", "members"), MIXED.values(), ids=MIXED)
@pytest.mark.parametrize("bigger", ["n0", "n1"])
def test_members_may_differ(minimum, members, bigger):
    harness = cluster(pod_group("g", minimum), make_node(bigger, memory="64Gi"))
    harness.add(*(member("g", number, **fields) for number, fields in enumerate(members)))
    assert len(harness.run()) >= minimum


def zones(*items, **sizes):
    nodes = [make_node(f"{zone}{number}", zone=zone) for zone, size in sizes.items() for number in range(size)]
    return cluster(*nodes, *items)


@pytest.mark.parametrize(("size", "zone"), [(1, "a"), (2, "b"), (3, "c")])
def test_a_gang_takes_the_tightest_domain_that_fits(size, zone):
    placed = zones(*gang("g", size, topology=ZONE, cpu=4), c=4, a=1, b=2).run()
    assert [node[0] for node in placed.values()] == [zone] * size


def test_a_domain_that_only_seems_to_fit_is_passed_over():
    harness = zones(*gang("g", 2, topology=ZONE, cpu=4), make_node("a0", zone="a", unschedulable=True), a=2, b=3)
    assert [node[0] for node in harness.run().values()] == ["b", "b"]


def test_a_gang_is_not_split_over_domains():
    harness = zones(*gang("g", 3, topology=ZONE, cpu=4), a=1, b=2)
    assert harness.run() == {}
    assert harness.pending["g-0"].message.startswith(f"gang g needs 3 members, and 2 fit in {ZONE}=b.")


@pytest.mark.parametrize("minimum", [1, 2], ids=["a spare member", "the rest"])
def test_later_members_join_the_domain_of_the_first(minimum):
    harness = zones(pod_group("g", minimum, topology=ZONE), member("g", 0, node="b0"), member("g", 1, cpu=4), a=1, b=3)
    assert harness.run()["g-1"][0] == "b"


def test_a_member_is_free_to_go_elsewhere_once_the_node_that_tied_it_to_a_domain_is_gone():
    harness = zones(pod_group("g", 1, topology=ZONE), member("g", 0, node="a0", cpu=4), member("g", 1, cpu=4), a=1, b=1)
    assert harness.run() == {}
    harness.remove(make_node("a0"))
    assert harness.run() == {"g-1": "b0"}


def test_a_spare_member_tries_every_domain_while_no_member_is_in_one():
    members = member("g", 0, node="n0"), member("g", 1, cpu=4)
    harness = zones(pod_group("g", 1, topology=ZONE), *members, make_node("a0", zone="a", unschedulable=True), a=1, b=2)
    assert harness.run()["g-1"][0] == "b"


def test_a_gang_preempts_as_a_whole_and_keeps_its_room_while_victims_exit():
    harness = cluster(*fillers("n0", "n1"), *gang("g", 3, cpu=4, priority=9), nodes=3)
    assert harness.run(victims_linger=True) == {}
    assert (sorted(harness.evicted), nominations(harness)) == (["low0", "low1"], ["n0", "n1", "n2"])
    harness.add(make_pod("rival", cpu=1, priority=9))
    harness.remove(find(harness, "low0"))
    assert harness.run() == {}
    harness.remove(find(harness, "low1"))
    assert (sorted(harness.run()), len(harness.evicted)) == (["g-0", "g-1", "g-2"], 2)


@pytest.mark.parametrize(
    ("others", "options"),
    [
        ([*fillers("n0"), make_pod("equal", node="n1", cpu=4, priority=9)], {}),
        ([*fillers("n0", "n1"), budget("low", 1)], {"DefaultPreemption": {"respectDisruptionBudgets": True}}),
        ([*fillers("n0", "n1"), member("g", 1, cpu=4, priority=0)], {}),
        (fillers("n0", "n1"), {"DefaultPreemption": {"dryRun": True}}),
    ],
    ids=["room for one", "a budget for one", "a member of low priority", "dry run"],
)
def test_a_gang_evicts_for_all_its_members_or_for_none(others, options):
    harness = cluster(*gang("g", 2, cpu=4, priority=9), *others, **options)
    assert (harness.run(), harness.evicted, nominations(harness)) == ({}, [], [])


def test_a_gang_evicts_nobody_for_a_volume_that_only_one_member_can_have():
    storage = m.storage_class("local", provisioner=""), m.volume("v", storage_class="local")
    claims = [m.claim(f"c{number}", storage_class="local") for number in range(2)]
    members = [member("g", number, cpu=4, priority=9, claims=[f"c{number}"]) for number in range(2)]
    harness = cluster(*fillers("n0", "n1"), *storage, *claims, pod_group("g", 2), *members)
    assert (harness.run(), harness.evicted) == ({}, [])
    harness.add(m.volume("w", storage_class="local"))
    assert len(harness.run()) == 2


def test_a_gang_evicts_only_for_its_minimum():
    members = [member("g", number, cpu=4, priority=9) for number in range(3)]
    harness = cluster(*fillers("n0", "n1", "n2"), pod_group("g", 2), *members, nodes=3)
    harness.run(victims_linger=True)
    assert len(harness.evicted) == 2


def test_a_victim_is_spared_when_a_later_one_frees_enough_for_all():
    others = make_pod("small", node="n0", cpu=1), make_pod("large", node="n0", cpu=3, priority=1)
    harness = cluster(*others, *gang("g", 3, cpu=1, priority=9), nodes=1)
    assert (len(harness.run()), harness.evicted) == (3, ["large"])


@pytest.mark.parametrize(("members", "victims"), [(2, ["large"]), (4, ["large"]), (5, ["large", "small"])])
def test_a_member_moves_to_the_node_where_a_later_victim_frees_enough_for_both(members, victims):
    first = make_pod("small", node="n0", cpu=1), make_pod("stays", node="n0", cpu=3, priority=20)
    harness = cluster(*first, make_pod("large", node="n1", cpu=4, priority=1), *gang("g", members, cpu=1, priority=9))
    assert (len(harness.run()), sorted(harness.evicted)) == (members, victims)


def test_a_member_does_not_lose_its_peer_to_a_later_ones_preemption():
    members = member("g", 0, cpu=3, priority=9, affinity=near(HOST, "low")), member("g", 1, cpu=1, priority=9)
    harness = cluster(*fillers("n0", cpu=1), pod_group("g", 2), *members, nodes=1)
    assert (harness.run(), harness.evicted) == ({}, [])


def test_a_gang_that_loses_a_member_while_it_waits_gives_its_room_back():
    harness = cluster(*fillers("n0"), *gang("g", 2, cpu=4, priority=9), make_pod("small", cpu=1))
    assert harness.run(victims_linger=True) == {}
    harness.remove(member("g", 0))
    assert (harness.run(), nominations(harness)) == ({"small": "n1"}, [])


def test_a_member_takes_the_room_that_another_has_just_given_up():
    harness = cluster(*fillers("n0", cpu=2), *gang("g", 2, cpu=2, priority=9), nodes=1)
    assert harness.run(victims_linger=True) == {}
    harness.add(member("g", 2, node="elsewhere"), member("g", 3, cpu=2, priority=9))
    harness.add(changed(find(harness, "low0"), requests=make_pod("smaller", cpu=1).requests))
    assert len(harness.run(victims_linger=True)) == 1


VICTIM_PLUGINS = {
    "DefaultPreemption": {},
    "CrossNodePreemption": {"without": ["DefaultPreemption"], "CrossNodePreemption": {}},
}


@pytest.mark.parametrize("options", VICTIM_PLUGINS.values(), ids=VICTIM_PLUGINS)
@pytest.mark.parametrize(("minimum", "victims"), [(1, ["g-1"]), (2, ["low0", "low1"])], ids=["spare", "needed"])
def test_a_gang_gives_up_spare_members_but_breaking_it_costs_more_than_loose_pods(options, minimum, victims):
    members = member("g", 0, node="n0", cpu=4, priority=1), member("g", 1, node="n1", cpu=4)
    harness = cluster(pod_group("g", minimum), *members, *fillers("n2", "n2", cpu=2, priority=5), nodes=3, **options)
    assert list(harness.verdict(make_pod("p", cpu=4, priority=9)).victims) == victims


def test_after_a_failed_binding_the_rest_of_the_gang_keeps_its_room():
    harness = cluster(*gang("g", 2, cpu=4))
    engine = engine_of(harness)
    unit = engine.next_unit()
    engine.commit(unit, engine.schedule(unit))
    harness.add(make_pod("rival", cpu=4))
    engine.bind_failed(unit[0])
    assert list(harness.run()) == [unit[0].name]
    assert harness.attempts[0][0] == "rival"


def test_a_gang_whose_bindings_all_fail_keeps_nothing():
    harness = cluster(*gang("g", 2, cpu=4))
    engine = engine_of(harness)
    unit = engine.next_unit()
    engine.commit(unit, engine.schedule(unit))
    for pod in unit:
        engine.bind_failed(pod)
    assert nominations(harness) == []


def test_a_gang_that_has_preempted_keeps_its_room_through_three_failures():
    harness = cluster(*fillers("n0"), *gang("g", 2, cpu=4, priority=9))
    engine, kept = engine_of(harness), []
    harness.run(victims_linger=True)
    for victim in harness.cluster.pods_on("n0"):
        harness.remove(victim)
    for _ in range(4):
        harness.advance(10)
        unit = engine.next_unit()
        engine.commit(unit, engine.schedule(unit))
        for pod in unit:
            engine.bind_failed(pod)
        kept.append(len(nominations(harness)))
    assert kept == [2, 2, 2, 0]


def test_after_a_restart_the_rest_of_a_gang_goes_before_older_pods_and_gangs():
    older = pod_group("old", 1, created=timestamp(1)), member("old", 0, cpu=4), make_pod("loose", cpu=4)
    harness = cluster(*older, member("g", 1, cpu=4), member("g", 0, cpu=4, node="n0"), pod_group("g", 2))
    engine_of(harness).start_over()
    assert harness.run() == {"g-1": "n1"}


def test_a_gang_is_as_old_as_its_pod_group():
    harness = cluster(make_pod("loose", cpu=4), pod_group("g", 1, created=timestamp(1)), member("g", 0, cpu=4), nodes=1)
    assert list(harness.run()) == ["g-0"]


def test_trying_a_member_beside_its_detaching_volume_costs_no_later_victim():
    harness = cluster(*bound_claim("c"), *bound_claim("d"), *bound_claim("e"), nodes=1)
    harness.add(m.csi_node("n0", limit=2), m.volume_attachment("c", volume="c", node="n0"))
    harness.add(make_pod("holder", node="n0", cpu=0, claims=["e"]))
    harness.add(pod_group("g", 2), member("g", 0, claims=["c"], priority=5), member("g", 1, claims=["x"], priority=5))
    assert harness.run() == {}
    outcome = harness.verdict(make_pod("p", claims=["d"], priority=9))
    assert (outcome.nominated_node, outcome.victims) == ("n0", ())


def test_a_gang_spares_a_victim_whose_binding_failed_and_that_went_to_another_node():
    harness = cluster(make_pod("low", cpu=4), nodes=1)
    engine = engine_of(harness)
    unit = engine.next_unit()
    engine.commit(unit, engine.schedule(unit))
    harness.add(*gang("g", 2, cpu=2, priority=9))
    members = engine.next_unit()
    engine.commit(members, results := engine.schedule(members))
    [victim] = [each.pod for result in results for each in result.victims]
    recheck = Recheck(engine, results)
    assert recheck.still_helps(victim)
    engine.bind_failed(victim)
    harness.add(make_node("n1"))
    harness.advance(10)
    assert harness.run() == {"low": "n1"}
    assert not recheck.still_helps(victim)


@pytest.mark.parametrize(
    "disturb",
    [
        lambda harness: harness.add(make_node("n0", unschedulable=True)),
        lambda harness: harness.add(make_pod("intruder", node="n1", cpu=1, priority=20)),
        lambda harness: harness.remove(pod_group("g", 2)),
    ],
    ids=["its node is cordoned", "its room is taken", "its PodGroup is deleted"],
)
def test_a_gang_stops_evicting_when(disturb):
    harness = cluster(*fillers("n0", "n1"), *gang("g", 2, cpu=4, priority=9))
    engine = engine_of(harness)
    members = engine.next_unit()
    engine.commit(members, results := engine.schedule(members))
    victim = results[0].victims[0].pod
    recheck = Recheck(engine, results)
    assert recheck.still_helps(victim)
    disturb(harness)
    assert not recheck.still_helps(victim)


def test_a_gang_goes_on_evicting_when_a_small_pod_takes_room_that_it_does_not_need():
    harness = cluster(*fillers("n0", "n1"), *gang("g", 2, cpu=4, priority=9))
    engine = engine_of(harness)
    members = engine.next_unit()
    engine.commit(members, results := engine.schedule(members))
    recheck = Recheck(engine, results)
    harness.add(make_pod("small", cpu=0, memory="1Mi"))
    assert list(harness.run()) == ["small"]
    assert recheck.still_helps(results[0].victims[0].pod)


def test_a_gang_gives_up_on_preempting_in_ever_more_domains():
    racks = [f"r{i}" for i in range(250)]
    harness = cluster(*(make_node(rack, zone=rack) for rack in racks), *fillers(*racks), nodes=0)
    harness.add(*gang("g", 2, cpu=2, priority=9, labels={"app": "x"}, affinity=avoiding(HOST, "x")))
    harness.add(pod_group("g", 2, topology=m.ZONE))
    assert harness.run() == {}
    assert not harness.evicted
    assert harness.pending["g-0"].message.endswith("The search stopped at its limit.")
