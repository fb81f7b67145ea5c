"""Things with a size that only some nodes can reach: free PersistentVolumes, and room to provision more."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Generic, TypeVar

import numpy as np

from scheduler.framework import Categories, Cluster, Columns, Indexes, MultiMap, Node, NodeSelector, NodeTerm, Rows

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

_EVERYWHERE = NodeSelector((NodeTerm(),))


class CapacityIndex(Generic[T, K]):
    """Finds for every node at once the smallest item that is large enough and that the node can use.

    An item's `kind` is what it has in common with many others, such as its class. Its `reach` selects its nodes.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._slots = Rows()
        self._slot_of: dict[Hashable, int] = {}
        self.items: dict[int, T] = {}
        self._sizes: dict[int, int] = {}
        self._columns = Columns(self._slots)
        self._kinds: Categories[K] = Categories(self._slots)
        self._reaches: Categories[NodeSelector] = Categories(self._slots)
        self._rows_reached: dict[NodeSelector, Indexes] = {}
        self._pairs: tuple[Indexes, Indexes] | None = None
        self._reaches_by_label: MultiMap[tuple[str, str] | None, NodeSelector] = MultiMap()
        self._outdated: set[NodeSelector] = set()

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
        """For each node, the key in `items` of the smallest suitable item that it reaches, or -1.

        `taken` holds earlier answers, whose items are not given again for the same node.
        """
        sizes = self._columns.get("size", lambda slot: self._sizes.get(slot, 0))
        suitable = np.flatnonzero(self._kinds.having(filter(of_kind, self._kinds.id_of)) & (sizes >= size))
        if accepts:
            suitable = suitable[[accepts(self.items[slot]) for slot in suitable.tolist()]]
        none = len(suitable)
        by_size = np.append(suitable[np.argsort(sizes[suitable], kind="stable")], -1)
        best = np.full(len(self._cluster.nodes), none)
        if none:
            pair_reach, pair_row = self._reach_pairs()
            reach, places = self._reaches.ids[by_size[:-1]], np.arange(none)
            # Of the items with one reach, a node can need at most one more than it has taken.
            for _ in range(len(taken) + 1):
                first = np.full(len(self._reaches.values), none)
                np.minimum.at(first, reach[places], places)
                offered = first[pair_reach]
                for earlier in taken:
                    offered[by_size[offered] == earlier[pair_row]] = none
                np.minimum.at(best, pair_row, offered)
                places = places[first[reach[places]] != places]
        return by_size.take(best)

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        if not (old and new and old.labels == new.labels):
            before, after = (node.labels.items() if node else set[tuple[str, str]]() for node in (old, new))
            for label in (None, *(before ^ after)):
                self._outdated.update(self._reaches_by_label[label])

    def _reach_pairs(self) -> tuple[Indexes, Indexes]:
        """Every pair of a reach's id and a row in it. Only the reaches that a changed label bears on are redone."""
        reached, numbers = self._rows_reached, self._reaches.id_of
        while self._outdated:
            reach = self._outdated.pop()
            if not np.array_equal(rows := np.flatnonzero(self._cluster.matching(reach)), reached[reach]):
                reached[reach], self._pairs = rows, None
        if self._pairs is None:
            for reach in reached.keys() - numbers.keys():
                del reached[reach]
                for label in _deciding_labels(reach):
                    self._reaches_by_label.discard(label, reach)
            for reach in numbers.keys() - reached.keys():
                reached[reach] = np.flatnonzero(self._cluster.matching(reach))
                for label in _deciding_labels(reach):
                    self._reaches_by_label.add(label, reach)
            parts = [reached[reach] for reach in numbers]
            self._pairs = np.repeat(list(numbers.values()), list(map(len, parts))), np.concatenate(parts)
        return self._pairs


def _deciding_labels(reach: NodeSelector) -> Iterator[tuple[str, str] | None]:
    """The labels that a node must gain or lose to enter or leave a reach. None stands for any."""
    for term in reach.terms:
        if not term.labels.requirements:
            yield None
        for key, operator, values in term.labels.requirements:
            yield from ((key, value) for value in values) if operator == "In" else [None]
