"""Estimates every node's victims at once: kube-scheduler's reprieve step, with blocker weights in place of filters."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from scheduler.framework import Indexes, Mask, Numbers
from scheduler.plugins.preemption.cost import PRIORITY_OFFSET
from scheduler.plugins.preemption.state import PreemptionState


class Estimate(NamedTuple):
    costs: Numbers
    """The fields of `Cost`, each by node."""
    exact: Mask
    """Where the filters can only confirm that cost, or refuse the node."""


def estimate_costs(state: PreemptionState, nodes: Mask, slack: list[Numbers]) -> Estimate:
    """`slack` says for each obstacle how much weight may stay on each node once all its evictable pods are off."""
    placed, size = state.placed, len(nodes)
    slots = placed.slots_on(nodes)
    slots = slots[state.evictable.take(slots)]
    rows, ranks = placed.row.take(slots), placed.rank.take(slots)
    budget_numbers, budgets = placed.budget_column(blanket=state.strict)
    charged = budget_numbers.take(slots)
    for number, budget in budgets.items():
        if disrupted := budget.status.disrupted_pods:
            covered = np.flatnonzero(charged == number).tolist()
            charged[[at for at in covered if placed.pod(int(slots[at])).name in disrupted]] = 0
    violating = _beyond(charged, lambda number: placed.allowance(budgets[number]), rows, ranks)
    breaking = np.zeros_like(violating)
    for gangs, spare_of in state.pricing.gangs:
        breaking |= _beyond(gangs.numbers().take(slots), spare_of, rows, -ranks)

    exact = nodes.copy()
    exact[rows[budget_numbers.take(slots) < 0]] = False
    rooms = []
    for obstacle, spare in zip(state.obstacles, slack, strict=True):
        exact &= ~obstacle.nodes | obstacle.exact
        weights = np.bincount(obstacle.slots, obstacle.weights, minlength=len(placed.row)).take(slots)
        rooms.append((weights, np.where(obstacle.nodes, spare, np.inf)))

    # One turn takes the next pod of every node.
    turns = ranks + (int(ranks.max(initial=0)) + 1) * np.where(violating, 0, np.where(breaking, 1, 2))
    order = np.argsort(turns.astype(np.min_scalar_type(turns.max(initial=0))), kind="stable")
    evicted = np.zeros(len(slots), dtype=np.bool_)
    for turn in np.split(order, np.flatnonzero(np.diff(turns.take(order))) + 1):
        here = rows.take(turn)
        stays = np.ones(len(turn), dtype=np.bool_)
        for weights, room in rooms:
            stays &= weights.take(turn) <= room.take(here)
        for weights, room in rooms:
            room[here] -= weights.take(turn) * stays
        evicted[turn] = ~stays

    slots, rows = slots[evicted], rows[evicted]
    priority = placed.priority.take(slots).astype(np.float64)
    top, seniority = np.full((2, size), -np.inf)
    np.maximum.at(top, rows, priority)
    np.maximum.at(seniority, rows, np.where(priority == top.take(rows), -placed.started.take(slots), -np.inf))
    violations, losses, total, count = (
        np.bincount(rows, each, size)
        for each in (violating[evicted], breaking[evicted], priority + PRIORITY_OFFSET, None)
    )
    return Estimate(np.array([violations, losses, top, total, count, seniority]), exact)


def _beyond(numbers: Numbers, allowance: Callable[[int], int], rows: Indexes, order: Numbers) -> Mask:
    """The pods that find their limit used up, when each node's pods take from it in `order`."""
    beyond = np.zeros(len(numbers), dtype=np.bool_)
    covered = np.flatnonzero(numbers > 0)
    if len(covered):
        allowances = np.bincount(numbers.take(covered))
        for number in np.flatnonzero(allowances).tolist():
            allowances[number] = allowance(number)
        pair = rows.take(covered) * len(allowances) + numbers.take(covered)
        by_pair = np.lexsort((order.take(covered), pair))
        covered, pair = covered.take(by_pair), pair.take(by_pair)
        beyond[covered] = np.arange(len(pair)) - np.searchsorted(pair, pair) >= allowances.take(numbers.take(covered))
    return beyond
