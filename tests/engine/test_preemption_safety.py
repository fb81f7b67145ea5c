"""What holds whichever plugin chooses the victims."""

import numpy as np
import pytest

from scheduler.framework import Blockers, Candidate, FilterPlugin, PostFilterPlugin, Proposal, Rejection, Victim
from scheduler.sandbox import manifests as m
from scheduler.testing import make_node, make_pod
from tests.support.scenes import ZONE, app_pod, bound_claim, budget, changed, engine_of, find, scene, spread

NODES = make_node("n1"), make_node("n2")
P = make_pod("p", cpu=4, priority=9)


@pytest.fixture(params=["DefaultPreemption", "CrossNodePreemption"])
def preempting(request):
    def build(*items, plugins=(), **args):
        without = ["DefaultPreemption"] if request.param == "CrossNodePreemption" else []
        return scene(*items, plugins=plugins, without=without, **{request.param: args})

    return build


def filler(node, priority=0, app="low", **fields):
    return app_pod(f"on-{node}", app, node, cpu=4, priority=priority, **fields)


def attempt(engine):
    unit = engine.next_unit()
    engine.commit(unit, results := engine.schedule(unit))
    return results


@pytest.mark.parametrize(("strict", "evicted"), [(True, []), (False, ["on-n1"])])
def test_strict_mode_never_violates_a_budget(preempting, strict, evicted):
    harness = preempting(NODES[0], filler("n1"), budget("low", 0), P, respectDisruptionBudgets=strict)
    harness.run()
    assert harness.evicted == evicted


@pytest.mark.parametrize("strict", [True, False])
def test_an_unprotected_victim_is_preferred(preempting, strict):
    pods = filler("n1"), filler("n2", priority=5, app="free")
    assert preempting(*NODES, *pods, budget("low", 0), respectDisruptionBudgets=strict).verdict(P).victims == ("on-n2",)


@pytest.mark.parametrize(
    "budgets",
    [[budget("low", 5), budget("low", 5, name="second")], [m.disruption_budget("all", match_labels={})]],
    ids=["two budgets", "an empty selector"],
)
def test_strict_mode_passes_over_whom_the_eviction_api_would_refuse(preempting, budgets):
    assert not preempting(NODES[0], filler("n1"), *budgets, respectDisruptionBudgets=True).verdict(P).victims


def test_evictions_in_flight_are_charged_to_their_budget(preempting):
    second = make_pod("q", cpu=4, priority=9)
    harness = preempting(*NODES, filler("n1"), filler("n2"), budget("low", 1), P, second, respectDisruptionBudgets=True)
    assert (list(harness.run()), len(harness.evicted)) == (["p"], 1)
    harness.add(budget("low", 0))
    assert harness.run() == {}
    harness.add(budget("low", 1))
    assert list(harness.run()) == ["q"]


def test_a_budget_that_is_refunded_wakes_the_pods_that_it_stopped(preempting):
    second = make_pod("q", cpu=4, priority=9)
    harness = preempting(*NODES, filler("n1"), filler("n2", 1), budget("low", 1), P, respectDisruptionBudgets=True)
    results = attempt(engine_of(harness))
    harness.add(second)
    assert harness.run() == {}
    harness.remove(P)
    harness.add(make_node("n1", unschedulable=True))
    assert harness.run() == {}
    engine_of(harness).evictions_over(results, remaining=[filler("n1")])
    assert harness.run() == {"q": "n2"}


def test_a_dry_run_names_the_victims_and_nominates_nothing(preempting):
    harness = preempting(NODES[0], filler("n1"), P, dryRun=True)
    assert (harness.run(), harness.evicted, harness.cluster.nominated_node(P)) == ({}, [], "")
    assert harness.pending["p"].message.endswith("(dry run): would evict default/on-n1 to make room on n1.")


def test_a_pod_waits_for_terminating_pods_as_after_a_restart(preempting):
    harness = preempting(*NODES, filler("n2", priority=-5), P)
    harness.add(changed(filler("n1"), deleted=harness.cluster.now() + 30))
    assert (harness.run(), harness.evicted, harness.pending["p"].nominated_node) == ({}, [], "n1")


