"""Branch and bound over sets of victims on any nodes.

A node that fails a rule cannot pass until one of that rule's blockers goes, so branching on the blockers misses no
answer. Victims are only ever added, and each step runs the real filters, so a removal that hurts is seen as such.
The first dive takes the cheapest blocker each time: that is the greedy answer, and the bound for the rest.
"""

from typing import NamedTuple

import numpy as np

from scheduler.framework import Candidate, Mask, Numbers, Victim
from scheduler.plugins.preemption.bounds import lower_bounds
from scheduler.plugins.preemption.cost import Cost
from scheduler.plugins.preemption.obstacles import Obstacle
from scheduler.plugins.preemption.state import PreemptionState


class _Answer(NamedTuple):
    cost: Cost
    victims: list[Victim]
    nodes: Mask


class CrossNodeSearch:
    def __init__(self, state: PreemptionState, *, max_victims: int, max_trials: int) -> None:
        self._state = state
        self._max_victims = max_victims
        self._trials_left = max_trials
        self._best: _Answer | None = None
        self.exhausted = False

    def run(self) -> list[Candidate]:
        state = self._state
        if not state.nodes.any() or not state.evictable.any():
            return []
        nodes = state.hopeful(state.evictable | state.leaving)
        candidates: list[Candidate] = []
        while nodes.any() and len(candidates) < state.attempt.wanted and (answer := self._solve(nodes)):
            for row in state.nominated_first(answer.nodes)[: state.attempt.wanted - len(candidates)]:
                name = state.cluster.node(row).name
                candidates.append(Candidate(name, answer.victims, state.awaited(row), int(answer.cost.violations)))
            nodes = nodes & ~answer.nodes
        return candidates

    def _solve(self, nodes: Mask) -> _Answer | None:
        state = self._state
        self._best = None
        with state.attempt.trial() as trial:
            for slot in np.flatnonzero(state.leaving).tolist():
                trial.remove(state.placed.pod(slot))
            self._explore(nodes, [], state.pricing.cost([]), state.evictable)
            return self._best and self._minimal(self._best, nodes)

    def _beats_best(self, cost: Cost) -> bool:
        return self._best is None or cost < self._best.cost

    def _explore(self, nodes: Mask, victims: list[Victim], cost: Cost, allowed: Mask) -> None:
        """Finds the best answer for `nodes` that adds only `allowed` slots to `victims`, who are already removed."""
        if not self._trials_left:
            self.exhausted = True
            return
        self._trials_left -= 1
        obstacles = self._state.obstacles_to(nodes)
        passing = nodes.copy()
        for obstacle in obstacles:
            passing &= ~obstacle.nodes
            nodes = nodes & ~obstacle.stays(allowed)
        if passing.any():
            self._best = _Answer(cost, victims, passing)
            return
        rows = np.flatnonzero(nodes)
        bounds = lower_bounds(rows, cost, obstacles, allowed, self._state, self._charges(victims))
        affordable = np.flatnonzero(Cost(*bounds).victims <= self._max_victims)
        open_nodes = nodes.copy()
        for at in affordable.take(np.lexsort(bounds[::-1, affordable])).tolist():
            if open_nodes[row := int(rows[at])]:
                if self.exhausted or not self._beats_best(Cost(*bounds[:, at])):
                    return
                obstacle = min(
                    (each for each in obstacles if each.nodes[row]),
                    key=lambda each: int(np.count_nonzero(each.blocking(row, allowed))),
                )
                # All nodes with this obstacle in this domain need one of the same pods, so they share the branch.
                alike = open_nodes & obstacle.nodes & (obstacle.domains == obstacle.domains[row])
                self._branch(obstacle, alike, victims, allowed)
                open_nodes &= ~alike

    def _charges(self, victims: list[Victim]) -> Numbers:
        """By gang: its size if one more victim would break it, and otherwise 0."""
        gangs = self._state.gangs
        taken = np.bincount([0, *(gangs.number_of(victim.pod) for victim in victims)], minlength=len(gangs.size))
        charges: Numbers = gangs.size * (gangs.spare == taken)
        return charges

    def _branch(self, obstacle: Obstacle, nodes: Mask, victims: list[Victim], allowed: Mask) -> None:
        """Tries each blocker as the next victim. Later branches spare the earlier ones, so no set is tried twice."""
        if len(victims) >= self._max_victims:
            return
        state, placed = self._state, self._state.placed
        usable = obstacle.blocking(int(nodes.argmax()), allowed)
        slots, listed = np.unique(obstacle.slots[usable], return_inverse=True)
        weights = np.bincount(listed, obstacle.weights[usable], minlength=len(slots))
        spare = weights.sum() - obstacle.excess[nodes].min()
        allowed = allowed.copy()
        charges, priority = self._charges(victims).take(state.gangs.numbers.take(slots)), state.pricing.priority
        for at in np.lexsort((-placed.started.take(slots), -weights, priority.take(slots), charges)).tolist():
            if spare < 0 or self.exhausted:
                return
            spare -= weights[at]
            if not allowed[slot := int(slots[at])]:
                continue
            allowed[going := state.gangs.slots_going_with(slot)] = False
            if len(victims) + len(going) > self._max_victims:
                continue
            more = [*victims, Victim(placed.pod(slot), obstacle.finding.rule), *state.going_with(slot)]
            cost = state.pricing.cost(pods := [victim.pod for victim in more])
            if self._beats_best(cost) and not (state.strict and cost.violations) and state.attempt.allows(pods):
                with state.attempt.trial() as trial:
                    for pod in pods[len(victims) :]:
                        trial.remove(pod)
                    self._explore(nodes, more, cost, allowed)

    def _minimal(self, answer: _Answer, nodes: Mask) -> _Answer:
        """Spares victims while any can be. A search that ran to its end on true blockers leaves none to spare."""
        attempt, gangs = self._state.attempt, self._state.gangs
        for spared in sorted(answer.victims, key=lambda victim: victim.pod.importance):
            rest = [victim for victim in answer.victims if victim is not spared]
            if gangs.together[number := gangs.number_of(spared.pod)]:
                rest = [victim for victim in rest if gangs.number_of(victim.pod) != number]
            with attempt.trial() as trial:
                for victim in rest:
                    trial.remove(victim.pod)
                passing = attempt.passing(nodes)
            if passing.any():
                cost = self._state.pricing.cost([victim.pod for victim in rest])
                return self._minimal(_Answer(cost, rest, passing), nodes)
        return answer
