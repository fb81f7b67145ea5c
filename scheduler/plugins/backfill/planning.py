"""Chooses the room that a waiting unit holds: arithmetic proposes nodes, and the real scheduling cycle confirms."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from scheduler.framework import Cluster, Gang, Mask, Pod, Waiting
from scheduler.plugins.backfill.ending import Ends, ends, gone_by
from scheduler.plugins.backfill.ranking import Layout, Members, Ranking

_AREAS_TRIED = 3
# When requests are not all that is in the way, whole nodes are drained in a trial: this many for each member.
_NODES_PER_MEMBER = (1, 4, 16)
_MOST_PODS_DRAINED = 2000


class Plan(NamedTuple):
    owner: str
    """The unit, as messages name it."""
    pods: list[Pod]
    """Each on its node."""
    staying: frozenset[str]
    """The UIDs of the gang's placed members, which it never waits for."""
    whole_nodes: bool
    """A rule other than requests, such as a host port, is in the way, so it is not known which pods it waits for."""


class NoPlan(Enum):
    FITS_NOW = auto()
    WOULD_NOT_FIT = auto()


def plan(waiting: Waiting, unit: Sequence[Pod], *, beside: Sequence[Pod]) -> Plan | NoPlan:
    """Where the unit would go if running pods ended. `beside` is what other units hold."""
    cluster = waiting.cluster
    gang = waiting.gang_of(unit[0])
    if gang and len(gang.placed) + len(unit) < gang.min_members:
        return NoPlan.WOULD_NOT_FIT
    members = must_start(waiting, unit)
    layouts = _layouts(waiting, members, gang, beside)
    owner = f"gang {unit[0].namespace}/{gang.name}" if gang else f"pod {unit[0]}"
    staying = frozenset(pod.uid for pod in gang.placed) if gang else frozenset()

    for layout in layouts:
        blocking = [pod for pods in by_node(layout.pods).values() for pod in to_drain(cluster, pods, staying)]
        if pods := waiting.place(members, without=blocking, beside=beside):
            return Plan(owner, pods, staying, whole_nodes=False) if blocking else NoPlan.FITS_NOW
    for factor in _NODES_PER_MEMBER:
        for layout in layouts:
            anywhere = [unit[0].on(cluster.node(row).name) for row in layout.others[: factor * len(members)]]
            blocking = _on_nodes(cluster, [*layout.pods, *anywhere], staying)
            if len(blocking) <= _MOST_PODS_DRAINED and (
                pods := waiting.place(members, without=blocking, beside=beside)
            ):
                fits_now = waiting.place(members, beside=beside)
                return NoPlan.FITS_NOW if fits_now else Plan(owner, pods, staying, whole_nodes=True)
    return NoPlan.WOULD_NOT_FIT


def must_start(waiting: Waiting, unit: Sequence[Pod]) -> list[Pod]:
    """The members that must start together, which are a gang's smallest."""
    if len(unit) == 1:
        return list(unit)
    gang, members = waiting.gang_of(unit[0]), sorted(unit, key=lambda pod: (_size(pod, waiting.cluster), pod.name))
    return members[: max(gang.min_members - len(gang.placed), 1)] if gang else members


def _layouts(waiting: Waiting, members: Sequence[Pod], gang: Gang | None, beside: Sequence[Pod]) -> list[Layout]:
    """The best few layouts, each in another of the gang's areas."""
    cluster = waiting.cluster
    alike: dict[Hashable, list[Pod]] = {}
    for pod in reversed(members):
        alike.setdefault((pod.requests, pod.node_selector, pod.node_affinity, pod.tolerations), []).append(pod)
    open_nodes = cluster.nodes & ~cluster.named(by_node(beside))
    groups = [Members(pods, open_nodes & possible_nodes(waiting, pods[0], len(members) > 1)) for pods in alike.values()]
    if not all(group.nodes.any() for group in groups):
        return []
    ranking = Ranking(cluster, groups, staying=gang.placed if gang else (), coming=cluster.nominees())
    areas = [area.nodes for area in gang.areas(members)] if gang else [cluster.nodes]
    layouts = sorted(filter(None, map(ranking.layout, areas)), key=lambda each: (each.cost, each.pods[0].node_name))
    return layouts[:_AREAS_TRIED]


def _size(pod: Pod, cluster: Cluster) -> float:
    return max(amount / (cluster.capacity(name).largest or 1) for name, amount in pod.requests.amounts.items())


def possible_nodes(waiting: Waiting, pod: Pod, has_peers: bool) -> Mask:
    """The nodes whose every failure the end of some pods might cure. A member's affinity may be to another member."""
    findings = (each for each in waiting.findings(pod) if not (has_peers and each.plugin == "InterPodAffinity"))
    nodes = waiting.cluster.nodes
    for finding in findings:
        nodes = nodes & ~finding.unresolvable
    return nodes


def by_node(pods: Iterable[Pod]) -> dict[str, list[Pod]]:
    found: dict[str, list[Pod]] = {}
    for pod in pods:
        found.setdefault(pod.node_name, []).append(pod)
    return found


def may_end(cluster: Cluster, node_name: str, staying: Collection[str]) -> list[Pod]:
    return [pod for pod in cluster.pods_on(node_name) if ends(pod) < Ends.NEVER and pod.uid not in staying]


def _on_nodes(cluster: Cluster, layout: Iterable[Pod], staying: Collection[str]) -> list[Pod]:
    return [pod for node_name in by_node(layout) for pod in may_end(cluster, node_name, staying)]


def to_drain(cluster: Cluster, members: Sequence[Pod], staying: Collection[str]) -> list[Pod]:
    """The pods that must end before the requests of these members fit on their node. Those that end first are taken."""
    name, now = members[0].node_name, cluster.now()
    allocatable = cluster.node(cluster.row(name)).allocatable
    wanted = {resource for pod in members for resource in pod.requests.amounts if allocatable.get(resource)}
    short: Counter[str] = Counter({resource: -allocatable[resource] for resource in wanted})
    for pod in (*members, *cluster.pods_on(name), *cluster.nominees_on(name)):
        short.update(pod.requests.amounts)
    candidates = sorted(may_end(cluster, name, staying), key=lambda pod: (gone_by(pod, now), ends(pod), pod.name))
    for pod in candidates:
        short.subtract(pod.requests.amounts)
    awaited = []
    for pod in reversed(candidates):
        if any(resource in wanted and short[resource] + n > 0 for resource, n in pod.requests.amounts.items()):
            awaited.append(pod)
        else:
            short.update(pod.requests.amounts)
    return awaited
