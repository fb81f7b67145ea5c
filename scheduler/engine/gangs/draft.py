"""A gang's placement while it is being worked out, which can be put down between slices and taken up again."""

import math
from collections.abc import Callable, Collection, Generator, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, TypeVar

from scheduler.cache.columns import padded
from scheduler.cache.trial import Trial
from scheduler.engine.cycle import Cycle, ReserveRefused
from scheduler.engine.filtering import Filters
from scheduler.engine.gangs.changes import ChangeLog, Changes
from scheduler.engine.preemption.attempt import PreemptionLimits
from scheduler.engine.results import ExtenderResult, GangPlacement, Placement, Plan, Unplaced, pods_to_leave
from scheduler.framework import Area, Change, Event, Mask, Pod

T = TypeVar("T")
Sliced = Generator[None, None, T]
"""Work that yields between slices, with no trial open, and returns a T."""

# A search for victims counts as several cycles, and as more in a crowded cluster.
_CYCLES_PER_PREEMPTION = 4
_PODS_PER_CYCLE = 2500


class Outdated(Exception):
    """What the search started from has changed between two slices."""


@dataclass(frozen=True, slots=True)
class Scope:
    """Where one try may put members, and whom it may evict."""

    area: Area
    limits: PreemptionLimits | None = None
    tied: Mapping[str, Area] = field(default_factory=dict)
    """By UID, a part of the area that some members must keep to."""

    def area_of(self, pod: Pod) -> Area:
        return self.tied.get(pod.uid, self.area)


class _Choice(NamedTuple):
    placement: Placement
    plan: Plan | None


