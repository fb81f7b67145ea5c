"""Fields of Kubernetes 1.35 to 1.37: declared features, and tolerations that compare numbers."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kubernetes_asyncio import client as api

from scheduler.framework import Taint, Toleration
from scheduler.model.node import tolerated_by
from scheduler.sandbox import manifests as m
from scheduler.testing import make_node, make_pod
from tests.support.scenes import ZONE, app_pod, engine_of, fitting, gang, scene, spread, wakes

RESTART, USERS = "RestartAllContainersOnContainerExits", "UserNamespacesHostNetworkSupport"
MOUNTS = "VolumeBindMountOptions"
NEEDS_USERS = {"hostNetwork": True, "hostUsers": False}


def as_json(model):
    """Spelt as the library's generated models say."""
    if isinstance(model, list):
        return list(map(as_json, model))
    if not hasattr(model, "attribute_map"):
        return model
    fields = {key: getattr(model, name) for name, key in model.attribute_map.items()}
    return {key: as_json(value) for key, value in fields.items() if value is not None}


def restarting(action):
    return [api.V1Container(name="c", restart_policy_rules=[api.V1ContainerRestartRule(action=action)])]


def mounting(kind, options):
    return [kind(name="c", volume_mounts=[api.V1VolumeMount(name="v", mount_path="/v", bind_mount_options=options)])]


def declaring(name, *features, **fields):
    return make_node(name, status=as_json(api.V1NodeStatus(declared_features=list(features))), **fields)


@pytest.mark.parametrize(
    ("spec", "features"),
    [
        ({"containers": restarting("RestartAllContainers")}, {RESTART}),
        ({"init_containers": restarting("RestartAllContainers")}, {RESTART}),
        ({"containers": restarting("Restart")}, set()),
        ({"host_network": True, "host_users": False}, {USERS}),
        ({"host_network": True}, set()),
        ({"host_users": False}, set()),
        ({"containers": mounting(api.V1Container, ["noexec"])}, {MOUNTS}),
        ({"init_containers": mounting(api.V1Container, ["noexec"])}, {MOUNTS}),
        ({"ephemeral_containers": mounting(api.V1EphemeralContainer, ["noexec"])}, {MOUNTS}),
        ({"containers": mounting(api.V1Container, [])}, set()),
    ],
)
def test_the_features_that_a_pod_needs(spec, features):
    assert make_pod("p", **as_json(api.V1PodSpec(**{"containers": [], **spec}))).required_features == features


def test_a_pod_level_resize_is_read_as_the_library_spells_it():
    actual = api.V1ResourceRequirements(requests={"cpu": "3", "hugepages-2Mi": "2Mi"})
    status = as_json(api.V1PodStatus(resources=actual, allocated_resources={"memory": "5", "a.io/gpu": "1"}))
    pod = make_pod("p", resources={"requests": {"cpu": 1, "memory": 1}}, status=status)
    assert pod.requests.amounts == {"pods": 1, "cpu": 3000, "memory": 5, "hugepages-2Mi": 2**21}


def test_a_node_must_declare_every_feature_and_the_missing_ones_are_named():
    harness = scene(make_node("none"), declaring("one", USERS, MOUNTS), declaring("both", USERS, RESTART))
    pod = make_pod("p", containers=as_json(restarting("RestartAllContainers")), **NEEDS_USERS)
    assert fitting(harness, pod) == "both"
    assert fitting(harness, make_pod("plain")) == "both none one"
    (finding,) = engine_of(harness).cycle_of(pod).filter(pod, None).findings
    assert [finding.rejection.detail(harness.cluster.row(name)) for name in ("one", "none")] == [
        f"does not declare the feature {RESTART}",
        f"does not declare the features {RESTART}, {USERS}",
    ]


def test_nobody_is_evicted_for_a_missing_feature_and_the_pod_wakes_when_it_comes():
    harness = scene(make_node("n1", cpu=1), make_pod("low", cpu=1, node="n1"))
    harness.add(make_pod("p", cpu=1, priority=9, **NEEDS_USERS))
    assert not wakes(harness, add=[declaring("n1", RESTART, cpu=1)])
    assert harness.evicted == []
    harness.add(declaring("n1", USERS, cpu=1))
    assert (harness.run(), harness.evicted) == ({"p": "n1"}, ["low"])


