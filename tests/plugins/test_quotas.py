"""CapacityScheduling's rules. A pod's namespace is its name up to the first hyphen."""

from collections import Counter
from random import Random

import pytest

from scheduler.engine.preemption.recheck import Recheck
from scheduler.framework import PostFilterPlugin, Proposal
from scheduler.plugins.quotas import CapacityScheduling
from scheduler.plugins.quotas.usage import Quotas
from scheduler.sandbox import manifests as m
from scheduler.testing import Harness
from scheduler.testing.objects import decode
from tests.support.daemon import profile
from tests.support.scenes import engine_of
from tests.support.sharing import (
    GPU,
    ONLY_POST_FILTER,
    example_profile,
    gang,
    gpu_node,
    gpu_pod,
    gpu_pods,
    harness_with,
    quota,
)

PROFILES = {
    "the example": example_profile(),
    "the only postFilter": ONLY_POST_FILTER,
    "beside PrioritySort": profile("CapacityScheduling"),
    "beside Coscheduling": profile("CapacityScheduling", "Coscheduling", "CrossNodePreemption"),
}
every_profile = pytest.mark.parametrize("chosen", PROFILES.values(), ids=PROFILES)


@pytest.fixture
def cluster():
    made = []
    yield lambda *objects, chosen=PROFILES["the example"]: made.append(harness_with(chosen, *objects)) or made[-1]
    assert [error for harness in made for error in harness.errors] == []


def teams(names):
    return Counter(name.partition("-")[0] for name in names)


@every_profile
def test_a_burst_stops_at_max_and_goes_on_when_a_pod_ends_or_max_rises(cluster, chosen):
    theirs = gpu_pod("a-theirs", node="n1", scheduler="default-scheduler")
    harness = cluster(gpu_node("n1"), theirs, quota("a", most=3), *gpu_pods("a", 20), chosen=chosen)
    assert len(harness.run()) == 2
    message = "0/1 nodes are available: 1 node(s) would exceed the max of 3 nvidia.com/gpu in ElasticQuota a/quota."
    assert harness.pending["a-5"].message.startswith(message)
    harness.remove(theirs)
    assert len(harness.run()) == 1
    harness.add(quota("a", most=5))
    assert len(harness.run()) == 2
    harness.remove(quota("a"))
    assert len(harness.run()) == 3


def test_it_can_be_enabled_at_each_of_the_points_that_it_has_in_scheduler_plugins(cluster):
    enabled = {"enabled": [{"name": "CapacityScheduling"}]}
    points = {"preFilter": enabled, "postFilter": enabled | {"disabled": [{"name": "*"}]}, "reserve": enabled}
    harness = cluster(gpu_node("n1"), quota("a", 2, 3), *on_n1("b", 8), *gpu_pods("a", 8), chosen={"plugins": points})
    assert (len(harness.run()), len(harness.evicted)) == (2, 2)
    harness.add(gpu_node("n2"))
    assert len(harness.run()) == 1


def test_a_status_write_wakes_nobody(cluster):
    harness = cluster(gpu_node("n1"), quota("a", most=0), gpu_pod("a-0"))
    harness.run()
    harness.add(quota("a", most=0) | {"status": {"used": {GPU: "0"}}})
    harness.run()
    assert len(harness.attempts) == 1


def test_a_gang_that_would_pass_max_gets_nothing(cluster):
    harness = cluster(gpu_node("n1"), gpu_node("n2"), quota("a", most=12), *gang("a-train", 2))
    assert harness.run() == {}
    assert "max of 12" in harness.pending["a-train-0"].message


def test_what_max_leaves_out_is_unlimited_and_a_pod_that_does_not_ask_passes_a_spent_max(cluster):
    harness = cluster(gpu_node("n1"), quota("a", most=1), gpu_pod("a-old", 2, node="n1"), gpu_pod("a-cpu", 0, cpu=60))
    assert harness.run() == {"a-cpu": "n1"}


