"""Pods that are on nodes, as columns with one slot a pod, and sets of them that can be counted by node."""

import math
from collections.abc import Collection, Iterable, Iterator
from itertools import chain

import numpy as np

from scheduler.cache.collections import MultiMap, count
from scheduler.cache.columns import Columns, Indexes, Mask, Numbers, Rows, padded, read_only
from scheduler.model.pod import NOT_STARTED, Pod

# Roughly what one member of a Python set takes.
_BYTES_PER_MEMBER = 64


class PodTable:
    """Gives each pod a slot, and keeps by slot the fields that preemption computes with."""

    def __init__(self, node_rows: Rows, *, nominal: bool) -> None:
        self.node_rows = node_rows
        self.nominal = nominal
        """Whether these pods are only nominated to their nodes."""
        self.slots = Rows()
        self.columns = Columns(self.slots)
        self.pods: dict[int, Pod] = {}
        self.slot_of: dict[str, int] = {}
        self.on_node: MultiMap[int, int] = MultiMap()
        self.priorities: dict[int, int] = {}
        self.row: Indexes = np.zeros(0, dtype=np.intp)
        self.priority: Numbers = np.zeros(0, dtype=np.int64)
        self.mirror: Mask = np.zeros(0, dtype=np.bool_)
        """Whether it only mirrors a static pod, so that deleting it frees nothing."""
        self.started: Numbers = np.zeros(0)
        self.due: Numbers = np.zeros(0)
        """When a terminating or evicted pod should be gone; infinity for the others."""
        self.evicted: dict[str, float] = {}
        """The same by UID, for evictions that the watch has not shown yet."""
        self._rank: Numbers = np.zeros(0, dtype=np.int32)
        self._unranked: set[int] = set()

    def add(self, pod: Pod, row: int) -> int:
        slot = self.slot_of[pod.uid] = self.slots.take()
        if slot >= len(self.row):
            size = self.slots.size
            self.row, self.priority = padded(self.row, size, -1), padded(self.priority, size)
            self.started, self.due = padded(self.started, size), padded(self.due, size, math.inf)
            self._rank, self.mirror = padded(self._rank, size), padded(self.mirror, size)
        self.row[slot] = row
        self.priority[slot] = pod.priority
        self.mirror[slot] = "kubernetes.io/config.mirror" in pod.annotations
        self.on_node.add(row, slot)
        count(self.priorities, pod.priority, 1)
        self.columns.touch(slot)
        self.refresh(slot, pod, row)
        return slot

    def refresh(self, slot: int, pod: Pod, row: int) -> None:
        """Takes a newer copy of a pod that differs at most in its status and times."""
        self.pods[slot] = pod
        self.started[slot] = NOT_STARTED if pod.started is None else pod.started
        self.due[slot] = self.evicted.get(pod.uid, math.inf) if pod.deleted is None else pod.deleted
        self._unranked.add(row)

    def remove(self, slot: int, row: int) -> None:
        pod = self.pods.pop(slot)
        del self.slot_of[pod.uid]
        self.row[slot] = -1
        self.due[slot] = math.inf
        self.on_node.discard(row, slot)
        count(self.priorities, pod.priority, -1)
        self.columns.touch(slot)
        self.slots.give_back(slot)

    def rank(self) -> Numbers:
        """Orders the pods of each node, the one to keep first: higher priority, then earlier start."""
        for row in self._unranked:
            slots = sorted(self.on_node[row], key=lambda slot: self.pods[slot].importance)
            self._rank[slots] = range(len(slots))
        self._unranked.clear()
        return read_only(self._rank)

    def slots_on(self, nodes: Mask) -> Indexes:
        if np.count_nonzero(nodes) * 64 < len(nodes):
            return np.fromiter(chain.from_iterable(self.on_node[row] for row in nodes.nonzero()[0].tolist()), np.intp)
        return np.flatnonzero(np.append(nodes, False).take(self.row))


