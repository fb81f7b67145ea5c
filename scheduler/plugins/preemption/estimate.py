"""Estimates every node's victims at once: kube-scheduler's reprieve step, with blocker weights in place of filters."""

from typing import NamedTuple

import numpy as np

from scheduler.framework import Indexes, Mask, Numbers
from scheduler.plugins.preemption.cost import PRIORITY_OFFSET
from scheduler.plugins.preemption.reprieve import beyond, rounds
from scheduler.plugins.preemption.state import PreemptionState

_Rooms = list[tuple[Numbers, Numbers]]
"""For each obstacle, the weight of each pod and the weight that may still return to each node."""


class Estimate(NamedTuple):
    costs: Numbers
    """The fields of `Cost`, each by node."""
    exact: Mask
    """Where the filters can only confirm that cost, or refuse the node."""
    evicted: Mask
    """By slot: the victims of all nodes."""


def estimate_costs(state: PreemptionState, nodes: Mask, slack: list[Numbers]) -> Estimate:
    """`slack` says for each obstacle how much weight may stay on each node once all its evictable pods are off."""
    placed = state.placed
    slots = placed.slots_on(nodes)
    slots = slots[state.evictable.take(slots)]
    rows, ranks = placed.row.take(slots), placed.rank.take(slots)
    budget_numbers, allowances, charged = state.budgets
    violating = beyond(charged.take(slots), allowances, rows, ranks)

    exact = nodes.copy()
    exact[rows[budget_numbers.take(slots) < 0]] = False
    rooms = []
    for obstacle, spare in zip(state.obstacles, slack, strict=True):
        exact &= ~obstacle.nodes | obstacle.exact
        weights = np.bincount(obstacle.slots, obstacle.weights, minlength=len(placed.row)).take(slots)
        rooms.append((weights, np.where(obstacle.nodes, spare, np.inf)))

    if state.gangs:
        evicted = np.ones(len(slots), dtype=np.bool_)
        for pods, groups in rounds(state.gangs, slots, rows, ranks, violating):
            _reprieve_groups(pods[evicted[pods]], groups[evicted[pods]], rows, rooms, evicted)
    else:
        evicted = ~_reprieve(rows, ranks + (int(ranks.max(initial=0)) + 1) * ~violating, rooms)
    violations = np.bincount(rows, violating & evicted, len(nodes))
    victims = np.zeros_like(state.evictable)
    victims[slots[evicted]] = True
    return Estimate(np.array([violations, *_costs(state, slots[evicted], len(nodes))]), exact, victims)


def _reprieve(rows: Indexes, turns: Numbers, rooms: _Rooms) -> Mask:
    """Which pods can stay. One turn takes the next pod of every node."""
    order = np.argsort(turns.astype(np.min_scalar_type(turns.max(initial=0))), kind="stable")
    staying = np.zeros(len(rows), dtype=np.bool_)
    for turn in np.split(order, np.flatnonzero(np.diff(turns.take(order))) + 1):
        here = rows.take(turn)
        stays = np.ones(len(turn), dtype=np.bool_)
        for weights, room in rooms:
            stays &= weights.take(turn) <= room.take(here)
        for weights, room in rooms:
            room[here] -= weights.take(turn) * stays
        staying[turn] = stays
    return staying


def _reprieve_groups(pods: Indexes, groups: Indexes, rows: Indexes, rooms: _Rooms, evicted: Mask) -> None:
    _, first, groups = np.unique(groups, return_index=True, return_inverse=True)
    here = rows.take(pods.take(first))
    summed = [(np.bincount(groups, weights.take(pods)), room) for weights, room in rooms]
    evicted[pods] = ~_reprieve(here, np.arange(len(here)) - np.searchsorted(here, here), summed).take(groups)


def _costs(state: PreemptionState, slots: Indexes, size: int) -> list[Numbers]:
    """The fields of `Cost` after the first, for each node's victims among `slots`."""
    placed, gangs = state.placed, state.gangs
    rows = placed.row.take(slots)
    if not gangs:
        return [np.zeros(size), np.zeros(size), *_sums(rows, _singly(state, slots), size)]
    numbers = gangs.numbers.take(slots)
    pairs, taken = np.unique(rows * len(gangs.size) + numbers, return_counts=True)
    nodes, hit = np.divmod(pairs, len(gangs.size))
    breaks = (hit > 0) & (gangs.spare.take(hit) >= 0) & (gangs.spare.take(hit) < taken)
    losses, broken = np.bincount(nodes, gangs.size.take(hit) * breaks, size), np.bincount(nodes, breaks, size)
    alone = ~gangs.together.take(numbers)
    rows, costs = rows[alone], _singly(state, slots[alone])
    if (whole := gangs.together.take(hit)).any():
        members = np.flatnonzero(gangs.together.take(gangs.numbers))
        by_gang = _sums(gangs.numbers.take(members), _singly(state, members), len(gangs.size))
        rows, costs = np.append(rows, nodes[whole]), np.append(costs, by_gang[:, hit[whole]], axis=1)
    return [losses, broken, *_sums(rows, costs, size)]


def _singly(state: PreemptionState, slots: Indexes) -> Numbers:
    """The last four fields of `Cost` for each pod alone."""
    priority = state.pricing.priority.take(slots).astype(np.float64)
    return np.array([priority, priority + PRIORITY_OFFSET, np.ones(len(slots)), -state.placed.started.take(slots)])


def _sums(owners: Indexes, costs: Numbers, size: int) -> Numbers:
    """Combines those four fields by owner."""
    priority, total, count, age = costs
    top, seniority = np.full((2, size), -np.inf)
    np.maximum.at(top, owners, priority)
    np.maximum.at(seniority, owners, np.where(priority == top.take(owners), age, -np.inf))
    return np.array([top, np.bincount(owners, total, size), np.bincount(owners, count, size), seniority])