def test_terminating_and_nominated_pods_count_towards_max(cluster):
    leaving = gpu_pod("a-leaving", node="n1", metadata={"deletionTimestamp": "2023-11-14T22:14:00Z"})
    harness = cluster(gpu_node("n1"), quota("a", most=2), leaving)
    assert harness.verdict(decode(gpu_pod("a-new"))).node == "n1"
    harness.add(gpu_pod("a-nominee", status={"nominatedNodeName": "n1"}))
    assert harness.verdict(decode(gpu_pod("a-new"))).node is None


def test_the_oldest_quota_counts(cluster):
    old = quota("a", most=1, name="z", creationTimestamp="2020-01-01T00:00:00Z")
    new = quota("a", most=3, name="b", creationTimestamp="2021-01-01T00:00:00Z")
    harness = cluster(gpu_node("n1"), new, old, *gpu_pods("a", 8))
    assert len(harness.run()) == 1
    harness.remove(old)
    assert len(harness.run()) == 2


def test_a_quota_that_cannot_be_read_stops_only_its_namespace(cluster):
    harness = cluster(gpu_node("n1"), quota("a", most="1e999"), gpu_pod("a-0"), gpu_pod("b-0"))
    assert harness.run() == {"b-0": "n1"}
    assert "ElasticQuota a/quota cannot be read" in harness.pending["a-0"].message


@every_profile
@pytest.mark.parametrize(
    ("quotas", "expected"),
    [
        ([quota("a", 2), quota("b", 2)], {"a": 4, "b": 4}),
        ([quota("a", 1), quota("b", 3)], {"a": 2, "b": 6}),
        ([quota("a", {GPU: 4, "cpu": 1}), quota("b", 2)], {"a": 3, "b": 5}),
        ([quota("b", 1)], {"b": 8}),
    ],
    ids=["equal", "by min", "by the dominant resource", "no quota goes last"],
)
def test_idle_room_is_lent_in_proportion_to_min(cluster, chosen, quotas, expected):
    harness = cluster(gpu_node("n1"), *quotas, *gpu_pods("a", 8, cpu=1), *gpu_pods("b", 8, cpu=1), chosen=chosen)
    assert (teams(harness.run()), harness.evicted) == (expected, [])


@pytest.mark.parametrize("size", [1, 2], ids=["pods", "gangs"])
def test_room_that_frees_goes_to_each_team_in_turn(cluster, size):
    running = on_n1("c", 4, 2, priority=2_000_000_000)
    harness, order = cluster(gpu_node("n1"), quota("a", 1), quota("b", 1), *running), []
    for name in [*(f"a-{n}" for n in range(6)), "b-0", "b-1"]:
        harness.add(*(gang(name, 2, 1) if size == 2 else [gpu_pod(name, 2)]))
        harness.run()
        harness.advance(1)
    for pod in running:
        harness.remove(pod)
        order += teams(harness.run())
    assert [sorted(order[:2]), sorted(order[2:])] == [["a", "b"], ["a", "b"]]


def test_priority_goes_before_share(cluster):
    busy = gpu_pod("a-busy", 7, node="n1")
    harness = cluster(gpu_node("n1"), quota("a", 1), quota("b", 0), busy, gpu_pod("a-0"), gpu_pod("b-0", priority=1))
    assert harness.run() == {"b-0": "n1"}


def on_n1(prefix, count, gpus=1, **options):
    return gpu_pods(prefix, count, gpus, node="n1", **options)


