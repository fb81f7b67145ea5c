"""The rejection that several filters share: a node fails while certain pods are on it or near it."""

from collections.abc import Sequence

import numpy as np

from scheduler.framework import Blockers, Pod, PodSet, Rejection, Topology

_NAMED = 3


def names(pods: Sequence[Pod]) -> str:
    more = f" and {len(pods) - _NAMED} more" if len(pods) > _NAMED else ""
    return ", ".join(sorted(map(str, pods))[:_NAMED]) + more


def kept_off_by(pods: PodSet, reason: str, *, what: str, topology: Topology | None = None) -> Rejection:
    """Rejects the nodes that hold any of the pods, or with a topology, all nodes in a domain that does."""
    counts = topology.around(pods.per_node()) if topology else pods.per_node()
    domains = topology.domains if topology else None
    named: dict[int, str] = {}

    def detail(row: int) -> str:
        if topology:
            if (domain := int(topology.domains[row])) not in named:
                named[domain] = names(pods.on(topology.domains == domain))
            return f"{what} {named[domain]} in {topology.describe(row)}"
        return f"{what} {names(pods.on(np.arange(len(counts)) == row))}"

    return Rejection(
        counts > 0, reason, detail=detail, blockers=lambda: Blockers(pods, counts, domains=domains, exact=True)
    )
