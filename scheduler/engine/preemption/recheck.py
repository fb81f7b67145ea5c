"""Checks before each eviction that it still helps, as the cluster changes while earlier victims are deleted."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial

from scheduler.cache.cache import Cache
from scheduler.engine.engine import Engine
from scheduler.engine.observer import PluginError
from scheduler.engine.results import Unplaced
from scheduler.framework import Change, Event, Pod, VictimLimitPlugin


class Recheck:
    """Remembers what a preemption counted on, and compares the cluster with that. Create it right after the commit.

    A single preemptor is run through the filters again. For a gang that would take quadratic time, so a gang stops
    evicting as soon as one of its nodes changes, or gains a pod that was placed without regard to it.
    Limits on victims, such as a quota's `min`, are asked again after a change in a victim's namespace or to an object.
    """

    def __init__(self, engine: Engine, results: Sequence[Unplaced]) -> None:
        self._engine = engine
        self._nominated = [result for result in results if result.nominated_node]
        self._alone = self._nominated[0] if len(self._nominated) == 1 else None
        self._pods = [result.pod for result in self._nominated]
        by_priority = sorted(self._nominated, key=lambda result: -result.pod.priority)
        lowest = {result.nominated_node: result.pod.priority for result in by_priority}
        follow = engine.gangs.changes.follow
        self._disturbances = None if self._alone else follow(partial(_may_block, engine.cache, lowest))
        self._nodes = engine.cache.nodes
        self._blockers: set[str] = set()
        """The victims that the filters need gone. An extender or a plugin may have named others for its own reasons."""
        if alone := self._alone:
            with suppress(PluginError):
                self._blockers = self._find_blockers(alone)
        self._victims = [victim.pod for result in results for victim in result.victims]
        self._limit_changes = None
        # A gang's victims were allowed for one member at a time, and a limit need not allow them all at once.
        if engine.cycle_of(self._pods[0]).profile.at(VictimLimitPlugin) and self._limits_allow():
            uids, namespaces = {pod.uid for pod in self._victims}, {pod.namespace for pod in self._victims}
            self._limit_changes = follow(partial(_may_protect, uids, namespaces))

    def still_helps(self, victim: Pod) -> bool:
        """Whether the preemptors still wait, would fit with all victims gone, and would not with this one spared."""
        engine, nominated = self._engine, self._nominated
        if len(engine.current(self._pods)) < len(nominated):
            return False
        # The victim's binding failed, and it has since been placed on another node.
        if (placed := engine.cache.placed.get(victim.uid)) and placed.node_name != victim.node_name:
            return False
        if engine.gangs.key(nominated[0].pod) and not engine.gangs.gang_of(nominated[0].pod):
            return False
        if self._limit_changes and self._limit_changes.events:
            if not self._limits_allow():
                return False
            self._limit_changes.events.clear()
        if self._disturbances:
            # A rebuild of the cache makes new tables, and tells nobody what changed.
            return not self._disturbances.events and engine.cache.nodes is self._nodes
        if not (self._alone and engine.cache.nodes.get(self._alone.nominated_node)):
            return False
        try:
            return self._lets_in(self._alone, victim)
        except PluginError:
            return False

    def _limits_allow(self) -> bool:
        with suppress(PluginError):
            return self._engine.cycle_of(self._pods[0]).post_filters.limits_allow(self._pods, self._victims)
        return False

    def _find_blockers(self, result: Unplaced) -> set[str]:
        """Puts each victim back in turn within one trial, since a trial for each would take quadratic time."""
        cache, found = self._engine.cache, set()
        pod, nomination = cache.pods[result.pod.uid], cache.nominations.by_uid.get(result.pod.uid)
        gone = {other.uid: other for other in (nomination.awaited if nomination else ()) if cache.placed.get(other.uid)}
        filters = self._engine.cycle_of(pod).filters
        with filters.trial_without(gone.values(), preemptors=[pod]) as (trial, _):
            for victim in (each.pod for each in result.victims if each.pod.uid in gone):
                trial.restore(victim)
                if not filters.on_node(pod, result.nominated_node).passing.any():
                    found.add(victim.uid)
                trial.remove(victim)
        return found

    def _lets_in(self, result: Unplaced, victim: Pod) -> bool:
        cache = self._engine.cache
        pod, nomination = cache.pods[result.pod.uid], cache.nominations.by_uid.get(result.pod.uid)
        gone = {other.uid: other for other in (nomination.awaited if nomination else ())}
        filters, last = self._engine.cycle_of(pod).filters, gone.pop(victim.uid, None)
        with filters.trial_without(gone.values(), preemptors=[pod]) as (trial, _):
            if victim.uid in self._blockers and filters.on_node(pod, result.nominated_node).passing.any():
                return False
            if last:
                trial.remove(last)
            return bool(filters.on_node(pod, result.nominated_node).passing.any())


def _may_protect(victims: Collection[str], namespaces: Collection[str], event: Event) -> bool:
    """Whether a change may bring the victims, given by UID, under a limit."""
    if isinstance(pod := event.subject, Pod):
        return pod.namespace in namespaces and pod.uid not in victims
    return event.change is Change.OBJECT


def _may_block(cache: Cache, lowest: Mapping[str, int], event: Event) -> bool:
    """Whether a change may keep nominees off their node. `lowest` has the lowest priority among each node's."""
    old, new = event.old, event.new
    if event.node_name not in lowest or event.change is Change.NODE_ANNOTATIONS:
        return False
    if not event.pods:
        return True
    if not isinstance(new, Pod):
        return False
    if isinstance(old, Pod):
        return (old.requests, old.labels) != (new.requests, new.labels)
    # Berth places a pod that does not outrank the nominees only where it leaves them their room.
    return new.uid not in cache.pending or new.priority > lowest[event.node_name]
