"""Things with a size that only some nodes can reach: free PersistentVolumes, and room to provision more."""

from collections.abc import Hashable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from scheduler.framework import (
    Categories,
    Cluster,
    Columns,
    Indexes,
    MultiMap,
    Node,
    NodeSelector,
    NodeTerm,
    Numbers,
    Rows,
)

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

_EVERYWHERE = NodeSelector((NodeTerm(),))
_NAME_FIELD = "metadata.name"

# A label that every node in one term of a reach has. None stands for a term that demands none.
_Label = tuple[str, str] | None


class Pairs(NamedTuple):
    """Every pair of a reach and a node in it. The pairs of one reach are adjacent."""

    reach: Indexes
    row: Indexes
    place: Indexes
    """Counts from 0 within each reach."""


class CapacityIndex(Generic[T, K]):
    """Holds items by slot, for a `CapacitySearch`.

    An item's `kind` is what it has in common with many others, such as its class. Its `reach` selects its nodes.
    """

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._slots = Rows()
        self._slot_of: dict[Hashable, int] = {}
        self.items: dict[int, T] = {}
        self._sizes: dict[int, int] = {}
        self._columns = Columns(self._slots)
        self.kinds: Categories[K] = Categories(self._slots)
        self.reaches: Categories[NodeSelector] = Categories(self._slots)
        self._pairs: Pairs | None = None
        # These four hold reaches by their ids in `reaches`.
        self._rows_reached: dict[int, Indexes] = {}
        self._labels_of: dict[int, list[_Label]] = {}
        self._by_label: MultiMap[_Label, int] = MultiMap()
        self._outdated: dict[int, NodeSelector] = {}

    def put(self, key: Hashable, item: T, *, size: int, kind: K, reach: NodeSelector | None) -> None:
        if key not in self._slot_of:
            self._slot_of[key] = self._slots.take()
        slot = self._slot_of[key]
        self.items[slot], self._sizes[slot] = item, size
        self._columns.touch(slot)
        self.kinds.set(slot, kind)
        self._set_reach(slot, reach or _EVERYWHERE)

    def discard(self, key: Hashable) -> None:
        if (slot := self._slot_of.pop(key, None)) is not None:
            del self.items[slot], self._sizes[slot]
            self._columns.touch(slot)
            self.kinds.set(slot, None)
            self._set_reach(slot, None)
            self._slots.give_back(slot)

    def _set_reach(self, slot: int, reach: NodeSelector | None) -> None:
        old = int(self.reaches.ids[slot])
        self.reaches.set(slot, reach)
        if old and self.reaches.values[old] is None:
            self._rows_reached.pop(old, None)
            self._outdated.pop(old, None)
            for label in self._labels_of.pop(old):
                self._by_label.discard(label, old)
        if reach and (new := int(self.reaches.ids[slot])) not in self._labels_of:
            self._outdated[new] = reach
            self._labels_of[new] = [label for term in reach.terms for label in self._rarest_demand(term)]
            for label in self._labels_of[new]:
                self._by_label.add(label, new)

    def _rarest_demand(self, term: NodeTerm) -> list[_Label]:
        """Labels of which a node needs one to match the term. The fewer other reaches name them, the better."""
        demands = (each for each in term.labels.requirements + term.fields.requirements if each.operator == "In")
        choices: list[list[_Label]] = [[(each.key, value) for value in each.values] for each in demands]
        return min(choices, key=lambda labels: sum(len(self._by_label[label]) for label in labels), default=[None])

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        if not self._rows_reached or (old and new and old.labels == new.labels):
            return
        labels = (each for node in (old, new) if node for each in (*node.labels.items(), (_NAME_FIELD, node.name)))
        for number in {number for label in (None, *labels) for number in self._by_label[label]}:
            if (reach := self.reaches.values[number]) and _is_in(old, reach) != _is_in(new, reach):
                self._outdated[number] = reach

    def sizes(self) -> Numbers:
        return self._columns.get("size", lambda slot: self._sizes.get(slot, 0))

    def pairs(self) -> Pairs:
        """There must be an item. Only the reaches that are new, or that a node has entered or left, are matched."""
        if self._outdated or self._pairs is None:
            reached = self._rows_reached
            for number, reach in self._outdated.items():
                reached[number] = np.flatnonzero(self.cluster.matching(reach))
            self._outdated.clear()
            lengths = np.fromiter(map(len, reached.values()), np.intp)
            rows = np.concatenate(list(reached.values()))
            places = np.arange(len(rows)) - np.repeat(lengths.cumsum() - lengths, lengths)
            self._pairs = Pairs(np.repeat(np.fromiter(reached, np.intp), lengths), rows, places)
        return self._pairs


def _is_in(node: Node | None, reach: NodeSelector) -> bool:
    return node is not None and reach.matches(node.name, node.labels)
