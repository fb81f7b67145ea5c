"""Waiting pods that differ only in what no rejector reads are retried as one, and no others are."""

import pytest

from scheduler.framework import Change, NodeFilter, Service
from scheduler.sandbox import manifests as m
from scheduler.testing import make_node, make_pod
from tests.support.scenes import HOST, REQUIRED, ZONE, app_pod, bound_claim, scene, spread

INDEX = "apps.kubernetes.io/pod-index"
REPLICAS = 60


def replica(number, **fields):
    own = {"labels": {INDEX: str(number)}, "annotations": {"batch.kubernetes.io/job-completion-index": str(number)}}
    return app_pod(f"db-{number}", "db", cpu=1, **own, **fields)


def service(name, selector):
    return m.reference(Service.resource, name, namespace="default") | {"spec": {"selector": selector}}


def attempts_after(harness, *, add=(), remove=()):
    before = len(harness.attempts)
    harness.add(*add)
    harness.remove(*remove)
    return harness.run(), len(harness.attempts) - before


@pytest.mark.parametrize("rules", ["none", "spread", "claims"])
def test_one_freed_slot_costs_two_attempts(rules):
    holder = make_pod("holder", cpu=1, node="n1")
    harness = scene(make_node("n1", cpu=1, zone="a"), holder)
    for number in range(REPLICAS):
        fields = {
            "spread": {"topologySpreadConstraints": [spread(ZONE, "db")]},
            "claims": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": f"data-{number}"}}]},
        }
        harness.add(*bound_claim(f"data-{number}"), replica(number, **fields.get(rules, {})))
    assert harness.run() == {}
    assert attempts_after(harness, remove=[holder]) == ({"db-0": "n1"}, 2)


@pytest.mark.parametrize("appears", ["first", "later"])
def test_a_label_that_a_selector_reads_tells_pods_apart(appears):
    all_but_one = {"matchExpressions": [{"key": INDEX, "operator": "NotIn", "values": ["41"]}]}
    affinity = {"podAntiAffinity": {REQUIRED: [{"topologyKey": HOST, "labelSelector": all_but_one}]}}
    picky, holder = make_pod("picky", node="n1", affinity=affinity), make_pod("holder", cpu=1, node="n1")
    harness = scene(make_node("n1", cpu=1), holder, *([picky] if appears == "first" else []))
    assert attempts_after(harness, add=map(replica, range(REPLICAS)))[0] == {}
    assert attempts_after(harness, add=[picky], remove=[holder])[0] == {"db-41": "n1"}


def test_a_new_service_tells_pods_apart_under_a_required_default_constraint():
    default = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    harness = scene(
        *(make_node("n1", zone="a"), make_node("n2", zone="b", cpu="1m"), app_pod("peer", "db", "n1")),
        service("db", {"app": "db"}),
        *map(replica, range(REPLICAS)),
        PodTopologySpread={"defaultingType": "List", "defaultConstraints": [default]},
    )
    assert harness.run() == {}
    assert attempts_after(harness, add=[service("db-41", {INDEX: "41"})])[0] == {"db-41": "n1"}


@pytest.mark.parametrize("field", ["labels", "annotations"])
def test_a_plugin_that_judges_by_shape_sees_every_label_and_annotation(field):
    class Chosen(NodeFilter):
        wakes_on = Change.NODE_LABELS
        judges_by_shape = True

        def check(self, pod, node):
            return None if node.labels.get("for") in getattr(pod, field).values() else "node(s) were for another pod"

    harness = scene(make_node("n1"), *map(replica, range(REPLICAS)), plugins=[Chosen()])
    assert harness.run() == {}
    assert attempts_after(harness, add=[make_node("n1", labels={"for": "41"})])[0] == {"db-41": "n1"}
