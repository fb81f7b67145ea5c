"""The pods on nodes as columns, for plugins that choose victims by arithmetic."""

import math
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from scheduler.cache.cache import Cache
from scheduler.cache.columns import Columns, Indexes, Mask, Numbers, read_only
from scheduler.cache.pod_queries import PodQuery
from scheduler.cache.pod_table import PodTable
from scheduler.model.groups import DisruptionBudget, PodGroup
from scheduler.model.pod import Pod
from scheduler.model.selectors import PodSelector


class PlacedPods:
    """Each bound or assumed pod has a slot, which indexes every array here. Nominees have none."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    @property
    def _table(self) -> PodTable:
        return self._cache.placed.table

    def columns(self) -> Columns:
        """An empty set of columns with one entry for each slot, for an index to keep."""
        return Columns(self._table.slots)

    def pod(self, slot: int) -> Pod:
        return self._table.pods[slot]

    def slot(self, pod: Pod) -> int | None:
        return self._table.slot_of.get(pod.uid)

    def slots_on(self, nodes: Mask) -> Indexes:
        return self._table.slots_on(nodes)

    @property
    def priorities(self) -> Collection[int]:
        """The priorities that occur."""
        return self._table.priorities.keys()

    @property
    def row(self) -> Indexes:
        """The row of each pod's node, or -1 for an empty slot."""
        return read_only(self._table.row)

    @property
    def priority(self) -> Numbers:
        return read_only(self._table.priority)

    @property
    def started(self) -> Numbers:
        """Each pod's start time. One that has not started counts as the latest."""
        return read_only(self._table.started)

    @property
    def due(self) -> Numbers:
        """When each terminating or evicted pod should be gone; infinity for the others."""
        return read_only(self._table.due)

    @property
    def rank(self) -> Numbers:
        """Each pod's place on its node, from 0: higher priority first, then earlier start."""
        return self._table.rank()

    def requests(self, resource: str) -> Numbers:
        pods = self._table.pods

        def amount(slot: int) -> int:
            return pods[slot].requests.amounts.get(resource, 0) if slot in pods else 0

        def on_nodes_with_any() -> Iterator[int]:
            yield from self._table.slots_on(self._cache.placed.requested(resource) != 0).tolist()

        return self._table.columns.get(("requests", resource), amount, nonzero=on_nodes_with_any())

    def budgets_of(self, pod: Pod, *, blanket: bool) -> list[DisruptionBudget]:
        """With `blanket`, empty selectors and pods without labels count too, as they do for the Eviction API."""
        return self._cache.budgets.of(pod, blanket=blanket)

    def budget_column(self, *, blanket: bool) -> tuple[Numbers, Mapping[int, DisruptionBudget]]:
        """The number of each pod's budget (0 for none, -1 for several), and the budgets by number."""
        return self._cache.budgets.column(blanket=blanket), self._cache.budgets.by_number

    def gang_of(self, pod: Pod) -> PodGroup | None:
        return self._cache.store.get(PodGroup, pod.labels.get(PodGroup.member_label, ""), pod.namespace)

    def gang_column(self) -> tuple[Numbers, Mapping[int, PodGroup]]:
        """The number of each pod's PodGroup (0 for none), and the groups by number. `Cluster.gangs` is faster."""
        groups, numbers = dict(enumerate(self._cache.store.all(PodGroup), 1)), np.zeros_like(self.row)
        for number, group in groups.items():
            numbers[self._slots_of(group)] = number
        return numbers, groups

    def _slots_of(self, gang: PodGroup) -> list[int]:
        return self._cache.placed.queries.search(PodQuery((PodSelector(gang.selector, [gang.namespace]),), True))

    def members(self, gang: PodGroup) -> list[Pod]:
        """A gang's placed pods that are not on their way out."""
        return [self.pod(slot) for slot in self._slots_of(gang) if self._table.due[slot] == math.inf]

    def allowance(self, limit: DisruptionBudget | PodGroup) -> int:
        """How many more of its pods a budget or a gang can lose. Evictions still in flight are taken off."""
        if isinstance(limit, PodGroup):
            return len(self.members(limit)) - limit.spec.min_member
        return self._cache.disruptions.allowance(limit)
