"""Finds the numbered things, such as pods by slot, whose labels a selector matches, without testing each of them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import chain

import numpy as np

from scheduler.cache.collections import Memo, MultiMap
from scheduler.cache.columns import Mask, Rows
from scheduler.model.selectors import Requirement

Parts = list[Collection[int]]
"""Sets of numbers that do not overlap, and stand for their union."""


class LabelIndex:
    """Things are filed by which label keys they have. The values of a key are indexed once a selector names one.

    So a label that differs for every pod takes no memory here, unless something selects by it.
    """

    def __init__(self, rows: Rows, labels_of: Callable[[int], Mapping[str, str]]) -> None:
        self._rows = rows
        self._labels_of = labels_of
        self._by_keys: MultiMap[tuple[str, ...], int] = MultiMap()
        self._key_sets: MultiMap[str, tuple[str, ...]] = MultiMap()
        self._by_value: dict[str, MultiMap[str, int]] = {}
        self._masks: Memo[Requirement, Mask] = Memo(64)

    def add(self, number: int, labels: Mapping[str, str]) -> None:
        keys = tuple(labels)
        if keys not in self._by_keys:
            for key in keys:
                self._key_sets.add(key, keys)
        self._by_keys.add(keys, number)
        for key in keys:
            if key in self._by_value:
                self._by_value[key].add(labels[key], number)
        self._masks.clear()

    def remove(self, number: int, labels: Mapping[str, str]) -> None:
        """`labels` must have its keys in the order in which `add` saw them."""
        keys = tuple(labels)
        self._by_keys.discard(keys, number)
        for key in keys:
            if key in self._by_value:
                self._by_value[key].discard(labels[key], number)
        if keys not in self._by_keys:
            for key in keys:
                self._key_sets.discard(key, keys)
                if key not in self._key_sets:
                    self._by_value.pop(key, None)
        self._masks.clear()

    def shortlists(self, requirements: Iterable[Requirement]) -> Iterator[Parts]:
        """For each requirement that demands a label, the things that meet it."""
        return (self._having(each) for each in requirements if each.operator not in ("NotIn", "DoesNotExist"))

    def meeting(self, requirement: Requirement) -> Mask:
        """Rows that hold nothing count as having no labels."""

        def compute() -> Mask:
            mask = as_mask(self._having(requirement), self._rows.size)
            return ~mask if requirement.operator in ("NotIn", "DoesNotExist") else mask

        return self._masks.recall(requirement, compute)

    def _having(self, requirement: Requirement) -> Parts:
        """The things that meet the requirement, or for a negative one, those that fail it."""
        key, operator, values = requirement
        if key not in self._key_sets:
            return []
        if operator in ("Exists", "DoesNotExist"):
            return [self._by_keys[keys] for keys in self._key_sets[key]]
        if key not in self._by_value:
            self._by_value[key] = MultiMap()
            for number in chain.from_iterable(self._by_keys[keys] for keys in self._key_sets[key]):
                self._by_value[key].add(self._labels_of(number)[key], number)
        by_value = self._by_value[key]
        named = dict.fromkeys(values) if operator in ("In", "NotIn") else filter(requirement.accepts, by_value.keys())
        return [by_value[value] for value in named]


def as_mask(parts: Parts, size: int) -> Mask:
    mask = np.zeros(size, dtype=np.bool_)
    mask[np.fromiter(chain.from_iterable(parts), np.intp)] = True
    return mask
