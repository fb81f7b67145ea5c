"""Asks the HoldPlugins which room to hold, and implements the `framework.Waiting` that they are given."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from time import perf_counter
from typing import TYPE_CHECKING

from scheduler.engine.observer import SLOW_SECONDS, OutOfTime, PluginError, Step
from scheduler.engine.queue import State
from scheduler.engine.results import Placement
from scheduler.framework import Finding, Gang, Hold, HoldPlugin, Pod, Unit

if TYPE_CHECKING:
    from scheduler.engine.engine import Engine


class HoldKeeper:
    """Keeps the cache's holds in step with one plugin. If the plugin fails, it holds nothing."""

    def __init__(self, engine: "Engine", plugin: HoldPlugin) -> None:
        self._engine = engine
        self._plugin = plugin
        self._given: dict[int, Hold] = {}
        """By `id`, which stays unique for as long as the hold is kept here."""
        self.cluster = engine.cluster
        self.time_limit = math.inf
        """For all the calls of `findings` and `place` in one update. Only the daemon sets one."""
        self._deadline: float | None = None
        self._not_before = -math.inf

    def update(self) -> None:
        """After slow trials the holds stay as they are for as long again, which leaves pods half of the time."""
        if (began := perf_counter()) < self._not_before:
            return
        self._deadline = None
        self._ask_plugin()
        if self._deadline not in (None, math.inf) and (took := perf_counter() - began) > SLOW_SECONDS:
            self._not_before = began + 2 * took

    def _ask_plugin(self) -> None:
        cache, name, wanted = self._engine.cache, self._plugin.name, {}
        with suppress(PluginError), Step(self._engine.observer, "Holds") as step:
            step.running(self._plugin)
            wanted = {
                id(hold): hold if id(hold) in self._given else _checked(hold) for hold in self._plugin.holds(self)
            }
        for number in [number for number in self._given if number not in wanted]:
            cache.hold((name, number), None)
        for number, hold in wanted.items():
            if (name, number) not in cache.holds.by_key:
                cache.hold((name, number), self._guarded(hold))
        self._given = wanted

    def _guarded(self, hold: Hold) -> Hold:
        def applies_to(pod: Pod) -> bool:
            with suppress(PluginError), Step(self._engine.observer, "Holds") as step:
                step.running(self._plugin)
                return bool(hold.applies_to(pod))
            return False

        return hold._replace(applies_to=applies_to)

    def units(self) -> Iterator[Unit]:
        engine, seen = self._engine, set()
        for entry in engine.queue.waiting():
            if entry.gang not in seen and self._plugin.name in engine.profiles[entry.pod.scheduler_name].plugins:
                if (unit := self.unit_of(entry.pod)) is None:
                    continue
                # Members beyond the minimum, such as those of a `basic` PodGroup, are each a unit of their own.
                if len(unit.pods) > 1:
                    seen.add(entry.gang)
                yield unit

    def unit_of(self, pod: Pod) -> Unit | None:
        engine = self._engine
        entry = engine.entry_of(pod)
        if entry is None or entry.state is State.GATED or self.cluster.is_assumed(pod):
            return None
        pods, gang = [entry.pod], engine.gangs.gang_of(entry.pod)
        if entry.gang and not (gang and len(gang.placed) >= gang.min_members):
            others = (engine.queue.entries[uid] for uid in engine.gangs.pending_with(entry.pod) if uid != pod.uid)
            pods += (e.pod for e in others if e.state is not State.GATED and not self.cluster.is_assumed(e.pod))
        since = (engine.queue.entries[each.uid].waiting_since for each in pods)
        return Unit(pods, max(filter(None, since), default=self.cluster.now()))

    def gang_of(self, pod: Pod) -> Gang | None:
        return self._engine.gangs.gang_of(pod, despite_shortage=True)

    def findings(self, pod: Pod) -> list[Finding]:
        filters = self._engine.cycle_of(pod).filters
        with suppress(OutOfTime), self._timed(), filters.ignoring_holds():
            return filters.run(pod, self.cluster.nodes, every_rule=True).findings
        return []

    def gang_has_started(self, pod: Pod) -> bool:
        gang, pending = self._engine.gangs.gang_of(pod), self._engine.cache.pending
        return bool(gang and any(each.uid not in pending or self.cluster.is_assumed(each) for each in gang.placed))

    def wake(self, pod: Pod) -> None:
        entry = self._engine.entry_of(pod)
        if entry and entry.state is State.UNSCHEDULABLE:
            self._engine.queue.release(entry, "ForceActivate")

    def place(
        self, pods: Sequence[Pod], *, without: Iterable[Pod] = (), beside: Iterable[Pod] = ()
    ) -> list[Pod] | None:
        engine, filters = self._engine, self._engine.cycle_of(pods[0]).filters
        placing = [Placement(pod, pod.node_name, {}) for pod in beside]
        with (
            suppress(OutOfTime),
            self._timed(),
            filters.ignoring_holds(),
            filters.trial_without(without, preemptors=pods, placing=placing),
        ):
            results = engine.schedule(pods, preempting=False)
            return [each.pod.on(each.node_name) for each in results if isinstance(each, Placement)] or None
        return None

    def _timed(self) -> AbstractContextManager[None]:
        if self._deadline is None:
            self._deadline = perf_counter() + self.time_limit
        return self._engine.observer.until(self._deadline)


def _checked(hold: object) -> Hold:
    if not isinstance(hold, Hold) or not all(isinstance(pod, Pod) and pod.node_name for pod in hold.pods):
        raise TypeError("holds must give Hold objects, whose pods each have a node")
    return hold
