from collections.abc import Mapping
from functools import cached_property, partial

import numpy as np
from pydantic import field_validator

from scheduler.framework import MAX_SCORE, SKIP, Cluster, Indexes, Mask, Numbers, PluginArgs, Pod, ScorePlugin, Skip
from scheduler.plugins.api_args import WeightedResource, weights_of
from scheduler.plugins.utilization import KeptScores, Rows, is_scored, offered, plus


class NodeResourcesBalancedAllocation(ScorePlugin[Pod]):
    """Prefers nodes whose resources the pod would leave equally full."""

    class Args(PluginArgs):
        resources: list[WeightedResource] = []

        @field_validator("resources")
        @classmethod
        def _distinct_and_unweighted(cls, resources: list[WeightedResource]) -> list[WeightedResource]:
            if any(resource.weight > 1 for resource in resources):
                raise ValueError("every weight must be 1")
            if len({resource.name for resource in resources}) < len(resources):
                raise ValueError("a resource is listed twice")
            return resources

    args: Args
    indexes = (KeptScores,)

    @cached_property
    def _resources(self) -> list[str]:
        return [name for name, _ in weights_of(self.args.resources)]

    def pre_score(self, pod: Pod, cluster: Cluster) -> Pod | Skip:
        return pod if any(name != "pods" and name in pod.requests.amounts for name in self._resources) else SKIP

    def score(self, pod: Pod, cluster: Cluster, rows: Indexes) -> Numbers:
        amounts = pod.requests.amounts
        return cluster.index(KeptScores).of((self, amounts), partial(self._balance, amounts, cluster))[rows]

    def _balance(self, amounts: Mapping[str, int], cluster: Cluster, rows: Rows) -> Numbers:
        fractions, counted = [], []
        for resource in self._resources:
            if is_scored(resource, amounts):
                capacity, requested = cluster.capacity(resource), cluster.requested(resource)[rows]
                used = np.minimum(plus(requested, amounts.get(resource, 0)), capacity.amounts[rows])
                fractions.append(used.astype(np.float64) / capacity.divisor[rows])
                counted.append(offered(resource, cluster, rows))
        scores: Numbers = np.floor((1 - _deviation(fractions, counted)) * MAX_SCORE)
        return scores


def _deviation(fractions: list[Numbers], offered: list[Mask | bool]) -> Numbers:
    """The standard deviation over the resources that each node has, rounding as kube-scheduler's formulas do."""
    if len(fractions) == 2:
        half_gap: Numbers = np.abs(fractions[0] - fractions[1]) * (0.5 * (offered[0] & offered[1]))
        return half_gap
    values = np.array(fractions)
    counted = np.array([np.broadcast_to(each, values.shape[1]) for each in offered])
    count = np.maximum(counted.sum(axis=0), 1)
    spread = np.sqrt((counted * (values - values.sum(axis=0) / count) ** 2).sum(axis=0) / count)
    gap = values.max(axis=0) - np.where(counted, values, 1).min(axis=0)
    deviation: Numbers = np.where(count == 2, gap * 0.5, spread)
    return deviation
