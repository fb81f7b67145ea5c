"""Computes the status of a new PodDisruptionBudget, as the disruption controller would."""

import re
from collections.abc import Iterable

import msgspec

from scheduler.model.groups import DisruptionBudget
from scheduler.offline.manifests.manifest import Manifest


def fill_status(budget: Manifest, pods: Iterable[Manifest]) -> None:
    """`pods` are those of the budget's namespace. A pod that is on a node counts as healthy."""
    selector = msgspec.convert(budget.body, DisruptionBudget).selector
    covered = [pod for pod in pods if selector.matches(pod.labels)]
    healthy = sum(1 for pod in covered if pod.spec.get("nodeName") and "deletionTimestamp" not in pod.metadata)
    if "maxUnavailable" in budget.spec:
        needed = max(len(covered) - _pods(budget, "maxUnavailable", len(covered)), 0)
    else:
        needed = _pods(budget, "minAvailable", len(covered))
    budget.body["status"] = {"disruptionsAllowed": max(healthy - needed, 0)}


def _pods(budget: Manifest, field: str, total: int) -> int:
    value = budget.spec.get(field, 0)
    if type(value) is int and value >= 0:
        return value
    if not re.fullmatch(r"[0-9]{1,3}%", str(value)):
        raise budget.error(("spec", field), "expected a number of pods or a percentage such as 25%")
    return -(-int(value[:-1]) * total // 100)
