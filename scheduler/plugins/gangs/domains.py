"""Which topology domains to try a gang in."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from scheduler.framework import Area, Cluster, Mask, Numbers, Pod


def free_room(resource: str, cluster: Cluster, *, without: Mask | None = None) -> Numbers:
    """What each node has free, or would have without the pods in some slots."""
    free = (cluster.allocatable(resource) - cluster.requested(resource)).astype(np.float64)
    if without is not None and without.any():
        placed = cluster.placed
        free += np.bincount(placed.row[without], placed.requests(resource)[without].astype(np.float64), len(free))
    room: Numbers = np.maximum(free, 0) * cluster.nodes
    return room


def areas(
    key: str, placed: Sequence[Pod], cluster: Cluster, members: Sequence[Pod], *, only: Mask | None = None
) -> Iterator[Area]:
    """The domain that already holds members, or else all domains: those that seem to fit first, tightest first.

    `only` marks, by domain, those that a gang with no member placed may start in.
    """
    if not key:
        yield Area("", cluster.nodes)
        return
    topology = cluster.topology(key)
    domains = topology.domains
    anchors = placed or [member.on(node) for member in members if (node := cluster.nominated_node(member))]
    # Sorted, so that a gang that is already split evenly keeps to one of its domains.
    taken = Counter(int(domains[cluster.row(name)]) for name in sorted(pod.node_name for pod in anchors))
    home = max(filter(None, taken), key=taken.__getitem__, default=0)

    need: dict[str, float] = {}
    for member in members:
        for resource, amount in member.requests.amounts.items():
            need[resource] = need.get(resource, 0) + amount
    # How many times over each domain could hold the members, by its scarcest resource.
    copies = np.min([topology.per_domain(free_room(r, cluster)) / n for r, n in need.items()], axis=0)
    order = np.lexsort((np.where(copies >= 1, copies, -copies), copies < 1))
    others = [] if placed and home else order[topology.per_domain(cluster.nodes)[order] > 0].tolist()
    for domain in dict.fromkeys([home, *others]):
        if domain and (only is None or only[domain]):
            nodes = domains == domain
            yield Area(topology.describe(int(nodes.argmax())), nodes)
    if not home and not others:
        yield Area(f"a domain of {key}", topology.labelled)
