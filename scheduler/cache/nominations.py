"""Room promised to pods that are waiting for it to come free."""

import math
from typing import NamedTuple

from scheduler.cache.collections import MultiMap
from scheduler.cache.pod_index import PodIndex
from scheduler.model.pod import Pod


class Nomination(NamedTuple):
    pod: Pod
    """The pod as it would be on its node."""
    guarded: bool = False
    """Whether pods on other nodes could block it again, and must be kept from doing so."""
    awaited: tuple[Pod, ...] = ()
    """The pods whose leaving it counts on."""


class Nominations:
    """Every nomination, and in `index` those that count against the pod being scheduled, which `focus` names.

    As in kube-scheduler, those are the other pods of its priority or higher.
    """

    def __init__(self, index: PodIndex) -> None:
        self.index = index
        self.by_uid: dict[str, Nomination] = {}
        self.by_node: MultiMap[str, str] = MultiMap()
        self.guarded: dict[str, Nomination] = {}
        self._by_priority: MultiMap[int, str] = MultiMap()
        self._threshold: float = math.inf
        self._in_focus = ""

    def add(self, nomination: Nomination) -> None:
        pod = nomination.pod
        self.by_uid[pod.uid] = nomination
        self.by_node.add(pod.node_name, pod.uid)
        self._by_priority.add(pod.priority, pod.uid)
        if nomination.guarded:
            self.guarded[pod.uid] = nomination
        self._reindex(pod.uid)

    def remove(self, uid: str) -> Nomination | None:
        if nomination := self.by_uid.pop(uid, None):
            self.by_node.discard(nomination.pod.node_name, uid)
            self._by_priority.discard(nomination.pod.priority, uid)
            self.guarded.pop(uid, None)
            self._reindex(uid)
        return nomination

    def focus(self, pod: Pod) -> None:
        moved = [self._in_focus, pod.uid]
        if pod.priority != self._threshold:
            low, high = sorted((pod.priority, self._threshold))
            for priority in self._by_priority.keys():  # noqa: SIM118 - not a dict
                if low <= priority < high:
                    moved += self._by_priority[priority]
        self._threshold, self._in_focus = pod.priority, pod.uid
        for uid in moved:
            self._reindex(uid)

    def _reindex(self, uid: str) -> None:
        nomination = self.by_uid.get(uid)
        indexed = uid in self.index.table.slot_of
        if nomination and nomination.pod.priority >= self._threshold and uid != self._in_focus:
            if not indexed:
                self.index.add(nomination.pod)
        elif indexed:
            self.index.remove(uid)
