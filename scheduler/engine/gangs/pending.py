"""Which gang a pod is in, and which of that gang's members are pending."""

from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress

from scheduler.cache.collections import MultiMap
from scheduler.engine.observer import Observer, PluginError, Step
from scheduler.engine.profile import Profile
from scheduler.framework import Cluster, Gang, Pod, Refusal


class PendingGangs:
    def __init__(self, profiles: Sequence[Profile], cluster: Cluster, observer: Observer) -> None:
        self._plugins = {profile.name: profile.gangs for profile in profiles}
        self._cluster = cluster
        self._observer = observer
        self._pending: MultiMap[Hashable, str] = MultiMap()

    def key(self, pod: Pod) -> tuple[str, str, str] | None:
        """The pod's profile, namespace and gang, if it is in one."""
        if plugin := self._plugins[pod.scheduler_name]:
            with suppress(PluginError), Step(self._observer, "Gang") as step:
                step.running(plugin)
                return (pod.scheduler_name, pod.namespace, name) if (name := plugin.gang_name(pod)) else None
        return None

    def ask(self, pod: Pod) -> Gang | Refusal | None:
        """What the plugin says of the pod's gang. Raises PluginError."""
        plugin = self._plugins[pod.scheduler_name]
        if plugin is None:
            return None
        with Step(self._observer, "Gang") as step:
            step.running(plugin)
            if not plugin.gang_name(pod):
                return None
            gang = plugin.gang(pod, self._cluster)
            if not isinstance(gang, Refusal) and not (isinstance(gang, Gang) and isinstance(gang.min_members, int)):
                raise TypeError("gang must return a Refusal, or a Gang whose min_members is a whole number")
            return gang

    def gang_of(self, pod: Pod) -> Gang | None:
        try:
            gang = self.ask(pod)
        except PluginError:
            return None
        return gang if isinstance(gang, Gang) else None

    def add(self, pod: Pod) -> None:
        if key := self.key(pod):
            self._pending.add(key, pod.uid)

    def discard(self, pod: Pod) -> None:
        if key := self.key(pod):
            self._pending.discard(key, pod.uid)

    def pending_with(self, pod: Pod) -> Collection[str]:
        """The UIDs of its gang's pending members, its own included."""
        return self._pending[self.key(pod)]
