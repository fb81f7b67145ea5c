"""Arithmetic that the resource scores share."""

from collections.abc import Callable, Hashable, Mapping

import numpy as np

from scheduler.framework import Cluster, Index, Indexes, Mask, Node, Numbers, Pod

_ALWAYS_SCORED = ("cpu", "memory", "ephemeral-storage")
# Below this, a hundred times an amount is exact as a float, and so the floor of a quotient is too.
_EXACT_AS_FLOAT = 2**53 // 100
_INT64_SAFE = 2**61
_MOST_KEPT = 8

Rows = Indexes | slice


class KeptScores(Index):
    """Every node's score for the last few kinds of pod. Between two alike pods, usually only one node has changed."""

    counts_nominees = False

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._scores: dict[Hashable, Numbers] = {}
        self._stale: dict[Hashable, set[int]] = {}

    def of(self, key: Hashable, compute: Callable[[Rows], Numbers]) -> Numbers:
        """`compute` may read only the key, and what each of the given rows has allocatable and requested."""
        scores, stale = self._scores.pop(key, None), self._stale.pop(key, None)
        if scores is None or len(scores) != len(self.cluster.nodes):
            scores = compute(slice(None))
        elif stale:
            rows = np.fromiter(stale, np.intp)
            scores[rows] = compute(rows)
        self._scores[key], self._stale[key] = scores, set()
        if len(self._scores) > _MOST_KEPT:
            oldest = next(iter(self._scores))
            del self._scores[oldest], self._stale[oldest]
        return scores

    def pod_added(self, pod: Pod, row: int) -> None:
        for stale in self._stale.values():
            stale.add(row)

    pod_removed = pod_added

    def pod_changed(self, old: Pod, new: Pod, row: int) -> None:
        """Its requests are the same."""

    def node_changed(self, old: Node | None, new: Node | None, row: int) -> None:
        for stale in self._stale.values():
            stale.add(row)


def is_scored(resource: str, requests: Mapping[str, int]) -> bool:
    """A device or huge page size counts only for the pods that ask for it."""
    return resource in _ALWAYS_SCORED or (resource != "pods" and resource in requests)


def offered(resource: str, cluster: Cluster, rows: Rows) -> Mask | bool:
    """Which of the rows have any, or True if all nodes do."""
    nodes = cluster.capacity(resource).offered
    return nodes if isinstance(nodes, bool) else nodes[rows]


def plus(amounts: Numbers, amount: int) -> Numbers:
    return (amounts if amount < _INT64_SAFE else amounts.astype(object)) + amount


def percent(part: Numbers, resource: str, cluster: Cluster, rows: Rows) -> Numbers:
    """100 * part // allocatable for each row, where 0 <= part <= allocatable. It is 0 on a node that has none."""
    capacity = cluster.capacity(resource)
    if capacity.largest >= _EXACT_AS_FLOAT:
        whole = np.maximum(capacity.amounts[rows], 1).astype(object)
        return np.array(part.astype(object) * 100 // whole, dtype=np.float64)
    floors: Numbers = np.floor(part.astype(np.float64) * 100 / capacity.divisor[rows])
    return floors
