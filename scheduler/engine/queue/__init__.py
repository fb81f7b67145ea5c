"""The pods that Berth has yet to bind, and when each gets its next attempt."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import cache

from scheduler.cache.cache import Clock
from scheduler.engine.observer import Observer
from scheduler.engine.queue.entry import Entry, State
from scheduler.engine.queue.heap import Heap
from scheduler.engine.queue.order import Ordered, Share, rank
from scheduler.engine.queue.time_share import TimeShare
from scheduler.engine.queue.unschedulable import UnschedulablePods
from scheduler.framework import Event, Plugin, Pod

__all__ = ["Entry", "Queue", "State"]

_MAX_UNSCHEDULABLE_SECONDS = 300.0
# With no active pod, one is taken from backoff early. If it fails again, early attempts pause for this long plus a
# multiple of the time wasted. Otherwise pods that churn keeps waking would keep the scheduler busy.
_PAUSE_SECONDS = 0.02
_PAUSE_FACTOR = 10
# A failed attempt that took this long is followed by a backoff of several times its length, which is never cut short.
_COSTLY_SECONDS = 0.25
_COSTLY_FACTOR = 4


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
        share: Share | None,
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
        self._share = share
        self._time = TimeShare(clock)
        self._active = Ordered(share)
        self._may_go_early = Ordered(share)
        """The pods in `_backing_off`, in the order in which they would be taken if they were active."""
        self._backing_off: Heap[Entry] = Heap()
        self._full_backoff: Heap[Entry] = Heap()
        self._deadlines: Heap[Entry] = Heap()
        self._popped_early: tuple[Entry, float] | None = None
        self._no_early_pop_until = 0.0

    def add(self, pod: Pod, gang: Hashable) -> None:
        entry = self.entries[pod.uid] = Entry(pod, self._clock(), gang=gang, inherited=pod.unscheduled is not None)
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
                self._time.discard(entry)
            case State.BACKOFF:
                self._backing_off.discard(entry)
                self._may_go_early.discard(entry)
                self._full_backoff.discard(entry)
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
        if entry.state is State.GATED:
            entry.rejectors = ()
        if plugin := self._gated_by(entry.pod):
            entry.rejectors = (plugin.name,)
            self._move(entry, State.GATED, event)
            self._unschedulable.add(entry.pod, [plugin], group_key=entry.pod.uid)
            self._deadlines.push(entry, now + _MAX_UNSCHEDULABLE_SECONDS)
        elif entry.ready_at > now:
            self._move(entry, State.BACKOFF, event)
            if entry.errors or entry.seconds > _COSTLY_SECONDS:
                self._full_backoff.push(entry, entry.ready_at)
            else:
                entry.key = self._sort_key(entry)
                self._backing_off.push(entry, entry.ready_at)
                self._may_go_early.add(entry)
        else:
            self._move(entry, State.ACTIVE, event)
            entry.key = self._sort_key(entry)
            self._active.add(entry)
            self._time.add(entry)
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
            (self._full_backoff, "BackoffComplete"),
        ):
            while heap and heap.first_key() <= now:
                self.release(heap.pop(), event)

    def pop(self) -> Entry | None:
        self.advance()
        entry = self._time.choose(self._active.first(), self._active) if self._active else None
        # Under fair sharing, a namespace must not lose its turn because its pods happen to be backing off.
        if self._may_go_early and (entry is None or self._share) and (now := self._clock()) >= self._no_early_pop_until:
            early = self._may_go_early.first()
            if entry is None or rank(early, self._share) < rank(entry, self._share):
                entry, self._popped_early = early, (early, now)
                self._observer.queued(State.ACTIVE, "PopFromBackoffQ")
        if entry is None:
            return None
        self.take(entry)
        return entry

    def take(self, entry: Entry) -> None:
        self._move(entry, State.IN_FLIGHT)
        entry.attempts += 1
        entry.rejectors = ()
        entry.edited = False

    def next_due(self) -> float | None:
        """When `pop` will next have something to do if nothing else happens. Call it after `pop` returned None."""
        times = [self._deadlines.first_key(), self._backing_off.first_key(), self._full_backoff.first_key()]
        if self._backing_off:
            times.append(self._no_early_pop_until)
        return min((time for time in times if time is not None), default=None)

    def record_time(self, unit: Sequence[Entry], seconds: float, *, failed: bool) -> None:
        self._time.record(unit[0], seconds, failed=failed)
        for entry in unit:
            entry.seconds = seconds if failed else 0.0

    def waiting(self) -> list[Entry]:
        """Every pod that is neither gated nor in flight, in the order that they would have if none had been tried."""
        entries = [each for each in self.entries.values() if each.state not in (State.GATED, State.IN_FLIGHT)]
        share = self._share and cache(self._share)

        def first_rank(entry: Entry) -> tuple[float, ...]:
            untried = Entry(entry.pod, entry.waiting_since or entry.queued_at)
            untried.key = self._sort_key(untried)
            return rank(untried, share)

        return sorted(entries, key=first_rank)

    def attempt_succeeded(self, entry: Entry) -> None:
        """The pod has found a node or victims. It stays in flight until that is carried out."""
        self._unschedulable.attempt_over(entry.pod.uid)

    def retry(self, entry: Entry, *, error: bool, at_least: float = 0.0) -> None:
        """`at_least` is a number of seconds that the backoff must last."""
        self._back_off(entry, error=error)
        entry.ready_at = max(entry.ready_at, entry.queued_at + at_least)
        self._unschedulable.attempt_over(entry.pod.uid)
        self.release(entry, "ScheduleAttemptFailure")

    def add_unschedulable(
        self,
        entry: Entry,
        rejectors: Collection[Plugin],
        *,
        group_key: Hashable,
        use_hints: bool,
        may_help: Callable[[Event], bool] | None,
        until: float | None,
    ) -> None:
        self._back_off(entry, error=False)
        self._move(entry, State.UNSCHEDULABLE, "ScheduleAttemptFailure")
        entry.rejectors = [plugin.name for plugin in rejectors]
        self._unschedulable.add(entry.pod, rejectors, group_key=group_key, use_hints=use_hints, may_help=may_help)
        latest = entry.queued_at + _MAX_UNSCHEDULABLE_SECONDS
        self._deadlines.push(entry, latest if until is None else min(until, latest))

    def _back_off(self, entry: Entry, *, error: bool) -> None:
        now = entry.queued_at = self._clock()
        entry.errors = entry.errors + 1 if error else 0
        entry.refusals += not error
        first, longest = self._backoff
        delay = min(first * 2 ** min((entry.errors or entry.refusals) - 1, 32), longest)
        if entry.seconds > _COSTLY_SECONDS:
            costly = _COSTLY_FACTOR * entry.seconds * 2 ** min(entry.set_aside, 32)
            delay = max(delay, min(costly, _MAX_UNSCHEDULABLE_SECONDS))
        entry.ready_at = now + delay
        if self._popped_early and self._popped_early[0] is entry:
            self._no_early_pop_until = now + _PAUSE_SECONDS + _PAUSE_FACTOR * (now - self._popped_early[1])
            self._popped_early = None
