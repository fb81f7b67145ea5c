"""Arithmetic that the resource scores share."""

from collections.abc import Mapping

import numpy as np

from scheduler.framework import Numbers

_ALWAYS_SCORED = ("cpu", "memory", "ephemeral-storage")
# Below this, a hundred times an amount is exact as a float, and so the floor of a quotient is too.
_EXACT_AS_FLOAT = 2**53 // 100
_INT64_SAFE = 2**61


def is_scored(resource: str, requests: Mapping[str, int]) -> bool:
    """A device or huge page size counts only for the pods that ask for it."""
    return resource in _ALWAYS_SCORED or (resource != "pods" and resource in requests)


def plus(amounts: Numbers, amount: int) -> Numbers:
    return (amounts if amount < _INT64_SAFE else amounts.astype(object)) + amount


def percent(part: Numbers, whole: Numbers) -> Numbers:
    """100 * part // whole, for 0 <= part <= whole. It is 0 where `whole` is."""
    whole = np.maximum(whole, 1)
    if whole.max() < _EXACT_AS_FLOAT:
        floors: Numbers = np.floor(part.astype(np.float64) * 100 / whole.astype(np.float64))
        return floors
    return np.array(part.astype(object) * 100 // whole.astype(object), dtype=np.float64)
