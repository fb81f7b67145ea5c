import pytest

from scheduler.engine.queue import State
from scheduler.framework import Change, Event, NodeFilter
from scheduler.model.pod import ScheduledCondition
from scheduler.testing import make_node, make_pod
from tests.support.scenes import changed, engine_of, scene, wakes


def tried(harness):
    """The pods that a run makes an attempt for, in order."""
    before = len(harness.attempts)
    harness.run()
    return [name for name, _ in harness.attempts[before:]]


def test_higher_priority_goes_first_and_then_whoever_came_first():
    harness = scene(make_node("n1"), make_pod("b"), make_pod("a"), make_pod("urgent", priority=1))
    assert tried(harness) == ["urgent", "b", "a"]


@pytest.mark.parametrize(
    "pod",
    [
        make_pod("p", scheduler="other"),
        make_pod("p", node="n1"),
        make_pod("p", status={"phase": "Failed"}),
        changed(make_pod("p"), deleted=1.0),
    ],
    ids=["another scheduler's", "bound", "finished", "terminating"],
)
def test_only_berths_own_pending_pods_are_tried(pod):
    assert tried(scene(make_node("n1"), pod)) == []


def test_a_gated_pod_waits_for_its_last_gate():
    harness = scene(make_node("n1"), make_pod("p", schedulingGates=[{"name": "a"}, {"name": "b"}]))
    harness.add(make_pod("p", schedulingGates=[{"name": "a"}]), make_node("n2"))
    harness.advance(1000)
    assert (tried(harness), engine_of(harness).queue.sizes[State.GATED]) == ([], 1)
    harness.add(make_pod("p"))
    assert tried(harness) == ["p"]


def test_backoff_after_errors_doubles_up_to_its_limit():
    harness = scene(make_node("n1"), make_pod("p"))
    engine, waits = engine_of(harness), []
    for _ in range(6):
        unit = engine.next_unit()
        engine.commit(unit, engine.schedule(unit))
        engine.bind_failed(unit[0])
        assert (engine.next_unit(), harness.cluster.pods_on("n1")) == ([], [])
        waits.append(engine.queue.next_due() - harness.cluster.now())
        harness.advance(waits[-1])
    assert waits == [1, 2, 4, 8, 10, 10]


def test_a_woken_pod_backs_off_behind_others_but_an_idle_cycle_takes_it_early():
    harness = scene(make_pod("urgent", priority=9))
    harness.run()
    began = harness.cluster.now()
    harness.add(make_node("n1"), make_pod("new"))
    assert (tried(harness), harness.cluster.now()) == (["new", "urgent"], began)


def test_early_attempts_pause_after_one_fails():
    harness = scene(make_node("n1", unschedulable=True), make_pod("p"))
    assert wakes(harness, add=[make_node("n2", unschedulable=True)])
    harness.add(make_node("n3"))
    assert engine_of(harness).next_unit() == []
    harness.advance(0.05)
    assert [pod.name for pod in engine_of(harness).next_unit()] == ["p"]


def test_a_pod_that_nothing_wakes_is_tried_every_five_minutes():
    harness = scene(make_node("n1"), make_pod("p", cpu=9))
    harness.run()
    harness.advance(299)
    assert tried(harness) == []
    harness.advance(1)
    assert tried(harness) == ["p"]


def identical_pods_waiting(size, **options):
    """Equal pods that wait for the one full node."""
    pods = [make_pod(f"p{number}", cpu=1) for number in range(size)]
    harness = scene(make_node("n1"), make_pod("full", node="n1", cpu=4), *pods, **options)
    harness.run()
    return harness


@pytest.mark.parametrize(("size", "attempts"), [(10, 10), (40, 5)], ids=["small", "large"])
def test_a_large_group_is_retried_only_until_one_pod_fails(size, attempts):
    harness = identical_pods_waiting(size)
    harness.remove(make_pod("full"))
    assert (len(tried(harness)), len(harness.pending)) == (attempts, size - 4)


def test_a_group_drains_when_there_is_room_for_all():
    harness = identical_pods_waiting(40)
    harness.add(make_node("big", cpu=40))
    assert len(harness.run()) == 40


