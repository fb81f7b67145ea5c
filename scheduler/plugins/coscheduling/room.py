"""Whether the nodes that a gang can use have its minResources free, beside what is promised to other gangs."""

import heapq
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from scheduler.framework import (
    SKIP,
    Cluster,
    FilterPlugin,
    Hold,
    Mask,
    Narrowed,
    Numbers,
    Plugin,
    Pod,
    PodGroup,
    Refusal,
    format_amounts,
)
from scheduler.plugins.coscheduling.members import LabelledMembers, topology_key
from scheduler.plugins.coscheduling.promises import Promise, min_resources, to_nominees
from scheduler.plugins.gangs.domains import free_room
from scheduler.plugins.gangs.guarantees import could_reclaim, preemptible
from scheduler.plugins.gangs.members import GangState
from scheduler.plugins.node_affinity import NodeAffinity
from scheduler.plugins.node_resources_fit import NodeResourcesFit
from scheduler.plugins.node_unschedulable import NodeUnschedulable
from scheduler.plugins.taint_toleration import TaintToleration

# Members with more different rules about nodes than this are taken to be able to use any node that is not cordoned.
_MOST_RULES = 32


class Room(NamedTuple):
    shortage: str = ""
    domains: Mask | None = None
    """For a gang with a topology key: by domain, whether it has enough."""


class RoomCheck:
    """The check for one profile. Its answer is kept until the cluster changes, since every member asks for it."""

    def __init__(self, plugins: Sequence[Plugin] = ()) -> None:
        self._fit = next((each for each in plugins if isinstance(each, NodeResourcesFit)), None)
        self._node_rules: list[FilterPlugin[Any]] = [
            each for each in plugins if isinstance(each, NodeUnschedulable | TaintToleration | NodeAffinity)
        ]
        self._answers: WeakKeyDictionary[GangState[PodGroup], tuple[object, Room]] = WeakKeyDictionary()
        self._asking_holds = False

    def check(self, gang: GangState[PodGroup], group: PodGroup, pod: Pod, cluster: Cluster) -> Room:
        """For a gang that has not started."""
        index = cluster.index(LabelledMembers)
        if self._asking_holds or not (group.spec.min_resources or index.promises.open):
            return Room()
        outsider = None if pod.uid in gang.waiting else pod
        members = len(gang.waiting), len(gang.waiting_alike), outsider
        version = index.room_changes, index.promises.version, group, members, list(cluster.holds), cluster.nominees()
        known = self._answers.get(gang)
        if known is None or known[0] != version:
            known = self._answers[gang] = version, self._compute(gang, group, pod, index)
        return known[1]

    def _compute(self, gang: GangState[PodGroup], group: PodGroup, pod: Pod, index: LabelledMembers) -> Room:
        cluster, samples, named = index.cluster, gang.samples(pod), min_resources(group)
        first = max(samples, key=lambda each: (each.priority, each.may_preempt))
        unit = list({**gang.waiting, pod.uid: pod}.values())
        nominees = [each for each in cluster.nominees() if each.priority >= first.priority]
        nominees = [each for each in nominees if index.find(each) is not gang]
        promises = [
            each
            for each in (*index.promises.open.values(), *to_nominees(nominees, index))
            if each.member.priority >= first.priority and not could_reclaim(unit, [each.member], cluster)
        ]
        holds, evictable = self._holds_against(first, cluster), preemptible(unit, first, cluster)
        coming = [*nominees, *(held for hold in holds for held in hold.pods)]
        key, usable = topology_key(group), self._usable(samples, cluster)

        def totals(free: Numbers) -> Numbers:
            return np.rint(cluster.topology(key).per_domain(free) if key else free.sum(keepdims=True))

        enough: Mask | None = None
        for resource in dict.fromkeys([*named, *(name for each in promises for name in each.amounts)]):
            if self._fit and (self._fit.ignores(resource) or self._fit.is_served(resource, cluster)):
                continue
            amount = named[resource] if resource in named else _least_request(gang, resource)
            if not amount:
                continue
            nodes = usable if _is_requested(resource, gang, pod) else _open_nodes(cluster)
            free = free_room(resource, cluster, without=evictable)
            for each in coming:
                row = cluster.row(each.node_name)
                free[row] = max(free[row] - each.requests.amounts.get(resource, 0), 0)
            whole = totals(free * nodes)
            # Where the members themselves do not fit, the search gives the better message.
            if resource not in named and whole.max() < amount:
                continue
            for promise in promises:
                if resource in promise.amounts:
                    free = _after(promise.amounts[resource], free, self._promised(promise, resource, cluster), nodes)
            left = totals(free * nodes)
            if enough is not None:
                left, whole = left * enough, whole * enough
            enough = left >= amount
            if not enough.any():
                best = int(left.argmax())
                if promised := int(whole.max() - left.max()):
                    index.promises.blocked.add(gang.key)
                message = _shortage(group, resource, amount, int(left[best]), promised)
                near = (hold for hold in holds if any(_takes(held, resource, nodes, cluster) for held in hold.pods))
                return Room(". ".join([message, *(hold.description for hold in islice(near, 1))]))
        return Room(domains=enough if key else None)

    def _holds_against(self, pod: Pod, cluster: Cluster) -> list[Hold]:
        """To say whether it applies, a hold may ask about the pod's gang, which must not start this check again."""
        self._asking_holds = True
        try:
            return [hold for hold in cluster.holds if hold.applies_to(pod)]
        finally:
            self._asking_holds = False

    def _usable(self, pods: Sequence[Pod], cluster: Cluster) -> Mask:
        """The nodes whose labels and taints admit any of these pods."""
        if len(pods) > _MOST_RULES:
            return _open_nodes(cluster)
        usable: Mask = np.logical_or.reduce([self._admitting(pod, cluster) for pod in pods])
        return usable

    def _admitting(self, pod: Pod, cluster: Cluster) -> Mask:
        nodes = cluster.nodes
        for plugin in self._node_rules:
            state = plugin.pre_filter(pod, cluster)
            if isinstance(state, Refusal):
                return np.zeros_like(nodes)
            if state is not SKIP:
                for rejection in plugin.filter(state.state if isinstance(state, Narrowed) else state, cluster, nodes):
                    nodes = nodes & ~rejection.nodes
        return nodes

    def _promised(self, promise: Promise, resource: str, cluster: Cluster) -> Mask:
        """The nodes that the promised amount will be taken from."""
        member = promise.member
        nodes = self._admitting(member, cluster) if resource in member.requests.amounts else _open_nodes(cluster)
        if (key := topology_key(promise.group)) and cluster.find_node(member.node_name):
            domains = cluster.topology(key).domains
            nodes = nodes & (domains == domains[cluster.row(member.node_name)])
        return nodes


