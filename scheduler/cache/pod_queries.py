"""Keeps the answers to recent questions of the form "which pods match these selectors?" up to date."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from scheduler.cache.collections import Memo, MultiMap
from scheduler.cache.columns import Categories, Mask, Rows
from scheduler.cache.label_index import LabelIndex, Parts
from scheduler.cache.pod_table import Group, PodTable, SlotMask
from scheduler.cache.selector_index import SelectorIndex
from scheduler.model.pod import Pod
from scheduler.model.selectors import PodSelector, Selector

_MAX_ANSWERS = 1024
# All answers together may take this many bytes for each slot, plus a floor for small clusters.
_BYTES_PER_SLOT = 256
_MIN_BYTES = 2**24
# An answer that has been tested against this many pods since it was last read costs more to keep than to find again.
_MAX_UNREAD_UPDATES = 2000
# Up to this many pods, plus one for every so many slots, it is quicker to test each than to combine masks.
_FEW_PODS = 16
_SLOTS_PER_TEST = 512

NamespaceLabels = Callable[[str], Mapping[str, str]]


class PodQuery(NamedTuple):
    selectors: tuple[PodSelector, ...]
    """A pod must match all of them."""
    terminating: bool
    """Whether terminating pods count."""


@dataclass(eq=False, slots=True)
class _Answer:
    query: PodQuery
    group: Group
    unread_updates: int = 0


class PodQueries:
    """A narrow query tests the few pods that an index lists for it. A broad one combines masks over all slots."""

    def __init__(self, table: PodTable, namespace_labels: NamespaceLabels) -> None:
        self._table = table
        self._namespace_labels = namespace_labels
        self._labels = LabelIndex(table.slots, lambda slot: table.pods[slot].labels)
        self._by_namespace: MultiMap[str, int] = MultiMap()
        self._namespaces: Categories[str] = Categories(table.slots)
        self._namespace_index: _NamespaceIndex | None = None
        self._scopes: Memo[tuple[frozenset[str], Selector | None], Mask] = Memo(16)
        self._terminating: set[int] = set()
        self._answers: OrderedDict[PodQuery, _Answer] = OrderedDict()
        self._asked: SelectorIndex[_Answer] = SelectorIndex()

    def add(self, pod: Pod, slot: int, row: int) -> None:
        if pod.namespace not in self._by_namespace:
            self._namespace_index = None
        self._by_namespace.add(pod.namespace, slot)
        self._namespaces.set(slot, pod.namespace)
        self._scopes.clear()
        self._labels.add(slot, pod.labels)
        if pod.deleted is not None:
            self._terminating.add(slot)
        if self._answers:
            for group in self._answers_with(pod):
                group.add(slot, row)

    def remove(self, pod: Pod, slot: int, row: int) -> None:
        self._by_namespace.discard(pod.namespace, slot)
        if pod.namespace not in self._by_namespace:
            self._namespace_index = None
        self._namespaces.set(slot, None)
        self._scopes.clear()
        self._labels.remove(slot, pod.labels)
        self._terminating.discard(slot)
        if self._answers:
            for group in self._answers_with(pod):
                group.remove(slot, row)

    def refresh(self, old: Pod, new: Pod, slot: int) -> None:
        """Equal labels may come in another order."""
        if old.labels is not new.labels and list(old.labels) != list(new.labels):
            self._labels.remove(slot, old.labels)
            self._labels.add(slot, new.labels)

    def _answers_with(self, pod: Pod) -> Iterator[Group]:
        for answer in list(self._asked.candidates(pod.namespace, pod.labels)):
            answer.unread_updates += 1
            if answer.unread_updates > _MAX_UNREAD_UPDATES:
                self._drop(answer)
            elif self._takes(answer.query, pod):
                yield answer.group

    def _takes(self, query: PodQuery, pod: Pod) -> bool:
        if not query.terminating and pod.deleted is not None:
            return False
        namespace_labels = self._namespace_labels(pod.namespace)
        return all(selector.matches(pod.namespace, pod.labels, namespace_labels) for selector in query.selectors)

    def answer(self, query: PodQuery) -> Group:
        if answer := self._answers.get(query):
            self._answers.move_to_end(query)
            answer.unread_updates = 0
            return answer.group
        self._make_room()
        answer = self._answers[query] = _Answer(query, Group(self._table, self._find(query)))
        first = query.selectors[0]
        self._asked.add(answer, first.labels, None if first.namespace_selector else first.namespaces)
        return answer.group

    def search(self, query: PodQuery) -> list[int]:
        """The matching slots, found from the labels and not remembered."""
        return list(self._find(query))

    def _find(self, query: PodQuery) -> Collection[int]:
        table, shortlist = self._table, min(self._shortlists(query), key=_size)
        if _size(shortlist) <= _FEW_PODS + table.slots.size // _SLOTS_PER_TEST:
            return [slot for slot in chain.from_iterable(shortlist) if self._takes(query, table.pods[slot])]
        found = np.ones(table.slots.size, dtype=np.bool_)
        for selector in query.selectors:
            found &= self._in_scope(selector)
            for requirement in selector.labels.requirements:
                found &= self._labels.meeting(requirement)
        if not query.terminating:
            found[list(self._terminating)] = False
        return SlotMask(found)

    def _shortlists(self, query: PodQuery) -> Iterator[Parts]:
        yield [self._table.pods]
        for selector in query.selectors:
            if selector.namespace_selector is None:
                yield [self._by_namespace[namespace] for namespace in selector.namespaces]
            yield from self._labels.shortlists(selector.labels.requirements)

    def _in_scope(self, selector: PodSelector) -> Mask:
        """The slots of the pods in the selector's namespaces."""
        names, by_label = selector.namespaces, selector.namespace_selector

        def compute() -> Mask:
            listed = self._namespaces.having(names)
            if by_label is None:
                return listed
            if self._namespace_index is None:
                self._namespace_index = _NamespaceIndex(self._namespaces.values, self._namespace_labels)
            either: Mask = listed | self._namespace_index.matching(by_label).take(self._namespaces.ids)
            return either

        return self._scopes.recall((names, by_label), compute)

    def _make_room(self) -> None:
        """Halves the answers when they are too many or too large. Their size is checked only now and then."""
        if len(self._answers) % 16:
            return
        taken = sum(answer.group.size_in_bytes for answer in self._answers.values())
        if len(self._answers) >= _MAX_ANSWERS or taken > _MIN_BYTES + _BYTES_PER_SLOT * self._table.slots.size:
            for answer in list(self._answers.values())[: len(self._answers) // 2]:
                self._drop(answer)

    def namespaces_changed(self) -> None:
        self._namespace_index = None
        self._scopes.clear()
        for answer in list(self._answers.values()):
            if any(selector.namespace_selector for selector in answer.query.selectors):
                self._drop(answer)

    def _drop(self, answer: _Answer) -> None:
        del self._answers[answer.query]
        self._asked.discard(answer)


class _NamespaceIndex:
    """The labels of the namespaces that have pods, by their ids in a column. It is built again after any change."""

    def __init__(self, names: list[str | None], labels_of: NamespaceLabels) -> None:
        ids = Rows()
        ids.size = len(names)
        labels = {number: labels_of(name) for number, name in enumerate(names) if name is not None}
        self._used = np.array([name is not None for name in names])
        self._index = LabelIndex(ids, labels.__getitem__)
        for number, each in labels.items():
            self._index.add(number, each)

    def matching(self, selector: Selector) -> Mask:
        found: Mask = self._used.copy()
        for requirement in selector.requirements:
            found &= self._index.meeting(requirement)
        return found


def _size(parts: Parts) -> int:
    return sum(map(len, parts))
