"""Arithmetic on how many members each area could hold at most. It may promise too much, but never too little."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from scheduler.engine.cycle import Cycle
from scheduler.framework import Change, FilterPlugin, Indexes, Mask, Numbers, Pod

# Past this many groups of members, those that can use about as many nodes are counted as one.
_MOST_DEMANDS = 32
# Past this many, the filters are not asked, and any member may use any node.
_MOST_GROUPS = 500
# Amounts are divided as floats, and rounding must not lose a member.
_TOLERANCE = 1e-9


class Demand(NamedTuple):
    """Members that each ask for at least `amounts`, and can use no other nodes than these."""

    pods: Sequence[Pod]
    amounts: Mapping[str, int]
    nodes: Mask

    @classmethod
    def of(cls, pods: Sequence[Pod], nodes: Mask) -> Self:
        first, *others = ({pod.requests: pod.requests.amounts for pod in pods}).values()
        least = {name: min([amount, *(each.get(name, 0) for each in others)]) for name, amount in first.items()}
        return cls(pods, {name: amount for name, amount in least.items() if amount}, nodes)

    @classmethod
    def of_all(cls, demands: Sequence["Demand"]) -> Self:
        nodes = np.logical_or.reduce([each.nodes for each in demands])
        return cls.of([pod for each in demands for pod in each.pods], nodes)


class Partition(NamedTuple):
    """The rows of several areas, end to end, each with the number of its area."""

    rows: Indexes
    areas: Indexes
    size: int

    @classmethod
    def of(cls, masks: Sequence[Mask]) -> Self:
        rows = [np.flatnonzero(mask) for mask in masks]
        areas = np.repeat(np.arange(len(rows)), [len(each) for each in rows])
        return cls(np.concatenate([np.zeros(0, np.intp), *rows]), areas, len(rows))


def is_local(plugin: FilterPlugin[Any]) -> bool:
    """Whether a filter looks only at one node and its pods, and no pod's arrival makes it pass."""
    return plugin.judges_node_alone and plugin.judges_by_shape and Change.POD_PLACED not in plugin.wakes_on


def find_demands(kinds: Sequence[Sequence[Pod]], cycle: Cycle) -> tuple[list[Demand], set[str]]:
    """Groups the members by what the local filters read. Also returns the filters that rule out some node for good."""
    local, nodes = [plugin for plugin in cycle.profile.filters if is_local(plugin)], cycle.cluster.nodes
    groups: dict[Hashable, list[Pod]] = {}
    for kind in kinds:
        groups.setdefault(cycle.cache.shape_of(kind[0], local), []).extend(kind)
        if len(groups) > _MOST_GROUPS:
            return [Demand.of([pod for each in kinds for pod in each], nodes.copy())], set()
    demands, rejectors, filters = [], set(), cycle.filters.only(local)
    for pods in groups.values():
        usable = nodes.copy()
        for finding in filters.run(pods[0], nodes, every_rule=True).findings:
            if (never := finding.unresolvable).any():
                usable &= ~never
                rejectors.add(finding.plugin)
        demands.append(Demand.of(pods, usable))
    return demands if len(demands) <= _MOST_DEMANDS else _merged(demands), rejectors


def _merged(demands: Sequence[Demand]) -> list[Demand]:
    alike: dict[int, list[Demand]] = {}
    for demand in demands:
        alike.setdefault(int(np.count_nonzero(demand.nodes)).bit_length(), []).append(demand)
    return [Demand.of_all(each) for each in alike.values()]


class Bounds:
    """Counts how often each demand fits on each node, and sums that by area. Nominees and holds are left out."""

    def __init__(
        self,
        cycle: Cycle,
        demands: Sequence[Demand],
        partition: Partition,
        *,
        below_priority: float = -math.inf,
        reclaimable: Mask | None = None,
    ) -> None:
        """The room of the pods below that priority, and of the `reclaimable` slots, counts as free."""
        self._cluster = cluster = cycle.cluster
        self._below_priority = below_priority
        self.partition = partition
        self.demands = demands
        # Counted apart, demands would each have a node's room to themselves.
        self._whole = Demand.of_all(demands)
        self.enforcers: set[str] = set()
        """The filters that keep nodes within their allocatable resources."""
        self._enforced = {name: np.zeros_like(cluster.nodes) for each in demands for name in each.amounts}
        for name, enforced in self._enforced.items():
            for plugin, nodes in cycle.filters.enforcing(name).items():
                enforced |= nodes
                self.enforcers.add(plugin)
        self.measure(reclaimable)

    def measure(self, reclaimable: Mask | None = None) -> None:
        """Counts every node as it is now."""
        cluster, placed = self._cluster, self._cluster.placed
        self.removable: Mask = np.zeros(len(placed.row), dtype=np.bool_)
        """By slot, the pods whose room counts as free."""
        if reclaimable is not None or min(placed.priorities, default=math.inf) < self._below_priority:
            outranked = placed.priority < self._below_priority
            self.removable = (outranked | (False if reclaimable is None else reclaimable)) & (placed.row >= 0)
        removable = np.flatnonzero(self.removable)
        self.counts_victims = bool(len(removable))
        free = {}
        for name, enforced in self._enforced.items():
            room = (cluster.allocatable(name) - cluster.requested(name)).astype(np.float64)
            if len(removable):
                amounts = placed.requests(name).take(removable).astype(np.float64)
                room += np.bincount(placed.row.take(removable), amounts, len(room))
            free[name] = np.where(enforced, np.maximum(room, 0), np.inf)
        self._fitting: list[Numbers] = []
        for demand in (*self.demands, self._whole):
            times = np.full(len(demand.nodes), float(len(demand.pods)))
            for name, amount in demand.amounts.items():
                times = np.minimum(times, np.floor(free[name] / float(amount) + _TOLERANCE))
            self._fitting.append(times * demand.nodes)
        self._sum()

    def _sum(self) -> None:
        rows, areas, size = self.partition
        *self.room, whole = (np.bincount(areas, times.take(rows), size) for times in self._fitting)
        """For each demand, how often it fits in each area."""
        apart = sum(np.minimum(room, len(demand.pods)) for room, demand in zip(self.room, self.demands, strict=True))
        self.most: Numbers = np.minimum(apart, whole)
        """By area."""

    def is_usable(self, row: int) -> bool:
        return bool(self._whole.nodes[row])

    def raise_node(self, row: int) -> bool:
        """Counts one node again, in far less time than `measure`, and returns whether more members fit there now."""
        node, gained = self._cluster.node(row), False
        free = {name: node.allocatable.get(name, 0) for name, enforced in self._enforced.items() if enforced[row]}
        for pod in self._cluster.pods_on(node.name):
            if pod.priority >= self._below_priority:
                for name in free:
                    free[name] -= pod.requests.amounts.get(name, 0)
        for demand, fitting in zip((*self.demands, self._whole), self._fitting, strict=True):
            limits = (free[name] // amount for name, amount in demand.amounts.items() if name in free)
            if demand.nodes[row] and (times := min([len(demand.pods), *limits])) > fitting[row]:
                fitting[row], gained = times, True
        if gained:
            self._sum()
        return gained
