"""The gangs among the possible victims, as columns."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from scheduler.framework import Attempt, GangIndex, Indexes, Mask, Numbers, Pod

_KNOWN, _MINIMUM, _TOGETHER = range(3)


class GangRules:
    """Asks the indexes about each gang once for all members of a preempting gang."""

    def __init__(self) -> None:
        self._tables: dict[GangIndex, Numbers] = {}

    def of(self, index: GangIndex, sizes: Numbers) -> tuple[Numbers, Mask]:
        """By number: how many placed members each gang needs, and whether they are evicted together."""
        table = self._tables.get(index, np.zeros((3, 0), dtype=np.int64))
        if table.shape[1] < len(sizes):
            table = self._tables[index] = np.pad(table, ((0, 0), (0, len(sizes) - table.shape[1])))
        table = table[:, : len(sizes)]
        for number in np.flatnonzero((sizes > 0) & (table[_KNOWN] == 0)).tolist():
            table[:, number] = True, sizes[number] - index.spare(number), index.evicted_together(number)
        return table[_MINIMUM], table[_TOGETHER] > 0


class VictimGangs:
    """Every index's gangs under one numbering, as they were when it was made. Number 0 stands for no gang."""

    def __init__(self, attempt: Attempt, rules: GangRules) -> None:
        self._placed = placed = attempt.cluster.placed
        self._ranges: list[tuple[GangIndex, int, int]] = []
        self.numbers: Indexes = np.zeros(len(placed.row), dtype=np.intp)
        """By slot. A pod that is leaving has none."""
        self.size: Numbers = np.zeros(1, dtype=np.intp)
        self.spare: Numbers = np.zeros(1, dtype=np.intp)
        """How many members a gang can lose without breaking. Below zero if it is already broken."""
        self.together: Mask = np.zeros(1, dtype=np.bool_)
        for index in attempt.cluster.gangs:
            self._add(index, rules)

    def _add(self, index: GangIndex, rules: GangRules) -> None:
        own = index.numbers() * ((self._placed.row >= 0) & np.isinf(self._placed.due))
        sizes, offset = np.bincount(own, minlength=1), len(self.size)
        sizes[0] = 0
        if len(sizes) > 1:
            minimum, together = rules.of(index, sizes)
            spare = np.where(together, np.minimum(sizes - minimum, 0), sizes - minimum)
            self.numbers = np.where(own > 0, own + offset, self.numbers)
            self.size, self.spare = np.append(self.size, sizes), np.append(self.spare, spare)
            self.together = np.append(self.together, together)
            self._ranges.append((index, offset, len(sizes)))

    def __bool__(self) -> bool:
        return bool(self._ranges)

    def number_of(self, pod: Pod) -> int:
        """It also works for a pod that a trial has removed."""
        for index, offset, count in reversed(self._ranges):
            if 0 < (number := index.number_of(pod)) < count:
                return offset + number
        return 0

    def in_broken_gang(self, pod: Pod) -> bool:
        return bool(self) and bool(self.spare[self.number_of(pod)] < 0)

    def broken_by(self, victims: Iterable[Pod]) -> list[int]:
        taken = Counter(map(self.number_of, victims)) if self else {}
        return [number for number, count in taken.items() if number and 0 <= self.spare[number] < count]

    def slots_going_with(self, slot: int) -> list[int]:
        """The slot, and those of the pods that must be evicted together with it."""
        if not self.together[number := self.numbers[slot]]:
            return [slot]
        return [slot, *(other for other in np.flatnonzero(self.numbers == number).tolist() if other != slot)]

    def without_divided(self, evictable: Mask) -> Mask:
        """Leaves out the gangs that are evicted together and have a member that must stay."""
        if not self.together.any():
            return evictable
        divided = self.together & (np.bincount(self.numbers[~evictable], minlength=len(self.size)) > 0)
        return evictable & ~divided.take(self.numbers)
