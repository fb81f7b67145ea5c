"""Checks before each eviction that it still helps, as the cluster changes while earlier victims are deleted."""

from collections.abc import Sequence
from contextlib import suppress

from scheduler.cache.events import node_changes
from scheduler.engine.engine import Engine
from scheduler.engine.observer import PluginError
from scheduler.engine.results import Unplaced
from scheduler.framework import Change, Node, Pod
from scheduler.model.requests import Requests


class Recheck:
    """Remembers what a preemption counted on, and compares the cluster with that. Create it right after the commit.

    A single preemptor is run through the filters again. For a gang that would take quadratic time, so a gang stops
    evicting as soon as one of its nodes changes or gains a pod.
    """

    def __init__(self, engine: Engine, results: Sequence[Unplaced]) -> None:
        self._engine = engine
        self._nominated = [result for result in results if result.nominated_node]
        self._alone = self._nominated[0] if len(self._nominated) == 1 else None
        nodes = filter(None, (engine.cache.nodes.get(result.nominated_node) for result in self._nominated))
        self._as_planned = {node: self._pods_on(node) for node in nodes}
        self._blockers: set[str] = set()
        """The victims that the filters need gone. An extender or a plugin may have named others for its own reasons."""
        if alone := self._alone:
            with suppress(PluginError):
                self._blockers = {each.pod.uid for each in alone.victims if not self._fits(alone, spared=each.pod)}

    def still_helps(self, victim: Pod) -> bool:
        """Whether the preemptors still wait, would fit with all victims gone, and would not with this one spared."""
        engine, nominated = self._engine, self._nominated
        if len(engine.current([result.pod for result in nominated])) < len(nominated):
            return False
        if not all(engine.cache.nodes.get(result.nominated_node) for result in nominated):
            return False
        # The victim's binding failed, and it has since been placed on another node.
        if (placed := engine.cache.placed.get(victim.uid)) and placed.node_name != victim.node_name:
            return False
        if engine.gangs.key(nominated[0].pod) and not engine.gangs.gang_of(nominated[0].pod):
            return False
        if self._alone is None:
            return all(self._is_unchanged(node, pods) for node, pods in self._as_planned.items())
        try:
            if victim.uid in self._blockers and self._fits(self._alone, spared=victim):
                return False
            return self._fits(self._alone, spared=None)
        except PluginError:
            return False

    def _pods_on(self, node: Node) -> set[tuple[str, Requests]]:
        return {(pod.uid, pod.requests) for pod in self._engine.cluster.pods_on(node.name)}

    def _is_unchanged(self, then: Node, pods: set[tuple[str, Requests]]) -> bool:
        now = self._engine.cache.nodes.get(then.name)
        changed = now is None or any(change is not Change.NODE_ANNOTATIONS for change in node_changes(then, now))
        return not changed and self._pods_on(then) <= pods

    def _fits(self, result: Unplaced, *, spared: Pod | None) -> bool:
        engine, cache = self._engine, self._engine.cache
        pod, nomination = cache.pods[result.pod.uid], cache.nominations.by_uid.get(result.pod.uid)
        awaited = nomination.awaited if nomination else ()
        gone = [other for other in awaited if spared is None or other.uid != spared.uid]
        return engine.cycle_of(pod).filters.fits(pod, result.nominated_node, without=gone, preempting=True)
