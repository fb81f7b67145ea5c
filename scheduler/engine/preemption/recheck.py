"""The last look before each eviction, since the cluster moves on while earlier victims are being deleted."""

from collections.abc import Sequence
from contextlib import suppress

from scheduler.cache.events import node_changes
from scheduler.engine.engine import Engine
from scheduler.engine.observer import PluginError
from scheduler.engine.results import Unplaced
from scheduler.framework import Change, Node, Pod
from scheduler.model.requests import Requests


class Recheck:
    """Make it straight after the commit."""

    def __init__(self, engine: Engine, verdicts: Sequence[Unplaced]) -> None:
        self._engine = engine
        self._nominated = [verdict for verdict in verdicts if verdict.nominated_node]
        # Staging a whole gang for each of its victims would take quadratic time, so only lone pods are tried again.
        # A gang stops as soon as anything on its nodes changes for the worse.
        self._alone = self._nominated[0] if len(self._nominated) == 1 else None
        nodes = filter(None, (engine.cache.nodes.get(verdict.nominated_node) for verdict in self._nominated))
        self._as_planned = {node: self._pods_on(node) for node in nodes}
        self._in_the_way: set[str] = set()
        """The victims that the filters need gone. An extender or a plugin may have named others for its own reasons."""
        if alone := self._alone:
            with suppress(PluginError):
                self._in_the_way = {each.pod.uid for each in alone.victims if not self._fits(alone, spared=each.pod)}

    def still_helps(self, victim: Pod) -> bool:
        """Whether the preemptors still wait, would fit with all victims gone, and would not with this one spared."""
        engine, nominated = self._engine, self._nominated
        if len(engine.current([verdict.pod for verdict in nominated])) < len(nominated):
            return False
        if not all(engine.cache.nodes.get(verdict.nominated_node) for verdict in nominated):
            return False
        # Its binding failed, and it has since gone to a node that the plan knows nothing of.
        if (placed := engine.cache.placed.get(victim.uid)) and placed.node_name != victim.node_name:
            return False
        if engine.gangs.key(nominated[0].pod) and not engine.gangs.gang_of(nominated[0].pod):
            return False
        if self._alone is None:
            return all(self._is_undisturbed(node, pods) for node, pods in self._as_planned.items())
        try:
            if victim.uid in self._in_the_way and self._fits(self._alone, spared=victim):
                return False
            return self._fits(self._alone, spared=None)
        except PluginError:
            return False

    def _pods_on(self, node: Node) -> set[tuple[str, Requests]]:
        return {(pod.uid, pod.requests) for pod in self._engine.cluster.pods_on(node.name)}

    def _is_undisturbed(self, then: Node, pods: set[tuple[str, Requests]]) -> bool:
        now = self._engine.cache.nodes.get(then.name)
        changed = now is None or any(change is not Change.NODE_ANNOTATIONS for change in node_changes(then, now))
        return not changed and self._pods_on(then) <= pods

    def _fits(self, verdict: Unplaced, *, spared: Pod | None) -> bool:
        engine, cache = self._engine, self._engine.cache
        pod, nomination = cache.pods[verdict.pod.uid], cache.nominations.by_uid.get(verdict.pod.uid)
        awaited = nomination.awaited if nomination else ()
        gone = [other for other in awaited if spared is None or other.uid != spared.uid]
        return engine.cycle_of(pod).filters.fits(pod, verdict.nominated_node, without=gone, preempting=True)