NEVER = {"preemptionPolicy": "Never"}
EVICTIONS = {
    "reclaims from a higher priority": ([quota("a", 2), quota("b", 4), *on_n1("b", 8, priority=99)], (2, {}), {"b": 2}),
    "reclaims from a namespace with no quota": ([quota("a", 2), *on_n1("b", 8, priority=9)], (2, {}), {"b": 2}),
    "reclaims where there is only a max": ([quota("a", 2), quota("b", most=8), *on_n1("b", 8)], (2, {}), {"b": 2}),
    "not beyond its own min": ([quota("a", 2), quota("b", 4), *on_n1("b", 8)], (3, {}), {}),
    "not beyond min in any resource": ([quota("a", {GPU: 2, "cpu": 1}), *on_n1("b", 8)], (1, {"cpu": 2}), {}),
    "not if it may not preempt": ([quota("a", 2), *on_n1("b", 8)], (2, NEVER), {}),
    "not from system-critical pods": ([quota("a", 2), *on_n1("b", 8, priority=2_000_000_000)], (1, {}), {}),
    "not from a namespace at its min": ([quota("a", 2), quota("b", 8), *on_n1("b", 8)], (1, {"priority": 9}), {}),
    "not more than was borrowed": ([quota("a", 4), quota("b", 6), *on_n1("b", 8)], (3, {}), {}),
    "the last pod may cross min": ([quota("a", 4), quota("b", 6), *on_n1("b", 2, 4)], (3, {}), {"b": 1}),
    "from each only what it borrowed": (
        [quota("a", 3), quota("b", 3), quota("c", 2), *on_n1("b", 4), *on_n1("c", 4, priority=5)],
        (3, {}),
        {"b": 1, "c": 2},
    ),
    "the large pod, if the small ones would be too many": (
        [quota("a", 4), quota("b", 7), *on_n1("b", 4), gpu_pod("b-large", 4, node="n1", priority=5)],
        (4, {}),
        {"b": 1},
    ),
    "not for a pod that asks for nothing in min": ([quota("a", 2), *on_n1("b", 8, cpu=8)], (0, {"cpu": 1}), {}),
    "not a pod that asks for nothing in min": (
        [quota("a", 2), quota("b", 0), *on_n1("b", 1, 0, cpu=64), *on_n1("b-gpu", 1), *on_n1("c", 1, 0, cpu=0)],
        (1, {"cpu": 1}),
        {},
    ),
    "priority takes what is borrowed": ([quota("b", 6), *on_n1("b", 8)], (2, {"priority": 9}), {"b": 2}),
    "priority never takes below min": ([quota("b", 6), *on_n1("b", 8)], (3, {"priority": 9}), {}),
    "priority never crosses min": ([quota("b", 6), *on_n1("b", 2, 4)], (1, {"priority": 9}), {}),
    "priority within a namespace": ([quota("a", 8), *on_n1("a-low", 8)], (2, {"priority": 9}), {"a": 2}),
    "priority makes room under max": ([quota("a", most=2), *on_n1("a-low", 2)], (1, {"priority": 9}), {"a": 1}),
    "nobody goes for a pod over its max": ([quota("a", most=1), *on_n1("b", 8)], (2, {"priority": 9}), {}),
}


@every_profile
@pytest.mark.parametrize(("objects", "pod", "victims"), EVICTIONS.values(), ids=EVICTIONS)
def test_who_is_evicted(cluster, chosen, objects, pod, victims):
    harness = cluster(gpu_node("n1"), *objects, gpu_pod("a-new", pod[0], **pod[1]), chosen=chosen)
    assert (harness.run(), teams(harness.evicted)) == ({"a-new": "n1"} if victims else {}, victims)


def test_priority_takes_from_a_namespace_what_it_borrowed_and_the_rest_from_another(cluster):
    running = [*on_n1("b", 4), *on_n1("c", 4, priority=5)]
    harness = cluster(gpu_node("n1"), quota("b", 3), *running, gpu_pod("a-new", 3, priority=9))
    assert (harness.run(), teams(harness.evicted)) == ({"a-new": "n1"}, {"b": 1, "c": 2})


@every_profile
def test_borrowers_go_before_the_namespaces_own_pods(cluster, chosen):
    running = [*on_n1("a-low", 1), *on_n1("b", 7, priority=99)]
    harness = cluster(gpu_node("n1"), quota("a", 4), *running, gpu_pod("a-new", priority=9), chosen=chosen)
    harness.run()
    assert teams(harness.evicted) == {"b": 1}


