"""Which PodDisruptionBudgets and Services select a pod, and how many disruptions each budget has left."""

from collections.abc import Callable, Iterator
from itertools import islice, takewhile
from typing import Generic, TypeVar

from scheduler.cache.columns import Numbers, Rows
from scheduler.cache.pod_index import PodIndex
from scheduler.cache.pod_queries import PodQuery
from scheduler.cache.selector_index import SelectorIndex
from scheduler.model.groups import DisruptionBudget, Service
from scheduler.model.pod import Pod
from scheduler.model.selectors import PodSelector, Selector

T = TypeVar("T", DisruptionBudget, Service)

SEVERAL = -1
# The disruption controller gives up on a disrupted pod after this long, too.
_CHARGE_SECONDS = 120.0


class PodSelectorIndex(Generic[T]):
    """Finds the objects of one kind whose selector picks a pod. Each object has a number, for use in columns."""

    def __init__(self, placed: PodIndex) -> None:
        self._placed = placed
        self._numbers = Rows()
        self._number_of: dict[tuple[str, str], int] = {}
        self._selectors: dict[int, Selector] = {}
        self._index: SelectorIndex[int] = SelectorIndex()
        self._in_column = False
        self.by_number: dict[int, T] = {}

    def changed(self, old: T | None, new: T | None) -> None:
        if old:
            number = self._number_of[old.namespace, old.name]
            if new and new.selector == self._selectors[number]:
                self.by_number[number] = new
                return
            self._touch_pods(number)
            del self._number_of[old.namespace, old.name], self.by_number[number], self._selectors[number]
            self._index.discard(number)
            self._numbers.give_back(number - 1)
        if new:
            number = self._number_of[new.namespace, new.name] = self._numbers.take() + 1
            self.by_number[number], self._selectors[number] = new, new.selector
            self._index.add(number, new.selector, [new.namespace])
            self._touch_pods(number)

    def _touch_pods(self, number: int) -> None:
        if self._in_column:
            for slot in self._slots(number):
                self._placed.table.columns.touch(slot)

    def _slots(self, number: int) -> list[int]:
        selector = PodSelector(self._selectors[number], frozenset([self.by_number[number].namespace]))
        return self._placed.queries.search(PodQuery((selector,), terminating=True))

    def numbers(self, pod: Pod, *, blanket: bool = True) -> list[int]:
        """Without `blanket`, empty selectors and pods without labels are passed over, as kube-scheduler does."""
        return list(self._matching(pod, blanket=blanket))

    def _matching(self, pod: Pod, *, blanket: bool) -> Iterator[int]:
        if not self._index or not (blanket or pod.labels):
            return
        yield from (
            number
            for number in self._index.candidates(pod.namespace, pod.labels)
            if (blanket or self._selectors[number].requirements)
            and self._selectors[number].matches(pod.labels)
            and self.by_number[number].namespace == pod.namespace
        )

    def of(self, pod: Pod, *, blanket: bool = True) -> list[T]:
        return [self.by_number[number] for number in self.numbers(pod, blanket=blanket)]

    def column(self, *, blanket: bool = True) -> Numbers:
        """For each placed pod, the key in `by_number` of what covers it, 0 for nothing, or SEVERAL."""
        self._in_column = True
        pods = self._placed.table.pods

        def compute(slot: int) -> int:
            numbers = list(islice(self._matching(pods[slot], blanket=blanket), 2)) if slot in pods else []
            return SEVERAL if len(numbers) > 1 else sum(numbers)

        def covered() -> Iterator[int]:
            # Budgets with equal selectors are searched once, and a pod under many budgets is computed once.
            distinct = {(each.namespace, self._selectors[number]): number for number, each in self.by_number.items()}
            yield from set[int]().union(*map(self._slots, distinct.values()))

        return self._placed.table.columns.get((self, blanket), compute, nonzero=covered())


class PendingDisruptions:
    """Evictions that a budget's status does not show yet."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._by_budget: dict[str, dict[str, float]] = {}

    def allowance(self, budget: DisruptionBudget) -> int:
        if not (charges := self._by_budget.get(budget.uid)):
            return budget.status.disruptions_allowed
        # Charges are in the order in which they expire.
        now = self._clock()
        for victim in list(takewhile(lambda victim: charges[victim] <= now, charges)):
            del charges[victim]
        return budget.status.disruptions_allowed - len(charges)

    def charge(self, budget: DisruptionBudget, victim_uid: str) -> None:
        # A budget at zero cannot fall further, so nothing would ever settle the charge.
        if self.allowance(budget) > 0:
            self.refund(budget, victim_uid)
            self._by_budget.setdefault(budget.uid, {})[victim_uid] = self._clock() + _CHARGE_SECONDS

    def refund(self, budget: DisruptionBudget, victim_uid: str) -> None:
        self._by_budget.get(budget.uid, {}).pop(victim_uid, None)

    def budget_changed(self, old: DisruptionBudget, new: DisruptionBudget | None) -> None:
        """Each disruption that the status takes off settles one charge, the oldest first."""
        charges = self._by_budget.pop(old.uid, {})
        if new and new.uid == old.uid:
            settled = max(0, old.status.disruptions_allowed - new.status.disruptions_allowed)
            if remaining := dict(list(charges.items())[settled:]):
                self._by_budget[old.uid] = remaining
