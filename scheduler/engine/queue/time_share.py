"""Keeps pods whose attempts fail or are slow from taking more than half of the time while cheaper pods wait."""

import math
from collections.abc import Hashable, Iterable

from scheduler.cache.cache import Clock
from scheduler.cache.collections import Memo
from scheduler.engine.queue.entry import Entry
from scheduler.engine.queue.heap import Heap

# Below this much debt the queue keeps its strict order, so that a few failures never let a lower priority go first.
_ALLOWED_SECONDS = 0.5
_MOST_SECONDS = 2.0
_CHEAP_SECONDS = 0.004
_SLOW_SECONDS = 0.1


def _family(entry: Entry) -> Hashable:
    """Pods of one gang or controller, and identical pods, are expected to cost the same."""
    pod = entry.pod
    return entry.gang or (pod.controller.uid if pod.controller else hash(pod.shape))


def _magnitude(seconds: float) -> int:
    return 0 if seconds < _CHEAP_SECONDS else 1 + int(math.log(seconds / _CHEAP_SECONDS, 4))


class TimeShare:
    """Time spent on failed or slow attempts is a debt, which all other time pays off.

    While the debt is above its allowance, the active pod that is expected to cost least goes first. Only the daemon
    reports times, so `simulate` always keeps the strict order.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._debt = 0.0
        self._as_of = 0.0
        self._costs: Memo[Hashable, float] = Memo(4096)
        """What the last failed or slow attempt took, by family and by namespace."""
        self._by_cost: Heap[Entry] | None = None
        """The active pods, but only while there is debt."""

    def record(self, entry: Entry, seconds: float, *, failed: bool) -> None:
        if seconds and (failed or seconds > _SLOW_SECONDS):
            now = self._clock()
            owed = max(0.0, self._debt - max(0.0, now - seconds - self._as_of))
            self._debt, self._as_of = min(owed + seconds, _MOST_SECONDS), now
            for key in (_family(entry), (entry.pod.namespace,)):
                self._costs.pop(key, None)
                self._costs.recall(key, lambda: seconds)
        elif self._costs:
            self._costs.pop(_family(entry), None)

    def _cost(self, entry: Entry) -> tuple[bool, int, bool, bool, int]:
        own, nearby = self._costs.get(_family(entry), 0), self._costs.get((entry.pod.namespace,), 0)
        # A namespace may hold any number of slow pods that are not alike, so its untried pods count as slow too.
        slow = max(own, nearby) > _SLOW_SECONDS
        return slow, _magnitude(own), entry.attempts > 0, entry.gang is not None, _magnitude(nearby)

    def add(self, entry: Entry) -> None:
        if self._by_cost is not None:
            self._by_cost.push(entry, (self._cost(entry), entry.key))

    def discard(self, entry: Entry) -> None:
        if self._by_cost is not None:
            self._by_cost.discard(entry)

    def choose(self, first: Entry, active: Iterable[Entry]) -> Entry:
        """`first` is the active pod whose turn it is. Returns it, or a cheaper one."""
        if not self._debt:
            return first
        debt = self._debt - (self._clock() - self._as_of)
        if debt <= 0:
            self._debt, self._by_cost = 0.0, None
        if debt <= _ALLOWED_SECONDS:
            return first
        if self._by_cost is None:
            self._by_cost = Heap()
            for entry in active:
                self.add(entry)
        # A pod's expected cost rises when another of its family turns out to be costly.
        while (cost := self._cost(cheapest := self._by_cost.first())) > self._by_cost.first_key()[0]:
            self.add(cheapest)
        return cheapest if cost < self._cost(first) else first