def test_two_pods_do_not_count_on_one_victim(preempting):
    harness = preempting(*NODES, filler("n1"), filler("n2", 1), P, make_pod("q", cpu=4, priority=9))
    harness.run(victims_linger=True)
    assert {name: outcome.nominated_node for name, outcome in harness.pending.items()} == {"p": "n1", "q": "n2"}


def test_another_node_is_tried_only_a_minute_after_a_victims_grace_period(preempting):
    harness = preempting(*NODES, filler("n1", terminationGracePeriodSeconds=100), filler("n2", 1), P)
    harness.run(victims_linger=True)
    harness.advance(159)
    harness.add(make_node("tiny", cpu=1))
    assert (harness.run(), harness.evicted) == ({}, ["on-n1"])
    harness.advance(2)
    assert (harness.run(), harness.evicted) == ({"p": "n2"}, ["on-n1", "on-n2"])


def test_a_nominees_room_is_kept_before_the_watch_shows_the_nomination(preempting):
    harness = preempting(NODES[0], make_pod("low", node="n1", cpu=2), P)
    harness.run(victims_linger=True)
    harness.add(P, make_pod("small", cpu=1, priority=9))
    assert harness.run() == {}
    harness.remove(find(harness, "low"))
    assert harness.run() == {"p": "n1"}


def test_a_nomination_is_cleared_when_a_higher_pod_takes_the_room(preempting):
    harness = preempting(NODES[0], make_pod("p0", node="n1", cpu=2), make_pod("p1", cpu=3, priority=5))
    harness.add(make_pod("small", cpu="500m"))
    assert harness.run(victims_linger=True) == {}
    harness.add(make_pod("p2", cpu="1500m", priority=9))
    assert harness.run() == {"p2": "n1", "small": "n1"}
    assert harness.cluster.nominees_on("n1") == []


@pytest.mark.parametrize(
    "change",
    [
        lambda harness: harness.remove(NODES[0]),
        lambda harness: harness.add(make_node("n1", unschedulable=True)),
        lambda harness: harness.add(make_node("n1", cpu=3)),
        lambda harness: harness.add(make_pod("foreign", node="n1", cpu=1, priority=9, scheduler="other")),
        lambda harness: harness.add(changed(P, deleted=1.0)),
        lambda harness: harness.add(make_node("n3")),
        lambda harness: harness.advance(91),
    ],
    ids=["node gone", "cordoned", "shrunk", "room taken", "pod deleted", "placed elsewhere", "victim stuck"],
)
def test_an_abandoned_nomination_is_cleared(preempting, change):
    harness = preempting(NODES[0], make_node("n2", cpu=1), filler("n1"), P)
    harness.run(victims_linger=True)
    assert harness.cluster.nominated_node(P) == "n1"
    change(harness)
    harness.run()
    assert harness.cluster.nominated_node(P) == ""


def test_a_preemptor_whose_binding_is_refused_waits_longer_after_each_eviction():
    harness = scene(NODES[0], P)
    engine, waits = engine_of(harness), []
    for number in range(8):
        harness.add(replacement := make_pod(f"low-{number}", node="n1", cpu=4))
        engine.evictions_over(attempt(engine))
        harness.remove(replacement)
        while harness.cluster.nominated_node(P):
            (placed,) = attempt(engine)
            engine.bind_failed(placed.pod)
            harness.advance(wait := engine.queue.next_due() - harness.cluster.now())
        waits.append(wait)
    assert waits == [8, 10, 16, 64, 256, 1024, 3600, 3600]


def test_a_preemptor_keeps_its_room_through_three_failed_bindings(preempting):
    harness = preempting(NODES[0], filler("n1"), P)
    engine, kept = engine_of(harness), []
    engine.evictions_over(attempt(engine))
    harness.remove(filler("n1"))
    for _ in range(4):
        harness.advance(10)
        (placed,) = attempt(engine)
        engine.bind_failed(placed.pod)
        kept.append([pod.name for pod in harness.cluster.nominees_on("n1")])
    assert kept == [["p"], ["p"], ["p"], []]


