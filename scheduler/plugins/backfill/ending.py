"""What is known about when running pods end."""

import math
from collections import Counter
from enum import IntEnum

from scheduler.framework import Cluster, Index, Node, Numbers, Pod

_LATEST = 2**60


class Ends(IntEnum):
    """How likely a pod is to end by itself."""

    SURELY = 0
    PERHAPS = 1
    RARELY = 2
    NEVER = 3


_BY_CONTROLLER = {
    "Job": Ends.SURELY,
    "ReplicaSet": Ends.RARELY,
    "ReplicationController": Ends.RARELY,
    "StatefulSet": Ends.RARELY,
    # A DaemonSet's pod or a static pod is replaced on the same node.
    "DaemonSet": Ends.NEVER,
    "Node": Ends.NEVER,
}


def ends(pod: Pod) -> Ends:
    by_controller = _BY_CONTROLLER.get(pod.controller.kind if pod.controller else "", Ends.PERHAPS)
    limited = pod.active_deadline is not None or pod.deleted is not None
    return Ends.SURELY if limited and by_controller is not Ends.NEVER else by_controller


def gone_by(pod: Pod, now: float) -> float:
    """When a pod has left its node at the latest, or infinity. One that has not started is taken to start now."""
    started = now if pod.started is None else pod.started
    deadline = math.inf if pod.active_deadline is None else started + pod.active_deadline + pod.grace_period
    return deadline if pod.deleted is None else min(deadline, pod.deleted)


class Endings(Index):
    """The same as columns by slot, and a count of the changes to each node."""

    counts_nominees = False

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.changes: Counter[int] = Counter()
        """By row. While it stays the same, so do the node and its pods."""
        self._columns = cluster.placed.columns()

    def pod_added(self, pod: Pod, row: int) -> None:
        self.changes[row] += 1
        if (slot := self.cluster.placed.slot(pod)) is not None:
            self._columns.touch(slot)

    def pod_removed(self, pod: Pod, row: int) -> None:
        self.changes[row] += 1

    def node_changed(self, old: Node | None, new: Node | None, row: int) -> None:
        self.changes[row] += 1

    def ends(self) -> Numbers:
        """An empty slot may have any value, here and in `gone_by`."""
        placed = self.cluster.placed
        return self._columns.get("ends", lambda slot: ends(placed.pod(slot)) if placed.row[slot] >= 0 else 0)

    def gone_by(self) -> Numbers:
        placed, now = self.cluster.placed, self.cluster.now
        return self._columns.get(
            "gone by", lambda slot: int(min(gone_by(placed.pod(slot), now()), _LATEST)) if placed.row[slot] >= 0 else 0
        )
