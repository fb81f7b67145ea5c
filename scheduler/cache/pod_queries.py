"""Keeps the answers to recent questions of the form "which pods match these selectors?" up to date."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from scheduler.cache.collections import MultiMap
from scheduler.cache.pod_table import Group, PodTable
from scheduler.cache.selector_index import SelectorIndex
from scheduler.model.meta import Labels
from scheduler.model.pod import Pod
from scheduler.model.selectors import PodSelector

_MAX_ANSWERS = 1024
# All answers together may list each pod this many times, plus a floor for small clusters.
_ENTRIES_PER_POD = 8
_MIN_ENTRIES = 50_000

NamespaceLabels = Callable[[str], Mapping[str, str]]

# Pods with one namespace and one set of labels: a selector takes all of them or none.
_Cohort = tuple[str, Labels]


class PodQuery(NamedTuple):
    selectors: tuple[PodSelector, ...]
    """A pod must match all of them."""
    terminating: bool
    """Whether terminating pods count."""


class PodQueries:
    def __init__(self, table: PodTable, namespace_labels: NamespaceLabels) -> None:
        self._table = table
        self._namespace_labels = namespace_labels
        self._slots: dict[_Cohort, set[int]] = {}
        self._by_namespace: MultiMap[str, _Cohort] = MultiMap()
        self._by_label: MultiMap[tuple[str, str], _Cohort] = MultiMap()
        self._answers: OrderedDict[PodQuery, Group] = OrderedDict()
        self._asked: SelectorIndex[PodQuery] = SelectorIndex()

    def add(self, pod: Pod, slot: int, row: int) -> None:
        cohort = pod.namespace, pod.labels
        if cohort not in self._slots:
            self._slots[cohort] = set()
            self._by_namespace.add(pod.namespace, cohort)
            for label in pod.labels.items():
                self._by_label.add(label, cohort)
        self._slots[cohort].add(slot)
        if self._answers:
            for group in self._answers_with(pod):
                group.add(slot, row)

    def remove(self, pod: Pod, slot: int, row: int) -> None:
        cohort = pod.namespace, pod.labels
        self._slots[cohort].remove(slot)
        if not self._slots[cohort]:
            del self._slots[cohort]
            self._by_namespace.discard(pod.namespace, cohort)
            for label in pod.labels.items():
                self._by_label.discard(label, cohort)
        for group in self._answers_with(pod):
            group.remove(slot, row)

    def _answers_with(self, pod: Pod) -> Iterator[Group]:
        for query in self._asked.candidates(pod.namespace, pod.labels):
            if (query.terminating or pod.deleted is None) and self._takes(query, (pod.namespace, pod.labels)):
                yield self._answers[query]

    def _takes(self, query: PodQuery, cohort: _Cohort) -> bool:
        namespace_labels = self._namespace_labels(cohort[0])
        return all(selector.matches(*cohort, namespace_labels) for selector in query.selectors)

    def answer(self, query: PodQuery) -> Group:
        if group := self._answers.get(query):
            self._answers.move_to_end(query)
            return group
        self._make_room()
        group = self._answers[query] = Group(self._table, self.search(query))
        first = query.selectors[0]
        self._asked.add(query, first.labels, None if first.namespace_selector else first.namespaces)
        return group

    def search(self, query: PodQuery) -> list[int]:
        """The matching slots, found from the labels and not remembered."""
        pods = self._table.pods
        return [
            slot
            for cohort in self._shortlist(query)
            if self._takes(query, cohort)
            for slot in self._slots[cohort]
            if query.terminating or pods[slot].deleted is None
        ]

    def _shortlist(self, query: PodQuery) -> Iterator[_Cohort]:
        choices: list[list[Collection[_Cohort]]] = [[self._slots]]
        for selector in query.selectors:
            if selector.namespace_selector is None:
                choices.append([self._by_namespace[namespace] for namespace in selector.namespaces])
            for requirement in selector.labels.requirements:
                if requirement.operator == "In":
                    choices.append([self._by_label[requirement.key, value] for value in set(requirement.values)])
        for cohorts in min(choices, key=lambda choice: sum(map(len, choice))):
            yield from cohorts

    def _make_room(self) -> None:
        """Halves the answers when they are too many or too large. Their size is checked only now and then."""
        if len(self._answers) % 16:
            return
        entries = sum(len(group.slots) for group in self._answers.values())
        if len(self._answers) >= _MAX_ANSWERS or entries > _MIN_ENTRIES + _ENTRIES_PER_POD * len(self._table.pods):
            for query in list(self._answers)[: len(self._answers) // 2]:
                self._drop(query)

    def namespaces_changed(self) -> None:
        for query in list(self._answers):
            if any(selector.namespace_selector for selector in query.selectors):
                self._drop(query)

    def _drop(self, query: PodQuery) -> None:
        del self._answers[query]
        self._asked.discard(query)
