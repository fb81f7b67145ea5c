"""One unit's hold, from when its nodes are chosen until it is released."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from scheduler.framework import Hold, Node, Pod, Waiting, format_amount
from scheduler.plugins.backfill.ending import Endings, gone_by
from scheduler.plugins.backfill.planning import Plan, by_node, may_end, possible_nodes, to_drain
from scheduler.plugins.quotas.usage import Quotas, total_requests

_NODES_NAMED = 3
_SECONDS_BETWEEN_CHECKS = 30.0


@dataclass(slots=True)
class _HeldNode:
    row: int
    rules: Hashable
    members: list[Pod]
    changes: int = -1
    present: set[str] = field(default_factory=set)
    awaited: dict[str, float] = field(default_factory=dict)
    """By UID, when each pod that is in the way will have gone."""


def _rules(node: Node | None) -> Hashable:
    return node and (node.labels, node.taints, node.unschedulable, node.allocatable)


class Holder:
    """Follows the held nodes as they drain, and says which pods must stay out of the room."""

    def __init__(self, waiting: Waiting, unit: Sequence[Pod], plan: Plan, *, has_quotas: bool) -> None:
        self._waiting = waiting
        self._cluster = waiting.cluster
        self._has_quotas = has_quotas
        self._late: set[str] = set()
        """The pods that came to a held node after the hold began. Their leaving is no progress."""
        self.progressed_at = self._cluster.now()
        self.ahead: Sequence[Holder] = ()
        """The holders that began before it. Its hold does not apply to them."""
        self.adopt(unit, plan)

    def adopt(self, unit: Sequence[Pod], plan: Plan) -> None:
        cluster = self._cluster
        self.unit, self.plan = unit, plan
        self.uids = {pod.uid for pod in unit}
        self._shapes = {pod.uid: pod.shape for pod in unit}
        self._missing, self._checked_at = self._members_missing(), cluster.now()
        self._priority = min(pod.priority for pod in unit)
        self._nodes = {
            name: _HeldNode(cluster.row(name), _rules(cluster.find_node(name)), members)
            for name, members in sorted(by_node(plan.pods).items())
        }
        for name, held in self._nodes.items():
            held.present = {pod.uid for pod in cluster.pods_on(name)}
        self._late &= {uid for held in self._nodes.values() for uid in held.present}
        self._start = math.inf
        """When it can start at the latest, or infinity if that is not known."""
        self._draining = True
        self.hold = Hold(plan.pods, self._applies_to, self._describe())
        self.follow(unit)
        # The pods are tried again, so that their PodScheduled messages name the room that is held for them.
        for pod in plan.pods:
            self._waiting.wake(pod)

    def _members_missing(self) -> int | None:
        """It is None for a single pod, and for a gang that is refused, as when its PodGroup has been deleted."""
        gang = self._waiting.gang_of(self.unit[0])
        return max(gang.min_members - len(gang.placed), 1) if gang else None

    def _may_still_fit(self) -> bool:
        """Other objects, such as a claim, can rule a held node out, and no change to the pod or the node shows that."""
        cluster, pods = self._cluster, {pod.uid: pod for pod in self.unit}
        if 0 <= cluster.now() - self._checked_at < _SECONDS_BETWEEN_CHECKS:
            return True
        self._checked_at, has_peers = cluster.now(), len(self.plan.pods) > 1
        return all(
            possible_nodes(self._waiting, pods[held.uid], has_peers)[cluster.row(held.node_name)]
            for held in self.plan.pods
        )

    def _describe(self) -> str:
        total, names = total_requests(self.plan.pods), list(self._nodes)
        amounts = [f"{format_amount(name, n)} {name}" for name, n in sorted(total.items()) if name != "pods"]
        more = f" and {len(names) - _NODES_NAMED} more node(s)" if len(names) > _NODES_NAMED else ""
        where = ", ".join(names[:_NODES_NAMED]) + more
        return f"Backfill holds {', '.join(amounts) or 'room'} on {where} for {self.plan.owner}."

    def follow(self, unit: Sequence[Pod]) -> bool:
        """Takes in what has changed. Returns False if the nodes must be chosen again."""
        cluster, changes = self._cluster, self._cluster.index(Endings).changes
        valid = unit == self.unit or {pod.uid: pod.shape for pod in unit} == self._shapes
        self.unit = unit
        changed = [name for name, held in self._nodes.items() if changes[held.row] != held.changes]
        for name in changed:
            held = self._nodes[name]
            held.changes = changes[held.row]
            valid &= _rules(cluster.find_node(name)) == held.rules and self._follow_pods(name, held)
        if changed:
            times = [time for held in self._nodes.values() for time in held.awaited.values()]
            self._start = math.inf if self.plan.whole_nodes else max(times, default=cluster.now())
            if self._draining and not times:
                # The queue may retry only one of many identical pods, which need not be this one.
                self._waiting.wake(unit[0])
            self._draining = bool(times)
        return valid and self._members_missing() == self._missing and self._may_still_fit()

    def _follow_pods(self, name: str, held: _HeldNode) -> bool:
        """Returns False if a newcomer, which the hold did not apply to, may delay the holder."""
        cluster, now, staying = self._cluster, self._cluster.now(), self.plan.staying
        present = {pod.uid for pod in cluster.pods_on(name)}
        if held.awaited.keys() - present - self._late:
            self.progressed_at = now
        newcomers = present - held.present
        self._late -= held.present - present
        self._late |= newcomers
        pods = may_end(cluster, name, staying) if self.plan.whole_nodes else to_drain(cluster, held.members, staying)
        before, held.present, held.awaited = held.awaited, present, {pod.uid: gone_by(pod, now) for pod in pods}
        if not newcomers or self.plan.whole_nodes:
            return True
        return all(uid in before or time <= self._start < math.inf for uid, time in held.awaited.items())

    def _applies_to(self, pod: Pod) -> bool:
        if pod.priority > self._priority or any(pod.uid in each.uids for each in (self, *self.ahead)):
            return False
        if gone_by(pod, self._cluster.now()) <= self._start < math.inf:
            return False
        return not (self._waiting.gang_has_started(pod) or self._yields_to_guarantee(pod))

    def _yields_to_guarantee(self, pod: Pod) -> bool:
        if not self._has_quotas:
            return False
        quotas = self._cluster.index(Quotas)
        if not quotas.within_min([pod]) or not quotas.borrows(self.plan.pods, against=pod.namespace):
            return False
        unit = self._waiting.unit_of(pod)
        return unit is None or quotas.within_min(unit.pods)

    def idle(self) -> Iterator[tuple[str, int]]:
        """For each node and resource, how much of the held room is free."""
        for name, held in self._nodes.items():
            if node := self._cluster.find_node(name):
                free = Counter(node.allocatable)
                free.subtract(total_requests(self._cluster.pods_on(name)))
                for resource, amount in total_requests(held.members).items():
                    yield resource, max(min(amount, free[resource]), 0)