@every_profile
def test_a_pod_that_has_reclaimed_waits_and_does_not_also_preempt_by_priority(cluster, chosen):
    low, borrowers = on_n1("a-low", 1, 2), on_n1("b", 3, 2, priority=99)
    harness = cluster(gpu_node("n1"), quota("a", 8), *low, *borrowers, gpu_pod("a-new", 6, priority=9), chosen=chosen)
    for victim in borrowers:
        assert harness.run(victims_linger=True) == {}
        harness.remove(victim)
    assert (harness.run(), teams(harness.evicted)) == ({"a-new": "n1"}, {"b": 3})


def test_its_dry_run_does_not_stop_preemption_by_priority(cluster):
    chosen = profile("CapacityScheduling", CapacityScheduling={"dryRun": True})
    harness = cluster(gpu_node("n1"), quota("a", 4), *on_n1("b", 8), gpu_pod("a-new", priority=9), chosen=chosen)
    assert harness.run() == {"a-new": "n1"}


def test_a_gang_does_not_get_within_min_by_evicting_a_pod_that_it_then_spares(cluster):
    running = [gpu_pod("a-low", 2, node="n1"), gpu_pod("b-equal", 4, node="n1", priority=5)]
    harness = cluster(gpu_node("n1", 6), quota("a", 4), *running, *gang("a-train", 2, 2, priority=5))
    assert (harness.run(), harness.evicted) == ({}, [])


PREEMPTORS = {
    "by priority": [gpu_pod("a-new", 3, priority=9)],
    "reclaim": [quota("a", 3), gpu_pod("a-new", 3)],
    "a gang": [quota("a", 3), *gang("a-train", 3, 1)],
}


def evicting(harness):
    """Starts a preemption as the daemon does, and returns its victims and the check that precedes each eviction."""
    engine = engine_of(harness)
    unit = engine.next_unit()
    engine.commit(unit, results := engine.schedule(unit))
    return [each.pod for result in results for each in result.victims], Recheck(engine, results)


@pytest.mark.parametrize("preemptor", PREEMPTORS.values(), ids=PREEMPTORS)
@pytest.mark.parametrize("change", ["a pod ends", "min rises"])
def test_evictions_stop_when_the_victims_namespace_would_lose_its_min(cluster, preemptor, change):
    elsewhere = [gpu_pod(f"b-{node}", node=node, priority=2_000_000_000) for node in ("n2", "n3")]
    nodes = gpu_node("n1", 3), gpu_node("n2", 1, unschedulable=True), gpu_node("n3", 1, unschedulable=True)
    harness = cluster(*nodes, quota("b", 1), *on_n1("b", 3), *elsewhere, *preemptor)
    victims, recheck = evicting(harness)
    harness.remove(victims[0])
    for left, allowed in [(0, True), (1, False)]:
        if change == "a pod ends":
            harness.remove(elsewhere[left])
        else:
            harness.add(quota("b", 2 + left))
        assert recheck.still_helps(victims[1]) == allowed


def test_the_rest_of_a_gang_that_crosses_min_is_still_evicted(cluster):
    harness = cluster(
        gpu_node("n1"), quota("a", 8), quota("b", 6), *gang("b-train", 4, 2, node="n1"), gpu_pod("a-0", 8)
    )
    victims, recheck = evicting(harness)
    harness.remove(*victims[:2])
    harness.add(quota("b", 7))
    assert recheck.still_helps(victims[2])
    assert harness.cluster.index(Quotas).excess("b") == {GPU: -7}


def test_it_leaves_preemption_by_priority_to_a_plugin_that_is_there_for_it(cluster):
    chosen = profile("CapacityScheduling", DefaultPreemption={"respectDisruptionBudgets": True})
    budget = m.disruption_budget("b", namespace="b", match_labels={"app": "b"}, status={"disruptionsAllowed": 0})
    running = on_n1("b", 8, labels={"app": "b"})
    harness = cluster(gpu_node("n1"), budget, *running, gpu_pod("a-new", priority=9), chosen=chosen)
    assert (harness.run(), harness.evicted) == ({}, [])


