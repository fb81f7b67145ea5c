from functools import cached_property

import numpy as np

from scheduler.framework import MAX_SCORE, Cluster, Indexes, Numbers, PluginArgs, Pod, ScorePlugin
from scheduler.plugins.api_args import WeightedResource, weights_of


class BestFit(ScorePlugin[Pod]):
    """Prefers the node that has least left over once the pod is on it, which keeps large nodes whole for large pods.

    What is left counts as a share of the largest node's. MostAllocated compares a node with itself, so it takes a
    half-used node with eight GPUs before an unused one with two.
    """

    class Args(PluginArgs):
        resources: list[WeightedResource] = []

    args: Args

    @cached_property
    def _weights(self) -> list[tuple[str, int]]:
        return weights_of(self.args.resources)

    def score(self, pod: Pod, cluster: Cluster, rows: Indexes) -> Numbers:
        left_over = np.zeros(len(rows))
        for resource, weight in self._weights:
            capacity = cluster.capacity(resource)
            free = (capacity.amounts.take(rows) - cluster.requested(resource).take(rows)).astype(np.float64)
            left = (free - float(pod.requests.amounts.get(resource, 0))) / float(capacity.largest or 1)
            left_over += weight * left.clip(0, 1)
        return MAX_SCORE * (1 - left_over / sum(weight for _, weight in self._weights))
