"""The three ways to score a node by how full the pod would leave it."""

from functools import cached_property
from itertools import pairwise
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from scheduler.framework import Cluster, Indexes, Numbers, PluginArgs, Pod
from scheduler.plugins.api_args import UtilizationShape, WeightedResource, weights_of
from scheduler.plugins.utilization import is_scored, percent, plus


class _Ratio(PluginArgs):
    shape: Annotated[UtilizationShape, Field(min_length=1)]

    @cached_property
    def by_utilization(self) -> Numbers:
        scores = np.full(101, 10.0 * self.shape[0].score)
        for left, right in pairwise(self.shape):
            width = right.utilization - left.utilization
            steps = np.minimum(np.arange(101 - left.utilization), width)
            scores[left.utilization :] = 10 * left.score + np.trunc(10 * (right.score - left.score) * steps / width)
        return scores


class ScoringStrategy(PluginArgs):
    type: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"]
    resources: list[WeightedResource] = []
    requested_to_capacity_ratio: _Ratio | None = None

    @model_validator(mode="after")
    def _has_its_shape(self) -> Self:
        if self.type == "RequestedToCapacityRatio" and self.requested_to_capacity_ratio is None:
            raise ValueError("RequestedToCapacityRatio needs requestedToCapacityRatio.shape")
        return self

    @cached_property
    def _weights(self) -> list[tuple[str, int]]:
        return weights_of(self.resources)

    def score(self, pod: Pod, cluster: Cluster, rows: Indexes) -> Numbers:
        """The weighted mean over the resources that each node has."""
        requests = pod.requests.scored_incoming
        ratio = self.requested_to_capacity_ratio if self.type == "RequestedToCapacityRatio" else None
        total = np.zeros(len(cluster.nodes))
        weights: Numbers | float = 0.0
        for resource, weight in self._weights:
            if not is_scored(resource, requests):
                continue
            allocatable, _, counted, _ = cluster.capacity(resource)
            requested = cluster.scored_requests if resource in ("cpu", "memory") else cluster.requested
            used = np.minimum(plus(requested(resource), requests.get(resource, 0)), allocatable)
            scores = percent(allocatable - used if self.type == "LeastAllocated" else used, resource, cluster)
            if ratio:
                scores = ratio.by_utilization.take(scores.astype(np.intp)) * counted
                counted = scores > 0
            total += scores if weight == 1 else scores * weight
            weights = weights + counted * float(weight)
        total /= np.maximum(weights, 1.0)
        return np.floor((total + 0.5 if ratio else total).take(rows))
