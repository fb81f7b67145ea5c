import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from pydantic import Field

from scheduler.framework import (
    Area,
    Change,
    Cluster,
    Event,
    Gang,
    GangPlugin,
    Hint,
    Numbers,
    PluginArgs,
    Pod,
    PodGroup,
    QueueSortPlugin,
    Refusal,
)
from scheduler.model.groups import POD_GROUP_LABEL
from scheduler.model.quantity import format_amount, parse_amounts

TOPOLOGY_ANNOTATION = "berth/topology-key"


class Coscheduling(GangPlugin, QueueSortPlugin):
    """Places the pods of a PodGroup together or not at all."""

    class Args(PluginArgs):
        # A gang is placed in one step and never waits in Permit, so these are accepted and unused.
        permit_waiting_time_seconds: int = Field(default=60, ge=0)
        pod_group_backoff_seconds: int = Field(default=0, ge=0)
        pod_group_reject_percentage: int = Field(default=10, ge=0, le=100)

    watches = (PodGroup,)
    wakes_on = (
        Change.POD_GROUP
        | Change.POD_PLACED
        | Change.POD_LEFT
        | Change.POD_CHANGED
        | Change.NODE_REMOVED
        | Change.NODE_LABELS
        | Change.NODE_ALLOCATABLE
    )

    def sort_key(self, pod: Pod, queued_at: float, cluster: Cluster) -> tuple[float, ...]:
        """By priority, then age. A gang is as old as its PodGroup, so that younger pods do not starve it."""
        group = cluster.get(PodGroup, self.gang_name(pod) or "", pod.namespace)
        created = group.metadata.creation_timestamp if group else None
        return -pod.priority, created.timestamp() if created else queued_at

    def gang_name(self, pod: Pod) -> str | None:
        return pod.labels.get(POD_GROUP_LABEL) or None

    def gang(self, pod: Pod, cluster: Cluster) -> Gang | Refusal:
        name = pod.labels[POD_GROUP_LABEL]
        group = cluster.get(PodGroup, name, pod.namespace)
        if group is None:
            return Refusal(f'podgroup.scheduling.x-k8s.io "{name}" not found')
        placed = cluster.placed.members(group)
        if not placed and (shortage := _shortage(group, pod, cluster)):
            return Refusal(shortage)
        areas = partial(_areas, group.metadata.annotations.get(TOPOLOGY_ANNOTATION, ""), placed, cluster)
        return Gang(name=name, min_members=group.spec.min_member, placed=placed, areas=areas)

    def wakes(self, event: Event, cluster: Cluster) -> Hint:
        subject = event.subject
        if isinstance(subject, PodGroup):
            name: str | None = subject.name
        elif isinstance(subject, Pod) and event.change is Change.POD_PLACED:
            name = self.gang_name(subject)
        else:
            return True
        return name is not None and (lambda pod: (pod.namespace, self.gang_name(pod)) == (subject.namespace, name))


def _shortage(group: PodGroup, pod: Pod, cluster: Cluster) -> str | None:
    """Whether the cluster lacks the group's minResources, counting what preemption could free."""
    for resource, amount in parse_amounts(group.spec.min_resources).items():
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


def _areas(key: str, placed: list[Pod], cluster: Cluster, members: Sequence[Pod]) -> Iterator[Area]:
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
