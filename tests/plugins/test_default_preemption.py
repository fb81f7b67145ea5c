"""Whom DefaultPreemption chooses."""

import pytest

from scheduler.sandbox import manifests as m
from scheduler.testing import make_node, make_pod
from tests.support.scenes import ZONE, app_pod, avoiding, bound_claim, budget, near, scene, timestamp

NODES = make_node("n1", cpu=4), make_node("n2", cpu=4)


def low(name, node, cpu=4, priority=0, started=0, app="low"):
    return app_pod(name, app, node, cpu=cpu, priority=priority, status={"startTime": timestamp(started)})


CHOICES = {
    "fewest violations": ([low("a", "n1", app="kept"), budget("kept", 0), low("b", "n2", priority=5)], "b"),
    "a budget with room costs nothing": (
        [low("a", "n1", app="kept"), budget("kept", 1), low("b", "n2", priority=5)],
        "a",
    ),
    "nor does a pod that it already counts": (
        [low("a", "n1", app="kept"), budget("kept", 0, disruptedPods={"a": None}), low("b", "n2", priority=5)],
        "a",
    ),
    "lowest top priority": ([low("a", "n1", priority=2), low("b", "n2", 2, 1), low("c", "n2", 2, 1)], "b c"),
    "lowest sum": ([low("a", "n1", 2, 3), low("b", "n1", 2, 2), low("c", "n2", 2, 3), low("d", "n2", 2, 1)], "c d"),
    "a negative priority still adds": ([low("a", "n1", 2), low("b", "n1", 2, -9), low("c", "n2")], "c"),
    "latest start": ([low("a", "n1", started=1), low("b", "n2", started=2)], "b"),
    "not yet started": ([make_pod("a", node="n1", cpu=4), low("b", "n2", started=2e9)], "a"),
}


@pytest.mark.parametrize(("objects", "victims"), CHOICES.values(), ids=CHOICES)
def test_the_cheapest_node_is_chosen(objects, victims):
    assert list(scene(*NODES, *objects).verdict(make_pod("p", cpu=4, priority=9)).victims) == victims.split()


REPRIEVES = {
    "higher priority stays": ([low("a", "n1", 2, 2), low("b", "n1", 2, 1)], "b"),
    "earlier start stays": ([low("a", "n1", 2, started=2), low("b", "n1", 2, started=1)], "a"),
    "a protected pod stays": ([low("a", "n1", 2, 2), low("b", "n1", 2, 1, app="kept"), budget("kept", 0)], "a"),
    "a small pod stays": ([low("a", "n1", 3, 2), low("b", "n1", 1, 1)], "a"),
}


@pytest.mark.parametrize(("objects", "victims"), REPRIEVES.values(), ids=REPRIEVES)
def test_as_many_as_possible_stay(objects, victims):
    assert list(scene(NODES[0], *objects).verdict(make_pod("p", cpu=2, priority=9)).victims) == victims.split()


@pytest.mark.parametrize(
    ("objects", "fields", "reason"),
    [
        ([low("a", "n1", priority=9)], {}, "0/1 nodes are available: 1 No preemption victims found for incoming pod."),
        ([low("a", "n1", 3, 9), low("b", "n1", 1)], {}, "0/1 nodes are available: 1 Insufficient cpu."),
        ([low("a", "n1")], {"cpu": 5}, "0/1 nodes are available: 1 Preemption is not helpful for scheduling."),
        ([low("a", "n1")], {"preemptionPolicy": "Never"}, "not eligible due to preemptionPolicy=Never."),
        (
            [low("a", "n1")],
            {"affinity": near(m.HOSTNAME, "low")},
            "0/1 nodes are available: 1 node(s) didn't match pod affinity rules.",
        ),
    ],
)
def test_nobody_is_evicted_in_vain(objects, fields, reason):
    outcome = scene(NODES[0], *objects).verdict(make_pod("p", **{"cpu": 2, "priority": 9, **fields}))
    assert (outcome.victims, outcome.message.partition(" preemption: ")[2]) == ((), reason)


ZONES = make_node("n1", zone="a"), make_node("n2", zone="b"), make_node("n3", zone="a", cpu=0)
REPELS_X = make_pod("p", cpu=1, priority=9, affinity=avoiding(ZONE, "x"))


def test_a_zone_that_an_equal_pod_blocks_loses_nobody():
    harness = scene(*ZONES, low("a", "n1"), low("b", "n2", priority=5), app_pod("x", "x", "n3", priority=9), REPELS_X)
    assert (harness.run(), harness.evicted) == ({"p": "n2"}, ["b"])


def test_a_repelled_pod_on_a_roomy_node_is_the_only_victim():
    harness = scene(ZONES[0], low("x", "n1", 1, 5, app="x"), low("other", "n1", 1), REPELS_X)
    assert (harness.run(), harness.evicted) == ({"p": "n1"}, ["x"])


def test_the_holder_of_the_only_attach_slot_goes_and_nobody_else_while_it_detaches():
    attachment = m.volume_attachment("c", volume="c", node="n1")
    harness = scene(*NODES, *bound_claim("c"), *bound_claim("d"), *bound_claim("e"), attachment)
    harness.add(m.csi_node("n1", limit=1), make_pod("holder", node="n1", claims=["c"]))
    harness.add(m.csi_node("n2", limit=1), make_pod("other", node="n2", claims=["e"], priority=1))
    harness.advance(3600)
    harness.add(make_pod("p", claims=["d"], priority=9))
    assert harness.run() == {}
    harness.advance(50)
    harness.add(m.csi_driver())
    assert (harness.run(), harness.evicted, harness.pending["p"].nominated_node) == ({}, ["holder"], "n1")
    harness.remove(attachment)
    assert (harness.run(), harness.evicted) == ({"p": "n1"}, ["holder"])


def test_a_shared_volume_frees_one_slot_even_beside_an_attachment_that_nobody_uses():
    volumes = *bound_claim("shared"), *bound_claim("unused"), *bound_claim("far", node_labels={ZONE: "b"})
    harness = scene(NODES[0], m.csi_node("n1", limit=1), *volumes, m.volume_attachment("a", volume="unused", node="n1"))
    harness.add(*(make_pod(name, node="n1", claims=["shared"]) for name in "ab"))
    harness.advance(3600)
    verdict = harness.verdict(make_pod("p", claims=["far"], priority=9))
    assert verdict.message.endswith("preemption: 0/1 nodes are available: 1 node(s) exceed max volume count.")


@pytest.mark.parametrize("options", [{}, {"without": ["DefaultPreemption"], "CrossNodePreemption": {}}])
def test_the_mirror_of_a_static_pod_is_never_a_victim(options):
    mirror = make_pod("static", node="n1", cpu=2, annotations={"kubernetes.io/config.mirror": "5d41402a"})
    harness = scene(make_node("n1", cpu=4), mirror, make_pod("dearer", node="n1", cpu=2, priority=5), **options)
    assert list(harness.verdict(make_pod("p", cpu=2, priority=9)).victims) == ["dearer"]
    assert harness.verdict(make_pod("p", cpu=4, priority=9)).nominated_node is None
