"""Keeps a pod from blocking, from another node, a preemptor of its priority or higher that is waiting for room."""

from collections.abc import Callable
from contextlib import suppress

from scheduler.cache.cache import Cache
from scheduler.cache.nominations import Nomination
from scheduler.engine.filtering import Filters
from scheduler.engine.observer import Observer, PluginError, Step
from scheduler.engine.profile import Profile
from scheduler.framework import Change, Event, Hint, Mask, Plugin, Pod, Rejection

_REASON = "node(s) would block a pod that is waiting for preemption"


class NominationGuard:
    def __init__(self, cache: Cache, tools_of: Callable[[Pod], tuple[Profile, Filters]], observer: Observer) -> None:
        self._cache = cache
        self._tools_of = tools_of
        self._observer = observer

    def objection(self, pod: Pod, node_name: str) -> Rejection | None:
        """If the pod would do harm on this node: all the nodes where it would do the same harm."""
        may_hurt: dict[Profile, Callable[[Pod], bool]] = {}
        for nomination in list(self._cache.nominations.guarded.values()):
            nominee = nomination.pod
            if (
                nominee.uid == pod.uid
                or nominee.priority < pod.priority
                or not self._cache.nodes.get(nominee.node_name)
            ):
                continue
            profile, filters = self._tools_of(nominee)
            if profile not in may_hurt:
                may_hurt[profile] = self._may_hurt(pod.on(node_name), profile, filters)
            if may_hurt[profile](nominee):
                harmful = None
                # A filter that fails on the nominee must not cost this pod its attempt.
                with suppress(PluginError):
                    harmful = self._harmful_nodes(pod, node_name, nomination, filters)
                if harmful is not None:
                    return Rejection(harmful, _REASON, resolvable=False)
        return None

    def _may_hurt(self, placed: Pod, profile: Profile, filters: Filters) -> Callable[[Pod], bool]:
        """A pod can only hurt a nominee that its leaving would wake. Where a hint fails, it might hurt any."""
        hints: list[tuple[Plugin, Hint]] = []
        try:
            with Step(self._observer, "QueueingHint") as step:
                for plugin in profile.filters:
                    if Change.POD_PLACED in plugin.wakes_on:
                        step.running(plugin)
                        hints.append((plugin, plugin.wakes(Event(Change.POD_LEFT, placed), filters.cluster)))
        except PluginError:
            return lambda nominee: True

        def may_hurt(nominee: Pod) -> bool:
            with suppress(PluginError), Step(self._observer, "QueueingHint") as step:
                for plugin, hint in hints:
                    step.running(plugin)
                    if hint(nominee) if callable(hint) else hint:
                        return True
                return False
            return True

        return may_hurt

    def _harmful_nodes(self, pod: Pod, node_name: str, nomination: Nomination, filters: Filters) -> Mask | None:
        cluster = filters.cluster
        nominee, home = self._cache.pods[nomination.pod.uid], nomination.pod.node_name
        with filters.trial_without(nomination.awaited, preemptors=[nominee]) as (trial, _):
            if not filters.fits(nominee, home):
                return None
            trial.place(pod, node_name)
            findings = filters.on_node(nominee, home).findings
            if not findings:
                return None
            domains = None
            # Broken blockers are the nominee's trouble, not this pod's.
            with suppress(ValueError):
                domains = findings[0].blockers().domains
        harmful: Mask = cluster.named([node_name]) if domains is None else domains == domains[cluster.row(node_name)]
        return harmful