class SlotMask:
    """A set of slots with one byte for each slot of the table, for sets too large to hold as Python objects."""

    __slots__ = ("_size", "mask")

    def __init__(self, mask: Mask) -> None:
        self.mask = mask
        self._size = int(np.count_nonzero(mask))

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[int]:
        return iter(np.flatnonzero(self.mask).tolist())

    def __contains__(self, slot: object) -> bool:
        return isinstance(slot, int) and slot < len(self.mask) and bool(self.mask[slot])

    def add(self, slot: int) -> None:
        """Adds a slot that is not in the set."""
        if slot >= len(self.mask):
            self.mask = padded(self.mask, slot + 1 + slot // 8)
        self.mask[slot] = True
        self._size += 1

    def remove(self, slot: int) -> None:
        self.mask[slot] = False
        self._size -= 1


class Group:
    """Some of a table's pods. Counts by node are kept only for a large group, so memory follows its size."""

    __slots__ = ("_dense", "slots", "table")

    def __init__(self, table: PodTable, slots: Collection[int] = ()) -> None:
        self.table = table
        compact = isinstance(slots, SlotMask) and len(slots) * _BYTES_PER_MEMBER > len(slots.mask)
        self.slots: set[int] | SlotMask = slots if compact and isinstance(slots, SlotMask) else set(slots)
        self._dense: Numbers | None = None

    def add(self, slot: int, row: int) -> None:
        self.slots.add(slot)
        self._count(row, 1)

    def remove(self, slot: int, row: int) -> None:
        self.slots.remove(slot)
        self._count(row, -1)

    def _count(self, row: int, change: int) -> None:
        if self._dense is not None:
            if self.large and row < len(self._dense):
                self._dense[row] += change
            else:
                self._dense = None

    @property
    def large(self) -> bool:
        return len(self.slots) * 32 > self.table.node_rows.size

    @property
    def size_in_bytes(self) -> int:
        members = len(self.slots.mask) if isinstance(self.slots, SlotMask) else len(self.slots) * _BYTES_PER_MEMBER
        return members + (0 if self._dense is None else self._dense.nbytes)

    def array(self) -> Indexes:
        slots = self.slots
        return np.flatnonzero(slots.mask) if isinstance(slots, SlotMask) else np.fromiter(slots, np.intp)

    def dense(self) -> Numbers:
        if self._dense is None or len(self._dense) != self.table.node_rows.size:
            self._dense = _count_by_node(self.table, self.array())
        return self._dense


def _count_by_node(table: PodTable, slots: Indexes) -> Numbers:
    return np.bincount(table.row.take(slots), minlength=table.node_rows.size)


class PodSet:
    """Pods on nodes, valid until the cluster next changes. A pod that is in it for two reasons counts twice."""

    __slots__ = ("_groups", "_rows")

    def __init__(self, node_rows: Rows, groups: Iterable[Group]) -> None:
        self._rows = node_rows
        self._groups = [group for group in groups if group.slots]

    def __len__(self) -> int:
        return sum(len(group.slots) for group in self._groups)

    def __bool__(self) -> bool:
        return bool(self._groups)

    def __iter__(self) -> Iterator[Pod]:
        for group in self._groups:
            yield from (group.table.pods[slot] for slot in sorted(group.slots))

    def __or__(self, other: "PodSet") -> "PodSet":
        return PodSet(self._rows, self._groups + other._groups)

    def per_node(self) -> Numbers:
        """How many of the pods are on each node."""
        parts = [group.dense() for group in self._groups if group.large]
        small = [group for group in self._groups if not group.large]
        for table in {group.table for group in small}:
            slots = chain.from_iterable(group.slots for group in small if group.table is table)
            parts.append(_count_by_node(table, np.fromiter(slots, np.intp)))
        return read_only(sum(parts[1:], parts[0]) if parts else np.zeros(self._rows.size, dtype=np.intp))

    def add_per_node(self, totals: Numbers, weight: int) -> None:
        """Adds `weight * per_node()` to `totals`, at a cost that follows the number of pods if they are few."""
        for group in self._groups:
            if group.large:
                totals += weight * group.dense()
            else:
                for slot in group.slots:
                    totals[group.table.row[slot]] += weight

    def on(self, nodes: Mask) -> list[Pod]:
        """The pods on some nodes."""
        found: dict[Pod, None] = {}
        there = {table: table.slots_on(nodes).tolist() for table in {group.table for group in self._groups}}
        for group in self._groups:
            found.update((group.table.pods[slot], None) for slot in there[group.table] if slot in group.slots)
        return list(found)

    def slots(self) -> Indexes:
        """Where the pods are in `Cluster.placed`. Pods that are only nominated are left out."""
        return np.concatenate([np.zeros(0, np.intp), *(g.array() for g in self._groups if not g.table.nominal)])
