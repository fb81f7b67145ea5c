"""Carries out one try: adds a gang's members to the draft, and checks them again if the search has paused."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from scheduler.engine.cycle import Cycle
from scheduler.engine.gangs.draft import Draft, Outdated, Sliced
from scheduler.engine.gangs.members import Members
from scheduler.engine.gangs.pending import PendingGangs
from scheduler.engine.gangs.victims import settle_victims
from scheduler.engine.results import GangPlacement, Unplaced
from scheduler.framework import Area, Gang, Pod

# How often a placement that was made in slices is checked and mended before the attempt fails.
_CHECKS = 8


class Overtaken(Exception):
    """Other pods took the gang's room before every check."""


@dataclass(slots=True)
class Filler:
    cycle: Cycle
    gangs: PendingGangs
    gang: Gang
    members: Members
    draft: Draft
    best: GangPlacement | None = field(default=None, init=False)
    """The failed try that placed the most members."""

    @property
    def needed(self) -> int:
        return self.gang.min_members - len(self.gang.placed)

    def complete(self, pods: Sequence[Pod]) -> Sliced[GangPlacement | None]:
        """Adds the members that fit to the draft. If those are enough, gives them checked and with their victims."""
        draft = self.draft
        blocked = yield from self.fill(pods)
        for _ in range(_CHECKS):
            if len(draft) < self.needed or not draft.unchecked:
                break
            # The check gets a slice of its own, and what it drops is placed again in that slice if time allows.
            choices = yield from draft.put_down()
            draft.scope = replace(draft.scope, area=self._area_now())
            draft.check(choices)
            if len(draft) < self.needed:
                blocked = yield from self.fill(pods)
        found = draft.result(blocked)
        if len(draft) < self.needed:
            if self.best is None or len(found.placed) > len(self.best.placed):
                self.best = found
            return None
        if draft.unchecked:
            raise Overtaken(
                f"gang {self.gang.name} fits, but other pods took its room {_CHECKS} times during the search"
            )
        if not found.plans:
            return found
        settled = settle_victims(draft, self.cycle)
        draft.clear()
        return settled

    def _area_now(self) -> Area:
        """The draft's area as the gang's plugin gives it now. Raises Outdated."""
        gang, old = self.gangs.ask(self.members.pods[0]), self.draft.scope.area
        if not isinstance(gang, Gang) or gang.min_members != self.gang.min_members:
            raise Outdated
        if {pod.uid for pod in gang.placed} != {pod.uid for pod in self.gang.placed}:
            raise Outdated
        if not (areas := [area for area in self.gangs.areas(gang, self.members.pods) if area.name == old.name]):
            raise Outdated
        return max(areas, key=lambda area: np.count_nonzero(area.nodes & self.draft.current(old.nodes)))

    def fill(self, pods: Sequence[Pod]) -> Sliced[Unplaced | None]:
        """Places as many members as fit, and preempts for those that are then missing. Returns the first left out."""
        draft = self.draft
        blocked = yield from self._place_each(pods, preempting=False)
        # A member may have affinity to one that comes after it, so repeat for as long as that places any.
        while len(draft) < self.needed:
            if before := len(draft):
                blocked = yield from self._place_each(pods, preempting=False)
            if len(draft) == before and draft.scope.limits:
                blocked = yield from self._place_each(pods, preempting=True)
            if len(draft) == before:
                break
        return blocked

    def _place_each(self, pods: Sequence[Pod], *, preempting: bool) -> Sliced[Unplaced | None]:
        """Once a member fails, others of its kind are not tried."""
        draft, blocked, failed = self.draft, None, set[Hashable]()
        for pod in pods:
            alike = self.members.kind[pod.uid], self.cycle.cache.nominated_node(pod.uid)
            if pod in draft or alike in failed or (preempting and len(draft) >= self.needed):
                continue
            yield from draft.pause_if_due()
            if isinstance(result := draft.add(pod, preempting=preempting), Unplaced):
                blocked = blocked or result
                failed.add(alike)
        return blocked
