"""The scheduler without any I/O. The daemon, `explain`, `simulate` and the test harness all drive it."""

from collections.abc import Callable, Collection, Generator, Hashable, Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from random import Random
from typing import NamedTuple

from scheduler.cache.cache import Cache, Clock
from scheduler.engine.cycle import Cycle
from scheduler.engine.gangs.pending import PendingGangs
from scheduler.engine.gangs.schedule import schedule_gang
from scheduler.engine.holds import HoldKeeper
from scheduler.engine.observer import Observer, PluginError
from scheduler.engine.preemption.attempt import PreemptionLimits
from scheduler.engine.preemption.guard import NominationGuard
from scheduler.engine.profile import Profile
from scheduler.engine.queue import Entry, Queue, State
from scheduler.engine.queue.unschedulable import AnyChange, UnschedulablePods
from scheduler.engine.queue_plugins import QueuePlugins
from scheduler.engine.results import ExtenderResult, Placement, ScheduleResult, Unplaced
from scheduler.framework import Change, Cluster, Event, HoldPlugin, Mask, Pod
from scheduler.framework.cluster import declare_indexes
from scheduler.model.kinds import AnyObject

# How long a pod whose eviction was refused is left out of the search for victims.
_SPARED_SECONDS = 30.0
# A nominee whose attempts keep ending in errors gives its room up after this many.
_ERRORS_WHILE_NOMINATED = 3
# The longest backoff of a pod that keeps evicting others and then cannot be bound.
_LONGEST_PAUSE_SECONDS = 3600
_HOLDS_SECONDS = 1.0
_NODE_CHANGES = frozenset(
    Change.NODE_REMOVED | Change.NODE_LABELS | Change.NODE_TAINTS | Change.NODE_ALLOCATABLE | Change.NODE_FEATURES
)
_POD_STATUS = {"resource_version", "phase", "reason", "started", "nominated_node", "unscheduled", "raw"}
_spec_and_metadata = attrgetter(*(name for name in Pod.__struct_fields__ if name not in _POD_STATUS))


class Backlog(NamedTuple):
    pods: Mapping[State, int]
    assumed: int
    longest_wait: float


