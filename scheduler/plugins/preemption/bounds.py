"""Lower bounds on what it costs to clear each node's obstacles."""

import numpy as np

from scheduler.framework import Indexes, Mask, Numbers
from scheduler.plugins.preemption.cost import PRIORITY_OFFSET, Cost
from scheduler.plugins.preemption.obstacles import Obstacle
from scheduler.plugins.preemption.state import PreemptionState


def lower_bounds(
    rows: Indexes, so_far: Cost, obstacles: list[Obstacle], allowed: Mask, state: PreemptionState, charges: Numbers
) -> Numbers:
    """The fields of `Cost` for each of `rows`, whose obstacles the `allowed` slots must be able to clear.

    `charges` says by gang what taking one more of its members adds to the gang losses.
    """
    bounds = np.repeat(np.array(so_far, dtype=np.float64)[:, np.newaxis], len(rows), axis=1)
    _, losses, broken, top, total, count, seniority = bounds
    for obstacle in obstacles:
        at = np.flatnonzero(obstacle.nodes.take(rows) & (obstacle.excess.take(rows) > 0))
        if not len(at):
            continue
        wanted = np.zeros_like(obstacle.nodes)
        wanted[rows[at]] = True
        usable = allowed.take(obstacle.slots) & (obstacle.weights > 0) & obstacle.reach(wanted).take(obstacle.rows)
        slots, weights = obstacle.slots[usable], obstacle.weights[usable]
        domains = obstacle.domains.take(obstacle.rows[usable])
        priority, age = state.pricing.priority.take(slots), -state.placed.started.take(slots)
        own, excess = obstacle.domains.take(rows[at]), obstacle.excess.take(rows[at])
        if charges.any():
            loss = _least_loss(domains, weights, charges.take(state.gangs.numbers.take(slots)), own, excess)
            losses[at] = np.maximum(losses[at], so_far.gang_losses + loss)
            broken[at] = np.maximum(broken[at], so_far.broken_gangs + (loss > 0))
        order = np.lexsort((age, priority, domains))
        domains, priority, age, weights = (column.take(order) for column in (domains, priority, age, weights))

        # Taking a domain's cheapest blockers in turn, the one that clears the excess is the least that must go.
        first, end = np.searchsorted(domains, own), np.searchsorted(domains, own, side="right")
        running = np.cumsum(weights)
        last = np.clip(np.searchsorted(running, running[first] - weights[first] + excess), first, end - 1)
        worse = (priority[last] > top[at]) | ((priority[last] == top[at]) & (age[last] > seniority[at]))
        top[at[worse]], seniority[at[worse]] = priority[last[worse]], age[last[worse]]

        heaviest = np.zeros(int(domains[-1]) + 1)
        np.maximum.at(heaviest, domains, np.bincount(slots.take(order), weights).take(slots.take(order)))
        needed = np.ceil(excess / heaviest.take(own))
        count[at] = np.maximum(count[at], so_far.victims + needed)
        total[at] = np.maximum(total[at], so_far.priority_sum + needed * (priority[first] + PRIORITY_OFFSET))
    return bounds


def _least_loss(domains: Indexes, weights: Numbers, charges: Numbers, own: Indexes, excess: Numbers) -> Numbers:
    """Where the blockers that break no gang are not enough, at least the smallest gang among the others breaks."""
    size = int(max(domains.max(), own.max())) + 1
    smallest = np.full(size, charges.max())
    np.minimum.at(smallest, domains[charges > 0], charges[charges > 0])
    least: Numbers = smallest.take(own) * (np.bincount(domains, weights * (charges == 0), size).take(own) < excess)
    return least
