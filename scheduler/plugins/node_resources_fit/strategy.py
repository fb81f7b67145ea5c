"""The three ways to score a node by how full the pod would leave it."""

from collections.abc import Mapping
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from scheduler.framework import Cluster, Numbers, PluginArgs
from scheduler.plugins.api_args import UtilizationShape, WeightedResource, weights_of
from scheduler.plugins.utilization import Rows, is_scored, offered, percent, plus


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

    def score(self, requests: Mapping[str, int], cluster: Cluster, rows: Rows) -> Numbers:
        """The weighted mean over the resources that each node has."""
        ratio = self.requested_to_capacity_ratio if self.type == "RequestedToCapacityRatio" else None
        total = np.zeros(len(cluster.nodes[rows]))
        weights: Numbers | float = 0.0
        for resource, weight in self._weights:
            if not is_scored(resource, requests):
                continue
            allocatable, counted = cluster.allocatable(resource)[rows], offered(resource, cluster, rows)
            requested = cluster.scored_requests if resource in ("cpu", "memory") else cluster.requested
            used = np.minimum(plus(requested(resource)[rows], requests.get(resource, 0)), allocatable)
            scores = percent(allocatable - used if self.type == "LeastAllocated" else used, resource, cluster, rows)
            if ratio:
                scores = ratio.by_utilization.take(scores.astype(np.intp)) * counted
                counted = scores > 0
            total += scores if weight == 1 else scores * weight
            weights = weights + counted * float(weight)
        total /= np.maximum(weights, 1.0)
        return np.floor(total + 0.5 if ratio else total)
