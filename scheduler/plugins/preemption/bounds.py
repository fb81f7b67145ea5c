"""Lower bounds on what it costs to clear each node's obstacles."""

import numpy as np

from scheduler.framework import Indexes, Mask, Numbers, PlacedPods
from scheduler.plugins.preemption.cost import PRIORITY_OFFSET, Cost
from scheduler.plugins.preemption.obstacles import Obstacle


def lower_bounds(rows: Indexes, so_far: Cost, obstacles: list[Obstacle], allowed: Mask, placed: PlacedPods) -> Numbers:
    """The fields of `Cost` for each of `rows`, whose obstacles the `allowed` slots must be able to clear."""
    bounds = np.repeat(np.array(so_far, dtype=np.float64)[:, np.newaxis], len(rows), axis=1)
    _, _, top, total, count, seniority = bounds
    for obstacle in obstacles:
        at = np.flatnonzero(obstacle.nodes.take(rows) & (obstacle.excess.take(rows) > 0))
        if not len(at):
            continue
        wanted = np.zeros_like(obstacle.nodes)
        wanted[rows[at]] = True
        usable = allowed.take(obstacle.slots) & (obstacle.weights > 0) & obstacle.reach(wanted).take(obstacle.rows)
        slots, weights = obstacle.slots[usable], obstacle.weights[usable]
        domains = obstacle.domains.take(obstacle.rows[usable])
        priority, age = placed.priority.take(slots), -placed.started.take(slots)
        order = np.lexsort((age, priority, domains))
        domains, priority, age, weights = (column.take(order) for column in (domains, priority, age, weights))

        # Taking a domain's cheapest blockers in turn, the one that clears the excess is the least that must go.
        own, excess = obstacle.domains.take(rows[at]), obstacle.excess.take(rows[at])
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