def test_another_plugin_is_offered_only_lower_priorities():
    class Other(PostFilterPlugin):
        def post_filter(self, pod, attempt):
            offered.update(attempt.cluster.placed.pod(slot).name for slot in attempt.evictable.nonzero()[0])
            return Proposal()

    offered, harness = set(), Harness(CapacityScheduling(), Other())
    running = [*on_n1("b-low", 1, priority=-1), *on_n1("b-equal", 1), *on_n1("b-critical", 1, priority=2_000_000_000)]
    harness.add(gpu_node("n1"), quota("a", 8), *running, gpu_pod("a-new", 8))
    assert (harness.run(), offered, harness.errors) == ({}, {"b-low-0"}, [])


@every_profile
@pytest.mark.parametrize(("least", "victims"), [(0, 2), (8, 0)])
def test_a_gang_of_higher_priority_leaves_a_namespace_its_min_across_nodes(cluster, chosen, least, victims):
    running = [gpu_pod(f"b-{node}", 8, node=node) for node in ("n1", "n2")]
    chosen = chosen | {"plugins": chosen["plugins"] | {"permit": {"enabled": [{"name": "Coscheduling"}]}}}
    objects = [gpu_node("n1"), gpu_node("n2"), quota("b", least), *running, *gang("a-train", 2, priority=9)]
    harness = cluster(*objects, chosen=chosen)
    assert (len(harness.run()), len(harness.evicted)) == (victims, victims)


