"""Schedules the waiting members of a gang, which get nodes together or not at all."""

from collections.abc import Callable, Generator, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from scheduler.cache.trial import Trial
from scheduler.engine.cycle import Cycle
from scheduler.engine.gangs.pending import PendingGangs
from scheduler.engine.preemption.attempt import PreemptionLimits
from scheduler.engine.results import ExtenderResult, GangPlacement, Placement, Plan, ScheduleResult, Unplaced
from scheduler.framework import Area, Candidate, Gang, Pod, Refusal

# The search gives up on further areas after this many cycles, plus a few for each member.
_BASE_CYCLES = 2000
_CYCLES_PER_MEMBER = 4
# A search for victims counts as several cycles, and as more in a crowded cluster.
_CYCLES_PER_PREEMPTION = 4
_PODS_PER_CYCLE = 2500
# The search blocks the event loop, and so lease renewals. Preemption stops after this many even within one area.
_MOST_CYCLES = 10_000


def schedule_gang(
    unit: Sequence[Pod],
    gang: Gang | Refusal,
    cycle: Cycle,
    gangs: PendingGangs,
    limits: PreemptionLimits | None,
    extenders: Mapping[str, ExtenderResult],
    should_pause: Callable[[], bool],
) -> Generator[None, None, list[ScheduleResult]]:
    """`unit` is what `PendingGangs.unit_of` gives, and `extenders` is by pod UID. Raises PluginError.

    It yields, with no trial open, soon after `should_pause` says so. The cluster may then change before it goes on.
    """
    if should_pause():
        yield
    first, plugin = unit[0], cycle.profile.gang_plugin(unit[0])
    assert plugin
    if isinstance(gang, Gang) and len(gang.placed) + len(unit) < gang.min_members:
        gang = Refusal(f"gang {gang.name} is waiting until {gang.min_members} of its pods exist and are ungated")
    if isinstance(gang, Refusal):
        return [Unplaced(pod=pod, message=gang.reason, rejectors=frozenset([plugin.name])) for pod in unit]
    areas = gangs.areas(gang, unit)
    limits = limits and replace(limits, spared={*limits.spared, *(member.uid for member in gang.placed)})
    if len(gang.placed) < gang.min_members:
        return GangSearch(cycle, gang, unit, areas, limits, extenders, rejectors={plugin.name}).run()
    # A spare member may go to any of the areas. There are several only while no member is in one.
    if len(areas) > 1:
        areas = [Area("domains", np.logical_or.reduce([area.nodes for area in areas]))]
    return [cycle.schedule(first, limits, extenders.get(first.uid), next(iter(areas), None))]


