"""Decides which areas, orders of members and victims a gang tries, and when it gives up."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from scheduler.engine.cycle import Cycle
from scheduler.engine.gangs.backtracking import Backtracking
from scheduler.engine.gangs.bounds import Bounds, Partition, find_demands
from scheduler.engine.gangs.draft import Draft, Scope, Sliced
from scheduler.engine.gangs.filling import Filler
from scheduler.engine.gangs.losses import Losses
from scheduler.engine.gangs.members import Members
from scheduler.engine.gangs.outcomes import nominations, rejections
from scheduler.engine.gangs.waking import WakeTest
from scheduler.engine.preemption.attempt import PreemptionLimits
from scheduler.engine.results import GangPlacement, ScheduleResult, Unplaced
from scheduler.framework import Area, Gang, Plugin, Pod, VictimLimitPlugin

# No further greedy try begins after this many cycles, plus a few for each member.
_BASE_CYCLES = 2000
_CYCLES_PER_MEMBER = 4
# How often the members that found no node are moved to the front.
_REORDERINGS = 3
_BACKTRACKING_CYCLES = 3000
_BACKTRACKING_MEMBERS = 64
# How many further tries look for cheaper victims, once a placement has been found that breaks other gangs.
_CHEAPER_TRIES = 16


class _Try(NamedTuple):
    """Some members in one area, in the order of the first greedy pass."""

    scope: Scope
    pods: Sequence[Pod]


@dataclass(slots=True)
class GangSearch:
    """Looks for nodes for enough members of a gang at once.

    It runs the ordinary cycle for one member after another in a `Draft`, so each sees the earlier ones on their nodes,
    and a gang that does not fit holds nothing. It goes through all areas without preemption, and only then with. Each
    time, arithmetic rules areas out, the rest get a few greedy tries, and then they get a search that backtracks.
    """

    cycle: Cycle
    gang: Gang
    members: Members
    areas: Sequence[Area]
    limits: PreemptionLimits | None
    draft: Draft
    filler: Filler
    _nearest: tuple[float, _Try] | None = field(default=None, init=False)
    """Of the tries that arithmetic ruled out, the one that could place the most, with that number."""
    _strongest: PreemptionLimits | None = field(default=None, init=False)
    _last_cycle: int = field(default=0, init=False)
    _cut_short: bool = field(default=False, init=False)

    def run(self) -> Sliced[list[ScheduleResult]]:
        """A result for every member, except for spare ones that found no node: those are tried again alone."""
        if results := (yield from self._search(self.members.pods, None)):
            return results
        if self.limits and self.cycle.profile.post_filters:
            self._last_cycle = 0
            for pods in self.members.preemptors(self.filler.needed):
                limits = replace(self.limits, below_priority=min(pod.priority for pod in pods), unit=pods)
                self._strongest = self._strongest or limits
                if results := (yield from self._search(pods, limits)):
                    return results
                if self._is_spent():
                    break
        # Only a try can say which member is stopped, and by what.
        nearest = self._nearest
        if nearest and (self.filler.best is None or nearest[0] > len(self.filler.best.placed)):
            results = yield from self._greedily(nearest[1])
        return results or self._reject()

    def _is_spent(self) -> bool:
        self._cut_short |= (spent := self.draft.cycles > self._last_cycle)
        return spent

    def _search(self, pods: Sequence[Pod], limits: PreemptionLimits | None) -> Sliced[list[ScheduleResult] | None]:
        draft = self.draft
        self._last_cycle = self._last_cycle or draft.cycles + _BASE_CYCLES + _CYCLES_PER_MEMBER * len(self.members.pods)
        draft.clear()
        bounds, sizes, tried = self._bounds(pods, self._partition(), limits), self.members.sizes(pods), list[_Try]()

        def first_try(number: int) -> _Try:
            rooms = zip(bounds.demands, bounds.room, strict=True)
            slack = {pod.uid: room[number] - len(demand.pods) for demand, room in rooms for pod in demand.pods}
            order = self.members.ordered(pods, self.filler.needed, lambda pod: (slack[pod.uid], -sizes[pod.uid]))
            return _Try(Scope(self.areas[number], limits), order)

        if (short := bounds.most < self.filler.needed).any():
            draft.rejectors |= bounds.enforcers
            number = int(np.where(short, bounds.most, -1).argmax())
            if self._nearest is None or bounds.most[number] > self._nearest[0]:
                self._nearest = bounds.most[number], first_try(number)
        for number in np.flatnonzero(~short).tolist():
            if self._is_spent():
                break
            tried.append(first_try(number))
            for each in self._variations(tried[-1], sizes):
                if results := (yield from self._greedily(each)):
                    return results
                if self._is_spent():
                    break
        if self.members.choices_matter(pods) and (limits is None or bounds.counts_victims):
            return (yield from self._backtrack(tried))
        return None

    def _partition(self) -> Partition:
        return Partition.of([area.nodes for area in self.areas])

    def _bounds(self, pods: Sequence[Pod], partition: Partition, limits: PreemptionLimits | None) -> Bounds:
        demands, rejectors = find_demands(self.members.by_kind(pods), self.cycle)
        self.draft.rejectors |= rejectors
        if limits is None:
            return Bounds(self.cycle, demands, partition)
        self.draft.rejectors.update(plugin.name for plugin in self._victim_rules())
        reclaimable = self.cycle.post_filters.reclaimable([demand.pods[0] for demand in demands], limits)
        return Bounds(self.cycle, demands, partition, below_priority=limits.below_priority, reclaimable=reclaimable)

    def _victim_rules(self) -> list[Plugin]:
        return [*self.cycle.profile.post_filters, *self.cycle.profile.at(VictimLimitPlugin)]

    def _variations(self, first: _Try, sizes: Mapping[str, float]) -> Iterator[_Try]:
        """The greedy tries for one area. When the next is asked for, the draft holds the last one's members."""
        members, draft, order, seen = self.members, self.draft, first.pods, set[Hashable]()
        yield first
        seen.add(members.kinds_of(order))
        for _ in range(_REORDERINGS):
            order = members.ordered(order, self.filler.needed, lambda pod: (pod in draft,))
            if (kinds := members.kinds_of(order)) not in seen:
                seen.add(kinds)
                yield first._replace(pods=order)
        order = members.ordered(first.pods, self.filler.needed, lambda pod: (sizes[pod.uid],))
        if members.kinds_of(order) not in seen:
            yield first._replace(pods=order)
        for key, tied in members.ties(first.pods):
            yield from self._in_each_domain(first, key, tied)

    def _in_each_domain(self, first: _Try, key: str, tied: Sequence[Pod]) -> Iterator[_Try]:
        """The first of the tied members decides on a domain for all of them, so each is tried, the roomiest first."""
        self.draft.clear()
        topology = self.cycle.cluster.topology(key)
        nodes, domains = self.draft.current(first.scope.area.nodes) & topology.labelled, topology.domains.copy()
        rows = np.flatnonzero(nodes)
        partition = Partition(rows, domains.take(rows), int(domains.max(initial=0)) + 1)
        bounds = self._bounds(tied, partition, first.scope.limits)
        self.draft.rejectors |= bounds.enforcers
        enough = np.flatnonzero(bounds.most >= max(self.filler.needed - (len(first.pods) - len(tied)), 1))
        names = {int(domains[row]): topology.describe(row) for row in rows.tolist()}
        for domain in enough.take(np.argsort(-np.sum(bounds.room, axis=0).take(enough), kind="stable")).tolist():
            part = Area(names[domain], nodes & (domains == domain))
            yield first._replace(scope=replace(first.scope, tied={pod.uid: part for pod in tied}))

    def _begin(self, scope: Scope) -> None:
        self.draft.clear()
        self.draft.scope = replace(scope, limits=scope.limits and replace(scope.limits, unit=[*scope.limits.unit]))

    def _greedily(self, each: _Try) -> Sliced[list[ScheduleResult] | None]:
        self._begin(each.scope)
        return (yield from self._finish(each.pods))

    def _backtrack(self, tries: Sequence[_Try]) -> Sliced[list[ScheduleResult] | None]:
        draft = self.draft
        last = draft.cycles + _BACKTRACKING_CYCLES
        for scope, pods in tries:
            if len(pods) > _BACKTRACKING_MEMBERS or draft.cycles >= last:
                self._cut_short = True
                break
            self._begin(scope)
            search = Backtracking(self.cycle, draft, self.members, pods, self.filler.needed)
            if (yield from search.run(last - draft.cycles)) and (results := (yield from self._finish(pods))):
                return results
            self._cut_short |= search.gave_up
        return None

    def _finish(self, pods: Sequence[Pod]) -> Sliced[list[ScheduleResult] | None]:
        """Adds the members that fit to the draft, and gives the results if those are enough."""
        found = yield from self.filler.complete(pods)
        # An extender approves the victims that it was shown, so the search must arrive at the same ones again.
        if found and found.plans and not self.draft.extenders_approve_victims:
            found = yield from self._cheapest(found, pods)
        if found is None:
            return None
        if not found.plans:
            return list(found.placed)
        self.draft.clear()
        return nominations(self.gang, self.members.pods, found, self._unplaced(None))

    def _cheapest(self, found: GangPlacement, pods: Sequence[Pod]) -> Sliced[GangPlacement | None]:
        """If the placement breaks other gangs, looks for one that costs them less."""
        draft, tried = self.draft, set[tuple[str, frozenset[str]]]()
        draft.clear()
        best, scope, last = Losses(found, self.cycle), draft.scope, draft.cycles + _BASE_CYCLES
        while best.cost.broken_gangs and len(tried) < _CHEAPER_TRIES and draft.cycles < last:
            untried = (
                each for each in self._other_choices(best, scope, pods) if (each[0].area.name, each[1]) not in tried
            )
            if (choice := next(untried, None)) is None:
                break
            other, first = choice
            tried.add((other.area.name, first))
            if first and other.limits:
                self._begin(replace(other, limits=replace(other.limits, among=first)))
                yield from self.filler.fill(pods)
                draft.scope = replace(draft.scope, limits=replace(other.limits, unit=[*other.limits.unit]))
            else:
                self._begin(other)
            result = yield from self.filler.complete(pods)
            draft.clear()
            if result and (losses := Losses(result, self.cycle)).cost < best.cost:
                best, scope = losses, draft.scope
        if not tried:
            return found
        self._begin(scope)
        draft.restore(best.found)
        return (yield from self.filler.complete(pods))

    def _other_choices(self, best: Losses, scope: Scope, pods: Sequence[Pod]) -> Iterator[tuple[Scope, frozenset[str]]]:
        """Where to try again, and whom to evict before all others: other gangs in this area, and then other areas."""
        cycle, limits = self.cycle, scope.limits
        assert limits
        everywhere = self._bounds(pods, self._partition(), limits)
        here = Bounds(cycle, everywhere.demands, Partition.of([self.draft.current(scope.area.nodes)]))
        for first in best.better_to_break(here, self.filler.needed, everywhere.removable):
            yield scope, first
        for area, most in zip(self.areas, everywhere.most, strict=True):
            if most >= self.filler.needed and area.name != scope.area.name:
                yield Scope(area, limits), frozenset()

    def _reject(self) -> list[ScheduleResult]:
        self.draft.clear()
        unplaced = partial(self._unplaced(self._strongest), stale=self.draft.stale)
        return rejections(self.gang, self.members.pods, self.filler.best, unplaced, cut_short=self._cut_short)

    def _unplaced(self, limits: PreemptionLimits | None) -> partial[Unplaced]:
        """Makes results that wake the gang when it could fit, by evicting within `limits` if there are any."""
        draft, pods = self.draft, self.members.pods
        may_help = None
        if not (limits and self.cycle.post_filters.reclaimable(pods[:1], limits) is not None):
            bounds = self._bounds(pods, self._partition(), limits)
            if (bounds.most < self.filler.needed).any():
                draft.rejectors |= bounds.enforcers
            rules = self._victim_rules() if limits else []
            may_help = WakeTest(
                self.cycle, bounds, needed=self.filler.needed, rejectors=draft.rejectors, victim_rules=rules
            )
        # No event wakes a pod in flight, so those between the slices are tested here.
        missed = any(may_help is None or may_help(event) for event in draft.events)
        retry_at = self.cycle.cache.clock() if missed else None
        return partial(Unplaced, rejectors=frozenset(draft.rejectors), may_help=may_help, retry_at=retry_at)
