"""The filters that look at other pods across nodes: affinity and spread."""

import pytest

from scheduler.model import resource as kinds
from scheduler.sandbox import manifests as m
from scheduler.testing import make_node, make_pod
from tests.support.scenes import (
    HOST,
    REQUIRED,
    ZONE,
    app_pod,
    avoiding,
    changed,
    fitting,
    near,
    scene,
    spread,
    term,
)

NODES = make_node("a1", zone="a"), make_node("a2", zone="a"), make_node("b1", zone="b"), make_node("bare")
TEAM = m.namespace("other", labels={"team": "x"})
X, FOREIGN_X = app_pod("x", "x", "a1"), app_pod("x", "x", "a1", namespace="other")

AFFINITY = {
    "avoids a zone": ([X], avoiding(ZONE, "x"), "b1 bare"),
    "avoids a host": ([X], avoiding(HOST, "x"), "a2 b1 bare"),
    "avoids a terminating pod": ([changed(X, deleted=1.0)], avoiding(ZONE, "x"), "b1 bare"),
    "ignores other namespaces": ([FOREIGN_X], avoiding(ZONE, "x"), "a1 a2 b1 bare"),
    "unless they are listed": ([FOREIGN_X], avoiding(ZONE, "x", namespaces=["other"]), "b1 bare"),
    "or selected": (
        [FOREIGN_X, TEAM],
        avoiding(ZONE, "x", namespaceSelector={"matchLabels": {"team": "x"}}),
        "b1 bare",
    ),
    "an empty selector takes all": ([FOREIGN_X], avoiding(ZONE, "x", namespaceSelector={}), "b1 bare"),
    "is avoided": ([app_pod("x", "x", "a1", affinity=avoiding(ZONE, "me"))], {}, "b1 bare"),
    "needs a peer": ([X], near(ZONE, "x"), "a1 a2"),
    "has no peer": ([], near(ZONE, "x"), ""),
    "is the first of its kind": ([], near(ZONE, "me"), "a1 a2 b1"),
    "is the second of its kind": ([app_pod("x", "me", "b1")], near(ZONE, "me"), "b1"),
    "needs one peer to meet all terms": (
        [X, app_pod("y", "y", "a1")],
        {"podAffinity": {REQUIRED: [term(ZONE, "x"), term(ZONE, "y")]}},
        "",
    ),
}


@pytest.mark.parametrize(("others", "affinity", "fits"), AFFINITY.values(), ids=AFFINITY)
def test_pod_affinity(others, affinity, fits):
    assert fitting(scene(*NODES, *others), app_pod("p", "me", affinity=affinity)) == fits


ONLY_A = {"nodeSelector": {ZONE: "a"}}
SPREAD = {
    "an empty cluster needs only the label": ([], {}, {}, "a1 a2 b1"),
    "the fuller zone waits": ([X], {}, {}, "b1"),
    "within maxSkew": ([X], {"maxSkew": 2}, {}, "a1 a2 b1"),
    "a pod that does not count itself": ([X], {}, {"labels": {"app": "y"}}, "a1 a2 b1"),
    "terminating pods do not count": ([changed(X, deleted=1.0)], {}, {}, "a1 a2 b1"),
    "nor other namespaces": ([FOREIGN_X], {}, {}, "a1 a2 b1"),
    "nor anyone with an empty selector": ([X], {"labelSelector": {}}, {}, "a1 a2 b1"),
    "too few domains": ([X, app_pod("y", "x", "b1")], {"minDomains": 3}, {}, ""),
    "enough domains": ([X, app_pod("y", "x", "b1")], {"minDomains": 2}, {}, "a1 a2 b1"),
    "zones out of reach do not count": ([X], {}, ONLY_A, "a1 a2"),
    "unless affinity is ignored": ([X], {"nodeAffinityPolicy": "Ignore"}, ONLY_A, ""),
    "another revision": ([X], {"matchLabelKeys": ["rev"]}, {"labels": {"rev": "2"}}, "a1 a2 b1"),
    "a preference rejects nothing": ([X], {"whenUnsatisfiable": "ScheduleAnyway"}, {}, "a1 a2 b1 bare"),
}


@pytest.mark.parametrize(("others", "constraint", "fields", "fits"), SPREAD.values(), ids=SPREAD)
def test_spread(others, constraint, fields, fits):
    pod = app_pod("p", "x", topologySpreadConstraints=[spread(ZONE, "x", **constraint)], **fields)
    assert fitting(scene(*NODES, *others), pod) == fits


def test_default_constraints_apply_to_the_pods_of_a_service():
    constraint = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    harness = scene(*NODES, X, PodTopologySpread={"defaultingType": "List", "defaultConstraints": [constraint]})
    assert fitting(harness, app_pod("p", "x")) == "a1 a2 b1 bare"
    harness.add(m.reference(kinds.SERVICES, "x", namespace="default") | {"spec": {"selector": {"app": "x"}}})
    assert fitting(harness, app_pod("p", "x")) == "b1"


@pytest.mark.parametrize(("policy", "fits"), [("Ignore", ""), ("Honor", "n1 n2")])
def test_a_cordoned_node_pins_the_minimum_unless_taints_are_honoured(policy, fits):
    cordoned = make_node("n3", unschedulable=True, taints=[m.taint("node.kubernetes.io/unschedulable")])
    harness = scene(make_node("n1"), make_node("n2"), cordoned, app_pod("a", "x", "n1"), app_pod("b", "x", "n2"))
    pod = app_pod("p", "x", topologySpreadConstraints=[spread(HOST, "x", nodeTaintsPolicy=policy)])
    assert fitting(harness, pod) == fits


def test_a_pod_without_rules_binds_when_the_pod_that_repels_it_goes():
    repelling = make_pod("a", node="n1", affinity=avoiding(HOST, "b"))
    harness = scene(make_node("n1"), repelling, app_pod("b", "b"))
    assert harness.run() == {}
    harness.remove(repelling)
    assert harness.run() == {"b": "n1"}


def test_a_self_affine_pod_binds_when_its_last_peer_goes():
    old = changed(app_pod("old", "x", "n1"), deleted=2e9)
    new = app_pod("new", "x", affinity=near(HOST, "x"))
    harness = scene(make_node("n1", unschedulable=True), make_node("n2"), old, new)
    assert harness.run() == {}
    harness.remove(old)
    assert harness.run() == {"new": "n2"}


@pytest.mark.parametrize(("first", "last"), [(TEAM, FOREIGN_X), (FOREIGN_X, TEAM)], ids=["pod", "namespace label"])
def test_a_peer_in_a_selected_namespace_lets_a_pod_in(first, last):
    pod = make_pod("p", affinity=near(HOST, "x", namespaceSelector={"matchLabels": {"team": "x"}}))
    harness = scene(*NODES, first, pod)
    assert harness.run() == {}
    harness.add(last)
    assert harness.run() == {"p": "a1"}


def test_a_node_that_arrives_tainted_is_used_once_it_is_ready():
    harness = scene(make_node("n1"), app_pod("x", "x", "n1"), make_pod("p", affinity=avoiding(HOST, "x")))
    assert harness.run() == {}
    harness.add(make_node("n2", taints=[m.taint("node.kubernetes.io/not-ready")]))
    assert harness.run() == {}
    harness.advance(20)
    harness.add(make_node("n2"))
    assert harness.run() == {"p": "n2"}
