"""What a set of victims costs. Lower is better, and adding a victim never lowers it."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from scheduler.framework import Cluster, Numbers, Pod
from scheduler.plugins.preemption.gangs import VictimGangs

PRIORITY_OFFSET = 2**31
"""Added to each victim's priority, so that one of negative priority still adds to the sum."""


class Cost(NamedTuple):
    """kube-scheduler's tie-breaks in its order, with gangs put in second."""

    violations: float
    gang_losses: float
    """All the members of the gangs that the victims take below their minimum."""
    broken_gangs: float
    top_priority: float
    priority_sum: float
    victims: float
    seniority: float
    """Minus the earliest start among the victims of top priority."""


class Pricing:
    """Prices victims against disruption budgets and gangs.

    A member of a gang that is already broken does no work, so it counts as having the lowest possible priority.
    """

    def __init__(self, cluster: Cluster, gangs: VictimGangs, *, strict: bool) -> None:
        self._placed = cluster.placed
        self.strict = strict
        self.gangs = gangs

    @cached_property
    def priority(self) -> Numbers:
        """By slot."""
        if not (broken := self.gangs.spare < 0).any():
            return self._placed.priority
        return np.where(broken.take(self.gangs.numbers), -PRIORITY_OFFSET, self._placed.priority)

    def violating(self, pods: Sequence[Pod]) -> set[Pod]:
        """The pods that go beyond a disruption budget, when the most important take from it first."""
        taken: Counter[tuple[str, str]] = Counter()
        beyond = set()
        for pod in sorted(pods, key=lambda pod: pod.importance):
            for budget in self._placed.budgets_of(pod, blanket=self.strict):
                if pod.name not in budget.status.disrupted_pods:
                    taken[budget.namespace, budget.name] += 1
                    if taken[budget.namespace, budget.name] > self._placed.allowance(budget):
                        beyond.add(pod)
        return beyond

    def cost(self, victims: Sequence[Pod], violations: int | None = None) -> Cost:
        if not victims:
            return Cost(0, 0, 0, -PRIORITY_OFFSET, 0, 0, -math.inf)
        if violations is None:
            violations = len(self.violating(victims))
        priorities = [-PRIORITY_OFFSET if self.gangs.in_broken_gang(pod) else pod.priority for pod in victims]
        top, seniority = max(zip(priorities, (-pod.importance[1] for pod in victims), strict=True))
        total, broken = sum(priorities) + PRIORITY_OFFSET * len(victims), self.gangs.broken_by(victims)
        return Cost(violations, int(self.gangs.size[broken].sum()), len(broken), top, total, len(victims), seniority)
