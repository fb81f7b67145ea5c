"""Matches a pod's claims, one after another, to the items of a `CapacityIndex`, on all nodes at once."""

from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from scheduler.framework import Indexes, Mask
from scheduler.plugins.volumes.capacity_index import CapacityIndex

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


class CapacitySearch(Generic[T, K]):
    """Gives no node the same item twice. It is valid until the cluster next changes."""

    def __init__(self, index: CapacityIndex[T, K], taken: Iterable[Indexes] = ()) -> None:
        """`taken` holds the answers of an earlier search, to go on from."""
        self._index = index
        self._unrecorded = list(taken)
        self._taken: _Taken[T, K] | None = None
        self._offers: _Offers[T, K] | None = None

    def take(self, size: int, of_kind: Callable[[K], bool], accepts: Callable[[T], bool] | None = None) -> Indexes:
        """For each node, the slot of the smallest suitable item that it reaches and has not taken, or -1."""
        index = self._index
        suitable = np.flatnonzero(index.kinds.having(filter(of_kind, index.kinds.id_of)) & (index.sizes() >= size))
        if accepts:
            suitable = suitable[[accepts(index.items[slot]) for slot in suitable.tolist()]]
        if not len(suitable):
            return np.full(len(index.cluster.nodes), -1)
        # Alike claims go on where the last one stopped, so that each costs the same however many came before.
        if self._offers is None or not np.array_equal(suitable, self._offers.suitable):
            self._offers = _Offers(index, suitable)
        if self._unrecorded:
            self._taken = self._taken or _Taken(index)
            while self._unrecorded:
                self._taken.record(self._unrecorded.pop())
        if self._taken:
            self._offers.skip(self._taken)
        self._unrecorded.append(answer := self._offers.smallest())
        return answer


class _Taken(Generic[T, K]):
    """An item that any node has taken has a run of flags, one for each node that reaches it."""

    def __init__(self, index: CapacityIndex[T, K]) -> None:
        self._pairs, self._reach_of = index.pairs(), index.reaches.ids
        self._nodes_in = np.bincount(self._pairs.reach, minlength=len(index.reaches.values))
        # All other items, and the slot -1, share the first run, which stays clear.
        self._start = np.zeros(len(self._reach_of) + 1, dtype=np.intp)
        self._flags = np.zeros(len(index.cluster.nodes), dtype=np.bool_)

    def record(self, answer: Indexes) -> None:
        slots = answer[self._pairs.row]
        pairs = np.flatnonzero((slots >= 0) & (self._reach_of[slots] == self._pairs.reach))
        slots = slots[pairs]
        new = np.unique(slots[self._start[slots] == 0])
        lengths = self._nodes_in[self._reach_of[new]]
        self._start[new] = len(self._flags) + lengths.cumsum() - lengths
        self._flags.resize(len(self._flags) + lengths.sum(), refcheck=False)
        self._flags[self._start[slots] + self._pairs.place[pairs]] = True

    def has(self, slots: Indexes, pairs: Indexes) -> Mask:
        """Whether the node of each pair has taken the item beside it."""
        found: Mask = self._flags[self._start[slots] + self._pairs.place[pairs]]
        return found


class _Offers(Generic[T, K]):
    """For each pair of a reach and a node, the smallest item on offer. Items are known by their rank in size."""

    def __init__(self, index: CapacityIndex[T, K], suitable: Indexes) -> None:
        self.suitable = suitable
        self._pairs, self._nodes, self._none = index.pairs(), len(index.cluster.nodes), len(suitable)
        self._slots = np.append(suitable[np.argsort(index.sizes()[suitable], kind="stable")], -1)
        self._reaches = index.reaches.ids[self._slots[:-1]]
        first = np.full(len(index.reaches.values), self._none)
        np.minimum.at(first, self._reaches, np.arange(self._none))
        self._offered = first[self._pairs.reach]

    @cached_property
    def _following(self) -> Indexes:
        """For each item, the next one with the same reach."""
        order = np.argsort(self._reaches, kind="stable")
        same = self._reaches[order[:-1]] == self._reaches[order[1:]]
        following = np.full(self._none, self._none)
        following[order[:-1][same]] = order[1:][same]
        return following

    def skip(self, taken: _Taken[T, K]) -> None:
        pairs = np.arange(len(self._offered))
        while len(pairs := pairs[taken.has(self._slots[self._offered[pairs]], pairs)]):
            self._offered[pairs] = self._following[self._offered[pairs]]

    def smallest(self) -> Indexes:
        best = np.full(self._nodes, self._none)
        np.minimum.at(best, self._pairs.row, self._offered)
        return self._slots.take(best)
