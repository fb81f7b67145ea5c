"""The placed members of each PodGroup, which decide whether it has its quorum and what its pods cost as victims."""

import math
from collections.abc import Collection

from scheduler.framework import Cluster, GangIndex, MultiMap, Numbers, Object, Pod, PodGroup, Rows

Key = tuple[str, str]
"""A PodGroup's namespace and name."""


def key_of(pod: Pod) -> Key | None:
    return (pod.namespace, name) if (name := pod.labels.get(PodGroup.member_label)) else None


class Members(GangIndex):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._staying: MultiMap[Key, Pod] = MultiMap()
        self._slots: MultiMap[Key, int] = MultiMap()
        self._slot_of: dict[str, int] = {}
        self._free_numbers = Rows()
        self._numbers: dict[Key, int] = {}
        self._groups: dict[int, PodGroup] = {}
        self._column = cluster.placed.columns()

    def pod_added(self, pod: Pod, row: int) -> None:
        placed = self.cluster.placed
        if (key := key_of(pod)) and (slot := placed.slot(pod)) is not None:
            self._slot_of[pod.uid] = slot
            self._slots.add(key, slot)
            self._column.touch(slot)
            if placed.due[slot] == math.inf:
                self._staying.add(key, pod)

    def pod_removed(self, pod: Pod, row: int) -> None:
        if key := key_of(pod):
            self._slots.discard(key, slot := self._slot_of.pop(pod.uid))
            self._column.touch(slot)
            self._staying.discard(key, pod)

    def object_changed(self, old: Object | None, new: Object | None) -> None:
        if not isinstance(group := new or old, PodGroup):
            return
        key = group.namespace, group.name
        if old is None:
            self._numbers[key] = self._free_numbers.take() + 1
        self._groups[self._numbers[key]] = group
        if new is None:
            number = self._numbers.pop(key)
            del self._groups[number]
            self._free_numbers.give_back(number - 1)
        for slot in () if old and new else self._slots[key]:
            self._column.touch(slot)

    def of(self, group: PodGroup) -> Collection[Pod]:
        """The group's placed pods that are not terminating or being evicted."""
        return self._staying[group.namespace, group.name]

    def number_of(self, pod: Pod) -> int:
        return self._numbers.get(key, 0) if (key := key_of(pod)) else 0

    def numbers(self) -> Numbers:
        placed = self.cluster.placed
        return self._column.get(
            "gang",
            lambda slot: self.number_of(placed.pod(slot)) if placed.row[slot] >= 0 else 0,
            nonzero=self._slot_of.values(),
        )

    def spare(self, number: int) -> int:
        group = self._groups[number]
        return len(self.of(group)) - group.spec.min_member

    def members(self, number: int) -> Collection[Pod]:
        return self.of(self._groups[number])
