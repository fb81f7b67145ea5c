"""Asks the plugins which pods may enter the queue, in what order they leave it, and which of them are alike."""

import math
from collections.abc import Callable, Collection, Hashable, Mapping
from contextlib import suppress
from typing import NamedTuple

from scheduler.cache.cache import Cache
from scheduler.engine.observer import Observer, PluginError, Step
from scheduler.engine.profile import Profile
from scheduler.engine.queue import Entry
from scheduler.framework import Cluster, FairSharePlugin, Gang, Plugin, Pod


class Gate(NamedTuple):
    """What keeps a pod out of the queue."""

    plugin: Plugin
    reason: str


class QueuePlugins:
    """Every method has an answer for a plugin that fails, so the queue never sees a PluginError."""

    def __init__(
        self,
        cache: Cache,
        cluster: Cluster,
        profiles: Mapping[str, Profile],
        plugins: Mapping[str, Plugin],
        gang_of: Callable[[Pod], Gang | None],
        observer: Observer,
    ) -> None:
        self._cache = cache
        self._cluster = cluster
        self._profiles = profiles
        self._gang_of = gang_of
        self._observer = observer
        self.fair_share = next((each for each in plugins.values() if isinstance(each, FairSharePlugin)), None)

    def sort_key(self, entry: Entry) -> tuple[float, ...]:
        """The profile's order, but members of a partly placed gang go first among pods with an equal first key."""
        plugin, gang = self._profiles[entry.pod.scheduler_name].queue_sort, self._gang_of(entry.pod)
        first, rest = float("inf"), [entry.queued_at]
        with suppress(PluginError), Step(self._observer, "QueueSort") as step:
            step.running(plugin)
            first, *rest = map(float, plugin.sort_key(entry.pod, entry.queued_at, self._cluster))
        return first, not (gang and 0 < len(gang.placed) < gang.min_members), *rest

    def share(self, namespace: str) -> float:
        assert self.fair_share
        with suppress(PluginError), Step(self._observer, "FairShare") as step:
            step.running(self.fair_share)
            return float(self.fair_share.share(namespace, self._cluster))
        return math.inf

    def gate_of(self, pod: Pod) -> Gate | None:
        """The first PreEnqueue plugin that holds the pod back, or that fails."""
        for plugin in self._profiles[pod.scheduler_name].pre_enqueue:
            try:
                with Step(self._observer, "PreEnqueue") as step:
                    step.running(plugin)
                    if (reason := plugin.pre_enqueue(pod, self._cluster)) is not None:
                        return Gate(plugin, str(reason))
            except PluginError as error:
                return Gate(plugin, str(error))
        return None

    def shape_of(self, pod: Pod, plugins: Collection[Plugin]) -> Hashable:
        """If these plugins judge by shape, they give the same answer to all pods for which this is equal."""
        with suppress(PluginError), Step(self._observer, "QueueingHint") as step:
            keys = set()
            for plugin in plugins:
                step.running(plugin)
                if (key := plugin.shape_key(pod, self._cluster)) is not None:
                    keys.add((plugin.name, key))
            return self._cache.shape_of(pod, plugins), frozenset(keys)
        return pod.uid
