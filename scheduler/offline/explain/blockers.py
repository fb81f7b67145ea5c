"""Chooses the pods to move so that a node passes a rule, among those that can be moved without harm."""

from functools import cached_property

import numpy as np

from scheduler.cache.trial import Trial
from scheduler.engine.engine import Engine
from scheduler.framework import Finding, Mask, Numbers, Pod
from scheduler.offline.explain.nodes import excess_of
from scheduler.offline.serving import is_node_bound
from scheduler.offline.workloads import GANG, workloads_of

_MOST_FOR_ONE_RULE = 16


class Movers:
    """Says which pods may be moved. It sees the budgets that open trials have spent."""

    def __init__(self, engine: Engine, *, budgets_known: bool) -> None:
        self._cache = engine.cache
        self._cluster = engine.cluster
        self._budgets_known = budgets_known
        self.bare_pods = True
        """Whether pods with no controller count, which somebody has to create again."""
        self._ruled_out: set[str] = set()

    def can_move(self, pod: Pod) -> bool:
        """Moving a gang's member stops its whole job, and the Eviction API refuses a pod with two budgets."""
        stored = self._cache.pods.get(pod.uid)
        if not (self._budgets_known and stored and stored.node_name) or stored.deleted is not None:
            return False
        if is_node_bound(pod) or _family(pod) in self._ruled_out or not (pod.controller or self.bare_pods):
            return False
        if workloads_of(pod)[0].kind == GANG or any(index.number_of(pod) for index in self._cluster.gangs):
            return False
        budgets = self._cache.budgets.of(pod)
        return len(budgets) <= 1 and all(self._cache.disruptions.allowance(each) > 0 for each in budgets)

    def rule_out(self, pod: Pod) -> None:
        """Passes over a pod and its replicas from here on, because a replacement found no node."""
        self._ruled_out.add(_family(pod))
        self.recount()

    def start_over(self, *, bare_pods: bool) -> None:
        self.bare_pods = bare_pods
        self._ruled_out.clear()
        self.recount()

    def recount(self) -> None:
        self.__dict__.pop("_movable", None)

    @cached_property
    def _movable(self) -> Mask:
        """By slot. Trials make it a little stale, so it only serves `fewest_by_node`."""
        movable = np.zeros(len(self._cluster.placed.row), dtype=bool)
        movable[[slot for slot, pod in self._cache.placed.table.pods.items() if self.can_move(pod)]] = True
        return movable

    def fewest_by_node(self, finding: Finding) -> Numbers:
        """At least how many pods must go for each node to pass the rule. Infinite where moves cannot be enough."""
        placed, size = self._cluster.placed, len(finding.nodes)
        try:
            blockers = finding.blockers()
            slots = np.flatnonzero(self._movable[: len(placed.row)])
            slots = slots[placed.row[slots] >= 0]
            if blockers.pods is not None:
                slots = np.intersect1d(slots, blockers.pods.slots())
            weights = blockers.weights(slots) if blockers.weights else np.ones(len(slots))
        except (ValueError, TypeError, IndexError):  # A plugin's blockers are only a hint, and may be wrong.
            return np.where(finding.nodes, np.inf, 0)
        domains = np.arange(size) if blockers.domains is None else blockers.domains
        total, heaviest = np.zeros((2, domains.max() + 1))
        np.add.at(total, domains[placed.row[slots]], weights)
        np.maximum.at(heaviest, domains[placed.row[slots]], weights)
        excess = excess_of(finding)
        fewest = np.maximum(np.ceil(excess / np.maximum(heaviest[domains], 1)), 1)
        return np.where(finding.nodes, np.where((total[domains] < excess) | finding.unresolvable, np.inf, fewest), 0)

    def for_node(self, finding: Finding, row: int) -> list[Pod]:
        """The pods to move for one node to pass the rule, within their budgets. Empty if there are none."""
        if finding.unresolvable[row]:
            return []
        try:
            candidates = self._candidates(finding, row)
        except (ValueError, TypeError, IndexError):
            return []
        left, moved = excess_of(finding)[row], list[Pod]()
        with Trial(self._cache) as trial:
            # Take the lightest pod that covers the remaining excess, or else the heaviest, and repeat.
            while left > 0:
                if not candidates or len(moved) == _MOST_FOR_ONE_RULE:
                    return []
                weight, pod = candidates.pop(next((at for at, it in enumerate(candidates) if it[0] >= left), -1))
                if self.can_move(pod):
                    trial.evict(pod)
                    moved.append(pod)
                    left -= weight
        return moved

    def _candidates(self, finding: Finding, row: int) -> list[tuple[float, Pod]]:
        placed, blockers = self._cluster.placed, finding.blockers()
        near = self._cluster.named([self._cluster.node(row).name])
        if blockers.domains is not None:
            near = blockers.domains == blockers.domains[row]
        slots = placed.slots_on(near)
        if blockers.pods is not None:
            slots = np.intersect1d(slots, blockers.pods.slots())
        weights = blockers.weights(slots).tolist() if blockers.weights else [1] * len(slots)
        pods = zip(weights, map(placed.pod, slots.tolist()), strict=True)
        movable = [(weight, pod) for weight, pod in pods if weight > 0 and self.can_move(pod)]
        return sorted(movable, key=lambda each: (each[0], each[1].priority, str(each[1])))


def _family(pod: Pod) -> str:
    return (pod.controller.uid or f"{pod.namespace}/{pod.controller.name}") if pod.controller else pod.uid