@dataclass(slots=True)
class GangSearch:
    """Looks for nodes for enough members of a gang at once.

    It runs the ordinary cycle for one member after another inside a trial, so each sees the earlier ones on their
    nodes, and a gang that does not fit holds nothing. It tries every area without preemption, and only then with.
    """

    cycle: Cycle
    gang: Gang
    members: Sequence[Pod]
    areas: Sequence[Area]
    limits: PreemptionLimits | None
    extenders: Mapping[str, ExtenderResult]
    rejectors: set[str]
    _cycles: int = field(default=0, init=False)
    _stale: bool = field(default=False, init=False)
    _cut_short: bool = field(default=False, init=False)

    def run(self) -> list[ScheduleResult]:
        """A result for every member, except for spare ones that found no node: those are tried again alone."""
        best: GangPlacement | None = None
        for found in self._placements():
            if self._is_enough(found):
                if not found.plans:
                    return list(found.placed)
                if self._all_fit(found):
                    fewer = self._spare_victims(found)
                    return self._nominate(fewer if fewer.plans != found.plans and self._all_fit(fewer) else found)
            elif best is None or len(found.placed) > len(best.placed):
                best = found
        return self._reject(best)

    def _is_enough(self, found: GangPlacement) -> bool:
        return len(self.gang.placed) + len(found.placed) >= self.gang.min_members

    def _placements(self) -> Iterator[GangPlacement]:
        members = sorted(self.members, key=self._order, reverse=True)
        orders = [members] if len({pod.requests for pod in members}) == 1 else [members, members[::-1]]
        may_preempt = self.limits and self.cycle.profile.post_filters and any(pod.may_preempt for pod in members)
        for preempting in (False, True) if may_preempt else (False,):
            self._cycles = 0
            for area in self.areas:
                if self._cycles > _BASE_CYCLES + _CYCLES_PER_MEMBER * len(members):
                    self._cut_short = True
                    break
                for order in orders:
                    yield self._place(order, area, preempting=preempting)
                    self._cut_short |= preempting and self._cycles > _MOST_CYCLES

    def _order(self, pod: Pod) -> tuple[bool, float, str]:
        """The sort is reversed, so nominated members come first, and then those that take most of a node."""
        capacity = self.cycle.cluster.capacity
        shares = (amount / max(capacity(resource).largest, 1) for resource, amount in pod.requests.amounts.items())
        return bool(self.cycle.cache.nominated_node(pod.uid)), max(shares), pod.name

    def _place(self, members: Sequence[Pod], area: Area, *, preempting: bool) -> GangPlacement:
        found = GangPlacement(area)
        with Trial(self.cycle.cache) as trial:
            unplaced = self._place_each(members, found, trial, None)
            # A member may have affinity to one that comes after it, so repeat for as long as that places any.
            while unplaced and not self._is_enough(found):
                left = self._place_each(unplaced, found, trial, None) if found.placed else unplaced
                if len(left) == len(unplaced) and preempting:
                    left = self._place_each(unplaced, found, trial, self.limits)
                if len(left) == len(unplaced):
                    break
                unplaced = left
        return found

    def _place_each(
        self, members: Sequence[Pod], found: GangPlacement, trial: Trial, limits: PreemptionLimits | None
    ) -> list[Pod]:
        """Places as many members as fit, and returns the rest. Once one fails, identical ones are not tried."""
        cycle, unplaced, failed = self.cycle, list[Pod](), set[Hashable]()
        for pod in members:
            alike = pod.shape, cycle.cache.nominated_node(pod.uid), pod.uid if pod.uid in self.extenders else ""
            if alike in failed or (limits and (self._is_enough(found) or self._cycles > _MOST_CYCLES)):
                unplaced.append(pod)
                continue
            self._cycles += 1
            if limits:
                self._cycles += _CYCLES_PER_PREEMPTION + len(cycle.cache.placed.table.pods) // _PODS_PER_CYCLE
            result = cycle.schedule(pod, limits, self.extenders.get(pod.uid), found.area)
            if isinstance(result, Unplaced):
                self.rejectors |= result.rejectors
                self._stale |= result.stale
                if result.plan is None:
                    found.blocked = found.blocked if unplaced else result
                    failed.add(alike)
                    unplaced.append(pod)
                    continue
                found.plans[pod.uid], chosen = result.plan, result.plan.chosen
                for awaited in chosen.awaited:
                    trial.remove(awaited)
                for victim in chosen.victims:
                    trial.evict(victim.pod)
                result = Placement(pod, chosen.node_name, cycle.reserve(pod, cycle.cluster.row(chosen.node_name)))
            trial.place(pod, result.node_name, result.reserved)
            found.placed.append(result)
        return unplaced

    def _fits(self, member: Placement) -> bool:
        """Whether a member that a trial has placed passes the filters beside all the others."""
        return self.cycle.filters.fits(member.pod, member.node_name, without=[member.pod])

    def _all_fit(self, found: GangPlacement) -> bool:
        """A later member's victim may have been the pod that an earlier one has affinity to."""
        with self.cycle.filters.trial_without(found.leaving, preemptors=self.members, placing=found.placed):
            return all(map(self._fits, found.placed))

    def _spare_victims(self, found: GangPlacement) -> GangPlacement:
        """A later member's victims may free enough room for an earlier one too."""
        fewer, filters = {}, self.cycle.filters
        with filters.trial_without(found.leaving, preemptors=self.members, placing=found.placed) as (trial, _):
            for uid, plan in found.plans.items():
                needed = []
                for victim in plan.chosen.victims:
                    trial.restore(victim.pod)
                    affected = (m for m in found.placed if m.pod.uid == uid or m.node_name == victim.pod.node_name)
                    if not all(map(self._fits, affected)):
                        trial.remove(victim.pod)
                        needed.append(victim)
                same = len(needed) == len(plan.chosen.victims)
                fewer[uid] = plan if same else replace(plan, candidates=[replace(plan.chosen, victims=needed)])
        return replace(found, plans=fewer)

    def _nominate(self, found: GangPlacement) -> list[ScheduleResult]:
        """Every placed member is nominated, even one whose node is already free, so that the gang starts together."""
        plans, leaving = dict(found.plans), found.leaving
        first = next(iter(plans.values()))
        retry_at = min((plan.expires for plan in plans.values() if plan.expires), default=None)
        if any(plan.dry_run for plan in plans.values()):
            victims = [victim for plan in plans.values() for victim in plan.chosen.victims]
            whole = replace(first, candidates=[Candidate(found.area.name or "the cluster", victims)])
            message = f"gang {self.gang.name} does not fit. {whole.as_dry_run()}"
            return [self._unplaced(pod, message, retry_at=retry_at) for pod in self.members]
        for member in found.placed:
            # A member with no victims of its own may count on the room that another's victims free.
            awaited = [pod for pod in leaving if pod.node_name == member.node_name]
            plans.setdefault(member.pod.uid, replace(first, candidates=[Candidate(member.node_name, awaited=awaited)]))
        message = f"gang {self.gang.name} is waiting for other pods to leave."
        return [self._unplaced(pod, message, plan=plans.get(pod.uid), retry_at=retry_at) for pod in self.members]

    def _reject(self, best: GangPlacement | None) -> list[ScheduleResult]:
        gang = self.gang
        message = f"gang {gang.name} needs {gang.min_members} members, and "
        if best and best.blocked:
            where = f" in {best.area.name}" if best.area.name else ""
            message += f"{len(gang.placed) + len(best.placed)} fit{where}. "
            message += f"The next, {best.blocked.pod.name}: {best.blocked.message}"
        else:
            message += "found no place for them."
        if self._cut_short:
            message += " The search stopped at its limit."
        return [replace(self._unplaced(pod, message), shortfall=best) for pod in self.members]

    def _unplaced(self, pod: Pod, message: str, *, plan: Plan | None = None, retry_at: float | None = None) -> Unplaced:
        stale, rejectors = self._stale and not plan, frozenset(self.rejectors)
        return Unplaced(pod=pod, message=message, rejectors=rejectors, stale=stale, plan=plan, retry_at=retry_at)
