"""What each namespace uses, and how that compares with its quota.

`max` is compared with every pod that holds a node. `min` is compared only with those that stay: a pod that is
terminating or being evicted is room already given back.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from scheduler.framework import Cluster, Index, Numbers, Object, Pod
from scheduler.plugins.quotas.kinds import NO_QUOTA, Amounts, ElasticQuota, Quota


def total_requests(pods: Iterable[Pod]) -> Counter[str]:
    total: Counter[str] = Counter()
    for requests, count in Counter(pod.requests for pod in pods).items():
        for resource, amount in requests.amounts.items():
            total[resource] += amount * count
    return total


class _Totals:
    """Requests summed by namespace."""

    def __init__(self) -> None:
        self._totals: dict[str, dict[str, int]] = {}

    def add(self, pod: Pod, sign: int) -> None:
        total = self._totals.setdefault(pod.namespace, {})
        for resource, amount in pod.requests.amounts.items():
            total[resource] = total.get(resource, 0) + sign * amount
        if not any(total.values()):
            del self._totals[pod.namespace]

    def __getitem__(self, namespace: str) -> Amounts:
        return self._totals.get(namespace, {})


class Usage(Index):
    """The requests of each namespace's pods on nodes, whichever scheduler placed them."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.of = _Totals()

    def pod_added(self, pod: Pod, row: int) -> None:
        if not self.cluster.is_hold(pod):
            self.of.add(pod, 1)

    def pod_removed(self, pod: Pod, row: int) -> None:
        if not self.cluster.is_hold(pod):
            self.of.add(pod, -1)


class Quotas(Index):
    """The quota that counts in each namespace, and the requests of the pods that stay there."""

    counts_nominees = False

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.staying = _Totals()
        self.guaranteed: dict[str, int] = {}
        """The namespaces that have a `min`, numbered from 1."""
        self._objects: dict[str, dict[str, ElasticQuota]] = {}
        self._quotas: dict[str, Quota] = {}
        self._leaving: set[str] = set()
        self._column = cluster.placed.columns()

    def pod_added(self, pod: Pod, row: int) -> None:
        slot = self.cluster.placed.slot(pod)
        assert slot is not None
        self._column.touch(slot)
        if self.cluster.placed.due[slot] == math.inf:
            self.staying.add(pod, 1)
        else:
            self._leaving.add(pod.uid)

    def pod_removed(self, pod: Pod, row: int) -> None:
        if pod.uid in self._leaving:
            self._leaving.remove(pod.uid)
        else:
            self.staying.add(pod, -1)

    def object_changed(self, old: Object | None, new: Object | None) -> None:
        if not isinstance(item := new or old, ElasticQuota):
            return
        namespace = item.namespace
        present = self._objects.setdefault(namespace, {})
        present[item.name] = item
        if new is None:
            del present[item.name]
        if present:
            self._quotas[namespace] = Quota.of(min(present.values(), key=lambda each: each.seniority))
        else:
            del self._objects[namespace], self._quotas[namespace]
        if bool(self.of(namespace).min) != (namespace in self.guaranteed):
            with_min = (name for name, quota in self._quotas.items() if quota.min)
            self.guaranteed = {name: number for number, name in enumerate(with_min, 1)}
            self._column = self.cluster.placed.columns()

    def of(self, namespace: str) -> Quota:
        return self._quotas.get(namespace, NO_QUOTA)

    def numbers(self) -> Numbers:
        """By slot: the number of the pod's namespace in `guaranteed`, or 0. An empty slot may have any number."""
        placed = self.cluster.placed
        return self._column.get(
            "namespace", lambda slot: self.guaranteed.get(placed.pod(slot).namespace, 0) if placed.row[slot] >= 0 else 0
        )

    def excess(self, namespace: str) -> dict[str, int]:
        """How far a namespace is above its `min`, for each resource that `min` names. It is negative below."""
        used = self.staying[namespace]
        return {resource: used.get(resource, 0) - least for resource, least in self.of(namespace).min.items()}

    def share(self, namespace: str) -> float:
        """Use over `min`, for the resource where that is highest. It is infinite where nothing is guaranteed."""
        used, guarantee = self.staying[namespace], self.of(namespace).min
        if any(used.get(resource) and not least for resource, least in guarantee.items()):
            return math.inf
        return max((used.get(name, 0) / least for name, least in guarantee.items() if least), default=math.inf)

    def within_min(self, unit: Sequence[Pod]) -> bool:
        """Whether a unit asks for something that `min` names, and leaves its namespace within all of `min`.

        The namespace's other nominated pods count as placed, or two pods could reclaim on the same guarantee.
        """
        namespace = unit[0].namespace
        if namespace not in self.guaranteed or not requests_any(unit, self.of(namespace).min):
            return False
        coming = {pod.uid: pod for pod in (*self.cluster.nominees(), *unit) if pod.namespace == namespace}
        wanted = total_requests(pod for pod in coming.values() if self.cluster.placed.slot(pod) is None)
        return all(excess + wanted[resource] <= 0 for resource, excess in self.excess(namespace).items())

    def borrows(self, unit: Sequence[Pod], *, against: str) -> bool:
        """Whether a unit would go beyond its `min`. With none, it borrows whatever the namespace `against` is owed."""
        named = self.of(unit[0].namespace).min or self.of(against).min
        return requests_any(unit, named) and not self.within_min(unit)

    def over_max(self, unit: Sequence[Pod]) -> bool:
        """Whether a waiting unit would take its namespace past `max`."""
        namespace, wanted = unit[0].namespace, total_requests(unit)
        quota, used = self.of(namespace), self.cluster.index(Usage).of[namespace]
        past = (wanted[name] and used.get(name, 0) + wanted[name] > most for name, most in quota.max.items())
        return bool(quota.problem) or any(past)


def requests_any(pods: Iterable[Pod], resources: Collection[str]) -> bool:
    return any(resource in pod.requests.amounts for pod in pods for resource in resources)
