"""Pods that wait for the cluster to change, and which change wakes which.

Pods that are alike and were turned away by the same plugins share a lot. A change is tested against one of them,
and a large lot sends out one pod at a time, until one fails and so shows that the rest would too.
"""

from collections import OrderedDict
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field

from scheduler.cache.collections import MultiMap
from scheduler.engine.observer import Observer, PluginError, Step
from scheduler.framework import Change, Cluster, Event, FilterPlugin, GangPlugin, Plugin, Pod, PostFilterPlugin

# A lot this small wakes whole, which also keeps each pod's message fresh.
_SMALL_LOT = 10


class AnyChange(Plugin):
    """Stands in for a rejector that has no hints, such as an extender."""


_Panel = tuple[Plugin, ...]
"""The plugins whose hints must all pick a pod for it to wake. With none, it always does."""


@dataclass(eq=False, slots=True)
class _Lot:
    key: Hashable
    rejectors: Collection[Plugin]
    precise: bool
    """Whether hints apply. They do not to a gang, whose members failed beside others that are not really there."""
    pods: dict[str, Pod] = field(default_factory=dict)
    stirred: bool = True
    """Something has happened that may help, so the lot need not listen."""
    scout: str = ""

    def interests(self) -> Iterator[tuple[Change, _Panel]]:
        yield Change.NODE_ADDED, self._new_node_panel()
        for plugin in self.rejectors:
            panel = (plugin,) if self.precise or isinstance(plugin, GangPlugin) else ()
            for change in plugin.wakes_on & ~Change.NODE_ADDED:
                yield change, panel

    def _new_node_panel(self) -> _Panel:
        """A node that one rejector rules out is of no use, unless its arrival sways verdicts on other nodes."""
        rules = [
            each for each in self.rejectors if isinstance(each, FilterPlugin) or not isinstance(each, PostFilterPlugin)
        ]
        local = self.precise and all(isinstance(each, FilterPlugin) and each.judges_node_alone for each in rules)
        return tuple(sorted(rules, key=lambda plugin: plugin.name)) if local else ()


class UnschedulablePods:
    def __init__(self, cluster: Cluster, observer: Observer) -> None:
        self._cluster = cluster
        self._observer = observer
        self._lots: dict[Hashable, _Lot] = {}
        self._lot_of: dict[str, _Lot] = {}
        self._scouted: dict[str, _Lot] = {}
        self._listening: dict[Change, MultiMap[_Panel, _Lot]] = {change: MultiMap() for change in Change}
        self._due: OrderedDict[_Lot, str] = OrderedDict()

    def park(self, pod: Pod, rejectors: Collection[Plugin], *, alike: Hashable, precise: bool = True) -> None:
        """Pods with equal `alike` and rejectors must be sure to get the same verdict."""
        key = alike, frozenset(rejectors)
        lot = self._lots.get(key) or self._lots.setdefault(key, _Lot(key, rejectors, precise))
        lot.pods[pod.uid] = pod
        self._lot_of[pod.uid] = lot
        if lot.stirred:
            lot.stirred, lot.scout = False, ""
            for change, panel in lot.interests():
                self._listening[change].add(panel, lot)
        self.attempt_over(pod.uid)

    def _stop_listening(self, lot: _Lot) -> None:
        if not lot.stirred:
            lot.stirred = True
            for change, panel in lot.interests():
                self._listening[change].discard(panel, lot)

    def discard(self, uid: str) -> None:
        if lot := self._lot_of.pop(uid, None):
            del lot.pods[uid]
            if not lot.pods:
                self._stop_listening(lot)
                del self._lots[lot.key]
                self._due.pop(lot, None)  # A standby never asks who has woken.

    def attempt_over(self, uid: str) -> None:
        """If the pod was sent out by a lot and did not come back to it, the next one goes."""
        lot = self._scouted.pop(uid, None)
        if lot and lot.scout == uid:
            lot.scout = ""
            self._due.setdefault(lot, "PeerScheduled")

    def notice(self, event: Event) -> None:
        listening = self._listening[event.change]
        if not listening:
            return
        for panel in list(listening.keys()):
            lots = listening[panel]
            for plugin in panel:
                lots = self._picked(plugin, event, lots)
            for lot in list(lots):
                self._stop_listening(lot)
                self._due.setdefault(lot, event.label)

    def _picked(self, plugin: Plugin, event: Event, lots: Collection[_Lot]) -> Collection[_Lot]:
        try:
            with Step(self._observer, "QueueingHint") as step:
                step.running(plugin)
                hint = plugin.wakes(event, self._cluster)
                if callable(hint):
                    return [lot for lot in lots if hint(next(iter(lot.pods.values())))]
                return lots if hint else ()
        except PluginError:
            return lots

    def woken(self) -> Iterator[tuple[str, str]]:
        """The UID of each pod to try again, with the event that woke it. The caller discards each."""
        while self._due:
            lot, cause = self._due.popitem(last=False)
            if not lot.stirred or lot.scout:
                continue
            if len(lot.pods) <= _SMALL_LOT:
                yield from [(uid, cause) for uid in lot.pods]
            else:
                lot.scout = next(iter(lot.pods))
                self._scouted[lot.scout] = lot
                yield lot.scout, cause
