"""Keeps a pod from blocking, from another node, a preemptor of its priority or higher that is waiting for room."""

from collections.abc import Callable

from scheduler.cache.cache import Cache
from scheduler.cache.nominations import Nomination
from scheduler.cache.trial import Trial
from scheduler.engine.filtering import Filters
from scheduler.engine.observer import Observer, Step
from scheduler.engine.profile import Profile
from scheduler.framework import Change, Event, Hint, Mask, Pod, Rejection

_REASON = "node(s) would block a pod that is waiting for preemption"


class Guard:
    def __init__(self, cache: Cache, tools_of: Callable[[Pod], tuple[Profile, Filters]], observer: Observer) -> None:
        self._cache = cache
        self._tools_of = tools_of
        self._observer = observer

    def objection(self, pod: Pod, node_name: str) -> Rejection | None:
        """If the pod would do harm on this node: all the nodes where it would do the same harm."""
        hints: dict[Profile, list[Hint]] = {}
        for nomination in list(self._cache.nominations.guarded.values()):
            nominee = nomination.pod
            if (
                nominee.uid == pod.uid
                or nominee.priority < pod.priority
                or not self._cache.nodes.get(nominee.node_name)
            ):
                continue
            profile, filters = self._tools_of(nominee)
            if profile not in hints:
                hints[profile] = self._hints(pod.on(node_name), profile, filters)
            if any(hint is True or (hint and hint(nominee)) for hint in hints[profile]):
                harmful = self._harmful_nodes(pod, node_name, nomination, filters)
                if harmful is not None:
                    return Rejection(harmful, _REASON, resolvable=False)
        return None

    def _hints(self, placed: Pod, profile: Profile, filters: Filters) -> list[Hint]:
        """A pod can only hurt a nominee that its leaving would wake."""
        hints = []
        with Step(self._observer, "QueueingHint") as step:
            for plugin in profile.filters:
                if Change.POD_PLACED in plugin.wakes_on:
                    step.running(plugin)
                    hints.append(plugin.wakes(Event(Change.POD_LEFT, placed), filters.cluster))
        return hints

    def _harmful_nodes(self, pod: Pod, node_name: str, nomination: Nomination, filters: Filters) -> Mask | None:
        cluster = filters.cluster
        nominee, home = self._cache.pods[nomination.pod.uid], cluster.named([nomination.pod.node_name])
        with Trial(self._cache) as trial:
            for awaited in nomination.awaited:
                trial.remove(awaited)
            if not filters.run(nominee, home).passing.any():
                return None
            trial.place(pod, node_name)
            findings = filters.run(nominee, home).findings
            if not findings:
                return None
            domains = findings[0].blockers().domains
        harmful: Mask = cluster.named([node_name]) if domains is None else domains == domains[cluster.row(node_name)]
        return harmful
