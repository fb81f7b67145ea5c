"""The pods that Berth has yet to bind, and when each gets its next attempt."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from enum import StrEnum

from scheduler.cache.cache import Clock
from scheduler.engine.observer import Observer
from scheduler.engine.queue.heap import Heap
from scheduler.engine.queue.unschedulable import UnschedulablePods
from scheduler.framework import Plugin, Pod

_MAX_UNSCHEDULABLE_SECONDS = 300.0
# With no active pod, one is taken from backoff early. If it fails again, early attempts pause for this long plus a
# multiple of the time wasted. Otherwise pods that churn keeps waking would keep the scheduler busy.
_PAUSE_SECONDS = 0.02
_PAUSE_FACTOR = 10


class State(StrEnum):
    ACTIVE = "active"
    BACKOFF = "backoff"
    UNSCHEDULABLE = "unschedulable"
    GATED = "gated"
    IN_FLIGHT = "in flight"
    """Being scheduled, being bound, or having its victims evicted."""


@dataclass(eq=False, slots=True)
class Entry:
    pod: Pod
    queued_at: float
    first_active: float | None = None
    state: State = State.IN_FLIGHT
    attempts: int = 0
    refusals: int = 0
    errors: int = 0
    """How many attempts in a row ended in an error."""
    ready_at: float = 0.0
    """When its backoff ends."""
    edited: bool = False
    """Its spec or metadata changed after its latest attempt began."""
    rounds: Counter[str] = field(default_factory=Counter)
    """How often each plugin has had pods evicted for it."""


class Queue:
    """Holds every pending pod, in one of the states that kube-scheduler's queue has.

    `pop` hands out active pods in the profile's order. A pod then stays in flight until it is removed, or comes back
    through `retry` or `add_unschedulable`. An unschedulable pod waits for a helpful event, or five minutes at most.
    """

    def __init__(
        self,
        *,
        clock: Clock,
        unschedulable: UnschedulablePods,
        sort_key: Callable[[Entry], tuple[float, ...]],
        gated_by: Callable[[Pod], Plugin | None],
        backoff: tuple[float, float],
        observer: Observer,
    ) -> None:
        """`gated_by` gives the PreEnqueue plugin that holds a pod back. `backoff` is the first and longest delay."""
        self._clock = clock
        self._unschedulable = unschedulable
        self._sort_key = sort_key
        self._gated_by = gated_by
        self._backoff = backoff
        self._observer = observer
        self.entries: dict[str, Entry] = {}
        self.sizes: Counter[State] = Counter()
        self._active: Heap[Entry] = Heap()
        self._backing_off: Heap[Entry] = Heap()
        self._after_error: Heap[Entry] = Heap()
        self._deadlines: Heap[Entry] = Heap()
        self._popped_early: tuple[Entry, float] | None = None
        self._no_early_pop_until = 0.0

    def add(self, pod: Pod) -> None:
        entry = self.entries[pod.uid] = Entry(pod, self._clock())
        self.sizes[entry.state] += 1
        self.release(entry, "UnschedulablePodAdd")

    def remove(self, entry: Entry) -> None:
        self._move(entry, State.IN_FLIGHT)
        self.sizes[entry.state] -= 1
        self._unschedulable.attempt_over(entry.pod.uid)
        del self.entries[entry.pod.uid]

    def _move(self, entry: Entry, state: State, event: str = "") -> None:
        match entry.state:
            case State.ACTIVE:
                self._active.discard(entry)
            case State.BACKOFF:
                self._backing_off.discard(entry)
                self._after_error.discard(entry)
            case State.UNSCHEDULABLE | State.GATED:
                self._deadlines.discard(entry)
                self._unschedulable.discard(entry.pod.uid)
        self.sizes[entry.state] -= 1
        self.sizes[state] += 1
        entry.state = state
        if event:
            self._observer.queued(state, event)

    def release(self, entry: Entry, event: str) -> None:
        """Makes a pod active, unless it is gated or its backoff has yet to end."""
        now = self._clock()
        if plugin := self._gated_by(entry.pod):
            self._move(entry, State.GATED, event)
            self._unschedulable.add(entry.pod, [plugin], group_key=entry.pod.uid)
            self._deadlines.push(entry, now + _MAX_UNSCHEDULABLE_SECONDS)
        elif entry.ready_at > now:
            self._move(entry, State.BACKOFF, event)
            (self._after_error if entry.errors else self._backing_off).push(entry, entry.ready_at)
        else:
            self._move(entry, State.ACTIVE, event)
            self._active.push(entry, self._sort_key(entry))
            if entry.first_active is None:
                entry.first_active = now

    def advance(self) -> None:
        """Moves the pods that events have woken, or whose time has come."""
        for uid, event in self._unschedulable.pop_woken():
            self.release(self.entries[uid], event)
        now = self._clock()
        for heap, event in (
            (self._deadlines, "UnschedulableTimeout"),
            (self._backing_off, "BackoffComplete"),
            (self._after_error, "BackoffComplete"),
        ):
            while heap and heap.first_key() <= now:
                self.release(heap.pop(), event)

    def pop(self) -> Entry | None:
        self.advance()
        if self._active:
            entry = self._active.pop()
        elif self._backing_off and (now := self._clock()) >= self._no_early_pop_until:
            entry = self._backing_off.pop()
            self._popped_early = entry, now
            self._observer.queued(State.ACTIVE, "PopFromBackoffQ")
        else:
            return None
        self.take(entry)
        return entry

    def take(self, entry: Entry) -> None:
        self._move(entry, State.IN_FLIGHT)
        entry.attempts += 1
        entry.edited = False

    def next_due(self) -> float | None:
        """When `pop` will next have something to do if nothing else happens. Call it after `pop` returned None."""
        times = [self._deadlines.first_key(), self._backing_off.first_key(), self._after_error.first_key()]
        if self._backing_off:
            times.append(self._no_early_pop_until)
        return min((time for time in times if time is not None), default=None)

    def attempt_succeeded(self, entry: Entry) -> None:
        """The pod has found a node or victims. It stays in flight until that is carried out."""
        self._unschedulable.attempt_over(entry.pod.uid)

    def retry(self, entry: Entry, *, error: bool) -> None:
        self._back_off(entry, error=error)
        self._unschedulable.attempt_over(entry.pod.uid)
        self.release(entry, "ScheduleAttemptFailure")

    def add_unschedulable(
        self, entry: Entry, rejectors: Collection[Plugin], *, group_key: Hashable, use_hints: bool, until: float | None
    ) -> None:
        self._back_off(entry, error=False)
        self._move(entry, State.UNSCHEDULABLE, "ScheduleAttemptFailure")
        self._unschedulable.add(entry.pod, rejectors, group_key=group_key, use_hints=use_hints)
        latest = entry.queued_at + _MAX_UNSCHEDULABLE_SECONDS
        self._deadlines.push(entry, latest if until is None else min(until, latest))

    def _back_off(self, entry: Entry, *, error: bool) -> None:
        now = entry.queued_at = self._clock()
        entry.errors = entry.errors + 1 if error else 0
        entry.refusals += not error
        first, longest = self._backoff
        entry.ready_at = now + min(first * 2 ** min((entry.errors or entry.refusals) - 1, 32), longest)
        if self._popped_early and self._popped_early[0] is entry:
            self._no_early_pop_until = now + _PAUSE_SECONDS + _PAUSE_FACTOR * (now - self._popped_early[1])
            self._popped_early = None
