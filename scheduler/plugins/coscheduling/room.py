"""Whether the cluster has a PodGroup's minResources, and which topology domains to try it in."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from scheduler.framework import Area, Cluster, Numbers, Pod, PodGroup, format_amount, parse_amount


def shortage(group: PodGroup, pod: Pod, cluster: Cluster) -> str | None:
    """Whether the cluster lacks the group's minResources, counting what preemption could free."""
    for resource, quantity in group.spec.min_resources.items():
        amount = parse_amount(resource, quantity)
        free = _room(resource, pod, cluster, preempting=pod.may_preempt).sum()
        if free < amount:
            wanted, found = format_amount(resource, amount), format_amount(resource, int(free))
            return f"gang {group.name} needs {wanted} {resource} (minResources), and the cluster has {found} free"
    return None


def _room(resource: str, pod: Pod, cluster: Cluster, *, preempting: bool) -> Numbers:
    free = (cluster.allocatable(resource) - cluster.requested(resource)).astype(np.float64)
    placed = cluster.placed
    if preempting and min(placed.priorities, default=math.inf) < pod.priority:
        lower = np.flatnonzero((placed.row >= 0) & (placed.priority < pod.priority))
        free += np.bincount(placed.row[lower], placed.requests(resource)[lower].astype(np.float64), len(free))
    room: Numbers = np.maximum(free, 0) * cluster.nodes
    return room


def areas(key: str, placed: list[Pod], cluster: Cluster, members: Sequence[Pod]) -> Iterator[Area]:
    """The domain that already holds members, or else all domains: those that seem to fit first, tightest first."""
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
    copies = np.min(
        [topology.per_domain(_room(r, members[0], cluster, preempting=False)) / n for r, n in need.items()], axis=0
    )
    order = np.lexsort((np.where(copies >= 1, copies, -copies), copies < 1))
    others = [] if placed and home else order[topology.per_domain(cluster.nodes)[order] > 0].tolist()
    for domain in dict.fromkeys([home, *others]):
        if domain:
            nodes = domains == domain
            yield Area(topology.describe(int(nodes.argmax())), nodes)
    if not home and not others:
        yield Area(f"a domain of {key}", topology.labelled)
