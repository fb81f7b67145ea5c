"""Ties the cache, the queue and the cycles together. The daemon, `explain` and `simulate` all drive this.

The round is `next_unit`, `judge`, `commit`. Whoever carries a verdict out reports back with `bind_failed` or
`evictions_over`; a binding that worked shows through `put`.
"""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from random import Random

from scheduler.cache.cache import Cache, Clock
from scheduler.cache.trial import Trial
from scheduler.engine.cycle import Cycle
from scheduler.engine.filtering import check_mask
from scheduler.engine.gangs.pending import PendingGangs
from scheduler.engine.gangs.search import GangSearch, any_of
from scheduler.engine.observer import Observer, PluginError, Step
from scheduler.engine.preemption.guard import NominationGuard
from scheduler.engine.preemption.post_filter import PreemptionLimits
from scheduler.engine.profile import Profile
from scheduler.engine.queue import Entry, Queue, State
from scheduler.engine.queue.unschedulable import AnyChange, UnschedulablePods
from scheduler.engine.results import ExtenderResult, Placement, ScheduleResult, Unplaced
from scheduler.framework import Change, Cluster, Event, Gang, Plugin, Pod, Refusal
from scheduler.model.kinds import AnyObject

# How long a pod whose eviction was refused is left out of the search for victims.
_SPARED_SECONDS = 30.0
# A nominee whose attempts keep ending in errors gives its room up after this many.
_ERRORS_WHILE_NOMINATED = 3
_WAITING = (State.ACTIVE, State.BACKOFF, State.UNSCHEDULABLE)
_NODE_CHANGES = frozenset(Change.NODE_REMOVED | Change.NODE_LABELS | Change.NODE_TAINTS | Change.NODE_ALLOCATABLE)


