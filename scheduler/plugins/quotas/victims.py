"""Which pods of other namespaces a pod or gang may have evicted, given each namespace's `min`."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from scheduler.framework import Cluster, Mask, Numbers, Pod
from scheduler.plugins.quotas.usage import Quotas, requests_any, total_requests

_SYSTEM_CRITICAL = 2_000_000_000


class Victims:
    """The rules for one attempt, with usage as it was when the attempt failed.

    A unit within its `min` reclaims: it may take from a namespace for as long as that is above its own `min`, so the
    last pod or gang may cross it. Any other unit must leave every other namespace with its `min`.
    """

    def __init__(self, unit: Sequence[Pod], cluster: Cluster) -> None:
        self._cluster = cluster
        self._quotas = quotas = cluster.index(Quotas)
        self._unit = unit
        self._excess = {name: quotas.excess(name) for name in quotas.guaranteed if name != unit[0].namespace}
        self.reclaims = all(pod.may_preempt for pod in unit) and quotas.within_min(unit)

    def _by_resource(self) -> Iterator[tuple[Numbers, Numbers]]:
        """For each resource in some `min`, by slot: the request, and its namespace's excess or else NaN."""
        numbers, guaranteed = self._quotas.numbers(), self._quotas.guaranteed
        for resource in sorted({resource for excess in self._excess.values() for resource in excess}):
            by_number = np.full(len(guaranteed) + 1, np.nan)
            for name, excess in self._excess.items():
                by_number[guaranteed[name]] = excess.get(resource, np.nan)
            yield self._cluster.placed.requests(resource).astype(np.float64), by_number.take(numbers)

    def borrowed(self) -> Mask:
        """By slot: the pods that may be reclaimed, because they use a resource beyond their namespace's `min`."""
        placed = self._cluster.placed
        found = np.zeros(len(placed.row), dtype=np.bool_)
        for resource in self._quotas.of(self._unit[0].namespace).min:
            if requests_any(self._unit, [resource]):
                found |= (placed.requests(resource) > 0) & (self._quotas.numbers() == 0)
        for requests, excess in self._by_resource():
            found |= (requests > 0) & (excess > 0)
        return found & (placed.priority < _SYSTEM_CRITICAL) & (placed.row >= 0)

    def protected(self) -> Mask:
        """By slot: the pods that may not be victims even alone."""
        found = np.zeros(len(self._cluster.placed.row), dtype=np.bool_)
        for requests, excess in self._by_resource():
            found |= (requests > 0) & (requests > excess)
        return found & ~self.borrowed() if self.reclaims else found

    def allows(self, victims: Sequence[Pod]) -> bool:
        for namespace in {pod.namespace for pod in victims} & self._excess.keys():
            excess = self._excess[namespace]
            pods = [pod for pod in victims if pod.namespace == namespace and requests_any([pod], excess)]
            taken = total_requests(pods)
            left = {resource: amount - taken[resource] for resource, amount in excess.items()}
            keeps_min = all(amount >= 0 for resource, amount in left.items() if taken[resource])
            if not keeps_min and not (self.reclaims and self._each_was_borrowed(pods, left)):
                return False
        return True

    def _each_was_borrowed(self, victims: Sequence[Pod], left: dict[str, int]) -> bool:
        """Whether there is an order in which the namespace is above its `min` before each pod or gang is taken.

        It finds the order backwards, by giving one after another back.
        """
        units: dict[Hashable, list[Pod]] = {}
        for pod in victims:
            gang = next(((index, number) for index in self._cluster.gangs if (number := index.number_of(pod))), None)
            units.setdefault(gang or pod.uid, []).append(pod)
        taken = [total_requests(pods) for pods in units.values()]
        while taken:
            last = next((each for each in taken if any(each[r] and left[r] + each[r] > 0 for r in left)), None)
            if last is None:
                return False
            taken.remove(last)
            left = {resource: amount + last[resource] for resource, amount in left.items()}
        return True

    def shortlists(self, evictable: Mask) -> Iterator[Mask]:
        """Parts of `evictable` that leave no node with more of a namespace's pods than it may lose.

        A search that is offered every borrowed pod may choose too many of one namespace, and then gives the node up.
        The first list prefers the least important pods, and the second the largest.
        """
        placed = self._cluster.placed
        slots = np.flatnonzero(evictable)
        columns = [(requests.take(slots), excess.take(slots)) for requests, excess in self._by_resource()]
        group = placed.row.take(slots) * (len(self._quotas.guaranteed) + 1) + self._quotas.numbers().take(slots)
        by_importance = -placed.rank.take(slots)
        for keys in ([by_importance], [by_importance, *(-requests for requests, _ in columns)]):
            order = np.lexsort([*keys, group])
            first_of_group = np.searchsorted(group[order], group[order])
            limited, may_go = np.zeros((2, len(slots)), dtype=np.bool_)
            for requests, excess in ((requests[order], excess[order]) for requests, excess in columns):
                before = np.cumsum(requests) - requests
                before -= before[first_of_group]
                limited |= (requests > 0) & ~np.isnan(excess)
                may_go |= (requests > 0) & (before < excess if self.reclaims else before + requests <= excess)
            if len(dropped := slots[order][limited & ~may_go]):
                shortlist = evictable.copy()
                shortlist[dropped] = False
                yield shortlist
