import pytest

from scheduler.engine.observer import Observer
from scheduler.testing import make_node, make_pod
from tests.support.scenes import (
    HOST,
    ZONE,
    app_pod,
    avoiding,
    bound_claim,
    budget,
    engine_of,
    find,
    near,
    scene,
    spread,
)

RULES = {
    "anti-affinity": {"affinity": avoiding(ZONE, "x")},
    "spread": {"topologySpreadConstraints": [spread(ZONE, "x")]},
}
either_rule = pytest.mark.parametrize("rule", RULES)


def two_zones(*more, without=(), **args):
    """Zone a has room but an app=x pod on each of its nodes. Zone b is full of pods that must stay."""
    nodes = make_node("n1", zone="a"), make_node("n2", zone="a"), make_node("n3", zone="b")
    pods = app_pod("x1", "x", "n1"), app_pod("x2", "x", "n2"), make_pod("full", node="n3", cpu=4, priority=99)
    return scene(*nodes, *pods, *more, without=without, CrossNodePreemption=args)


def preemptor(rule="anti-affinity", **fields):
    return app_pod("p", "x", cpu=1, priority=9, **RULES[rule], **fields)


@either_rule
@pytest.mark.parametrize("without", [[], ["DefaultPreemption"]], ids=["second", "alone"])
def test_victims_on_several_nodes_go_and_bystanders_stay(rule, without):
    bystanders = [make_pod(f"idle{number}", node=f"n{number % 3 + 1}", priority=-1) for number in range(50)]
    harness = two_zones(*bystanders, preemptor(rule), without=without, maxTrials=3)
    assert harness.run()["p"] in ("n1", "n2")
    assert sorted(harness.evicted) == ["x1", "x2"]


def test_the_chosen_node_need_not_hold_a_victim():
    claim = bound_claim("c", access_modes=["ReadWriteOncePod"])
    holder = make_pod("holder", node="n1", claims=["c"])
    nodes = make_node("n1", unschedulable=True), make_node("n2")
    harness = scene(*nodes, *claim, holder, make_pod("p", claims=["c"], priority=1), CrossNodePreemption={})
    assert (harness.run(), harness.evicted) == ({"p": "n2"}, ["holder"])


def test_the_peer_that_the_pod_needs_is_not_the_victim():
    pods = app_pod("peer", "y", "n1", cpu=2), make_pod("dearer", node="n1", cpu=2, priority=5)
    pod = make_pod("p", cpu=2, priority=9, affinity=near(HOST, "y"))
    assert scene(make_node("n1"), *pods, CrossNodePreemption={}).verdict(pod).victims == ("dearer",)


def test_each_victim_carries_the_rule_that_it_broke():
    harness = two_zones(make_pod("port1", node="n1", host_ports=[80]), make_pod("port2", node="n2", host_ports=[80]))
    [verdict] = engine_of(harness).schedule([preemptor(host_ports=[80])])
    assert sorted(victim.rule.partition(":")[0] for victim in verdict.victims) == [
        *["InterPodAffinity"] * 2,
        "NodePorts",
    ]


@pytest.mark.parametrize(
    ("more", "args", "reason"),
    [
        ([], {"maxVictims": 1}, "found no set of up to 1 victims within disruption budgets that makes room."),
        ([budget("x", 1)], {}, "found no set of up to 10 victims within disruption budgets that makes room."),
        ([app_pod("equal", "x", "n1", priority=9)], {"maxTrials": 1}, "found no set of up to 10 victims"),
        ([], {"maxTrials": 2}, "found no victims in 2 trials (maxTrials)."),
    ],
    ids=["maxVictims", "a budget for one of two", "refuted without a trial", "maxTrials"],
)
def test_nobody_goes_unless_all_can(more, args, reason):
    harness = two_zones(*more, preemptor(), **args)
    assert (harness.run(), harness.evicted, harness.pending["p"].nominated_node) == ({}, [], None)
    assert f"cross-node preemption: {reason}" in harness.pending["p"].message


