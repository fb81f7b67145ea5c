"""Each score against figures worked out from kube-scheduler's formulas."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scheduler.model import resource as kinds
from scheduler.sandbox import manifests as m
from scheduler.testing import make_node, make_pod
from tests.support.scenes import HOST, PREFERRED, ZONE, app_pod, near, scene, spread, term

GPU = "example.com/gpu"
# With the pod, n1 is 75% full of cpu and 50% of memory, and n2 12.5% and 25%.
USED = (
    make_node("n1", cpu=4, memory="8Gi", resources={GPU: 2}),
    make_node("n2", cpu=8, memory="8Gi"),
    make_pod("old", node="n1", cpu=2, memory="2Gi"),
)
POD = make_pod("p", cpu=1, memory="2Gi")


def ratio(*points):
    shape = [{"utilization": utilization, "score": score} for utilization, score in points]
    return {"type": "RequestedToCapacityRatio", "requestedToCapacityRatio": {"shape": shape}}


def weighted(**weights):
    return [{"name": name, "weight": weight} for name, weight in weights.items()]


@pytest.mark.parametrize(
    ("strategy", "scores"),
    [
        ({"type": "LeastAllocated"}, [37, 81]),
        ({"type": "MostAllocated"}, [62, 18]),
        ({"type": "MostAllocated", "resources": weighted(cpu=3, memory=1)}, [68, 15]),
        ({"type": "MostAllocated", "resources": weighted(cpu=1, **{GPU: 9})}, [75, 12]),
        (ratio((0, 0), (100, 10)), [63, 19]),
        (ratio((0, 10), (30, 0)), [0, 39]),
    ],
)
def test_resources(strategy, scores):
    harness = scene(*USED, NodeResourcesFit={"scoringStrategy": strategy})
    assert list(harness.scores(POD, "NodeResourcesFit").values()) == scores


def test_huge_nodes_score_exactly():
    harness = scene(make_node("n1", cpu=1, memory=100 * 2**60))
    assert harness.scores(make_pod("p", cpu=1, memory=1), "NodeResourcesFit") == {"n1": 49}


@pytest.mark.parametrize(("pod", "scores"), [(POD, {"n1": 87, "n2": 93}), (make_pod("idle"), {})])
def test_balance(pod, scores):
    assert scene(*USED).scores(pod, "NodeResourcesBalancedAllocation") == scores


NODE_NAMES = st.integers(0, 11).map("n{}".format)
CHANGES = st.one_of(
    st.builds(make_node, NODE_NAMES, cpu=st.sampled_from([4, 8]), memory=st.sampled_from(["8Gi", "32Gi"])),
    st.builds(make_pod, st.sampled_from("abcd"), node=NODE_NAMES, cpu=st.sampled_from(["100m", 1])),
)


@given(st.lists(st.tuples(CHANGES, st.sampled_from([True, True, False])), min_size=4, max_size=16))
def test_kept_scores_equal_fresh_ones_after_any_changes(changes):
    plugins = ("NodeResourcesFit", "NodeResourcesBalancedAllocation")
    harness, present = scene(), {}
    for item, added in changes:
        if added:
            harness.add(item)
            present[item.name] = item
        elif item.name in present:
            harness.remove(present.pop(item.name))
        kept = [harness.scores(POD, plugin) for plugin in plugins]
    assert kept == [scene(*present.values()).scores(POD, plugin) for plugin in plugins]


def test_balance_over_three_resources_is_their_standard_deviation():
    harness = scene(*USED, NodeResourcesBalancedAllocation={"resources": weighted(cpu=1, memory=1, **{GPU: 1})})
    pod = make_pod("p", cpu=1, memory="2Gi", requests={GPU: 2})
    assert harness.scores(pod, "NodeResourcesBalancedAllocation") == {"n1": 79}


def test_taints():
    taints = [m.taint(key, effect="PreferNoSchedule") for key in "abcd"]
    harness = scene(*(make_node(f"n{count}", taints=taints[:count]) for count in (1, 2, 4)))
    assert harness.scores(make_pod("p", tolerations=[{"key": "a"}]), "TaintToleration") == {
        "n1": 100,
        "n2": 67,
        "n4": 0,
    }


def test_node_affinity_adds_the_profiles_preferences():
    def prefers(key, weight):
        return {
            PREFERRED: [{"weight": weight, "preference": {"matchExpressions": [{"key": key, "operator": "Exists"}]}}]
        }

    nodes = [make_node(name, labels=dict.fromkeys(name, "")) for name in ("ab", "a", "b", "c")]
    harness = scene(*nodes, NodeAffinity={"addedAffinity": prefers("b", 20)})
    pod = make_pod("p", affinity={"nodeAffinity": prefers("a", 10)})
    assert harness.scores(pod, "NodeAffinity") == {"ab": 100, "a": 33, "b": 66, "c": 0}


def test_an_image_counts_by_size_and_by_how_many_nodes_have_it():
    images = {"images": [{"names": ["big:latest"], "sizeBytes": 1000 * 2**20}]}
    harness = scene(make_node("n1", status=images), make_node("n2"))
    assert harness.scores(make_pod("p", image="big"), "ImageLocality") == {"n1": 48, "n2": 0}


ZONES = make_node("a1", zone="a"), make_node("a2", zone="a"), make_node("b1", zone="b"), make_node("bare")
PEERS = [app_pod(f"x{number}", "x", node) for number, node in enumerate(["a1", "a1", "a1", "b1"])]


def test_spread_favours_the_emptier_zone_and_not_nodes_outside_any():
    pod = app_pod("p", "x", topologySpreadConstraints=[spread(ZONE, "x", whenUnsatisfiable="ScheduleAnyway")])
    assert scene(*ZONES, *PEERS).scores(pod, "PodTopologySpread") == {"a1": 25, "a2": 25, "b1": 100, "bare": 0}


def test_the_pods_of_a_controller_spread_by_default():
    selector = {"spec": {"selector": {"matchLabels": {"app": "x"}}}}
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "x", "controller": True}
    harness = scene(*ZONES, *PEERS, m.reference(kinds.REPLICA_SETS, "x", namespace="default") | selector)
    assert harness.scores(app_pod("loose", "x"), "PodTopologySpread") == {}
    pod = app_pod("p", "x", metadata={"ownerReferences": [owner]})
    assert harness.scores(pod, "PodTopologySpread") == {"a1": 12, "a2": 43, "b1": 56, "bare": 100}


def leaning(side, key, app, weight):
    return {side: {PREFERRED: [{"weight": weight, "podAffinityTerm": term(key, app)}]}}


@pytest.mark.parametrize(
    ("own", "theirs", "args", "scores"),
    [
        (leaning("podAffinity", ZONE, "x", 5), {}, {}, [100, 100, 33, 0]),
        (leaning("podAntiAffinity", HOST, "x", 5), {}, {}, [0, 100, 66, 100]),
        ({}, leaning("podAntiAffinity", ZONE, "me", 5), {}, [0, 0, 100, 100]),
        ({}, leaning("podAntiAffinity", ZONE, "me", 5), {"ignorePreferredTermsOfExistingPods": True}, []),
        ({}, near(HOST, "me"), {}, [0, 100, 0, 0]),
        ({}, near(HOST, "me"), {"hardPodAffinityWeight": 0}, []),
    ],
)
def test_pod_affinity(own, theirs, args, scores):
    harness = scene(*ZONES, *PEERS, make_pod("other", node="a2", affinity=theirs), InterPodAffinity=args)
    assert list(harness.scores(app_pod("p", "me", affinity=own), "InterPodAffinity").values()) == scores


def test_weights_decide_between_scores():
    emptier_but_tainted = make_node("n2", cpu=64, taints=[m.taint("a", effect="PreferNoSchedule")])
    assert scene(*USED, emptier_but_tainted).verdict(POD).node == "n1"
    assert scene(*USED, emptier_but_tainted, without=["TaintToleration"]).verdict(POD).node == "n2"
