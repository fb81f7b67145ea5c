"""Ranks nodes by how much must drain from them before a unit fits, by arithmetic on requests alone."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from scheduler.framework import Cluster, Indexes, Mask, Numbers, Pod
from scheduler.plugins.backfill.ending import Endings, Ends

_MAY_END = (Ends.SURELY, Ends.PERHAPS, Ends.RARELY)


class Members(NamedTuple):
    """Pods with equal requests, and the nodes that no lasting rule keeps them off."""

    pods: Sequence[Pod]
    nodes: Mask


class Layout(NamedTuple):
    cost: tuple[int, float, float]
    """The least likely end that it waits for, how much must drain, and by when those pods have gone."""
    pods: list[Pod]
    """The unit's pods, each on its node."""
    others: list[int]
    """The rows of the area that could take a member, best first."""


class Ranking:
    """Valid until the cluster changes. `staying` are placed pods not to wait for; `coming` have yet to be placed."""

    def __init__(
        self, cluster: Cluster, groups: Sequence[Members], *, staying: Iterable[Pod], coming: Iterable[Pod]
    ) -> None:
        self._cluster = cluster
        self._groups = groups
        placed, endings, size = cluster.placed, cluster.index(Endings), len(cluster.nodes)
        ends = np.where(placed.row >= 0, endings.ends(), Ends.NEVER)
        ends[[slot for pod in staying if (slot := placed.slot(pod)) is not None]] = Ends.NEVER
        slots = np.flatnonzero(ends < Ends.NEVER)
        cells = ends.take(slots) * size + placed.row.take(slots)

        self._free: dict[str, Numbers] = {}
        self._freed: dict[str, Numbers] = {}
        """By likelihood and row: what the pods that are at least that likely to end would free."""
        for resource in {resource for group in groups for resource in group.pods[0].requests.amounts}:
            allocatable, requests = cluster.allocatable(resource), placed.requests(resource).take(slots)
            # A node that passes the filters without listing a resource gets it in another way, or does not need it.
            free = (allocatable - cluster.requested(resource)).astype(np.float64)
            self._free[resource] = np.where(allocatable > 0, free, np.inf)
            freed = np.bincount(cells, requests.astype(np.float64), len(_MAY_END) * size)
            self._freed[resource] = freed.reshape(-1, size).cumsum(axis=0)
        for pod in coming:
            for resource in self._free.keys() & pod.requests.amounts.keys():
                self._free[resource][cluster.row(pod.node_name)] -= pod.requests.amounts[resource]

        latest = np.zeros(len(_MAY_END) * size)
        np.maximum.at(latest, cells, endings.gone_by().take(slots).astype(np.float64))
        self._latest = np.maximum.accumulate(latest.reshape(-1, size))
        # A node has drained only when its slowest pod has ended, so fewer pods are likely to take less time.
        self._pod_counts = np.bincount(placed.row.take(slots), minlength=size)
        # Ties go by name, so that a new leader and `explain` choose the same nodes.
        self._by_name = np.zeros(size, dtype=np.intp)
        rows = sorted(np.flatnonzero(cluster.nodes).tolist(), key=lambda row: cluster.node(row).name)
        self._by_name[rows] = range(len(rows))

    def layout(self, area: Mask) -> Layout | None:
        """The cheapest nodes of an area for the whole unit, or None if it is too small even when drained."""
        rows = np.flatnonzero(area & self._cluster.nodes)
        free = {resource: amounts.take(rows) for resource, amounts in self._free.items()}
        pods, others, worst, drained, latest = list[Pod](), list[int](), 0, 0.0, 0.0
        for group in self._groups:
            requests, count = group.pods[0].requests.amounts, len(group.pods)
            at, ends, cost, gone_by = self._places(group, rows, free)
            if len(at) < count:
                return None
            place_rows = rows.take(at)
            order = np.lexsort((self._by_name.take(place_rows), self._pod_counts.take(place_rows), gone_by, cost, ends))
            best = order[:count]
            ranked = place_rows.take(order).tolist()
            pods += (pod.on(self._cluster.node(row).name) for pod, row in zip(group.pods, ranked, strict=False))
            others += ranked
            for resource, amount in requests.items():
                np.subtract.at(free[resource], at.take(best), float(amount))
            worst, latest = max(worst, ends.take(best).max()), max(latest, gone_by.take(best).max())
            drained += cost.take(best).sum()
        return Layout((worst, round(drained, 9), latest), pods, list(dict.fromkeys(others)))

    def _places(
        self, group: Members, rows: Indexes, free: Mapping[str, Numbers]
    ) -> tuple[Indexes, Indexes, Numbers, Numbers]:
        """One entry for each pod of the group that each node could take once drained.

        Each has the node's position in `rows`, the least likely end that it needs, what must drain for it as a share
        of the largest node, and by when the node's pods that are that likely to end have gone.
        """
        requests = {resource: float(amount) for resource, amount in group.pods[0].requests.amounts.items()}
        room = [(free[name] + self._freed[name][:, rows]) / amount for name, amount in requests.items()]
        fit = (np.min(room, axis=0).clip(0, len(group.pods)) * group.nodes.take(rows)).astype(np.intp)
        at = np.repeat(np.arange(len(rows)), fit[-1])
        nth = np.arange(len(at)) - np.searchsorted(at, at) + 1
        ends = (fit[:, at] < nth).sum(axis=0)
        shares = (
            (nth * amount - free[name].take(at)).clip(0, amount) / float(self._cluster.capacity(name).largest or 1)
            for name, amount in requests.items()
        )
        cost = np.max(list(shares), axis=0)
        return at, ends, cost, self._latest[ends, rows.take(at)] * (cost > 0)