class Draft:
    """A stack of members on nodes, each in a trial of its own, so that the next member sees them.

    A pause undoes the trials and makes them again afterwards, without asking whether the members still fit. `check`
    asks that. It is a context manager, and leaves the cache as it found it.
    """

    def __init__(
        self, cycle: Cycle, extenders: Mapping[str, ExtenderResult], changes: Changes, should_pause: Callable[[], bool]
    ) -> None:
        self._cycle = cycle
        self._cache = cycle.cache
        self._table = cycle.cache.nodes
        self._extenders = extenders
        self._changes = changes
        self._should_pause = should_pause
        self._log: ChangeLog | None = None
        self._choices: dict[str, _Choice] = {}
        self._trials: list[Trial] = []
        self.scope = Scope(Area("", cycle.cluster.nodes))
        self.unchecked = False
        """Whether the choices or their area may rest on the cluster as it was before a pause."""
        self.cycles = 0
        self.rejectors: set[str] = set()
        self.stale = False
        """Whether an extender's answer was out of date."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._undo()

    def __len__(self) -> int:
        return len(self._choices)

    def __contains__(self, pod: Pod) -> bool:
        return pod.uid in self._choices

    @property
    def extenders_approve_victims(self) -> bool:
        return any(each.approves_victims for each in self._extenders.values())

    @property
    def events(self) -> Sequence[Event]:
        """All that has happened during the pauses."""
        return self._log.events if self._log else ()

    def result(self, blocked: Unplaced | None = None) -> GangPlacement:
        plans = {uid: choice.plan for uid, choice in self._choices.items() if choice.plan}
        return GangPlacement(self.scope.area, [choice.placement for choice in self._choices.values()], plans, blocked)

    def clear(self) -> None:
        """After a pause, whatever is built next must be checked, because its area was worked out before."""
        self._undo()
        self._choices.clear()
        self.unchecked = self._log is not None

    def restore(self, found: GangPlacement) -> None:
        """Goes back to an earlier result, which must be checked again if there has been a pause."""
        self.clear()
        for placement in found.placed:
            self._push(placement, found.plans.get(placement.pod.uid))

    def pop(self) -> None:
        self._choices.popitem()
        self._trials.pop().__exit__()

    def current(self, nodes: Mask) -> Mask:
        """A mask from an earlier slice, at the length that the node table has now."""
        size = len(self._cycle.cluster.nodes)
        return nodes if len(nodes) == size else padded(nodes, size)

    def add(self, pod: Pod, *, preempting: bool, among: Mask | None = None) -> Placement | Unplaced:
        """Runs one member's scheduling cycle, and keeps it on the node that it gets."""
        cycle, area = self._cycle, self.scope.area_of(pod)
        nodes = self.current(area.nodes)
        self.cycles += 1 + preempting * (_CYCLES_PER_PREEMPTION + len(self._cache.placed.table.pods) // _PODS_PER_CYCLE)
        limits, extenders = self.scope.limits if preempting else None, self._extenders.get(pod.uid)
        result = cycle.schedule(pod, limits, extenders, Area(area.name, nodes if among is None else nodes & among))
        if isinstance(result, Placement):
            return self._push(replace(result, area=area), None)
        self.rejectors |= result.rejectors
        self.stale |= result.stale
        if not (plan := result.plan):
            return result
        self._open(plan)
        return self._reserve(Placement(pod, plan.chosen.node_name, {}, area), plan) or replace(result, plan=None)

    def _push(self, placement: Placement, plan: Plan | None) -> Placement:
        self._choices[placement.pod.uid] = _Choice(placement, plan)
        self._open(plan)
        if self._cache.nodes.get(placement.node_name):
            self._trials[-1].place(placement.pod, placement.node_name, placement.reserved)
        return placement

    def _reserve(self, placement: Placement, plan: Plan | None) -> Placement | None:
        """Places a member in the trial that was just opened for it. If Reserve refuses, it undoes that trial."""
        pod, trial = placement.pod, self._trials[-1]
        try:
            with self._cycle.filters.trial_without((), preemptors=[pod] if plan else ()):
                reserved = self._cycle.reserve(pod, self._cycle.cluster.row(placement.node_name))
        except ReserveRefused as refused:
            self.rejectors.add(refused.plugin)
            self._trials.pop().__exit__()
            return None
        placement = replace(placement, reserved=reserved)
        self._choices[pod.uid] = _Choice(placement, plan)
        trial.place(pod, placement.node_name, reserved)
        return placement

    def _open(self, plan: Plan | None) -> None:
        self._trials.append(trial := Trial(self._cache))
        if plan:
            for awaited in plan.chosen.awaited:
                trial.remove(awaited)
            placed = self._cycle.cluster.placed
            for victim, _ in plan.chosen.victims:
                # One that began to leave during a pause has been charged to its budgets already.
                staying = (slot := placed.slot(victim)) is not None and placed.due[slot] == math.inf
                (trial.evict if staying else trial.remove)(victim)

    def _undo(self) -> None:
        while self._trials:
            self._trials.pop().__exit__()

    def pause_if_due(self) -> Sliced[None]:
        if self._should_pause():
            for choice in (yield from self.put_down()):
                self._push(*choice)

    def put_down(self) -> Sliced[list[_Choice]]:
        """Ends the slice, and returns the choices that were made. The draft is then empty."""
        choices = list(self._choices.values())
        self.clear()
        self._log, self.unchecked = self._log or self._changes.follow(), True
        yield
        if self._cache.nodes is not self._table:
            raise Outdated
        if limits := self.scope.limits:
            # A new `unit` tells the PostFilter plugins that what they remember of the cluster is out of date.
            self.scope = replace(self.scope, limits=replace(limits, unit=[*limits.unit]))
        return choices

    def check(self, choices: Sequence[_Choice]) -> None:
        """Makes those of the choices again that hold in the cluster as it is now, each beside the earlier ones."""
        changed = {event.node_name for event in self.events}
        changed.update(pod.node_name for hold in self._cycle.cluster.holds for pod in hold.pods)
        others, needs_victims = self._filters_for_unchanged_nodes(), set[Hashable]()
        for placement, plan in choices:
            pod = placement.pod
            # Room may have come free since the victims were chosen.
            if plan and plan.chosen.victims and pod.requests not in needs_victims:
                if isinstance(moved := self.add(pod, preempting=False), Placement):
                    changed.add(moved.node_name)
                else:
                    needs_victims.add(pod.requests)
            filters = self._cycle.filters if placement.node_name in changed else others
            if pod in self or not self._push_checked(placement, plan, filters):
                # Later members may have counted on the room that its victims or its nomination would have freed.
                changed.update(each.node_name for each in (pods_to_leave(plan.chosen) if plan else ()))
                changed.add(self._cache.nominated_node(pod.uid))
        self.unchecked = False

    def _filters_for_unchanged_nodes(self) -> Filters:
        """A filter that judges a node alone gives the same answer as before, unless other objects have changed."""
        others: Collection[Change] = {event.change for event in self.events if not event.node_name}
        return self._cycle.filters.only(
            [
                plugin
                for plugin in self._cycle.profile.filters
                if not plugin.judges_node_alone
                or (plugin.watches and others)
                or any(change in plugin.wakes_on for change in others)
            ]
        )

    def _push_checked(self, placement: Placement, plan: Plan | None, filters: Filters) -> bool:
        cycle, pod, name = self._cycle, placement.pod, placement.node_name
        if not (cycle.cluster.find_node(name) and self.current(self.scope.area_of(pod).nodes)[cycle.cluster.row(name)]):
            return False
        if plan and not (self.scope.limits and cycle.post_filters.still_allows(pod, plan, self.scope.limits)):
            return False
        self._open(plan)
        if filters.fits(pod, name, preempting=bool(plan)) and not cycle.guard.conflict(pod, name):
            return self._reserve(placement, plan) is not None
        self._trials.pop().__exit__()
        return False
