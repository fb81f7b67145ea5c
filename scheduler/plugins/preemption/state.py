"""What both searches start from: the obstacles, the pods that may go, and the pods that are going anyway."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from scheduler.framework import Attempt, Candidate, Mask, Pod, Victim
from scheduler.plugins.preemption.budgets import BudgetCounts, Budgets
from scheduler.plugins.preemption.cost import Pricing
from scheduler.plugins.preemption.gangs import GangRules, VictimGangs
from scheduler.plugins.preemption.obstacles import Obstacle

# The bounds rarely name a node wrongly, so a few trials are enough to find one that only needs waiting for.
_WAITING_TRIALS = 100
_WITH_ITS_GANG = "its gang is evicted together"


class UnitMemory:
    """What the attempts with one `unit` object share.

    The engine makes a new one whenever the cluster may have changed. So the members of a preempting gang share their
    counts, and nobody else does.
    """

    def __init__(self, unit: Sequence[Pod]) -> None:
        self.unit = unit
        self.gangs = GangRules()
        self.budgets = BudgetCounts()


class PreemptionState:
    """One pod's search for victims. In strict mode, disruption budgets may not be violated."""

    def __init__(self, pod: Pod, attempt: Attempt, *, strict: bool, memory: UnitMemory | None = None) -> None:
        self.pod = pod
        self.attempt = attempt
        self.cluster = attempt.cluster
        self.placed = attempt.cluster.placed
        self.strict = strict
        self.nodes = attempt.resolvable
        self.leaving = attempt.leaving
        self._memory = memory or UnitMemory(attempt.unit)

    @cached_property
    def gangs(self) -> VictimGangs:
        """Must first be read while no trial has removed a pod. Reading `evictable` does that."""
        return VictimGangs(self.attempt, self._memory.gangs)

    @cached_property
    def budgets(self) -> Budgets:
        return self._memory.budgets.read(self.placed, blanket=self.strict)

    @cached_property
    def pricing(self) -> Pricing:
        return Pricing(self.cluster, self.gangs, strict=self.strict)

    @cached_property
    def obstacles(self) -> list[Obstacle]:
        return self.obstacles_to(self.nodes)

    def obstacles_to(self, nodes: Mask) -> list[Obstacle]:
        return [Obstacle(finding, self.placed) for finding in self.attempt.findings(nodes)]

    @cached_property
    def evictable(self) -> Mask:
        """By slot. When budgets are strict, it leaves out the pods that the Eviction API would refuse."""
        evictable = self.attempt.evictable
        if not evictable.any():
            return evictable
        if self.strict:
            numbers, allowances, _ = self.budgets
            evictable = evictable & ((numbers == 0) | ((numbers > 0) & (allowances.take(numbers) > 0)))
        return self.gangs.without_divided(evictable)

    def going_with(self, slot: int) -> list[Victim]:
        """The other pods that must be evicted together with this one."""
        return [Victim(self.placed.pod(other), _WITH_ITS_GANG) for other in self.gangs.slots_going_with(slot)[1:]]

    def hopeful(self, gone: Mask) -> Mask:
        """The nodes that no obstacle rules out when the slots in `gone` have left."""
        nodes = self.nodes
        for obstacle in self.obstacles:
            nodes = nodes & ~obstacle.stays(gone)
        return nodes

    def only(self, row: int) -> Mask:
        nodes = np.zeros_like(self.nodes)
        nodes[row] = True
        return nodes

    def nominated_first(self, nodes: Mask) -> list[int]:
        rows: list[int] = np.flatnonzero(nodes).tolist()
        nominated = self.cluster.nominated_node(self.pod)
        if nominated and nodes[row := self.cluster.row(nominated)]:
            rows.remove(row)
            rows.insert(0, row)
        return rows

    def awaited(self, row: int) -> list[Pod]:
        """The leaving pods that bear on a node. For a pod that needs peers that is all: any might be its peer."""
        if any(not term.repels and not term.weight for term in self.pod.affinity_terms):
            slots = set(np.flatnonzero(self.leaving).tolist())
        else:
            own = self.placed.slots_on(self.only(row))
            slots = set(own[self.leaving.take(own)].tolist())
            for obstacle in self.obstacles:
                if obstacle.far_reaching and obstacle.nodes[row]:
                    slots.update(obstacle.slots[obstacle.blocking(row, self.leaving)].tolist())
        return [self.placed.pod(slot) for slot in sorted(slots)]

    def is_enough_on_its_node(self, candidate: Candidate) -> bool:
        """Whether the candidate would let the pod in even if the pods that are leaving other nodes stayed."""
        with self.attempt.trial() as trial:
            for pod in (*(victim.pod for victim in candidate.victims), *candidate.awaited):
                if pod.node_name == candidate.node_name:
                    trial.remove(pod)
            return bool(self.attempt.passing(self.cluster.named([candidate.node_name])).any())

    def fit_by_waiting(self) -> Candidate | None:
        """A node that needs no victim, because enough pods or volumes are on their way out."""
        if not self.nodes.any() or not (self.leaving.any() or self.attempt.detaching):
            return None
        for row in self.nominated_first(self.hopeful(self.leaving))[:_WAITING_TRIALS]:
            awaited = self.awaited(row)
            with self.attempt.trial() as trial:
                for pod in awaited:
                    trial.remove(pod)
                if self.attempt.passing(self.only(row)).any():
                    return Candidate(self.cluster.node(row).name, awaited=awaited)
        return None
