"""Held room, fair sharing, victim limits and a refusing Reserve, as a user's plugin meets them."""

from scheduler import framework as f
from scheduler.testing import make_node, make_pod
from tests.support.scenes import scene


class Holder(f.HoldPlugin):
    held = ()

    def holds(self, waiting):
        return self.held


def holding(node, applies_to=lambda pod: pod.priority < 10):
    plugin = Holder()
    plugin.held = [f.Hold([make_pod("big", cpu=2).on(node)], applies_to, "Room on n1 is held for big.")]
    return plugin


def test_held_room_keeps_out_the_pods_that_it_applies_to_until_it_is_released():
    harness = scene(make_node("n1", cpu=2), make_pod("low", cpu=1), plugins=[plugin := holding("n1")])
    harness.add(make_pod("high", cpu=1, priority=10))
    assert harness.run() == {"high": "n1"}
    assert harness.pending["low"].message.endswith("1 Insufficient cpu. Room on n1 is held for big.")
    plugin.held = ()
    assert harness.run() == {"low": "n1"}


def test_nobody_is_evicted_for_a_pod_that_fits_in_held_room():
    nodes = make_node("n1", cpu=2), make_node("n2", cpu=1)
    harness = scene(
        *nodes, make_pod("old", cpu=1, node="n2"), make_pod("p", cpu=1, priority=5), plugins=[holding("n1")]
    )
    assert (harness.run(), harness.evicted) == ({}, [])


def test_a_nominee_passes_a_hold_only_on_its_own_node():
    nominees = [make_pod(f"for-{node}", cpu=1, status={"nominatedNodeName": node}) for node in ("n1", "n2")]
    nodes = make_node("n1", cpu=2), make_node("n2", cpu=1)
    harness = scene(*nodes, make_pod("old", cpu=1, node="n2"), *nominees, plugins=[holding("n1")])
    assert harness.run() == {"for-n1": "n1"}


def test_a_hold_that_raises_keeps_nobody_out():
    harness = scene(make_node("n1", cpu=2), make_pod("p", cpu=1), plugins=[holding("n1", lambda pod: 1 / 0)])
    assert harness.run() == {"p": "n1"}
    assert isinstance(harness.errors[0], ZeroDivisionError)


def test_the_namespace_with_the_lowest_share_goes_first_among_equal_priorities():
    class ByCount(f.FairSharePlugin):
        def share(self, namespace, cluster):
            return len(cluster.pods(f.PodSelector({}, [namespace])))

    pods = [make_pod(f"{team}{i}", namespace=team) for team in "ab" for i in range(2)]
    harness = scene(make_node("n1"), *pods, make_pod("urgent", namespace="a", priority=1), plugins=[ByCount()])
    assert list(harness.run()) == ["urgent", "b0", "a0", "b1", "a1"]


def test_a_victim_limit_binds_every_post_filter():
    class Protects(f.VictimLimitPlugin):
        def victim_limit(self, pod, attempt):
            return f.VictimLimit(allows=lambda victims: all(each.name != "cheapest" for each in victims))

    running = make_pod("cheapest", cpu=1, node="n1"), make_pod("other", cpu=1, node="n2", priority=1)
    harness = scene(make_node("n1", cpu=1), make_node("n2", cpu=1), *running, plugins=[Protects()])
    assert harness.verdict(make_pod("p", cpu=1, priority=5)).victims == ("other",)


def test_the_next_best_node_is_tried_when_reserve_refuses():
    class NotTheBest(f.ReservePlugin):
        def reserve(self, pod, cluster, row):
            return f.Refusal("node(s) had no seat") if cluster.node(row).name == "best" else {}

    harness = scene(make_node("best", cpu=64), plugins=[NotTheBest()])
    assert "1 node(s) had no seat" in harness.verdict(make_pod("p", cpu=1)).message
    harness.add(make_node("other", cpu=1))
    assert harness.verdict(make_pod("p", cpu=1)).node == "other"
