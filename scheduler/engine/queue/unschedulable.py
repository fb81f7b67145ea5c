"""Holds the pods that fit nowhere, and works out which change to the cluster wakes which of them."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass, field

from scheduler.cache.collections import MultiMap
from scheduler.engine.observer import Observer, PluginError, Step
from scheduler.framework import Change, Cluster, Event, FilterPlugin, GangPlugin, Plugin, Pod, PostFilterPlugin

# All pods of a group this small are retried, which also keeps each pod's message fresh.
_SMALL_GROUP = 10


class AnyChange(Plugin):
    """Stands for a rejector that has no queueing hints, such as an extender. Any change wakes its pods."""


_HintPlugins = tuple[Plugin, ...]
"""A pod wakes if the queueing hints of all these plugins pick it. If there are none, it always wakes."""


@dataclass(eq=False, slots=True)
class _Group:
    key: Hashable
    rejectors: Collection[Plugin]
    use_hints: bool
    """False for a gang. Its members failed beside each other, which a hint cannot see in the cluster."""
    pods: dict[str, Pod] = field(default_factory=dict)
    may_help: Callable[[Event], bool] | None = None
    woken: bool = True
    """Something has happened that may help, so further events need not be tested."""
    probe: str = ""
    """The UID of the one pod that is being retried for a large group."""

    def interests(self) -> Iterator[tuple[Change, _HintPlugins]]:
        yield Change.NODE_ADDED, self._new_node_hint_plugins()
        for plugin in self.rejectors:
            hint_plugins = (plugin,) if self.use_hints or isinstance(plugin, GangPlugin) else ()
            custom = any(getattr(kind, "change_flag", None) is Change.OBJECT for kind in plugin.watches)
            for change in (plugin.wakes_on | Change.OBJECT if custom else plugin.wakes_on) & ~Change.NODE_ADDED:
                yield change, hint_plugins

    def _new_node_hint_plugins(self) -> _HintPlugins:
        """A node that one rejector rules out is of no use, unless its arrival changes the results on other nodes."""
        rules = [
            each for each in self.rejectors if isinstance(each, FilterPlugin) or not isinstance(each, PostFilterPlugin)
        ]
        local = self.use_hints and all(isinstance(each, FilterPlugin) and each.judges_node_alone for each in rules)
        return tuple(sorted(rules, key=lambda plugin: plugin.name)) if local else ()


class UnschedulablePods:
    """The queue's unschedulable and gated pods, indexed by the changes that may help them.

    Identical pods that the same plugins rejected form a group, and an event is tested against only one of them.
    When a group of more than ten wakes, only one pod is retried. The rest follow, one by one, until one fails.
    """

    def __init__(self, cluster: Cluster, observer: Observer) -> None:
        self._cluster = cluster
        self._observer = observer
        self._groups: dict[Hashable, _Group] = {}
        self._group_of: dict[str, _Group] = {}
        self._probed: dict[str, _Group] = {}
        self._listening: dict[Change, MultiMap[_HintPlugins, _Group]] = {change: MultiMap() for change in Change}
        self._due: OrderedDict[_Group, str] = OrderedDict()

    def add(
        self,
        pod: Pod,
        rejectors: Collection[Plugin],
        *,
        group_key: Hashable,
        use_hints: bool = True,
        may_help: Callable[[Event], bool] | None = None,
    ) -> None:
        """Pods with the same `group_key` and rejectors must be sure to get the same result."""
        key = group_key, frozenset(rejectors)
        group = self._groups.get(key) or self._groups.setdefault(key, _Group(key, rejectors, use_hints))
        group.pods[pod.uid], group.may_help = pod, may_help
        self._group_of[pod.uid] = group
        if group.woken:
            group.woken, group.probe = False, ""
            for change, hint_plugins in group.interests():
                self._listening[change].add(hint_plugins, group)
        self.attempt_over(pod.uid)

    def _stop_listening(self, group: _Group) -> None:
        if not group.woken:
            group.woken = True
            for change, hint_plugins in group.interests():
                self._listening[change].discard(hint_plugins, group)

    def discard(self, uid: str) -> None:
        if group := self._group_of.pop(uid, None):
            del group.pods[uid]
            if not group.pods:
                self._stop_listening(group)
                del self._groups[group.key]
                self._due.pop(group, None)  # A standby never calls `pop_woken`, so this would pile up.

    def attempt_over(self, uid: str) -> None:
        """If the pod was a group's probe and did not return to the group, the next pod is retried."""
        group = self._probed.pop(uid, None)
        if group and group.probe == uid:
            group.probe = ""
            self._due.setdefault(group, "PeerScheduled")

    def notice(self, event: Event) -> None:
        listening = self._listening[event.change]
        if not listening:
            return
        for hint_plugins in list(listening.keys()):
            groups = listening[hint_plugins]
            for plugin in hint_plugins:
                groups = self._picked(plugin, event, groups)
            for group in [each for each in groups if each.may_help is None or each.may_help(event)]:
                self._stop_listening(group)
                self._due.setdefault(group, event.label)

    def _picked(self, plugin: Plugin, event: Event, groups: Collection[_Group]) -> Collection[_Group]:
        try:
            with Step(self._observer, "QueueingHint") as step:
                step.running(plugin)
                hint = plugin.wakes(event, self._cluster)
                if callable(hint):
                    return [group for group in groups if hint(next(iter(group.pods.values())))]
                return groups if hint else ()
        except PluginError:
            return groups

    def pop_woken(self) -> Iterator[tuple[str, str]]:
        """The UID of each pod to try again, with the event that woke it. The caller discards each."""
        while self._due:
            group, cause = self._due.popitem(last=False)
            if not group.woken or group.probe:
                continue
            if len(group.pods) <= _SMALL_GROUP:
                yield from [(uid, cause) for uid in group.pods]
            else:
                group.probe = next(iter(group.pods))
                self._probed[group.probe] = group
                yield group.probe, cause