def test_a_gang_wakes_when_a_feature_comes():
    harness = scene(make_node("n1"), *gang("g", 2, **NEEDS_USERS), Coscheduling={})
    assert harness.run() == {}
    assert "1 node(s) didn't match Pod's required features" in harness.pending["g-0"].message
    harness.add(declaring("n1", USERS))
    assert harness.run() == {"g-0": "n1", "g-1": "n1"}


def test_an_assumed_pod_is_not_bound_to_a_node_that_has_lost_the_feature():
    harness = scene(declaring("n1", USERS), pod := make_pod("p", **NEEDS_USERS))
    engine = engine_of(harness)
    unit = engine.next_unit()
    engine.commit(unit, engine.schedule(unit))
    assert engine.still_fits(pod)
    harness.add(declaring("n1"))
    assert not engine.still_fits(pod)
    assert not engine.still_fits(pod), "a Bind plugin may try again"


@pytest.mark.parametrize(
    ("operator", "bound", "value", "tolerates"),
    [
        ("Gt", "900", "1000", True),
        ("Gt", "900", "900", False),
        ("Gt", "-1", "0", True),
        ("Lt", "900", "900", False),
        ("Lt", "1000", "900", True),
        ("Gt", str(2**63 - 2), str(2**63 - 1), True),
        ("Lt", "0", str(-(2**63)), True),
        *(("Gt", "-5", bad, False) for bad in ("", "01", "+1", "-0", "1.5", "1\n", "1_0", "high", str(2**63))),
        *(("Lt", bad, "-5", False) for bad in ("", "01", "+1", str(2**63))),
    ],
)
def test_comparing_tolerations(operator, bound, value, tolerates):
    assert Toleration("sla", operator, bound).tolerates(Taint("sla", value, "NoSchedule")) == tolerates


KEYS, VALUES = st.sampled_from(["", "a", "b"]), st.sampled_from(["", "1", "2", "3", "x"])
EFFECTS, OPERATORS = st.sampled_from(["", "NoSchedule"]), st.sampled_from(["", "Equal", "Exists", "Gt", "Lt", "Like"])


@given(st.lists(st.builds(Toleration, KEYS, OPERATORS, VALUES, EFFECTS)))
def test_indexed_tolerations_answer_as_each_one_does(tolerations):
    for taint in (Taint(key, value, e) for key in "ab" for value in "0123x" for e in ("NoSchedule", "NoExecute")):
        assert tolerated_by(tuple(tolerations))(taint) == any(each.tolerates(taint) for each in tolerations)


ABOVE_900 = [{"key": "sla", "operator": "Gt", "value": "900"}]


def with_sla(name, value, effect="NoSchedule", **fields):
    return make_node(name, taints=[m.taint("sla", value, effect=effect)], **fields)


def test_a_comparison_applies_to_the_filter_and_its_hint():
    harness = scene(with_sla("n1", "800"), make_pod("p", tolerations=ABOVE_900))
    assert not wakes(harness, add=[with_sla("n1", "900")])
    harness.add(with_sla("n1", "901"))
    assert harness.run() == {"p": "n1"}


def test_a_comparison_applies_to_the_score():
    harness = scene(with_sla("low", "800", "PreferNoSchedule"), with_sla("high", "950", "PreferNoSchedule"))
    assert harness.scores(make_pod("p", tolerations=ABOVE_900), "TaintToleration") == {"low": 0, "high": 100}


@pytest.mark.parametrize(("other", "fits"), [("800", "a"), ("950", "b")])
def test_a_comparison_decides_which_domains_a_spread_constraint_counts(other, fits):
    harness = scene(with_sla("a", "950", zone="a"), with_sla("b", other, zone="b"), app_pod("peer", "x", "a"))
    rule = spread(ZONE, "x", nodeTaintsPolicy="Honor")
    assert fitting(harness, app_pod("p", "x", tolerations=ABOVE_900, topologySpreadConstraints=[rule])) == fits
