"""A plugin's fault costs one attempt of one pod, and the plugin is named."""

import itertools
import sys

import numpy as np
import pytest

from scheduler import framework as f
from scheduler.engine import observer
from scheduler.testing import make_node, make_pod
from tests.support.scenes import ZONE, app_pod, avoiding, scene, wakes


def faulty(base, **hooks):
    return type("Faulty", (base,), hooks)()


def for_bad(wrong, right):
    """A hook that answers `wrong(...)` for the pod called bad."""
    return lambda self, pod, *rest: wrong(*rest) if pod.name == "bad" else right


def crash(*_):
    raise RuntimeError("boom")


def filtering(wrong):
    return faulty(f.FilterPlugin, filter=for_bad(wrong, ()))


def scoring(wrong):
    return faulty(f.ScorePlugin, score=for_bad(wrong, 0))


def ganging(gang):
    return faulty(
        f.GangPlugin, gang_name=lambda self, pod: "g" if pod.name == "bad" else None, gang=for_bad(gang, None)
    )


def gang_in(areas):
    return ganging(lambda cluster: f.Gang(name="g", min_members=1, placed=[], areas=lambda members: areas))


FAULTS = {
    "PreFilter raises": faulty(f.FilterPlugin, pre_filter=for_bad(crash, f.SKIP), filter=crash),
    "Filter raises": filtering(crash),
    "Filter exits": filtering(lambda *_: sys.exit(1)),
    "Filter returns None": filtering(lambda *_: None),
    "Filter yields text": filtering(lambda *_: ["no"]),
    "Filter yields a short mask": filtering(lambda *_: [f.Rejection(np.ones(1, dtype=bool), "no")]),
    "Filter yields numbers": filtering(lambda cluster, nodes: [f.Rejection(nodes.astype(int), "no")]),
    "Filter gives no reason": filtering(lambda cluster, nodes: [f.Rejection(nodes, "")]),
    "Filter writes to its nodes": filtering(lambda cluster, nodes: nodes.fill(False)),
    "Filter writes to the cluster": filtering(lambda cluster, nodes: cluster.allocatable("cpu").fill(0)),
    "check returns True": faulty(f.NodeFilter, check=for_bad(lambda node: True, None)),
    "Score raises": scoring(crash),
    "Score is too high": scoring(lambda *_: 101),
    "Score is not a number": scoring(lambda cluster, rows: np.full(len(rows), np.nan)),
    "Score is for every row": scoring(lambda cluster, rows: np.zeros(len(cluster.nodes))),
    "rate returns None": faulty(f.NodeScore, rate=for_bad(lambda node: None, 0)),
    "Reserve returns None": faulty(f.ReservePlugin, reserve=for_bad(lambda *_: None, {})),
    "gang raises": ganging(crash),
    "gang returns text": ganging(lambda cluster: "g"),
    "gang counts in text": ganging(lambda cluster: f.Gang(name="g", min_members="1", placed=[], areas=list)),
    "gang has a short area": gang_in([f.Area("a", np.ones(3, dtype=bool))]),
    "gang has no real area": gang_in(["a"]),
}


@pytest.mark.parametrize("plugin", FAULTS.values(), ids=FAULTS)
def test_only_that_attempt_fails(plugin):
    harness = scene(make_node("n1"), make_node("n2"), make_pod("bad"), make_pod("good"), plugins=[plugin])
    assert list(harness.run()) == ["good"]
    assert 'plugin "Faulty"' in harness.pending["bad"].message
    harness.advance(1)
    harness.run()
    assert [name for name, _ in harness.attempts] == ["bad", "good", "bad"]


def crash_in_a_trial(attempt):
    with attempt.trial() as trial:
        trial.remove(attempt.cluster.pods_on("n1")[0])
        crash()


@pytest.mark.parametrize("wrong", [crash_in_a_trial, lambda _: None, lambda _: f.Proposal(candidates=["n1"])])
def test_a_faulty_post_filter_leaves_the_cluster_as_it_was(wrong):
    plugin = faulty(f.PostFilterPlugin, post_filter=for_bad(wrong, f.Proposal()))
    harness = scene(make_node("n1"), make_pod("full", node="n1", cpu=4), make_pod("bad", cpu=1), plugins=[plugin])
    assert harness.run() == {}
    assert 'running PostFilter plugin "Faulty"' in harness.pending["bad"].message
    assert [pod.name for pod in harness.cluster.pods_on("n1")] == ["full"]


@pytest.mark.parametrize(
    ("plugin", "placed"),
    [
        (faulty(f.PreEnqueuePlugin, pre_enqueue=for_bad(crash, None)), ["good"]),
        (faulty(f.QueueSortPlugin, sort_key=for_bad(crash, (0,))), ["good", "bad"]),
        (faulty(f.QueueSortPlugin, sort_key=for_bad(lambda *_: ("first",), (0,))), ["good", "bad"]),
    ],
    ids=["a gate stays shut", "the pod sorts last", "also for nonsense"],
)
def test_a_fault_in_the_queue_is_reported(caplog, plugin, placed):
    assert list(scene(make_node("n1"), make_pod("bad"), make_pod("good"), plugins=[plugin]).run()) == placed
    assert 'plugin "Faulty"' in caplog.text


BROKEN_HINTS = pytest.mark.parametrize("hint", [crash, lambda *_: crash], ids=["hint", "its function"])


@BROKEN_HINTS
def test_a_broken_hint_wakes_the_pod(hint):
    plugin = faulty(f.NodeFilter, check=lambda *_: "never", wakes=hint)
    assert wakes(scene(make_node("n1"), make_pod("p"), plugins=[plugin]), add=[make_pod("other", node="n1")])


@BROKEN_HINTS
def test_a_broken_hint_stops_no_pod_while_a_preemptor_waits(hint):
    plugin = faulty(f.NodeFilter, check=lambda *_: None, wakes=hint)
    pods = app_pod("x1", "x", "n1"), app_pod("x2", "x", "n2"), make_pod("p", priority=9, affinity=avoiding(ZONE, "x"))
    nodes = make_node("n1", zone="a"), make_node("n2", zone="a")
    harness = scene(*nodes, *pods, make_pod("other"), plugins=[plugin], CrossNodePreemption={})
    assert list(harness.run(victims_linger=True)) == ["other"]


def test_a_slow_plugin_is_named(monkeypatch):
    slow, seconds, delays = [], itertools.count(step=0.0001), []
    monkeypatch.setattr(observer, "perf_counter", lambda: next(seconds) + sum(delays))
    monkeypatch.setattr(observer.Observer, "plugin_slow", lambda _, plugin, point, took: slow.append((plugin, point)))
    plugin = faulty(f.NodeFilter, check=lambda *_: delays.append(1))
    assert scene(make_node("n1"), make_pod("p"), plugins=[plugin]).run() == {"p": "n1"}
    assert slow == [("Faulty", "Filter")]


def test_a_nominee_whose_attempts_keep_failing_gives_its_room_up():
    nominee = make_pod("bad", cpu=4, priority=9, status={"nominatedNodeName": "n1"})
    harness = scene(make_node("n1"), nominee, make_pod("other", cpu=4), plugins=[filtering(crash)])
    assert harness.run() == {}
    placed = {}
    for _ in range(4):
        harness.advance(10)
        placed |= harness.run()
    assert placed == {"other": "n1"}