def _open_nodes(cluster: Cluster) -> Mask:
    """What no member requests is for members that do not exist yet, such as executors, whose rules are unknown."""
    return cluster.nodes & ~cluster.cordoned()


def _takes(pod: Pod, resource: str, nodes: Mask, cluster: Cluster) -> bool:
    return resource in pod.requests.amounts and bool(nodes[cluster.row(pod.node_name)])


def _is_requested(resource: str, gang: GangState[PodGroup], pod: Pod) -> bool:
    return resource in pod.requests.amounts or any(resource in each.requests.amounts for each in gang.waiting.values())


def _least_request(gang: GangState[PodGroup], resource: str) -> int:
    return sum(heapq.nsmallest(gang.minimum, (pod.requests.amounts.get(resource, 0) for pod in gang.waiting.values())))


def _after(amount: float, free: Numbers, promised: Mask, wanted: Mask) -> Numbers:
    """The free room once a promise is kept. It takes from the `wanted` nodes only what the others lack."""
    for nodes in (promised & ~wanted, promised & wanted):
        if (there := float(free[nodes].sum())) and amount > 0:
            free = np.where(nodes, free * (1 - min(amount / there, 1)), free)
            amount -= there
    return free


def _shortage(group: PodGroup, resource: str, amount: int, free: int, promised: int) -> str:
    source = " (minResources)" if resource in group.spec.min_resources else ""
    where = f"the best domain of {key}" if (key := topology_key(group)) else "the cluster"
    needed, left, others = format_amounts(resource, amount, free, promised)
    message = f"gang {group.name} needs {needed} {resource}{source}, and {where} has "
    message += f"{left} free on the nodes that it can use"
    return f"{message}; {others} more is promised to other gangs" if promised else message
