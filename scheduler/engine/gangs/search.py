"""Places a gang in one trial, so that a gang that does not fit holds nothing."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from scheduler.cache.cache import Cache
from scheduler.cache.trial import Trial
from scheduler.engine.cycle import Cycle, describe_dry_run
from scheduler.engine.preemption.post_filter import PreemptionLimits
from scheduler.engine.results import ExtenderResult, Placement, Plan, ScheduleResult, Shortfall, Unplaced, pods_to_leave
from scheduler.framework import Area, Candidate, Gang, Pod

# The search gives up on further areas after this many cycles, plus a few for each member.
_BASE_CYCLES = 2000
_CYCLES_PER_MEMBER = 4
# A search for victims counts as several cycles, and as more in a crowded cluster.
_CYCLES_PER_PREEMPTION = 4
_PODS_PER_CYCLE = 2500
# Nothing else runs meanwhile, lease renewals included, so even within one area preempting stops here.
_MOST_CYCLES = 10_000


@dataclass(slots=True)
class _Layout:
    """One try at seating the members."""

    area: Area
    seated: list[Placement] = field(default_factory=list)
    planned: dict[str, Unplaced] = field(default_factory=dict)
    """By UID, the verdicts of the seated members that need pods to leave."""
    obstacle: Unplaced | None = None
    """What stops the next member."""


class GangSearch:
    def __init__(
        self,
        cache: Cache,
        cycle: Cycle,
        gang: Gang,
        members: Sequence[Pod],
        *,
        areas: Sequence[Area],
        limits: PreemptionLimits,
        advice: Mapping[str, ExtenderResult],
    ) -> None:
        self._cache = cache
        self._cycle = cycle
        self._gang = gang
        self._members = members
        self._areas = areas
        self._limits = limits
        self._advice = advice
        self._needed = gang.min_members - len(gang.placed)
        self._cycles = 0
        self._rejectors: set[str] = set()
        self._stale = False
        self._cut_short = False

    def run(self) -> list[ScheduleResult]:
        """A verdict for every member, except for spare ones that found no seat: those are tried again alone."""
        best: _Layout | None = None
        for layout in self._layouts():
            if len(layout.seated) >= self._needed:
                if not layout.planned:
                    return list(layout.seated)
                if verdicts := self._nominate(layout):
                    return verdicts
            elif best is None or len(layout.seated) > len(best.seated):
                best = layout
        return self._refuse(best)

    def _layouts(self) -> Iterator[_Layout]:
        """Without preemption everywhere first. Then the cheapest area is not sought: the first that works is taken."""
        members = sorted(self._members, key=self._bulk, reverse=True)
        orders = [members] if len({pod.requests for pod in members}) == 1 else [members, members[::-1]]
        may_preempt = self._cycle.profile.post_filters and any(pod.may_preempt for pod in members)
        for preempting in (False, True) if may_preempt else (False,):
            self._cycles = 0
            for area in self._areas:
                if self._cycles > _BASE_CYCLES + _CYCLES_PER_MEMBER * len(members):
                    self._cut_short = True
                    break
                for order in orders:
                    yield self._seat(order, area, preempting=preempting)
                    self._cut_short |= preempting and self._cycles > _MOST_CYCLES

    def _bulk(self, pod: Pod) -> tuple[bool, float, str]:
        """Members that hold a nomination sort last, and so go first; then by their largest share of a node."""
        capacity = self._cycle.cluster.capacity
        largest = (amount / max(capacity(resource).largest, 1) for resource, amount in pod.requests.amounts.items())
        return bool(self._cache.nominated_node(pod.uid)), max(largest), pod.name

    def _seat(self, members: Sequence[Pod], area: Area, *, preempting: bool) -> _Layout:
        layout = _Layout(area)
        with Trial(self._cache) as trial:
            standing = self._pass(members, layout, trial, None)
            # A member may need one that came after it as its peer, so go round while that seats anyone.
            while standing and len(layout.seated) < self._needed:
                still = self._pass(standing, layout, trial, None) if layout.seated else standing
                if len(still) == len(standing) and preempting:
                    still = self._pass(standing, layout, trial, self._limits)
                if len(still) == len(standing):
                    break
                standing = still
        return layout

    def _pass(
        self, members: Sequence[Pod], layout: _Layout, trial: Trial, limits: PreemptionLimits | None
    ) -> list[Pod]:
        """Seats whom it can, and returns the others."""
        standing: list[Pod] = []
        failed: set[Hashable] = set()
        for pod in members:
            alike = pod.shape, self._cache.nominated_node(pod.uid), pod.uid if pod.uid in self._advice else ""
            if alike in failed or (limits and (len(layout.seated) >= self._needed or self._cycles > _MOST_CYCLES)):
                standing.append(pod)
                continue
            self._cycles += 1
            if limits:
                self._cycles += _CYCLES_PER_PREEMPTION + len(self._cache.placed.table.pods) // _PODS_PER_CYCLE
            verdict = self._cycle.schedule(pod, limits=limits, advice=self._advice.get(pod.uid), area=layout.area)
            if isinstance(verdict, Unplaced):
                self._rejectors |= verdict.rejectors
                self._stale |= verdict.stale
                if verdict.plan is None:
                    layout.obstacle = layout.obstacle if standing else verdict
                    failed.add(alike)
                    standing.append(pod)
                    continue
                layout.planned[pod.uid] = verdict
                _clear_the_way(verdict.plan.chosen, trial)
                node_name = verdict.plan.chosen.node_name
                verdict = Placement(pod, node_name, self._cycle.reserve(pod, self._cycle.cluster.row(node_name)))
            trial.place(pod, verdict.node_name, verdict.reserved)
            layout.seated.append(verdict)
        return standing

    def _nominate(self, layout: _Layout) -> list[ScheduleResult]:
        """Every seated member is nominated, also one with room already: the gang starts together."""
        plans = {uid: verdict.plan for uid, verdict in layout.planned.items() if verdict.plan}
        if not self._holds(layout, plans):
            return []
        fewer = self._spare_victims(layout, plans)
        if fewer != plans and self._holds(layout, fewer):
            plans = fewer
        first = next(iter(plans.values()))
        dry_run = any(plan.dry_run for plan in plans.values())
        gone = [pod for plan in plans.values() for pod in pods_to_leave(plan.chosen)]
        message = f"gang {self._gang.name} is waiting for other pods to leave."
        if dry_run:
            victims = [victim for plan in plans.values() for victim in plan.chosen.victims]
            whole = replace(first, candidates=[Candidate(layout.area.name or "the cluster", victims)])
            message = f"gang {self._gang.name} does not fit. {describe_dry_run(whole)}"
        seats = {seat.pod.uid: seat.node_name for seat in layout.seated}
        retry_at = min((each.retry_at for each in layout.planned.values() if each.retry_at), default=None)
        verdicts: list[ScheduleResult] = []
        for pod in self._members:
            plan = None
            if pod.uid in seats and not dry_run:
                # A member may sit in room that another's victims free.
                near = [other for other in gone if other.node_name == seats[pod.uid]]
                plan = plans.get(pod.uid) or replace(first, candidates=[Candidate(seats[pod.uid], awaited=near)])
            verdicts.append(self._unplaced(pod, message, plan=plan, retry_at=retry_at))
        return verdicts

    @contextmanager
    def _staged(self, layout: _Layout, plans: Mapping[str, Plan]) -> Iterator[Trial]:
        """Opens a trial in which every plan has been carried out and every member is on its node."""
        gone = (pod for plan in plans.values() for pod in pods_to_leave(plan.chosen))
        with self._cycle.filters.trial_without(gone, preemptors=self._members) as (trial, _):
            for seat in layout.seated:
                trial.place(seat.pod, seat.node_name, seat.reserved)
            yield trial

    def _fits(self, seat: Placement) -> bool:
        """Whether a staged member passes the filters with all the others in place."""
        return self._cycle.filters.fits(seat.pod, seat.node_name, without=[seat.pod])

    def _holds(self, layout: _Layout, plans: Mapping[str, Plan]) -> bool:
        """A later member's victim may have been the peer that an earlier one needs."""
        with self._staged(layout, plans):
            return all(map(self._fits, layout.seated))

    def _spare_victims(self, layout: _Layout, plans: Mapping[str, Plan]) -> dict[str, Plan]:
        """A later member's victims may free enough room for an earlier one too."""
        fewer = {}
        with self._staged(layout, plans) as trial:
            for uid, plan in plans.items():
                needed = []
                for victim in plan.chosen.victims:
                    trial.restore(victim.pod)
                    affected = (s for s in layout.seated if s.pod.uid == uid or s.node_name == victim.pod.node_name)
                    if not all(map(self._fits, affected)):
                        trial.remove(victim.pod)
                        needed.append(victim)
                same = len(needed) == len(plan.chosen.victims)
                fewer[uid] = plan if same else replace(plan, candidates=[replace(plan.chosen, victims=needed)])
        return fewer

    def _refuse(self, best: _Layout | None) -> list[ScheduleResult]:
        gang, shortfall = self._gang, None
        if best and best.obstacle:
            chosen = [each.plan.chosen for each in best.planned.values() if each.plan]
            cleared = [pod for each in chosen for pod in pods_to_leave(each)]
            shortfall = Shortfall(area=best.area, seated=best.seated, cleared=cleared, stopped=best.obstacle.pod)
            where = f" in {best.area.name}" if best.area.name else ""
            message = (
                f"gang {gang.name} needs {gang.min_members} members, and {len(gang.placed) + len(best.seated)} "
                f"fit{where}. The next, {best.obstacle.pod.name}: {best.obstacle.message}"
            )
        else:
            message = f"gang {gang.name} needs {gang.min_members} members, and found no place for them."
        if self._cut_short:
            message += " The search stopped at its limit."
        return [replace(self._unplaced(pod, message), shortfall=shortfall) for pod in self._members]

    def _unplaced(self, pod: Pod, message: str, *, plan: Plan | None = None, retry_at: float | None = None) -> Unplaced:
        gangs = self._cycle.profile.gangs
        rejectors = frozenset(self._rejectors | ({gangs.name} if gangs else set()))
        stale = self._stale and not plan
        return Unplaced(pod=pod, message=message, rejectors=rejectors, stale=stale, plan=plan, retry_at=retry_at)


def any_of(areas: Sequence[Area]) -> Area | None:
    """Where a spare member may go. There are several areas only while no member is in one."""
    if len(areas) < 2:
        return next(iter(areas), None)
    return Area("domains", np.logical_or.reduce([area.nodes for area in areas]))


def _clear_the_way(candidate: Candidate, trial: Trial) -> None:
    for pod in candidate.awaited:
        trial.remove(pod)
    for victim in candidate.victims:
        trial.evict(victim.pod)
