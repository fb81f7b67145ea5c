"""Things with a size that only some nodes can reach: free PersistentVolumes, and room to provision more."""

from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

import numpy as np

from scheduler.cache.columns import DerivedColumns, Indexes, Interned, Rows
from scheduler.cache.nodes import NodeTable
from scheduler.model.selectors import NodeSelector, NodeTerm

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

_EVERYWHERE = NodeSelector((NodeTerm(),))


class Offers(Generic[T, K]):
    """Each offer has a kind, which stands for what many offers have in common, such as their class."""

    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._slots = Rows()
        self._slot_of: dict[Hashable, int] = {}
        self.items: dict[int, T] = {}
        self._sizes: dict[int, int] = {}
        self._columns = DerivedColumns(self._slots)
        self._kinds: Interned[K] = Interned(self._slots)
        self._reaches: Interned[NodeSelector] = Interned(self._slots)
        self._rows_reached: dict[NodeSelector, Indexes] = {}
        self._pairs: tuple[Indexes, Indexes] | None = None
        self._nodes_version = -1

    def put(self, key: Hashable, item: T, *, size: int, kind: K, reach: NodeSelector | None) -> None:
        if key not in self._slot_of:
            self._slot_of[key] = self._slots.take()
        slot = self._slot_of[key]
        reach = reach or _EVERYWHERE
        if reach not in self._reaches.id_of:
            self._pairs = None
        self.items[slot], self._sizes[slot] = item, size
        self._columns.touch(slot)
        self._kinds.set(slot, kind)
        self._reaches.set(slot, reach)

    def discard(self, key: Hashable) -> None:
        if (slot := self._slot_of.pop(key, None)) is not None:
            del self.items[slot], self._sizes[slot]
            self._columns.touch(slot)
            self._kinds.set(slot, None)
            self._reaches.set(slot, None)
            self._slots.give_back(slot)

    def smallest(
        self,
        size: int,
        of_kind: Callable[[K], bool],
        *,
        accepts: Callable[[T], bool] | None = None,
        taken: Sequence[Indexes] = (),
    ) -> Indexes:
        """For each node, the key in `items` of the smallest suitable offer that it reaches, or -1.

        `taken` holds earlier answers, whose offers are not given again for the same node.
        """
        sizes = self._columns.get("size", lambda slot: self._sizes.get(slot, 0))
        suitable = np.flatnonzero(self._kinds.having(filter(of_kind, self._kinds.id_of)) & (sizes >= size))
        if accepts:
            suitable = suitable[[accepts(self.items[slot]) for slot in suitable.tolist()]]
        none = len(suitable)
        by_size = np.append(suitable[np.argsort(sizes[suitable], kind="stable")], -1)
        best = np.full(self._nodes.rows.size, none)
        if none:
            pair_reach, pair_row = self._reach_pairs()
            reach, places = self._reaches.ids[by_size[:-1]], np.arange(none)
            # Of the offers with one reach, a node can need at most one more than it has taken.
            for _ in range(len(taken) + 1):
                first = np.full(len(self._reaches.values), none)
                np.minimum.at(first, reach[places], places)
                offered = first[pair_reach]
                for earlier in taken:
                    offered[by_size[offered] == earlier[pair_row]] = none
                np.minimum.at(best, pair_row, offered)
                places = places[first[reach[places]] != places]
        return by_size.take(best)

    def _reach_pairs(self) -> tuple[Indexes, Indexes]:
        """Every pair of a reach's id and a row in it. Redone when a reach is new or nodes change."""
        if self._nodes_version != self._nodes.version:
            self._nodes_version, self._rows_reached, self._pairs = self._nodes.version, {}, None
        if self._pairs is None:
            known = self._rows_reached
            self._rows_reached = {
                reach: known[reach] if reach in known else np.flatnonzero(self._nodes.matching(reach))
                for reach in self._reaches.id_of
            }
            rows = list(self._rows_reached.values())
            self._pairs = np.repeat(list(self._reaches.id_of.values()), list(map(len, rows))), np.concatenate(rows)
        return self._pairs
