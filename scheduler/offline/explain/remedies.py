"""Searches for small changes that would let the pod onto a node. Each is offered only if the filters then pass."""

from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from scheduler.cache.cache import Cache
from scheduler.cache.trial import Trial
from scheduler.engine.filtering import Filters
from scheduler.framework import Finding, Node, Pod
from scheduler.model.meta import FrozenMap
from scheduler.model.node import Toleration, untolerated
from scheduler.model.quantity import format_amount
from scheduler.model.rules import NodeAffinity
from scheduler.model.selectors import Selector
from scheduler.offline.explain.nodes import excess_of
from scheduler.offline.explain.report import Cause, Remedy
from scheduler.offline.serving import is_node_bound

_OFFERED = 4
_CAUSES_TRIED = 8
_NODES_TRIED = 3
_MOST_CHANGES = 6
_MOST_MOVED = 8
_MIB = 2**20


def find_remedies(pod: Pod, causes: Iterable[Cause], cache: Cache, filters: Filters) -> list[Remedy]:
    """For the closest nodes of each cause, one remedy that shrinks the pod and one that moves other pods instead."""
    found: dict[tuple[str, ...], Remedy] = {}
    for cause in list(causes)[:_CAUSES_TRIED]:
        for shrink in (True, False):
            tries = (
                _RemedySearch(pod, name, cache, filters, shrink=shrink).run() for name in cause.nodes[:_NODES_TRIED]
            )
            if remedy := next(filter(None, tries), None):
                found.setdefault(tuple(remedy.changes), remedy)
    remedies = sorted(found.values(), key=lambda remedy: len(remedy.changes))
    return [each for each in remedies if len(each.changes) <= len(remedies[0].changes) + 1][:_OFFERED]


class _RemedySearch:
    """Fixes one node's first failure, again and again, until the node passes or a failure has no known fix."""

    def __init__(self, pod: Pod, node_name: str, cache: Cache, filters: Filters, *, shrink: bool) -> None:
        self._pod = pod
        self._cache = cache
        self._filters = filters
        self._shrink = shrink
        self._cluster = filters.cluster
        self._row = self._cluster.row(node_name)

    @property
    def _node(self) -> Node:
        return self._cluster.node(self._row)

    def run(self) -> Remedy | None:
        original, changes = self._node, list[str]()
        try:
            with self._filters.trial_without(()) as (trial, _):
                while findings := self._filters.on_node(self._pod, original.name).findings:
                    if len(changes) == _MOST_CHANGES or not (change := self._fix(findings[0], trial)):
                        return None
                    changes.append(change)
        finally:
            self._cache.put(original)
        return Remedy(original.name, changes) if changes else None

    def _fix(self, finding: Finding, trial: Trial) -> str | None:
        match finding.plugin:
            case "NodeUnschedulable":
                return self._uncordon()
            case "TaintToleration":
                return self._tolerate()
            case "NodeAffinity":
                return self._relax_selector()
            case "NodeResourcesFit" if self._shrink and (resource := self._lacking_resource(finding)):
                return self._request_less(resource, int(excess_of(finding)[self._row]))
        return None if finding.unresolvable[self._row] else self._move_blockers(finding, trial)

    def _uncordon(self) -> str:
        taints = tuple(taint for taint in self._node.taints if taint.key != "node.kubernetes.io/unschedulable")
        self._cache.put(replace(self._node, unschedulable=False, taints=taints))
        return "uncordon the node"

    def _tolerate(self) -> str:
        taints = untolerated(self._node.taints, self._pod.tolerations)
        added = (Toleration(taint.key, "Equal", taint.value, taint.effect) for taint in taints)
        self._pod = replace(self._pod, tolerations=(*self._pod.tolerations, *added))
        # Tolerating an unhealthy node would get the pod placed, but not running.
        unhealthy = all(taint.key.startswith(("node.kubernetes.io/", "condition.berth/")) for taint in taints)
        return f"{'clear the condition behind' if unhealthy else 'tolerate'} the taint {', '.join(map(str, taints))}"

    def _relax_selector(self) -> str | None:
        pod, node = self._pod, self._node
        wanted = pod.node_selector.requirements
        if unmet := [each for each in wanted if not each.accepts(node.labels.get(each.key))]:
            self._pod = replace(pod, node_selector=Selector(tuple(each for each in wanted if each not in unmet)))
            return f"drop {', '.join(map(str, unmet))} from the pod's nodeSelector"
        required = pod.node_affinity.required
        if required is None or required.matches(node.name, node.labels) or is_node_bound(pod):
            return None
        self._pod = replace(pod, node_affinity=NodeAffinity(preferred=pod.node_affinity.preferred))
        return f"relax the pod's node affinity, which {required.unmet(node.name, node.labels)}"

    def _lacking_resource(self, finding: Finding) -> str | None:
        """The resource without which the pod would not fail this rule. A pod cannot ask for fewer `pods`."""
        amounts = self._pod.requests.amounts
        for resource in amounts.keys() - {"pods"}:
            smaller = self._requesting({name: amount for name, amount in amounts.items() if name != resource})
            if all(each.rule != finding.rule for each in self._filters.on_node(smaller, self._node.name).findings):
                return resource
        return None

    def _requesting(self, amounts: dict[str, int]) -> Pod:
        return replace(self._pod, requests=self._pod.requests._replace(amounts=FrozenMap(amounts)))

    def _request_less(self, resource: str, excess: int) -> str | None:
        amounts = self._pod.requests.amounts
        amount = amounts[resource] - excess
        if resource in ("memory", "ephemeral-storage"):
            amount -= amount % _MIB
        if amount <= 0:
            return None
        self._pod = self._requesting({**amounts, resource: amount})
        return f"lower the pod's {resource} request to {format_amount(resource, amount)}"

    def _move_blockers(self, finding: Finding, trial: Trial) -> str | None:
        try:
            moved = self._fewest_blockers(finding)
        except (ValueError, TypeError, IndexError):  # A plugin's blockers are only a hint, and may be wrong.
            return None
        for pod in moved:
            trial.remove(pod)
        return f"move {', '.join(map(str, moved))} away" if moved else None

    def _can_move(self, pod: Pod) -> bool:
        """The other members of the pod's gang are placed only in the trial, and need their room too."""
        return not is_node_bound(pod) and bool(self._cache.pods[pod.uid].node_name)

    def _fewest_blockers(self, finding: Finding) -> list[Pod]:
        """Takes the lightest pod that covers the remaining excess, or else the heaviest, and repeats."""
        placed, blockers = self._cluster.placed, finding.blockers()
        near = self._cluster.named([self._node.name])
        if blockers.domains is not None:
            near = blockers.domains == blockers.domains[self._row]
        slots = placed.slots_on(near)
        if blockers.pods is not None:
            slots = np.intersect1d(slots, blockers.pods.slots())
        weights = blockers.weights(slots).tolist() if blockers.weights else [1] * len(slots)
        pods = zip(weights, map(placed.pod, slots.tolist()), strict=True)
        movable = [(weight, pod) for weight, pod in pods if weight > 0 and self._can_move(pod)]
        movable.sort(key=lambda each: (each[0], each[1].priority, str(each[1])))
        left, moved = excess_of(finding)[self._row], list[Pod]()
        while left > 0:
            if not movable or len(moved) == _MOST_MOVED:
                return []
            weight, pod = movable.pop(next((at for at, each in enumerate(movable) if each[0] >= left), -1))
            moved.append(pod)
            left -= weight
        return moved
