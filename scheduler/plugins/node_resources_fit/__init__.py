from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from pydantic import field_validator

from scheduler.framework import (
    Blockers,
    Change,
    Cluster,
    Event,
    FilterPlugin,
    Hint,
    Indexes,
    Mask,
    Numbers,
    Plugin,
    PluginArgs,
    Pod,
    Rejection,
    ScorePlugin,
    format_amounts,
    is_extended,
)
from scheduler.plugins.api_args import QualifiedName
from scheduler.plugins.node_resources_fit.strategy import ScoringStrategy
from scheduler.plugins.utilization import KeptScores


class NodeResourcesFit(FilterPlugin[Pod], ScorePlugin[Pod]):
    """Keeps nodes within their allocatable resources, and spreads or packs pods over them."""

    class Args(PluginArgs):
        ignored_resources: list[QualifiedName] = []
        ignored_resource_groups: list[QualifiedName] = []
        scoring_strategy: ScoringStrategy | None = None

        @field_validator("ignored_resource_groups")
        @classmethod
        def _groups_only(cls, groups: list[str]) -> list[str]:
            if any("/" in group for group in groups):
                raise ValueError("a group is the part of a resource's name before the /")
            return groups

    args: Args
    indexes = (KeptScores,)
    wakes_on = Change.POD_LEFT | Change.POD_CHANGED | Change.NODE_ALLOCATABLE
    judges_by_shape = True
    shape_ignores = ("labels", "annotations", "claims", "device_claims")
    judges_node_alone = True
    reports_all = True

    def __init__(self, args: Args | None = None) -> None:
        super().__init__(args)
        self._strategy = self.args.scoring_strategy or ScoringStrategy(type="LeastAllocated")
        self._filters: list[FilterPlugin[Any]] = []

    def set_profile(self, plugins: Sequence[Plugin]) -> None:
        self._filters = [each for each in plugins if isinstance(each, FilterPlugin)]

    def ignores(self, resource: str) -> bool:
        names, groups = self.args.ignored_resources, self.args.ignored_resource_groups
        return is_extended(resource) and (resource in names or resource.partition("/")[0] in groups)

    def is_served(self, resource: str, cluster: Cluster) -> bool:
        """Whether another filter answers for the resource on the nodes that do not list it."""
        return "/" in resource and any(plugin.serves_resource(resource, cluster) for plugin in self._filters)

    def enforces_allocatable(self, resource: str, cluster: Cluster) -> Mask | bool:
        if self.ignores(resource):
            return False
        return cluster.allocatable(resource) > 0 if self.is_served(resource, cluster) else True

    def _checked(self, pod: Pod) -> Mapping[str, int]:
        if not self.args.ignored_resources and not self.args.ignored_resource_groups:
            return pod.requests.amounts
        return {resource: amount for resource, amount in pod.requests.amounts.items() if not self.ignores(resource)}

    def filter(self, pod: Pod, cluster: Cluster, nodes: Mask) -> Iterator[Rejection]:
        for resource, amount in self._checked(pod).items():
            free = cluster.allocatable(resource) - cluster.requested(resource)
            short = free < amount
            if self.is_served(resource, cluster):
                short &= cluster.allocatable(resource) > 0
            if np.count_nonzero(short & nodes):
                yield _shortage(resource, amount, free, short, cluster)

    def score(self, pod: Pod, cluster: Cluster, rows: Indexes) -> Numbers | int:
        requests = pod.requests.scored_incoming
        return cluster.index(KeptScores).of((self, requests), partial(self._strategy.score, requests, cluster))[rows]

    def wakes(self, event: Event, cluster: Cluster) -> Hint:
        """Only pods that now fit on that node, or would by preemption."""
        node = cluster.find_node(event.node_name)
        if node is None or (
            isinstance(event.old, Pod) and isinstance(event.new, Pod) and event.old.requests == event.new.requests
        ):
            return False
        placed, nominees = cluster.pods_on(node.name), cluster.nominees_on(node.name)

        @cache
        def room(priority: int, preempting: bool, nominee: str) -> Mapping[str, int]:
            left = dict(node.allocatable)
            for holder in (
                *(other for other in placed if not preempting or other.priority >= priority),
                *(other for other in nominees if other.priority >= priority and other.uid != nominee),
            ):
                for resource, amount in holder.requests.amounts.items():
                    left[resource] = left.get(resource, 0) - amount
            return left

        def fits(pod: Pod) -> bool:
            nominated = cluster.nominated_node(pod)
            left = room(pod.priority, pod.may_preempt and not nominated, pod.uid if nominated == node.name else "")
            for resource, amount in self._checked(pod).items():
                if amount > left.get(resource, 0) and (
                    node.allocatable.get(resource) or not self.is_served(resource, cluster)
                ):
                    return False
            return True

        return fits


def _shortage(resource: str, amount: int, free: Numbers, short: Mask, cluster: Cluster) -> Rejection:
    allocatable = cluster.allocatable(resource)

    def detail(row: int) -> str:
        total = int(allocatable[row])
        if resource == "pods":
            return f"is at its limit of {total} pods"
        if not total:
            return f"has no {resource}"
        missing, left, whole = format_amounts(resource, amount - int(free[row]), max(int(free[row]), 0), total)
        return f"is {missing} {resource} short ({left} of {whole} free)"

    def blockers() -> Blockers:
        excess = float(amount) - free.astype(np.float64)
        return Blockers(None, excess, weights=lambda slots: cluster.placed.requests(resource).take(slots), exact=True)

    if resource == "pods":
        return Rejection(short, "Too many pods", detail=detail, blockers=blockers)
    return Rejection(
        short, f"Insufficient {resource}", resolvable=allocatable >= amount, detail=detail, blockers=blockers
    )