def test_after_a_refused_eviction_other_victims_are_sought(preempting):
    harness = preempting(*NODES, filler("n1"), filler("n2", 1), P)
    engine = engine_of(harness)
    engine.evictions_over(attempt(engine), remaining=[filler("n1")], refused=filler("n1"))
    harness.advance(1)
    assert (harness.run(), harness.evicted) == ({"p": "n2"}, ["on-n2"])


def test_a_pod_stops_waiting_for_anothers_victim_that_stays_after_all(preempting):
    harness = preempting(NODES[0], filler("n1"), make_pod("p", cpu=2, priority=9))
    results = attempt(engine_of(harness))
    harness.add(second := make_pod("q", cpu=2, priority=9))
    assert (harness.run(), harness.cluster.nominated_node(second)) == ({}, "n1")
    engine_of(harness).evictions_over(results, remaining=[filler("n1")], refused=filler("n1"))
    assert (harness.run(), harness.cluster.nominated_node(second)) == ({}, "")


def test_a_victim_that_was_refused_is_asked_again_later(preempting):
    harness = preempting(NODES[0], filler("n1"), P)
    engine = engine_of(harness)
    engine.evictions_over(attempt(engine), remaining=[filler("n1")], refused=filler("n1"))
    harness.advance(1)
    assert (harness.run(), harness.cluster.nominated_node(P)) == ({}, "")
    harness.advance(30)
    assert harness.run() == {"p": "n1"}


class Reckless(PostFilterPlugin):
    def __init__(self, node, victims=(), awaited=()):
        super().__init__()
        self.plan = node, victims, awaited

    def post_filter(self, pod, attempt):
        node, victims, awaited = self.plan
        return Proposal(candidates=[Candidate(node, [Victim(victim, "in the way") for victim in victims], awaited)])


HALF, OTHER_HALF, EQUAL = make_pod("half", node="n1", cpu=2), make_pod("other", node="n1", cpu=2), filler("n2", 9)
INVALID = {
    "too few victims": (Reckless("n1", [HALF]), P),
    "an equal victim": (Reckless("n2", [EQUAL]), P),
    "another node": (Reckless("n2", [HALF, OTHER_HALF]), P),
    "no such node": (Reckless("n9", [HALF, OTHER_HALF]), P),
    "no such victim": (Reckless("n1", [HALF, OTHER_HALF, make_pod("ghost", node="n1")]), P),
    "waits for a pod that stays": (Reckless("n1", [HALF], [OTHER_HALF]), P),
    "a pod that may not preempt": (Reckless("n1", [HALF, OTHER_HALF]), changed(P, may_preempt=False)),
}


@pytest.mark.parametrize(("plugin", "pod"), INVALID.values(), ids=INVALID)
def test_an_invalid_proposal_evicts_nobody(plugin, pod):
    harness = scene(*NODES, HALF, OTHER_HALF, EQUAL, pod, plugins=[plugin], without=["DefaultPreemption"])
    assert (harness.run(), harness.evicted, harness.pending["p"].nominated_node) == ({}, [], None)
    assert "Reckless: its candidates would not let the pod in" in harness.pending["p"].message


def test_a_valid_proposal_is_carried_out_once_for_each_victim():
    plugin = Reckless("n1", [HALF, OTHER_HALF, HALF])
    harness = scene(*NODES, HALF, OTHER_HALF, EQUAL, P, plugins=[plugin], without=["DefaultPreemption"])
    assert (harness.run(), harness.evicted) == ({"p": "n1"}, ["half", "other"])


