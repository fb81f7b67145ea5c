"""No unit keeps the daemon from the others. Time is a number that the plugins move, so nothing here waits."""

import pytest

from scheduler import framework as f
from scheduler.engine import holds, observer, slices
from scheduler.engine.results import Placement
from scheduler.engine.slices import TimedAttempt
from scheduler.plugins.backfill import Backfill
from scheduler.plugins.devices import allocator, cel
from scheduler.sandbox import devices as d
from scheduler.testing import make_node, make_pod
from tests.devices.rig import ATTRIBUTE, gpus
from tests.support.scenes import engine_of, gang, scene


class Daemon:
    """Plays the daemon's loop on a harness, and is the clock of both."""

    def __init__(self, monkeypatch, *items, plugins=(), **options):
        daemon = self

        class Costly(f.FilterPlugin):
            def pre_filter(self, pod, cluster):
                daemon.harness.advance(float(pod.annotations.get("seconds", 0)))

            def filter(self, state, cluster, nodes):
                return ()

        nodes = make_node("n1", cpu=1), make_node("n2", cpu=1)
        self.harness = scene(*nodes, *items, plugins=[Costly(), *plugins], **options)
        self.engine, self.now = engine_of(self.harness), self.harness.cluster.now
        for module in (holds, observer, slices):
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


def test_a_retry_does_not_wait_for_another_namespaces_untried_costly_pods(monkeypatch):
    daemon = Daemon(monkeypatch, make_pod("retried", cpu=2))
    assert "Insufficient cpu" in daemon.step().message
    daemon.harness.advance(60)
    daemon.harness.add(*(costly(f"p{i}", 5, priority=9, namespace="other", labels={"n": str(i)}) for i in range(50)))
    daemon.harness.add(make_node("large", cpu=2))
    assert len(list(iter(lambda: daemon.step().pod.name, "retried"))) <= 4


def test_a_cheap_pod_does_not_wait_for_the_first_slice_of_every_long_search(monkeypatch):
    gangs = (each for i in range(50) for each in gang(f"g{i}", 8, priority=9, annotations={"seconds": "0.1"}))
    engine = Daemon(monkeypatch, *gangs, make_pod("cheap"), Coscheduling={}).engine
    paused = []
    while (unit := engine.next_unit())[0].name != "cheap":
        paused.append(TimedAttempt(engine, unit))
        assert paused[-1].run_slice() is None
    assert 0 < len(paused) <= 4


@pytest.mark.parametrize("slow", [(cel, "_matches"), (allocator, "layout")], ids=["selectors", "searches"])
def test_a_costly_claim_is_stopped_inside_the_plugin_and_keeps_its_progress(monkeypatch, slow):
    nodes = (each for i in range(40) for each in (make_node(f"gpu{i}"), d.resource_slice(f"gpu{i}", gpus(2))))
    claim = d.claim("two", *(d.request(f"r{i}", f"{ATTRIBUTE}.numa == {i}") for i in range(2)))
    daemon = Daemon(monkeypatch, d.device_class(), *nodes, claim, make_pod("costly", **d.using("two")))
    real = getattr(*slow)
    monkeypatch.setattr(*slow, lambda *given: daemon.harness.advance(0.03) or real(*given))
    began = daemon.now()
    assert "Filter. It is tried again" in daemon.step().message
    assert daemon.now() - began < 1.2
    for _ in range(4):
        daemon.harness.advance(300)
        if isinstance(result := daemon.step(), Placement):
            break
    assert result.node_name


def test_planning_holds_for_costly_pods_leaves_time_and_a_hold_for_the_others(monkeypatch):
    running = (make_pod(f"on-{node}", cpu=1, node=node) for node in ("n1", "n2"))
    slow = (costly(f"p{i}", 5, cpu=1, labels={"n": str(i)}) for i in range(3))
    daemon = Daemon(monkeypatch, *running, *slow, make_pod("plain", cpu=1), plugins=[Backfill()])
    for keeper in daemon.engine.hold_keepers:
        keeper.time_limit = 1
    daemon.harness.advance(60)
    seconds = []
    for _ in range(20):
        began = daemon.now()
        daemon.engine.update_holds()
        seconds.append(daemon.now() - began)
        daemon.harness.advance(1)
    assert seconds == [5, 0, 0, 0, 0] * 3 + [0] * 5
    assert [pod.name for hold in daemon.harness.cluster.holds for pod in hold.pods] == ["plain"]


def test_finding_the_nodes_to_offer_to_extenders_has_a_limit_too(monkeypatch):
    engine = Daemon(monkeypatch, slow := costly("slow", 5), plain := make_pod("plain")).engine
    assert [slices.feasible_nodes(engine, pod).sum() for pod in (slow, plain)] == [0, 2]