@pytest.mark.parametrize(
    "fate",
    [
        lambda harness, pod: harness.remove(pod),
        lambda harness, pod: harness.add(pod.on("elsewhere")),
        lambda harness, pod: harness.add(make_pod(pod.name, cpu=99)),
        lambda harness, pod: harness.add(changed(pod, gates=("later",))),
    ],
    ids=["deleted", "bound by someone else", "changed", "gated"],
)
def test_a_group_gets_another_probe_if_the_first_does_not_return(fate):
    harness = identical_pods_waiting(40)
    harness.remove(make_pod("full"))
    queue = engine_of(harness).queue
    queue.advance()
    [probe] = [entry.pod for entry in queue.entries.values() if entry.state is not State.UNSCHEDULABLE]
    fate(harness, probe)
    assert len(harness.run()) == 4


class Allowlist(NodeFilter):
    """Filters by name, so one pod's result says nothing about another's."""

    def __init__(self):
        super().__init__()
        self.allowed = set()

    def check(self, pod, node):
        return None if pod.name in self.allowed else "not allowed"


@pytest.mark.parametrize(
    "change",
    [
        lambda harness: harness.add(make_node("n1", annotations={"a": "b"})),
        lambda harness: engine_of(harness).notice(Event(Change.OUTSIDE)),
    ],
    ids=["any change", "outside data"],
)
def test_a_plugin_without_hints_has_each_of_its_pods_retried(change):
    plugin = Allowlist()
    harness = scene(make_node("n1"), *(make_pod(f"p{number}") for number in range(20)), plugins=[plugin])
    harness.run()
    plugin.allowed.add("p17")
    change(harness)
    assert harness.run() == {"p17": "n1"}


@pytest.mark.parametrize("in_flight", [False, True], ids=["waiting", "while an extender is asked"])
@pytest.mark.parametrize(
    ("edit", "retried"),
    [
        ({"images": ("signed:2",)}, True),
        ({"grace_period": 1}, True),
        ({"resource_version": "9", "phase": "Pending", "unscheduled": ScheduledCondition("Unschedulable", "")}, False),
    ],
)
def test_an_edit_of_a_pod_wakes_it_but_a_change_of_status_does_not(edit, retried, in_flight):
    harness = scene(make_node("n1"), pod := make_pod("p"), plugins=[Allowlist()])
    engine = engine_of(harness)
    results = engine.schedule(unit := engine.next_unit())
    steps = [lambda: engine.commit(unit, results), lambda: engine.put(changed(pod, **edit))]
    for step in reversed(steps) if in_flight else steps:
        step()
    assert bool(engine.next_unit()) is retried


def assumed(harness):
    engine = engine_of(harness)
    unit = engine.next_unit()
    engine.commit(unit, engine.schedule(unit))
    return unit[0]


def test_a_failed_binding_gives_its_room_to_a_waiting_pod():
    harness = scene(make_node("n1"), make_pod("first", cpu=4), make_pod("second", cpu=4))
    first = assumed(harness)
    assert harness.run() == {}
    engine_of(harness).bind_failed(first)
    assert harness.run() == {"second": "n1"}


@pytest.mark.parametrize(
    ("change", "fits"),
    [
        (make_pod("foreign", node="n1", cpu=2, scheduler="other"), True),
        (make_pod("foreign", node="n1", cpu=3, scheduler="other"), False),
        (make_node("n1", unschedulable=True), False),
    ],
)
def test_a_pod_is_checked_again_before_binding_if_its_node_has_changed(change, fits):
    harness = scene(make_node("n1"), make_pod("p", cpu=2))
    pod = assumed(harness)
    harness.add(change)
    assert engine_of(harness).still_fits(pod) == fits
    assert pod.name in [each.name for each in harness.cluster.pods_on("n1")]


def test_starting_over_forgets_what_the_server_has_not_shown():
    harness = scene(make_node("n1"), make_pod("low", node="n1", cpu=3), make_pod("small", cpu=1, priority=9))
    harness.add(make_pod("big", cpu=3, priority=5))
    assumed(harness), assumed(harness)
    engine_of(harness).start_over()
    assert ([pod.name for pod in harness.cluster.pods_on("n1")], harness.cluster.nominees_on("n1")) == (["low"], [])
    assert (harness.run(), harness.evicted) == ({"small": "n1", "big": "n1"}, ["low"])


def test_a_standby_keeps_nothing_of_gated_pods_that_are_gone():
    harness = scene()
    for number in range(5):
        pod = make_pod(f"p{number}", schedulingGates=[{"name": "quota"}])
        harness.add(pod, make_node(f"n{number}"))
        harness.remove(pod)
    assert not engine_of(harness)._unschedulable._due
