"""No unit keeps the daemon from the others. Time is a number that the plugins move, so nothing here waits."""

import pytest

from scheduler import framework as f
from scheduler.engine import observer, slices
from scheduler.engine.slices import TimedAttempt
from scheduler.testing import make_node, make_pod
from tests.support.scenes import engine_of, gang, scene


class Daemon:
    """Plays the daemon's loop on a harness, and is the clock of both."""

    def __init__(self, monkeypatch, *items, **options):
        daemon = self

        class Costly(f.FilterPlugin):
            def pre_filter(self, pod, cluster):
                daemon.harness.advance(float(pod.annotations.get("seconds", 0)))

            def filter(self, state, cluster, nodes):
                return ()

        self.harness = scene(make_node("n1", cpu=1), make_node("n2", cpu=1), *items, plugins=[Costly()], **options)
        self.engine, self.now = engine_of(self.harness), self.harness.cluster.now
        for module in (observer, slices):
            monkeypatch.setattr(module, "perf_counter", self.now)

    def step(self):
        """Makes the next attempt, and returns its first result."""
        if not (unit := self.engine.next_unit()):
            return None
        attempt = TimedAttempt(self.engine, unit)
        while (results := attempt.run_slice()) is None:
            pass
        self.engine.commit(attempt.unit, results, attempt.seconds)
        return results[0]


def costly(name, seconds, **fields):
    return make_pod(name, annotations={"seconds": str(seconds)}, **fields)


def test_an_overlong_attempt_is_set_aside_with_a_growing_backoff(monkeypatch):
    daemon, backoffs = Daemon(monkeypatch, costly("slow", 5)), []
    for _ in range(3):
        assert "set this pod aside" in daemon.step().message
        assert daemon.step() is None
        backoffs.append(daemon.engine.queue.next_due() - daemon.now())
        daemon.harness.advance(backoffs[-1])
    assert backoffs == [40, 80, 160]


def test_a_pod_that_needs_a_little_longer_gets_it_on_its_retry(monkeypatch):
    daemon = Daemon(monkeypatch, costly("slow", 1.5))
    assert daemon.step().set_aside
    daemon.harness.advance(daemon.engine.queue.next_due() - daemon.now())
    assert daemon.step().node_name


def test_simulate_and_the_harness_set_nothing_aside(monkeypatch):
    assert list(Daemon(monkeypatch, costly("slow", 5)).harness.run()) == ["slow"]


@pytest.mark.parametrize(
    "failing",
    [
        [costly(f"p{i}", 5, priority=9) for i in range(50)],
        [costly(f"p{i}", 0.2, priority=9, namespace="other", labels={"n": str(i)}, cpu=1) for i in range(50)],
        [each for i in range(50) for each in gang(f"g{i}", 3, cpu=1, priority=9, annotations={"seconds": "0.1"})],
    ],
    ids=["replicas", "distinct pods of another namespace", "gangs"],
)
def test_a_cheap_pod_does_not_wait_for_all_the_costly_ones_ahead_of_it(monkeypatch, failing):
    daemon = Daemon(monkeypatch, *failing, make_pod("cheap"), Coscheduling={})
    tried = iter(lambda: daemon.step().pod.name, "cheap")
    assert len(list(tried)) <= 4


def test_a_few_cheap_failures_keep_the_strict_order(monkeypatch):
    daemon = Daemon(monkeypatch, *(costly(f"p{i}", 0.01, priority=9 - i, cpu=1) for i in range(8)), make_pod("low"))
    assert [daemon.step().pod.name for _ in range(9)] == [*(f"p{i}" for i in range(8)), "low"]
