"""Work does not grow faster than its input, nor with what it has no need to read. Work is counted in calls."""

import sys
from functools import partial

import pytest

from scheduler.engine.preemption.recheck import Recheck
from scheduler.framework import Requirement, Selector
from scheduler.sandbox import manifests as m
from scheduler.testing import make_node, make_pod
from tests.bench.hostile.dimensions import DIMENSIONS, full_cluster, life
from tests.bench.hostile.objects import exists_terms, indexed_pod, preferring, term
from tests.support.scenes import HOST, ZONE, bound_claim, engine_of, find, scene


def calls(action):
    """Of Python and of built-in functions."""
    made = 0

    def count(frame, event, argument):
        nonlocal made
        made += event.endswith("call")

    sys.setprofile(count)
    try:
        action()
    finally:
        sys.setprofile(None)
    return made


def nodes(number):
    return [make_node(f"node-{i}", zone="a") for i in range(number)]


@pytest.mark.parametrize("name", [name for name in DIMENSIONS if name.startswith(("pod", "volume"))])
def test_five_times_the_size_costs_no_more_than_five_times_the_calls(name):
    small, large = (sum(life(full_cluster(10), DIMENSIONS[name](n), calls, preempts=False)) for n in (33, 165))
    assert large <= 5 * small


def test_a_broad_selector_does_not_test_every_pods_labels():
    def cost(pods):
        harness = scene(*nodes(10), *(indexed_pod(i, node=f"node-{i % 10}") for i in range(pods)))
        return calls(partial(harness.verdict, make_pod("costly", affinity=preferring(exists_terms(50)))))

    assert cost(800) < 1.2 * cost(80)


def test_a_long_selector_costs_each_pod_no_more_than_a_short_one():
    def cost(number):
        many = [Requirement(f"key-{i}", "DoesNotExist") for i in range(number)]
        many += [Requirement("app", "NotIn", (str(i),)) for i in range(number)]
        return calls(partial(Selector.of({"app": "db"}, many).matches, {"app": "db"}))

    assert cost(1000) == cost(20)


def test_a_running_pods_terms_cost_others_nothing_if_no_node_has_their_keys():
    def cost(terms):
        affinity = preferring(term(f"example.com/key-{i}") for i in range(terms))
        harness = scene(*nodes(10), make_pod("costly", node="node-0", affinity=affinity))
        return calls(partial(harness.verdict, make_pod("plain")))

    assert cost(500) < 1.2 * cost(1)


NODE_CHANGES = {
    "a label changes": make_node("node-0", zone="a", labels={"new": "label"}),
    "a node leaves its volumes' zone": make_node("node-0", zone="b"),
    "a node arrives": make_node("new", zone="a"),
}


@pytest.mark.parametrize("node", NODE_CHANGES.values(), ids=NODE_CHANGES)
def test_a_nodes_change_does_not_match_the_volumes_of_other_nodes_again(node):
    def cost(number):
        volumes = [
            m.volume(f"v{i}", storage_class="local", node_labels={HOST: f"node-{i}", ZONE: "a"}) for i in range(number)
        ]
        harness = scene(*nodes(number), *volumes, m.storage_class("local"), m.claim("c", storage_class="local"))
        attempt = partial(harness.verdict, make_pod("db", claims=["c"]))
        assert attempt().node
        return calls(partial(harness.add, node)) + calls(attempt)

    assert cost(200) < 1.2 * cost(10)


def test_an_edit_of_a_shared_claim_does_not_visit_its_pods():
    def cost(pods):
        readers = (make_pod(f"p{i}", claims=["c"], node="node-0") for i in range(pods))
        harness = scene(*nodes(1), *bound_claim("c"), *readers)
        return calls(partial(harness.add, m.claim("c", volume="c", labels={"new": "label"})))

    assert cost(100) < 1.2 * cost(1)


def test_the_check_of_a_preemptions_victims_grows_as_they_do():
    def cost(number):
        victims = (make_pod(f"v{i}", cpu=1, node="n") for i in range(number))
        engine = engine_of(scene(make_node("n", cpu=number), *victims, make_pod("large", cpu=number, priority=9)))
        unit = engine.next_unit()
        engine.commit(unit, results := engine.schedule(unit))
        assert len(results[0].victims) == number
        return calls(partial(Recheck, engine, results))

    assert cost(100) < 5.5 * cost(20)


def test_replicas_still_share_their_fields_after_updates_far_apart():
    def replica(name, **fields):
        return m.pod(name, cpu=1, labels={"app": "db"}, node="node-0", **fields)

    harness = scene(*nodes(1), replica("first"), replica("second"))
    harness.add(*(make_pod(f"other-{i}", cpu=f"{i + 1}m", labels={"app": str(i)}) for i in range(300)))
    harness.add(replica("second", status={"phase": "Running"}))
    first, second = find(harness, "first"), find(harness, "second")
    assert second.phase == "Running"
    assert second.requests is first.requests
    assert second.labels is first.labels