class Engine:
    def __init__(
        self,
        profiles: Sequence[Profile],
        *,
        clock: Clock,
        random: Random,
        backoff: tuple[float, float] = (1, 10),
        observer: Observer | None = None,
    ) -> None:
        self._observer = observer = observer or Observer()
        self.cache = Cache(clock, self.notice)
        self.cluster = Cluster(self.cache)
        guard = NominationGuard(
            self.cache, lambda pod: (self.cycle_of(pod).profile, self.cycle_of(pod).filters), observer
        )
        self.cycles = {profile.name: Cycle(self.cache, profile, guard, random, observer) for profile in profiles}
        self._parking = UnschedulablePods(self.cluster, observer)
        self.queue = Queue(
            clock=clock,
            parking=self._parking,
            sort_key=self._sort_key,
            gatekeeper=self._gatekeeper,
            backoff=backoff,
            observer=observer,
        )
        self._any_change = AnyChange()
        self.gangs = PendingGangs(profiles, self.cluster, observer)
        self._spared: dict[str, float] = {}
        self._in_doubt: set[str] = set()
        """Assumed pods whose node has changed under them."""

    def cycle_of(self, pod: Pod) -> Cycle:
        return self.cycles[pod.scheduler_name]

    def put(self, item: AnyObject) -> None:
        self.cache.put(item)
        if isinstance(item, Pod) and item.scheduler_name in self.cycles:
            self._track(item, pending=not item.node_name and item.deleted is None and not item.finished)

    def remove(self, item: AnyObject) -> None:
        self.cache.remove(item)
        if isinstance(item, Pod):
            self._track(item, pending=False)

    def _track(self, pod: Pod, *, pending: bool) -> None:
        entry = self.queue.entries.get(pod.uid)
        if entry:
            self.gangs.discard(entry.pod)
        if not pending:
            if entry:
                self.queue.remove(entry)
                self._in_doubt.discard(pod.uid)
            return
        self.gangs.add(pod)
        if entry is None:
            self.queue.add(pod)
            return
        old, entry.pod = entry.pod, pod
        if entry.state is not State.IN_FLIGHT and old.shape != pod.shape:
            self.queue.release(entry, "UnschedulablePodUpdate")

    def start_over(self) -> None:
        """Forgets every decision that the API server has not shown, and lines all pending pods up afresh."""
        self.cache.drop_decisions()
        self._in_doubt.clear()
        for entry in list(self.queue.entries.values()):
            entry.ready_at = 0
            self.queue.release(entry, "")

    def notice(self, event: Event) -> None:
        self._parking.notice(event)
        change = event.change
        if change is Change.POD_PLACED or change is Change.POD_CHANGED or change in _NODE_CHANGES:
            self._node_disturbed(event)

    def _node_disturbed(self, event: Event) -> None:
        """What Berth has promised on a node may no longer hold: another pod came or grew, or the node changed."""
        cache, name, pod = self.cache, event.node_name, event.new if isinstance(event.new, Pod) else None
        if pod and isinstance(event.old, Pod) and (event.old.requests, event.old.labels) == (pod.requests, pod.labels):
            return
        for uid in cache.nominations.by_node[name]:
            entry = self.queue.entries.get(uid)
            # Berth gives a nominee's room only to a pod that outranks it.
            respected = pod and pod.uid in self.queue.entries and entry and pod.priority <= entry.pod.priority
            if entry and entry.state is State.UNSCHEDULABLE and not respected:
                self.queue.release(entry, event.label)
        if cache.assumed and not (pod and (pod.uid in cache.assumed or pod.uid not in cache.placed.table.slot_of)):
            self._in_doubt.update(other.uid for other in self.cluster.pods_on(name) if other.uid in cache.assumed)

    def next_unit(self) -> list[Pod]:
        """The next pod to judge, or all waiting members of its gang. Empty if none is ready."""
        entry = self.queue.pop()
        if entry is None:
            return []
        unit = [entry.pod]
        gang = self.gangs.gang_of(entry.pod)
        if gang and len(gang.placed) < gang.min_members:
            entries = map(self.queue.entries.__getitem__, self.gangs.pending_with(entry.pod))
            others = [other for other in entries if other.state in _WAITING]
            # Until enough members exist, each newcomer is answered alone, or a large gang would take quadratic time.
            if len(gang.placed) + 1 + len(others) >= gang.min_members:
                for other in others:
                    self.queue.take(other)
                    unit.append(other.pod)
        return unit

    def schedule(self, unit: Sequence[Pod], advice: Mapping[str, ExtenderResult] | None = None) -> list[ScheduleResult]:
        """Changes nothing. `advice` is by UID."""
        try:
            return self._schedule(unit, advice or {})
        except PluginError as error:
            return [Unplaced(pod=pod, message=str(error), error=True) for pod in unit]

    def _schedule(self, unit: Sequence[Pod], advice: Mapping[str, ExtenderResult]) -> list[ScheduleResult]:
        first, cycle, limits = unit[0], self.cycle_of(unit[0]), self._limits(unit)
        plugin, gang = cycle.profile.gangs, self.gangs.ask(first)
        if plugin is None or gang is None:
            return [cycle.schedule(first, limits=limits, advice=advice.get(first.uid))]
        if isinstance(gang, Gang) and len(gang.placed) + len(unit) < gang.min_members:
            gang = Refusal(f"gang {gang.name} is waiting until {gang.min_members} of its pods exist and are ungated")
        if isinstance(gang, Refusal):
            return [Unplaced(pod=pod, message=gang.reason, rejectors=frozenset([plugin.name])) for pod in unit]
        with Step(self._observer, "Gang") as step:
            step.running(plugin)
            areas = list(gang.areas(unit))
            for area in areas:
                check_mask(area.nodes, self.cluster.nodes, of="an area")
        limits = replace(limits, spared={*limits.spared, *(member.uid for member in gang.placed)})
        if len(gang.placed) >= gang.min_members:
            return [cycle.schedule(first, limits=limits, advice=advice.get(first.uid), area=any_of(areas))]
        return GangSearch(self.cache, cycle, gang, unit, areas=areas, limits=limits, advice=advice).run()

    def _limits(self, unit: Sequence[Pod]) -> PreemptionLimits:
        if self._spared:
            now = self.cache.clock()
            self._spared = {uid: until for uid, until in self._spared.items() if until > now}
        entries = [self.queue.entries[pod.uid] for pod in unit if pod.uid in self.queue.entries]
        rounds = max((entry.rounds for entry in entries), key=lambda rounds: rounds.total(), default=None)
        return PreemptionLimits(
            below_priority=min(pod.priority for pod in unit), spared=self._spared, rounds=rounds or {}
        )

    def current(self, unit: Sequence[Pod]) -> list[Pod]:
        """The latest copies of those pods of a unit that still wait for its verdict. Use it after an await."""
        entries = (self.queue.entries.get(pod.uid) for pod in unit)
        return [entry.pod for entry in entries if entry and entry.state is State.IN_FLIGHT]

    def commit(self, unit: Sequence[Pod], verdicts: Sequence[ScheduleResult]) -> None:
        """Call it straight after `judge`. With victims, the whole unit stays in flight until `evictions_over`."""
        evicting = False
        held = {pod.uid: node for pod in unit if (node := self.cache.nominated_node(pod.uid))} if len(unit) > 1 else {}
        for verdict in verdicts:
            if isinstance(verdict, Placement):
                self.cache.assume(verdict.pod, verdict.node_name, verdict.reserved)
            elif not verdict.error and not verdict.stale:
                self._nominate(verdict)
                evicting |= bool(verdict.victims)
            elif verdict.error and self.queue.entries[verdict.pod.uid].errors >= _ERRORS_WHILE_NOMINATED:
                self.cache.nominate(verdict.pod, "")
        # Room that one member has just given up stood in the others' way, and no event wakes a pod in flight.
        freed = any(self.cache.nominated_node(uid) != node for uid, node in held.items())
        by_uid = {verdict.pod.uid: verdict for verdict in verdicts}
        for pod in unit:
            entry, outcome = self.queue.entries[pod.uid], by_uid.get(pod.uid)
            if outcome is None:
                self.queue.release(entry, "GangPlaced")
            elif evicting or isinstance(outcome, Placement):
                self.queue.settled(entry)
            elif outcome.error or outcome.stale or freed:
                self.queue.retry(entry, error=outcome.error)
            else:
                self._park(entry, outcome, alone=len(unit) == 1)

    def _nominate(self, verdict: Unplaced) -> None:
        cache, pod, plan, node_name = self.cache, verdict.pod, verdict.plan, verdict.nominated_node
        if not plan or not node_name:
            cache.nominate(pod, "")
            return
        old = cache.nominations.by_uid.get(pod.uid)
        guarded = plan.guard or bool(old and old.guarded)
        victims = [victim.pod for victim in verdict.victims]
        cache.nominate(pod, node_name, guarded=guarded, awaited=(*plan.chosen.awaited, *victims))
        for victim in victims:
            cache.mark_evicted(victim)

    def _park(self, entry: Entry, verdict: Unplaced, *, alone: bool) -> None:
        pod, plugins = entry.pod, self.cycle_of(entry.pod).profile.plugins
        rejectors = {plugins.get(name, self._any_change) for name in verdict.rejectors}
        alike: Hashable = pod.uid
        if not alone:
            alike = self.gangs.key(pod)
        elif not verdict.plan and not entry.rounds and all(plugin.judges_by_shape for plugin in rejectors):
            alike = pod.shape
        times = [*self._spared.values(), *([verdict.retry_at] if verdict.retry_at else [])]
        self.queue.park(entry, rejectors, alike=alike, precise=alone, until=min(times, default=None))

    def still_fits(self, pod: Pod) -> bool:
        """The last look before a Binding is posted, in case another scheduler or the node itself got in between."""
        assumed = self.cache.placed.get(pod.uid)
        if assumed is None or pod.uid not in self._in_doubt:
            return assumed is not None
        self._in_doubt.remove(pod.uid)
        with suppress(PluginError), Trial(self.cache) as trial:
            trial.remove(assumed)
            node = self.cluster.named([assumed.node_name])
            return bool(self.cycle_of(pod).filters.run(self.cache.pods[pod.uid], node).passing.any())
        return False

    def bind_failed(self, pod: Pod, *, error: bool = True) -> None:
        """The pod is certainly not bound by this attempt, so its room is free again."""
        assumed = self.cache.placed.get(pod.uid) if pod.uid in self.cache.assumed else None
        self.cache.forget(pod.uid)
        self._in_doubt.discard(pod.uid)
        if (entry := self.queue.entries.get(pod.uid)) is None or assumed is None:
            return
        if gang := self.gangs.gang_of(entry.pod):
            # Half a gang is useless, so the rest keeps its room. A gang with no member placed keeps none.
            if not gang.placed:
                for uid in list(self.gangs.pending_with(entry.pod)):
                    self.cache.nominate(self.queue.entries[uid].pod, "")
            elif len(gang.placed) < gang.min_members:
                self.cache.nominate(entry.pod, assumed.node_name)
        self.queue.retry(entry, error=error)

    def evictions_over(
        self, verdicts: Sequence[Unplaced], *, remaining: Sequence[Pod] = (), refused: Pod | None = None
    ) -> None:
        """`remaining` holds the victims that were not evicted after all, and `refused` the one that may not be."""
        for victim in remaining:
            self.cache.unmark_evicted(victim)
        if refused:
            self._spared[refused.uid] = self.cache.clock() + _SPARED_SECONDS
        kept = {victim.uid for victim in remaining}
        if kept:
            self._release_those_awaiting(kept)
        plugins = {v.plan.plugin for v in verdicts if v.plan and any(each.pod.uid not in kept for each in v.victims)}
        for pod in self.current([verdict.pod for verdict in verdicts]):
            entry = self.queue.entries[pod.uid]
            entry.rounds.update(plugins)
            if remaining:
                self.queue.retry(entry, error=True)
            else:
                entry.ready_at = 0
                self.queue.release(entry, "ForceActivate")

    def _release_those_awaiting(self, staying: set[str]) -> None:
        for uid, nomination in self.cache.nominations.by_uid.items():
            entry = self.queue.entries.get(uid)
            if entry and entry.state is State.UNSCHEDULABLE and any(pod.uid in staying for pod in nomination.awaited):
                self.queue.release(entry, "ForceActivate")

    def _sort_key(self, entry: Entry) -> tuple[float, ...]:
        """The profile's order, except that the rest of a partly placed gang goes first within its leading term."""
        plugin, gang = self.cycle_of(entry.pod).profile.queue_sort, self.gangs.gang_of(entry.pod)
        lead, rest = float("inf"), [entry.queued_at]
        with suppress(PluginError), Step(self._observer, "QueueSort") as step:
            step.running(plugin)
            lead, *rest = map(float, plugin.sort_key(entry.pod, entry.queued_at, self.cluster))
        return lead, not (gang and 0 < len(gang.placed) < gang.min_members), *rest

    def _gatekeeper(self, pod: Pod) -> Plugin | None:
        for plugin in self.cycle_of(pod).profile.pre_enqueue:
            with suppress(PluginError), Step(self._observer, "PreEnqueue") as step:
                step.running(plugin)
                if plugin.pre_enqueue(pod, self.cluster) is None:
                    continue
            return plugin
        return None
