"""Keeps pods from blocking a preemptor again while it waits for its victims to leave."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from scheduler.cache.cache import Cache
from scheduler.engine.filtering import Filters
from scheduler.engine.observer import Observer, PluginError, Step
from scheduler.framework import Change, Event, Hint, Mask, Plugin, Pod, Rejection

_REASON = "node(s) would block a pod that is waiting for preemption"


class NominationGuard:
    """Protects a nominated pod against pods of its priority or lower that land on other nodes.

    The filters already keep its room on its own node. But a pod elsewhere can block it too, through anti-affinity or
    a spread constraint, and its victims would then have been evicted for nothing.
    """

    def __init__(self, cache: Cache, filters_of: Callable[[Pod], Filters], observer: Observer) -> None:
        self._cache = cache
        self._filters_of = filters_of
        self._observer = observer

    def conflict(self, pod: Pod, node_name: str, *, without: Sequence[Pod] = ()) -> Rejection | None:
        """If the pod would block a nominee from this node, with `without` gone: all nodes from which it would."""
        hints: dict[Filters, list[tuple[Plugin, Hint]]] = {}
        for nomination in list(self._cache.nominations.guarded.values()):
            nominee, home = self._cache.pods[nomination.pod.uid], nomination.pod.node_name
            if nominee.uid == pod.uid or nominee.priority < pod.priority or not self._cache.nodes.get(home):
                continue
            # A filter that fails on the nominee must not cost this pod its attempt.
            with suppress(PluginError):
                if self._may_block(pod, node_name, nomination.pod, hints):
                    nodes = self._blocking_nodes(pod, node_name, nominee, home, (*without, *nomination.awaited))
                    if nodes is not None:
                        return Rejection(nodes, _REASON, resolvable=False)
        return None

    def _may_block(
        self, pod: Pod, node_name: str, nominee: Pod, hints: dict[Filters, list[tuple[Plugin, Hint]]]
    ) -> bool:
        """Saves a trial: a pod can only block a nominee that its leaving would wake. A failing hint counts as yes."""
        filters = self._filters_of(nominee)
        with suppress(PluginError), Step(self._observer, "QueueingHint") as step:
            if filters not in hints:
                found, leaving = [], Event(Change.POD_LEFT, pod.on(node_name))
                for each in filters.profile.filters:
                    if Change.POD_PLACED in each.wakes_on:
                        step.running(each)
                        found.append((each, each.wakes(leaving, filters.cluster)))
                hints[filters] = [(plugin, hint) for plugin, hint in found if hint]
            for plugin, hint in hints[filters]:
                step.running(plugin)
                if not callable(hint) or hint(nominee):
                    return True
            return False
        return True

    def _blocking_nodes(self, pod: Pod, node_name: str, nominee: Pod, home: str, gone: Sequence[Pod]) -> Mask | None:
        filters = self._filters_of(nominee)
        with filters.trial_without(gone, preemptors=[nominee]) as (trial, _):
            if not filters.fits(nominee, home):
                return None
            trial.place(pod, node_name)
            findings = filters.on_node(nominee, home).findings
            if not findings:
                return None
            # If the filter's blockers are broken, only this node is ruled out.
            with suppress(ValueError):
                if (domains := findings[0].blockers().domains) is not None:
                    same_domain: Mask = domains == domains[filters.cluster.row(node_name)]
                    return same_domain
        return filters.cluster.named([node_name])