class Quiet(FilterPlugin):
    """No noisy pod may share the node."""

    def __init__(self, blockers):
        super().__init__()
        self.blockers = blockers

    def filter(self, pod, cluster, nodes):
        noisy = np.zeros_like(nodes)
        for row in np.flatnonzero(nodes):
            noisy[row] = any(other.labels["app"] == "noisy" for other in cluster.pods_on(cluster.node(row).name))
        yield Rejection(noisy, "node(s) were noisy", blockers=lambda: self.blockers(cluster))


def noisy_node(preempting, blockers):
    pods = [app_pod(f"{app}{number}", app, "n1") for app in ("calm", "noisy") for number in range(2)]
    return preempting(NODES[0], *pods, plugins=[Quiet(blockers)])


def test_a_filter_with_default_blockers_gets_its_minimal_victims(preempting):
    assert noisy_node(preempting, lambda cluster: Blockers()).verdict(P).victims == ("noisy0", "noisy1")


FALSE_BLOCKERS = {
    "too few": lambda cluster: Blockers(excess=1, exact=True),
    "too many": lambda cluster: Blockers(excess=4, exact=True),
    "impossible": lambda cluster: Blockers(excess=99),
    "none needed": lambda cluster: Blockers(excess=-1, exact=True),
    "nobody": lambda cluster: Blockers(cluster.using_claim("default", "none")),
    "weightless": lambda cluster: Blockers(weights=lambda slots: np.zeros(len(slots)), excess=0),
    "negative": lambda cluster: Blockers(weights=lambda slots: -np.ones(len(slots))),
}


@pytest.mark.parametrize("blockers", FALSE_BLOCKERS.values(), ids=FALSE_BLOCKERS)
def test_false_blockers_may_hide_an_answer_but_never_cause_a_wrong_one(preempting, blockers):
    outcome = noisy_node(preempting, blockers).verdict(P)
    assert outcome.message.startswith("0/1 nodes are available: 1 node(s) were noisy.")
    assert outcome.victims in ((), ("noisy0", "noisy1"))


BROKEN_BLOCKERS = {
    "raises": lambda cluster: 1 / 0,
    "not Blockers": lambda cluster: [],
    "short excess": lambda cluster: Blockers(excess=np.ones(3)),
    "short domains": lambda cluster: Blockers(domains=np.ones(3, dtype=int)),
    "short exact": lambda cluster: Blockers(exact=np.ones(3, dtype=bool)),
    "a list of pods": lambda cluster: Blockers(cluster.pods_on("n1")),
    "weights raise": lambda cluster: Blockers(weights=lambda slots: 1 / 0),
    "weights are not numbers": lambda cluster: Blockers(weights=lambda slots: np.full(len(slots), np.nan)),
}


@pytest.mark.parametrize("blockers", BROKEN_BLOCKERS.values(), ids=BROKEN_BLOCKERS)
def test_broken_blockers_are_blamed_on_their_filter(preempting, blockers):
    outcome = noisy_node(preempting, blockers).verdict(P)
    assert (outcome.victims, '"Quiet"' in outcome.message) == ((), True), outcome.message


def test_a_victims_replacement_stays_out_of_the_way_while_another_victims_volume_detaches():
    attachment = m.volume_attachment("c", volume="c", node="n1")
    nodes = make_node("n1", zone="a"), make_node("n2", zone="a", cpu=2), make_node("n3", zone="b", cpu=0)
    harness = scene(*nodes, *bound_claim("c"), *bound_claim("d"), attachment, CrossNodePreemption={})
    harness.add(m.csi_node("n1", limit=1), make_pod("holder", node="n1", claims=["c"]), app_pod("peer", "x", "n2"))
    harness.add(app_pod("p", "x", cpu=3, claims=["d"], priority=9, topologySpreadConstraints=[spread(ZONE, "x")]))
    assert (harness.run(), sorted(harness.evicted)) == ({}, ["holder", "peer"])
    harness.add(app_pod("replacement", "x", cpu=1))
    assert harness.run() == {}
    harness.remove(attachment)
    assert (harness.run(), sorted(harness.evicted)) == ({"p": "n1", "replacement": "n2"}, ["holder", "peer"])
