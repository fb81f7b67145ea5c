"""Arithmetic that the resource scores share."""

from collections.abc import Mapping

import numpy as np

from scheduler.framework import Cluster, Numbers

_ALWAYS_SCORED = ("cpu", "memory", "ephemeral-storage")
# Below this, a hundred times an amount is exact as a float, and so the floor of a quotient is too.
_EXACT_AS_FLOAT = 2**53 // 100
_INT64_SAFE = 2**61


def is_scored(resource: str, requests: Mapping[str, int]) -> bool:
    """A device or huge page size counts only for the pods that ask for it."""
    return resource in _ALWAYS_SCORED or (resource != "pods" and resource in requests)


def plus(amounts: Numbers, amount: int) -> Numbers:
    return (amounts if amount < _INT64_SAFE else amounts.astype(object)) + amount


def percent(part: Numbers, resource: str, cluster: Cluster) -> Numbers:
    """100 * part // allocatable for each node, where 0 <= part <= allocatable. It is 0 on a node that has none."""
    capacity = cluster.capacity(resource)
    if capacity.largest >= _EXACT_AS_FLOAT:
        return np.array(part.astype(object) * 100 // np.maximum(capacity.amounts, 1).astype(object), dtype=np.float64)
    floors: Numbers = np.floor(part.astype(np.float64) * 100 / capacity.divisor)
    return floors