@pytest.mark.parametrize(("least", "victims"), [(16, 16), (15, 0)])
def test_a_gang_reclaims_only_if_all_of_it_is_within_min(cluster, least, victims):
    running = [*on_n1("b", 8), *gpu_pods("c", 8, node="n2")]
    harness = cluster(gpu_node("n1"), gpu_node("n2"), quota("a", least), *running, *gang("a-train", 2))
    assert (len(harness.run()), len(harness.evicted)) == (victims // 8, victims)


def test_the_last_gang_may_cross_min(cluster):
    harness = cluster(
        gpu_node("n1"), quota("a", 8), quota("b", 6), *gang("b-train", 4, 2, node="n1"), gpu_pod("a-0", 8)
    )
    assert (harness.run(), len(harness.evicted)) == ({"a-0": "n1"}, 4)


def test_budgets_and_gangs_weigh_as_for_any_victim(cluster):
    budget = m.disruption_budget("b", namespace="b", match_labels={"app": "b"}, status={"disruptionsAllowed": 0})
    running = [gpu_pod("b-kept", 8, node="n1", labels={"app": "b"}), *gang("b-train", 2, 4, node="n2")]
    nodes = [gpu_node(name) for name in ("n1", "n2", "n3")]
    harness = cluster(*nodes, quota("a", 8), budget, *running, gpu_pod("b-plain", 8, node="n3", priority=9))
    harness.add(gpu_pod("a-0", 4))
    assert (harness.run(), harness.evicted) == ({"a-0": "n3"}, ["b-plain"])


def test_pods_that_wait_for_their_victims_use_the_guarantee_up(cluster):
    harness = cluster(gpu_node("n1"), quota("a", 2), *on_n1("b", 8, priority=5), *gpu_pods("a", 6))
    harness.run(victims_linger=True)
    assert len(harness.evicted) == 2


def test_a_waiting_pod_reclaims_once_another_namespace_passes_its_min(cluster):
    nodes = [gpu_node("n1"), gpu_node("n2", 1)]
    harness = cluster(*nodes, quota("a", 8), quota("b", 8), *on_n1("b", 1, 8), gpu_pod("a-0", 8))
    assert harness.run() == {}
    harness.add(gpu_pod("b-more"))
    assert harness.run() == {"b-more": "n2", "a-0": "n1"}


@every_profile
def test_reclaimed_room_is_kept_against_a_borrower_of_higher_priority(cluster, chosen):
    running = on_n1("b", 2, 4, priority=99)
    harness = cluster(gpu_node("n1"), quota("a", 8), *running, gpu_pod("a-0", 8), chosen=chosen)
    harness.run(victims_linger=True)
    harness.remove(running[0])
    harness.add(gpu_pod("b-again", 4, priority=99))
    assert harness.run(victims_linger=True) == {}
    assert "Room on n1 is kept for a/a-0" in harness.pending["b-again"].message
    harness.remove(running[1])
    assert (harness.run(), len(harness.evicted)) == ({"a-0": "n1"}, 2)


@every_profile
def test_reclaimed_room_is_kept_against_a_borrower_that_is_nominated_elsewhere(cluster, chosen):
    running, low = on_n1("b", 2, 4, priority=99), gpu_pod("b-low", 4, node="n2")
    nodes = gpu_node("n1"), gpu_node("n2", 4)
    harness = cluster(*nodes, quota("a", 8), *running, low, gpu_pod("a-0", 8), chosen=chosen)
    harness.run(victims_linger=True)
    harness.add(gpu_pod("b-again", 4, priority=99))
    harness.run(victims_linger=True)
    for victim, placed in zip([*running, low], [{}, {"a-0": "n1"}, {"b-again": "n2"}], strict=True):
        harness.remove(victim)
        assert harness.run(victims_linger=True) == placed
    assert sorted(harness.evicted) == ["b-0", "b-1", "b-low"]


def test_a_new_leader_keeps_reclaimed_room_also_against_a_gang_that_starts_within_min(cluster):
    nominee = gpu_pod("a-0", 8, status={"nominatedNodeName": "n1"})
    borrowers = gang("b-train", 2, 2, priority=99)
    harness = cluster(gpu_node("n1"), gpu_node("n2", 2), quota("a", 8), quota("b", 2), nominee, *borrowers)
    assert harness.run() == {"a-0": "n1"}


@pytest.mark.parametrize("seed", range(60))
def test_reclaim_settles_and_max_holds_when_every_victim_comes_back(cluster, seed):
    random = Random(seed)
    nodes = [gpu_node(f"n{number}", random.choice([2, 4, 8])) for number in range(random.randint(1, 4))]
    most = {team: random.randint(4, 24) for team in "abc"}
    quotas = [quota(team, {GPU: random.randint(0, 10), "cpu": random.choice([4, 99])}, most[team]) for team in "abc"]
    harness = cluster(*nodes, *quotas, chosen=list(PROFILES.values())[seed % len(PROFILES)])
    alive, lingering = {}, []
    for number in range(14):
        name, size = f"{random.choice('abcd')}-{number}", random.choice([1, 1, 2, 4])
        options = {"priority": random.choice([0, 0, 5, 9]), "cpu": random.randint(1, 3)}
        added = gang(name, 2, size, **options) if random.random() < 0.2 else [gpu_pod(name, size, **options)]
        alive |= {each["metadata"]["name"]: each for each in added}
        harness.add(*added)
        for _ in range(40):
            before = len(harness.evicted)
            harness.run(victims_linger=True)
            for team, limit in most.items():
                pods = (pod for node in nodes for pod in harness.cluster.pods_on(node["metadata"]["name"]))
                assert sum(pod.requests.amounts[GPU] for pod in pods if pod.namespace == team) <= limit
            for victim in harness.evicted[before:]:
                lingering.append(old := alive.pop(victim))
                alive[f"{victim}r"] = old | {"metadata": old["metadata"] | {"name": f"{victim}r"}}
                harness.add(alive[f"{victim}r"])
            if not lingering:
                break
            harness.remove(lingering.pop(random.randrange(len(lingering))))
        else:
            pytest.fail(f"still evicting: {harness.evicted}")
    evicted = len(harness.evicted)
    harness.advance(301)
    assert (harness.run(), len(harness.evicted)) == ({}, evicted), "a pod that could go on was left asleep"