class Engine:
    """Owns the cache, the queue and each profile's scheduling cycle, and keeps them consistent.

    The caller reports the cluster with `put` and `remove`, and repeats `next_unit`, `schedule` and `commit`. A unit is
    one pod, or the waiting members of a gang. The caller carries the results out, and reports back with `bind_failed`
    or `evictions_over`. A binding that worked needs no report, because the bound pod arrives through `put`.
    """

    def __init__(
        self,
        profiles: Sequence[Profile],
        *,
        clock: Clock,
        random: Random,
        backoff: tuple[float, float] = (1, 10),
        observer: Observer | None = None,
    ) -> None:
        self.observer = observer = observer or Observer()
        self.on_wake: Callable[[], None] = lambda: None
        """Called whenever `next_unit` or `seconds_until_due` may have a new answer."""
        self.profiles = {profile.name: profile for profile in profiles}
        self.plugins = {name: plugin for profile in reversed(profiles) for name, plugin in profile.plugins.items()}
        """Each enabled plugin once, as the first profile that has it set it up."""
        self.cache = Cache(clock, self.notice)
        self.cache.check_time = observer.check_time
        self.cache.scheduler_names = self.profiles.keys()
        self.cache.plugins_by_profile = {profile.name: profile.plugins for profile in profiles}
        self.cluster = Cluster(self.cache)
        indexes = [index for profile in profiles for index in profile.indexes]
        declare_indexes(
            self.cache, indexes, lambda name, error: observer.plugin_failed(PluginError(name, "Index", error))
        )
        guard = NominationGuard(self.cache, lambda pod: self.cycle_of(pod).filters, observer)
        self.cycles = {profile.name: Cycle(self.cache, profile, guard, random, observer) for profile in profiles}
        self._unschedulable = UnschedulablePods(self.cluster, observer)
        self.queue_plugins = asked = QueuePlugins(
            self.cache, self.cluster, self.profiles, self.plugins, lambda pod: self.gangs.gang_of(pod), observer
        )
        self.queue = Queue(
            clock=clock,
            unschedulable=self._unschedulable,
            sort_key=asked.sort_key,
            share=asked.share if asked.fair_share else None,
            gated_by=lambda pod: gate.plugin if (gate := asked.gate_of(pod)) else None,
            backoff=backoff,
            observer=observer,
        )
        self._any_change = AnyChange()
        self.gangs = PendingGangs(profiles, self.queue.entries, self.cluster, observer)
        self.hold_keepers = [HoldKeeper(self, each) for each in self.plugins.values() if isinstance(each, HoldPlugin)]
        self._spared: dict[str, float] = {}
        self._to_recheck: set[str] = set()
        """The assumed pods whose node has changed since it was chosen."""

    def cycle_of(self, pod: Pod) -> Cycle:
        return self.cycles[pod.scheduler_name]

    def known(self, kind: type[AnyObject]) -> Collection[AnyObject]:
        return self.cache.known(kind)

    def find_pod(self, uid: str) -> Pod | None:
        """An unfinished pod, as the API server last showed it."""
        return self.cache.pods.get(uid)

    def entry_of(self, pod: Pod) -> Entry | None:
        """The queue's record of a pod, which lasts until the pod is seen bound or deleted."""
        return self.queue.entries.get(pod.uid)

    def is_placed(self, pod: Pod) -> bool:
        return self.cache.placed.get(pod.uid) is not None

    def is_in_gang(self, pod: Pod) -> bool:
        return self.gangs.key(pod) is not None

    def feasible_nodes(self, pod: Pod) -> Mask:
        """Raises PluginError."""
        return self.cycle_of(pod).filters.run(pod, self.cluster.nodes).passing

    def backlog(self) -> Backlog:
        now, ungated = self.cache.clock(), (each for each in self.queue.entries.values() if each.state != State.GATED)
        since = (each.waiting_since for each in ungated)
        return Backlog(self.queue.sizes, len(self.cache.assumed), max(0.0, now - min(filter(None, since), default=now)))

    def seconds_until_due(self) -> float | None:
        """How long the caller may sleep after `next_unit` gave nothing, unless `on_wake` is called."""
        due = self.queue.next_due()
        times = [] if due is None else [due - self.cache.clock()]
        return min([*times, _HOLDS_SECONDS] if self.hold_keepers else times, default=None)

    def put(self, item: AnyObject) -> None:
        try:
            self.cache.put(item)
        except Exception as error:
            self._rebuild_cache(item, error, removed=False)
            item = self.cache.pods.get(item.uid, item)
        if isinstance(item, Pod) and item.scheduler_name in self.cycles:
            self._track(item, pending=not item.node_name and item.deleted is None and not item.finished)

    def remove(self, item: AnyObject) -> None:
        try:
            self.cache.remove(item)
        except Exception as error:
            self._rebuild_cache(item, error, removed=True)
        if isinstance(item, Pod):
            self._track(item, pending=False)

    def _rebuild_cache(self, item: AnyObject, error: Exception, *, removed: bool) -> None:
        """The change may be half applied, and may not have woken the pods that it helps."""
        self.observer.cache_rebuilt(item, error)
        self.cache.rebuild(item, removed=removed)
        self._to_recheck.update(self.cache.assumed)
        self._wake_all()

    def set_unavailable(self, kind: type, reason: str) -> None:
        """Says why an optional kind cannot be read, or with an empty reason that it has been listed."""
        if self.cache.unavailable.get(kind, "") != reason:
            self.cache.unavailable[kind] = reason
            self._wake_all()

    def _wake_all(self) -> None:
        for entry in list(self.queue.entries.values()):
            if entry.state in (State.UNSCHEDULABLE, State.GATED):
                self.queue.release(entry, "ForceActivate")
        self.on_wake()

    def _track(self, pod: Pod, *, pending: bool) -> None:
        self.on_wake()
        entry = self.queue.entries.get(pod.uid)
        if entry:
            self.gangs.discard(entry.pod)
        if not pending:
            if entry:
                self.queue.remove(entry)
                self._to_recheck.discard(pod.uid)
            return
        self.gangs.add(pod)
        if entry is None:
            self.queue.add(pod, self.gangs.key(pod))
            return
        old, entry.pod = entry.pod, pod
        if _spec_and_metadata(old) != _spec_and_metadata(pod):
            entry.edited, entry.gang = True, self.gangs.key(pod)
            if entry.state is not State.IN_FLIGHT:
                self.queue.release(entry, "UnschedulablePodUpdate")

    def start_over(self) -> None:
        """Forgets every decision that the API server has not shown, and makes all pending pods active."""
        self.cache.drop_decisions()
        self._to_recheck.clear()
        for entry in list(self.queue.entries.values()):
            entry.ready_at = 0
            self.queue.release(entry, "")

    def notice(self, event: Event) -> None:
        """Wakes the pods that a change may help."""
        self.on_wake()
        self._unschedulable.notice(event)
        self.gangs.changes.record(event)
        change = event.change
        if change is Change.POD_PLACED or change is Change.POD_CHANGED or change in _NODE_CHANGES:
            self._recheck_node(event)

    def _recheck_node(self, event: Event) -> None:
        """Has a node's nominated and assumed pods checked again, after a pod came or grew or the node changed."""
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
            self._to_recheck.update(other.uid for other in self.cluster.pods_on(name) if other.uid in cache.assumed)

    def update_holds(self) -> None:
        for keeper in self.hold_keepers:
            keeper.update()

    def next_unit(self) -> list[Pod]:
        """The next pod to schedule, or all waiting members of its gang. Empty if none is ready."""
        self.update_holds()
        entry = self.queue.pop()
        if entry is None:
            return []
        unit = self.unit_of(entry.pod)
        for member in unit[1:]:
            self.queue.take(self.queue.entries[member.uid])
        return unit

    def put_back(self, unit: Sequence[Pod]) -> None:
        """Returns a unit to the queue without an attempt."""
        self.on_wake()
        for pod in self.current(unit):
            entry = self.queue.entries[pod.uid]
            entry.attempts -= 1
            self.queue.release(entry, "")

    def unit_of(self, pod: Pod) -> list[Pod]:
        """The pod and the waiting members of its gang that would be tried with it. It need not be in the queue."""
        return self.gangs.unit_of(pod)

    def schedule(
        self,
        unit: Sequence[Pod],
        from_extenders: Mapping[str, ExtenderResult] | None = None,
        *,
        preempting: bool = True,
    ) -> list[ScheduleResult]:
        """Decides where the unit goes, however long that takes, and changes nothing. `from_extenders` is by pod UID."""
        steps = self.schedule_in_slices(unit, from_extenders or {}, lambda: False, preempting=preempting)
        try:
            while True:
                next(steps)
        except StopIteration as done:
            results: list[ScheduleResult] = done.value
            return results

    def schedule_in_slices(
        self,
        unit: Sequence[Pod],
        extenders: Mapping[str, ExtenderResult],
        should_pause: Callable[[], bool],
        *,
        preempting: bool = True,
    ) -> Generator[None, None, list[ScheduleResult]]:
        """The same, but a gang's search yields when `should_pause` says so. `engine.slices` drives it."""
        first, cycle, limits = unit[0], self.cycle_of(unit[0]), self._limits(unit) if preempting else None
        try:
            if gang := self.gangs.ask(first):
                return (yield from schedule_gang(unit, gang, cycle, self.gangs, limits, extenders, should_pause))
            return [cycle.schedule(first, limits, extenders.get(first.uid))]
        except PluginError as error:
            return [Unplaced(pod=pod, message=str(error), error=True) for pod in unit]

    def is_unchanged(self, unit: Sequence[Pod]) -> bool:
        """Whether every pod of a unit in flight is still there, and has not been edited."""
        entries = (self.queue.entries.get(pod.uid) for pod in unit)
        return all(entry and entry.state is State.IN_FLIGHT and not entry.edited for entry in entries)

    def members_needed(self, placed: Sequence[Pod]) -> int:
        """How many of a unit's pods, just assumed, must be bound for any of them to be of use."""
        gang = self.gangs.gang_of(placed[0])
        return max(1, gang.min_members - (len(gang.placed) - len(placed))) if gang else 1

    def _limits(self, unit: Sequence[Pod]) -> PreemptionLimits:
        if self._spared:
            now = self.cache.clock()
            self._spared = {uid: until for uid, until in self._spared.items() if until > now}
        entries = [self.queue.entries[pod.uid] for pod in unit if pod.uid in self.queue.entries]
        rounds = max((entry.rounds for entry in entries), key=lambda rounds: rounds.total(), default=None)
        return PreemptionLimits(
            below_priority=min(pod.priority for pod in unit), spared=self._spared, rounds=rounds or {}, unit=unit
        )

    def current(self, unit: Sequence[Pod]) -> list[Pod]:
        """The latest copies of those pods of a unit that still wait for its result. Use it after an await."""
        entries = (self.queue.entries.get(pod.uid) for pod in unit)
        return [entry.pod for entry in entries if entry and entry.state is State.IN_FLIGHT]

    def commit(self, unit: Sequence[Pod], results: Sequence[ScheduleResult], seconds: float = 0.0) -> None:
        """Assumes, nominates or requeues each pod. Nothing may change between `schedule` and this call.

        If there are victims, the whole unit stays in flight until `evictions_over`. `seconds` is what the attempt took.
        """
        self.on_wake()
        evicting = False
        held = {pod.uid: node for pod in unit if (node := self.cache.nominated_node(pod.uid))} if len(unit) > 1 else {}
        for result in results:
            if isinstance(result, Placement):
                self.queue.entries[result.pod.uid].was_nominated = bool(self.cache.nominated_node(result.pod.uid))
                self.cache.assume(result.pod, result.node_name, result.reserved)
            elif not (result.error or result.stale or self.cycle_of(result.pod).profile.missing_data):
                self._nominate(result)
                evicting |= bool(result.victims)
            elif result.error and self.queue.entries[result.pod.uid].errors >= _ERRORS_WHILE_NOMINATED:
                self.cache.nominate(result.pod, "")
        # A nomination that one member just lost may have blocked the others, and no event wakes a pod in flight.
        freed = any(self.cache.nominated_node(uid) != node for uid, node in held.items())
        by_uid = {result.pod.uid: result for result in results}
        entries = [self.queue.entries[pod.uid] for pod in unit]
        if entries:
            self.queue.record_time(entries, seconds, failed=not (evicting or isinstance(results[0], Placement)))
        for entry in entries:
            outcome = by_uid.get(entry.pod.uid)
            entry.set_aside = entry.set_aside + 1 if isinstance(outcome, Unplaced) and outcome.set_aside else 0
            if outcome is None:
                self.queue.release(entry, "GangPlaced")
            elif evicting or isinstance(outcome, Placement):
                self.queue.attempt_succeeded(entry)
            elif outcome.error or outcome.stale or freed or entry.edited:
                self.queue.retry(entry, error=outcome.error)
            else:
                self._add_unschedulable(entry, outcome, alone=len(unit) == 1)

    def _nominate(self, result: Unplaced) -> None:
        cache, pod, plan, node_name = self.cache, result.pod, result.plan, result.nominated_node
        if not plan or not node_name:
            cache.nominate(pod, "")
            return
        old = cache.nominations.by_uid.get(pod.uid)
        guarded = plan.guard or bool(old and old.guarded)
        victims = [victim.pod for victim in result.victims]
        cache.nominate(pod, node_name, guarded=guarded, awaited=(*plan.chosen.awaited, *victims))
        for victim in victims:
            cache.mark_evicted(victim)

    def _add_unschedulable(self, entry: Entry, result: Unplaced, *, alone: bool) -> None:
        pod, plugins = entry.pod, self.cycle_of(entry.pod).profile.plugins
        # The rejectors are sorted so that pods wake in the same order in every run of `simulate`.
        rejectors = dict.fromkeys(plugins.get(name, self._any_change) for name in sorted(result.rejectors))
        group_key: Hashable = pod.uid
        if not alone:
            group_key = self.gangs.key(pod)
        elif not result.plan and not entry.rounds and all(plugin.judges_by_shape for plugin in rejectors):
            group_key = self.queue_plugins.shape_of(pod, rejectors)
        times = [*self._spared.values(), *([result.retry_at] if result.retry_at else [])]
        self.queue.add_unschedulable(
            entry,
            rejectors,
            group_key=group_key,
            use_hints=alone,
            may_help=result.may_help,
            until=min(times, default=None),
        )

    def still_fits(self, pod: Pod) -> bool:
        """Whether an assumed pod may be bound. Its filters run again if its node has changed since it was chosen."""
        assumed = self.cache.placed.get(pod.uid)
        if assumed is None or pod.uid not in self._to_recheck:
            return assumed is not None
        with suppress(PluginError):
            if self.cycle_of(pod).filters.fits(self.cache.pods[pod.uid], assumed.node_name, without=[assumed]):
                self._to_recheck.remove(pod.uid)
                return True
        return False

    def assume_in_flight(self, pod: Pod, node_name: str) -> None:
        """Assumes a pending pod whose Binding an earlier leader has sent. It stays there until `bind_failed`."""
        self.queue.take(entry := self.queue.entries[pod.uid])
        self.cache.assume(pod, node_name, {})
        self.queue.attempt_succeeded(entry)

    def bind_failed(self, pod: Pod, *, error: bool = True, keep_room: bool = False) -> None:
        """Requeues an assumed pod that is certainly not bound. Its room is freed, or with `keep_room` nominated."""
        self.on_wake()
        assumed = self.cache.placed.get(pod.uid) if pod.uid in self.cache.assumed else None
        self.cache.forget(pod.uid)
        self._to_recheck.discard(pod.uid)
        if (entry := self.queue.entries.get(pod.uid)) is None or assumed is None:
            return
        if keep_room or (error and entry.was_nominated and entry.errors < _ERRORS_WHILE_NOMINATED):
            # A victim's replacement must not get in because of a passing fault, only to be evicted too.
            self.cache.nominate(entry.pod, assumed.node_name, guarded=entry.was_nominated)
            self.queue.retry(entry, error=error)
            return
        if gang := self.gangs.gang_of(entry.pod):
            # A partly placed gang needs this member, so it keeps its room. A gang with no member placed keeps none.
            if not gang.placed:
                for uid in list(self.gangs.pending_with(entry.pod)):
                    self.cache.nominate(self.queue.entries[uid].pod, "")
            elif len(gang.placed) < gang.min_members:
                self.cache.nominate(entry.pod, assumed.node_name)
        # A preemptor loses its room to its victims' replacements, so each further try would cost new victims.
        seconds = min(4 ** (entry.rounds.total() - 1), _LONGEST_PAUSE_SECONDS) if error and entry.rounds else 0
        self.queue.retry(entry, error=error, at_least=seconds)

    def eviction_not_needed(self, victim: Pod) -> None:
        self.cache.unmark_evicted(victim)

    def evictions_over(
        self, results: Sequence[Unplaced], *, remaining: Sequence[Pod] = (), refused: Pod | None = None
    ) -> None:
        """Requeues the preemptors. `remaining` victims were not evicted, and the server protects `refused`."""
        self.on_wake()
        for victim in remaining:
            self.cache.unmark_evicted(victim)
        if refused:
            self._spared[refused.uid] = self.cache.clock() + _SPARED_SECONDS
        kept = {victim.uid for victim in remaining}
        if kept:
            self._release_those_awaiting(kept)
        plugins = {r.plan.plugin for r in results if r.plan and any(each.pod.uid not in kept for each in r.victims)}
        for pod in self.current([result.pod for result in results]):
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
