"""What a set of victims costs. Lower is better, and adding a victim never lowers it."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from scheduler.framework import DisruptionBudget, PlacedPods, Pod, PodGroup
from scheduler.model.pod import NOT_STARTED, importance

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
    """Reads each allowance once, so make it before a trial removes any victim."""

    def __init__(self, placed: PlacedPods, *, strict: bool) -> None:
        self._placed = placed
        self.strict = strict
        self._allowances: dict[tuple[type, str, str], int] = {}

    def allowance(self, limit: DisruptionBudget | PodGroup) -> int:
        key = type(limit), limit.namespace, limit.name
        if key not in self._allowances:
            self._allowances[key] = self._placed.allowance(limit)
        return self._allowances[key]

    def violating(self, pods: Sequence[Pod]) -> set[Pod]:
        """The pods that go beyond a disruption budget, when the most important take from it first."""

        def budgets(pod: Pod) -> list[DisruptionBudget]:
            found = self._placed.budgets_of(pod, blanket=self.strict)
            return [budget for budget in found if pod.name not in budget.status.disrupted_pods]

        return self._beyond(sorted(pods, key=importance), budgets)

    def breaking(self, pods: Sequence[Pod]) -> set[Pod]:
        """The pods that their gang cannot spare, when the least important count as its spares."""
        ordered = sorted(pods, key=importance, reverse=True)
        return self._beyond(ordered, lambda pod: filter(None, [self._placed.gang_of(pod)]))

    def _beyond(self, pods: list[Pod], limits_of: Callable[[Pod], Iterable[DisruptionBudget | PodGroup]]) -> set[Pod]:
        taken: Counter[tuple[str, str]] = Counter()
        beyond = set()
        for pod in pods:
            for limit in limits_of(pod):
                taken[limit.namespace, limit.name] += 1
                if taken[limit.namespace, limit.name] > self.allowance(limit):
                    beyond.add(pod)
        return beyond

    def cost(self, victims: Sequence[Pod]) -> Cost:
        return cost_of(victims, len(self.violating(victims)), len(self.breaking(victims)))


def cost_of(victims: Sequence[Pod], violations: int, gang_losses: int) -> Cost:
    if not victims:
        return Cost(0, 0, -PRIORITY_OFFSET, 0, 0, -NOT_STARTED)
    rank, started, _ = min(map(importance, victims))
    total = sum(victim.priority + PRIORITY_OFFSET for victim in victims)
    return Cost(violations, gang_losses, -rank, total, len(victims), -started)
