"""What each disruption budget still allows, as a column."""

from typing import NamedTuple

import numpy as np

from scheduler.framework import Numbers, PlacedPods


class Budgets(NamedTuple):
    numbers: Numbers
    """By slot: the pod's budget, 0 for none and -1 for several."""
    allowances: Numbers
    """By number."""
    charged: Numbers
    """By slot: the one budget that evicting the pod would take from, or 0."""


class BudgetCounts:
    """Reads each budget once for all members of a preempting gang, and again only when one of its pods has gone."""

    def __init__(self) -> None:
        self._last: tuple[Budgets, Numbers] | None = None
        """With each slot's priority, which tells a victim from the member that took its slot."""

    def read(self, placed: PlacedPods, *, blanket: bool) -> Budgets:
        column, budgets = placed.budget_column(blanket=blanket)
        if not budgets:
            return Budgets(column, np.zeros(1, dtype=np.intp), column)
        numbers, priority = column.copy(), placed.priority.copy()
        allowances, charged = np.zeros(max(budgets) + 1, dtype=np.intp), np.maximum(numbers, 0)
        outdated = (np.flatnonzero(np.bincount(charged)[1:]) + 1).tolist()
        if self._last and len(self._last[1]) == len(priority):
            last, same = self._last[0], (self._last[0].numbers == numbers) & (self._last[1] == priority)
            touched = np.union1d(last.numbers[~same], numbers[~same])
            if not (touched < 0).any():
                outdated = touched[touched > 0].tolist()
                allowances, charged = last.allowances.copy(), np.where(same, last.charged, charged)
        with_disrupted = []
        for number in outdated:
            allowances[number] = placed.allowance(budgets[number])
            if budgets[number].status.disrupted_pods:
                with_disrupted.append(number)
        for slot in np.flatnonzero(np.isin(numbers, with_disrupted)).tolist() if with_disrupted else ():
            if placed.pod(slot).name in budgets[int(numbers[slot])].status.disrupted_pods:
                charged[slot] = 0
        self._last = Budgets(numbers, allowances, charged), priority
        return self._last[0]
