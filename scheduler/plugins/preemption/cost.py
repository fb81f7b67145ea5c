"""What a set of victims costs. Lower is better, and adding a victim never lowers it."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NamedTuple, TypeVar

from scheduler.framework import Cluster, Pod

K = TypeVar("K")

PRIORITY_OFFSET = 2**31
"""Added to each victim's priority, so that one of negative priority still adds to the sum."""


class Cost(NamedTuple):
    """kube-scheduler's tie-breaks in its order, with gangs put in second."""

    violations: float
    gang_losses: float
    """Victims that take a gang below its minimum."""
    top_priority: float
    priority_sum: float
    victims: float
    seniority: float
    """Minus the earliest start among the victims of top priority."""


class Pricing:
    """Prices victims against disruption budgets and gangs.

    What each of those can spare is read once, and must first be asked for before a trial removes one of its pods.
    """

    def __init__(self, cluster: Cluster, *, strict: bool) -> None:
        self._placed = cluster.placed
        self.strict = strict
        self.gangs = [(index, cache(index.spare)) for index in cluster.gangs]

    def violating(self, pods: Sequence[Pod]) -> set[Pod]:
        """The pods that go beyond a disruption budget, when the most important take from it first."""

        def budgets(pod: Pod) -> Iterable[tuple[str, int]]:
            for budget in self._placed.budgets_of(pod, blanket=self.strict):
                if pod.name not in budget.status.disrupted_pods:
                    yield f"{budget.namespace}/{budget.name}", self._placed.allowance(budget)

        return _beyond(sorted(pods, key=lambda pod: pod.importance), budgets)

    def breaking(self, pods: Sequence[Pod]) -> set[Pod]:
        """The pods that their gang cannot spare, when the least important count as its spares."""

        def gangs(pod: Pod) -> Iterable[tuple[object, int]]:
            return (((index, n), spare(n)) for index, spare in self.gangs if (n := index.number_of(pod)))

        return _beyond(sorted(pods, key=lambda pod: pod.importance, reverse=True), gangs)

    def cost(self, victims: Sequence[Pod]) -> Cost:
        return cost_of(victims, len(self.violating(victims)), len(self.breaking(victims)))


def _beyond(pods: list[Pod], limits_of: Callable[[Pod], Iterable[tuple[K, int]]]) -> set[Pod]:
    """The pods that find one of their limits used up by the pods before them."""
    taken: Counter[K] = Counter()
    beyond = set()
    for pod in pods:
        for limit, allowance in limits_of(pod):
            taken[limit] += 1
            if taken[limit] > allowance:
                beyond.add(pod)
    return beyond


def cost_of(victims: Sequence[Pod], violations: int, gang_losses: int) -> Cost:
    if not victims:
        return Cost(0, 0, -PRIORITY_OFFSET, 0, 0, -math.inf)
    rank, started, _ = min(victim.importance for victim in victims)
    total = sum(victim.priority + PRIORITY_OFFSET for victim in victims)
    return Cost(violations, gang_losses, -rank, total, len(victims), -started)
