"""Which gang a pod is in, and which of that gang's members are pending."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress

from scheduler.cache.collections import MultiMap
from scheduler.engine.filtering import check_mask
from scheduler.engine.gangs.changes import Changes
from scheduler.engine.observer import Observer, PluginError, Step
from scheduler.engine.profile import Profile
from scheduler.engine.queue import Entry, State
from scheduler.framework import Area, Cluster, Gang, GangPlugin, Pod, Refusal

_WAITING = (State.ACTIVE, State.BACKOFF, State.UNSCHEDULABLE)


class PendingGangs:
    """Groups the queue's pods by gang, and says which of them are scheduled together.

    Every call to a gang plugin goes through here, so that a plugin's fault is blamed on it.
    """

    def __init__(
        self, profiles: Sequence[Profile], entries: Mapping[str, Entry], cluster: Cluster, observer: Observer
    ) -> None:
        self._entries = entries
        self._profiles = {profile.name: profile for profile in profiles}
        self._cluster = cluster
        self.observer = observer
        self._pending: MultiMap[Hashable, str] = MultiMap()
        self.changes = Changes()

    def _named(self, pod: Pod) -> tuple[GangPlugin | None, str]:
        """The first plugin that names a gang for the pod, and that name. Raises PluginError."""
        if plugins := self._profiles[pod.scheduler_name].gangs:
            with Step(self.observer, "Gang") as step:
                for plugin in plugins:
                    step.running(plugin)
                    if name := plugin.gang_name(pod):
                        return plugin, name
        return None, ""

    def key(self, pod: Pod) -> tuple[str, str, str, str] | None:
        """The pod's profile, gang plugin, namespace and gang, if it is in one."""
        with suppress(PluginError):
            plugin, name = self._named(pod)
            return (pod.scheduler_name, plugin.name, pod.namespace, name) if plugin else None
        return None

    def ask(self, pod: Pod, *, despite_shortage: bool = False) -> Gang | Refusal | None:
        """What the plugin says of the pod's gang. Raises PluginError."""
        plugin, _ = self._named(pod)
        if plugin is None:
            return None
        with Step(self.observer, "Gang") as step:
            step.running(plugin)
            gang = plugin.gang(pod, self._cluster)
            if not isinstance(gang, Refusal) and not (isinstance(gang, Gang) and isinstance(gang.min_members, int)):
                raise TypeError("gang must return a Refusal, or a Gang whose min_members is a whole number")
            if isinstance(gang, Gang) and gang.shortage and not despite_shortage:
                return Refusal(str(gang.shortage))
            return gang

    def gang_of(self, pod: Pod, *, despite_shortage: bool = False) -> Gang | None:
        try:
            gang = self.ask(pod, despite_shortage=despite_shortage)
        except PluginError:
            return None
        return gang if isinstance(gang, Gang) else None

    def areas(self, gang: Gang, unit: Sequence[Pod]) -> list[Area]:
        """Where to try the members, best first. Raises PluginError."""
        with Step(self.observer, "Gang") as step:
            step.running(self._named(unit[0])[0])
            areas = list(gang.areas(unit))
            for area in areas:
                check_mask(area.nodes, self._cluster.nodes, of="an area")
        return areas

    def add(self, pod: Pod) -> None:
        if key := self.key(pod):
            self._pending.add(key, pod.uid)

    def discard(self, pod: Pod) -> None:
        if key := self.key(pod):
            self._pending.discard(key, pod.uid)

    def pending_with(self, pod: Pod) -> Collection[str]:
        """The UIDs of its gang's pending members, its own included."""
        return self._pending[self.key(pod)]

    def waiting_with(self, pod: Pod) -> list[Pod]:
        """The other members of its gang that are in the queue, and neither gated nor in flight."""
        others = (self._entries[uid] for uid in self.pending_with(pod) if uid != pod.uid)
        return [entry.pod for entry in others if entry.state in _WAITING]

    def unit_of(self, pod: Pod, *, despite_shortage: bool = False) -> list[Pod]:
        """The pod, followed by the pods that are scheduled together with it. It need not be in the queue."""
        gang = self.gang_of(pod, despite_shortage=despite_shortage)
        if gang is None or len(gang.placed) >= gang.min_members:
            return [pod]
        unit = [pod, *self.waiting_with(pod)]
        # Until enough members exist, each new one is rejected alone, or a large gang would take quadratic time.
        return unit if len(gang.placed) + len(unit) >= gang.min_members else [pod]