def test_budgets_can_be_overruled():
    assert two_zones(budget("x", 0), respectDisruptionBudgets=False).verdict(preemptor()).victims == ("x1", "x2")


@pytest.mark.parametrize(("max_trials", "exhausted"), [(2, True), (200, False)])
def test_a_search_that_reaches_its_budget_is_reported(monkeypatch, max_trials, exhausted):
    searches = {}
    monkeypatch.setattr(
        Observer, "preemption_searched", lambda _, plugin, seconds, **how: searches.update({plugin: how})
    )
    two_zones(maxTrials=max_trials).verdict(preemptor())
    assert searches["CrossNodePreemption"] == {"exhausted": exhausted}


def waiting(rule, *more):
    """The victims are terminating. That is enough for spread, so they also fill their nodes."""
    harness = two_zones(app_pod("x1", "x", "n1", cpu=4), app_pod("x2", "x", "n2", cpu=4), *more, preemptor(rule))
    harness.run(victims_linger=True)
    return harness


@either_rule
@pytest.mark.parametrize("priority", [0, 9])
def test_a_victims_replacement_cannot_block_the_waiting_pod_again(rule, priority):
    harness = waiting(rule)
    harness.add(app_pod("again", "x", priority=priority, nodeSelector={ZONE: "a"}), make_pod("harmless"))
    assert list(harness.run()) == ["harmless"]
    harness.remove(find(harness, "x1"), find(harness, "x2"))
    assert "p" in harness.run()
    assert sorted(harness.evicted) == ["x1", "x2"]


def test_a_pod_that_is_held_back_says_why_and_a_higher_one_is_not():
    harness, in_a = waiting("spread"), {"nodeSelector": {ZONE: "a"}}
    assert "would block a pod that is waiting for preemption" in harness.verdict(app_pod("q", "x", **in_a)).message
    assert harness.verdict(app_pod("q", "x", priority=10, **in_a)).node


def test_a_pod_that_would_be_held_back_evicts_nobody():
    spare = [make_node(f"s{number}", zone="a", cpu=0, resources={"a.io/gpu": 1}) for number in range(3)]
    holders = [make_pod(f"on-{node.name}", node=node.name, requests={"a.io/gpu": 1}, priority=-1) for node in spare]
    harness = waiting("spread", *spare, *holders)
    harness.add(app_pod("q", "x", requests={"a.io/gpu": 1}))
    assert (harness.run(), sorted(harness.evicted)) == ({}, ["x1", "x2"])
    harness.remove(find(harness, "x1"), find(harness, "x2"))
    assert (list(harness.run()), len(harness.evicted)) == (["p", "q"], 3)


@pytest.mark.parametrize("rounds", [1, 2])
def test_evicting_stops_when_another_scheduler_keeps_refilling_the_zone(rounds):
    harness = two_zones(preemptor(), maxRounds=rounds)
    for number in range(5):
        harness.run(victims_linger=True)
        victims = [pod for pod in engine_of(harness).cache.pods.values() if pod.deleted]
        harness.add(*(app_pod(f"{pod.name}-{number}", "x", pod.node_name, scheduler="other") for pod in victims))
        harness.remove(*victims)
    assert len(harness.evicted) == 2 * rounds
    assert harness.pending["p"].nominated_node is None
    assert f"other pods took the room {rounds} time(s) (maxRounds)" in harness.pending["p"].message


def test_default_preemption_does_not_chase_replacements_while_earlier_victims_are_still_leaving():
    harness = two_zones(preemptor())
    for number in range(10):
        harness.run(victims_linger=True)
        if all(pod.deleted or pod.name in ("full", "p") for pod in engine_of(harness).cache.pods.values()):
            harness.add(app_pod(f"again-{number}", "x", harness.pending["p"].nominated_node or "n1", scheduler="other"))
    assert len(harness.evicted) == 4
    assert "evicts no more until the pods that are leaving other nodes have gone" in harness.pending["p"].message
