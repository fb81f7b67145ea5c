"""What a gang's victims cost other gangs as a whole, and which other choices could cost less.

Victims are chosen for one member at a time. So the first members may break a small gang, or evict single pods, before a
later one breaks a gang that had room for them all.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from scheduler.engine.cycle import Cycle
from scheduler.engine.gangs.bounds import Bounds
from scheduler.engine.results import GangPlacement
from scheduler.framework import Mask, Pod

_MOST_CHOICES = 500
# The arithmetic cannot pause, so it also ends after this many steps: one for each slot and ten for each victim.
_MOST_STEPS = 3_000_000


class Cost(NamedTuple):
    """Lower is better. It begins as the preemption plugins' cost for one pod does."""

    violations: int
    gang_losses: int
    broken_gangs: int
    other_victims: int


class Losses:
    """The gangs that a placement breaks. It must be made while no trial is open."""

    def __init__(self, found: GangPlacement, cycle: Cycle) -> None:
        self.found = found
        self._cluster = cycle.cluster
        victims = [victim.pod for plan in found.plans.values() for victim in plan.chosen.victims]
        self._broken: list[list[Pod]] = []
        """All the members of each."""
        idle: set[str] = set()
        for index in self._cluster.gangs:
            for number, taken in Counter(filter(None, map(index.number_of, victims))).items():
                spare = min(index.spare(number), 0) if index.evicted_together(number) else index.spare(number)
                if spare < taken:
                    idle.update(pod.uid for pod in index.members(number))
                    if spare >= 0:
                        self._broken.append([*index.members(number)])
        self._others = [pod for pod in victims if pod.uid not in idle]
        self.cost = Cost(
            cycle.post_filters.beyond_budgets(victims),
            sum(map(len, self._broken)),
            len(self._broken),
            len(self._others),
        )

    def better_to_break(self, bounds: Bounds, needed: int, evictable: Mask) -> Iterator[frozenset[str]]:
        """Sets of gangs, as their members' UIDs, that may give enough room at a lower cost if they are taken first.

        `bounds` is for the placement's area, and `evictable` marks by slot the pods that could be victims.
        """
        placed, broken = self._cluster.placed, {pod.uid for gang in self._broken for pod in gang}
        anyway = [pod for pod in self.found.leaving if pod.uid not in broken]
        steps = 0
        for members in islice(self._choices(evictable), _MOST_CHOICES):
            if steps > _MOST_STEPS:
                return
            steps += len(evictable) + 10 * (len(anyway) + len(members))
            gone = np.zeros_like(evictable)
            gone[[slot for pod in (*anyway, *members) if (slot := placed.slot(pod)) is not None]] = True
            bounds.measure(gone & (evictable | np.isfinite(placed.due)))
            if bounds.most[0] >= needed:
                yield frozenset(pod.uid for pod in members)

    def _choices(self, evictable: Mask) -> Iterator[Collection[Pod]]:
        """The broken gangs but one, then all of them in place of other victims, and then each other gang alone."""
        if len(self._broken) > 1:
            for spared in sorted(self._broken, key=len, reverse=True):
                yield [pod for gang in self._broken if gang is not spared for pod in gang]
        if self._others:
            yield [pod for gang in self._broken for pod in gang]
        gangs = (
            index.members(number)
            for index in self._cluster.gangs
            for number in np.unique(index.numbers()[evictable]).tolist()
            if number
        )
        cheaper = (gang for gang in gangs if gang and (len(gang), 1) < (self.cost.gang_losses, self.cost.broken_gangs))
        yield from sorted(cheaper, key=lambda gang: (len(gang), max(pod.priority for pod in gang)))
