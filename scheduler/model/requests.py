"""What a pod asks of a node, worked out from its containers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from scheduler.model.meta import FrozenMap
from scheduler.model.quantity import NANO, in_units

Amounts = FrozenMap[str, int]

# What scoring assumes of a container that states no request, in billionths.
_SCORING_DEFAULTS = {"cpu": NANO // 10, "memory": 200 * 2**20 * NANO}
_NOTHING: Amounts = FrozenMap()


class Requests(NamedTuple):
    """Millicores for cpu, whole units for the rest. Zeroes are left out."""

    amounts: Amounts
    """What the pod takes from its node, including one of `pods`."""
    scored_placed: Amounts
    """The cpu and memory that NodeResourcesFit's score counts for the pod once it is on a node."""
    scored_incoming: Amounts
    """What that score counts while placing the pod. Like kube-scheduler, it leaves pod-level requests out."""


class ContainerRequests(NamedTuple):
    nanos: Mapping[str, int]
    init: bool = False
    sidecar: bool = False


def total_requests(
    containers: Sequence[ContainerRequests],
    *,
    pod_level: Mapping[str, int],
    overhead: Mapping[str, int],
    held: Mapping[str, int] = _NOTHING,
) -> Requests:
    """Takes billionths, so that rounding happens once, on the total. The pod takes no less than is `held`."""
    pod_level, held = _for_whole_pod(pod_level), _for_whole_pod(held)
    real = _add(largest({**_peak(containers, {}), **pod_level}, held), overhead)
    defaulted = _add(largest(_peak(containers, _SCORING_DEFAULTS), held), overhead)
    placed = {r: real[r] if pod_level and r in real else defaulted.get(r, 0) for r in _SCORING_DEFAULTS}
    return Requests(_rounded({"pods": NANO, **real}), _rounded(placed), _rounded(defaulted))


def _for_whole_pod(amounts: Mapping[str, int]) -> dict[str, int]:
    return {r: n for r, n in amounts.items() if r in ("cpu", "memory") or r.startswith("hugepages-")}


def _peak(containers: Sequence[ContainerRequests], defaults: Mapping[str, int]) -> dict[str, int]:
    """The most that runs at once. Init containers come first, in their order."""
    running: dict[str, int] = {}
    peak: dict[str, int] = {}
    for container in containers:
        for resource, amount in {**defaults, **container.nanos}.items():
            with_it = running.get(resource, 0) + amount
            peak[resource] = max(with_it, peak.get(resource, with_it))
            if container.sidecar or not container.init:
                running[resource] = with_it
    return peak


def largest(*lists: Mapping[str, int]) -> dict[str, int]:
    result: dict[str, int] = {}
    for amounts in lists:
        for resource, amount in amounts.items():
            result[resource] = max(amount, result.get(resource, amount))
    return result


def _add(first: Mapping[str, int], second: Mapping[str, int]) -> dict[str, int]:
    return {**first, **{resource: first.get(resource, 0) + amount for resource, amount in second.items()}}


def _rounded(amounts: Mapping[str, int]) -> Amounts:
    return FrozenMap({resource: in_units(resource, amount) for resource, amount in amounts.items() if amount > 0})


def is_extended(resource: str) -> bool:
    """Whether a resource belongs to a device plugin or an operator, not to Kubernetes itself."""
    return "/" in resource and "kubernetes.io/" not in resource and not resource.startswith("requests.")
