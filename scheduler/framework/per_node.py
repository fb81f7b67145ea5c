"""The simple form of a filter and a score: one Python call for each node, so far slower on a large cluster."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from scheduler.cache.columns import Indexes, Mask, Numbers
from scheduler.framework.cluster import Cluster
from scheduler.framework.plugin import FilterPlugin, ScorePlugin
from scheduler.framework.results import Rejection
from scheduler.model.node import Node
from scheduler.model.pod import Pod


class NodeFilter(FilterPlugin[Pod]):
    @abstractmethod
    def check(self, pod: Pod, node: Node) -> str | None:
        """Why the pod cannot run on this node, or None if it can."""

    def filter(self, pod: Pod, cluster: Cluster, nodes: Mask) -> Iterator[Rejection]:
        rows_by_reason: dict[str, list[int]] = {}
        for row in np.flatnonzero(nodes).tolist():
            if (reason := self.check(pod, cluster.node(row))) is not None:
                rows_by_reason.setdefault(reason, []).append(row)
        for reason, rows in rows_by_reason.items():
            rejected = np.zeros_like(nodes)
            rejected[rows] = True
            # `check` sees no other pod, so no eviction can change its answer.
            yield Rejection(rejected, reason, resolvable=False)


class NodeScore(ScorePlugin[Pod]):
    @abstractmethod
    def rate(self, pod: Pod, node: Node) -> float:
        """From 0 to 100."""

    def score(self, pod: Pod, cluster: Cluster, rows: Indexes) -> Numbers:
        return np.array([self.rate(pod, cluster.node(row)) for row in rows.tolist()])
