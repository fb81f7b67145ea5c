"""Implements `cluster.storage`."""

import hashlib
from collections.abc import Callable, Collection, Sequence

import numpy as np

from scheduler.framework import (
    Claim,
    Cluster,
    Index,
    Indexes,
    Mask,
    Node,
    Numbers,
    Object,
    Pod,
    Storage,
    Volume,
    VolumeId,
)
from scheduler.plugins.volumes.attached import AttachedVolumes
from scheduler.plugins.volumes.capacity_search import CapacitySearch
from scheduler.plugins.volumes.free import FreeStorage, VolumeSearch
from scheduler.plugins.volumes.kinds import CsiNode

_LIMIT_PREFIX = "attachable-volumes-csi-"


def _limit_resource(driver: str) -> str:
    """The allocatable resource under which a node may state a driver's limit. It must fit in 63 characters."""
    if len(_LIMIT_PREFIX + driver) < 63:
        return _LIMIT_PREFIX + driver
    return _LIMIT_PREFIX + driver[:23] + hashlib.sha1(driver.encode(), usedforsecurity=False).hexdigest()[:16]


class StorageView(Index, Storage):
    """Answers from the two large indexes, and adds the volumes of the nominees that its view of the cluster counts."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._nominees: dict[str, Pod] = {}
        self._columns = cluster.node_columns()

    def pod_added(self, pod: Pod, row: int) -> None:
        if (pod.claims or pod.inline_volumes) and self.cluster.placed.slot(pod) is None:
            self._nominees[pod.uid] = pod

    def pod_removed(self, pod: Pod, row: int) -> None:
        self._nominees.pop(pod.uid, None)

    def node_changed(self, old: Node | None, new: Node | None, row: int) -> None:
        self._columns.touch(row)

    def object_changed(self, old: Object | None, new: Object | None) -> None:
        if isinstance(subject := new or old, CsiNode) and self.cluster.find_node(subject.name):
            self._columns.touch(self.cluster.row(subject.name))

    @property
    def _placed(self) -> AttachedVolumes:
        return self.cluster.index(AttachedVolumes)

    def volumes_of(self, pod: Pod) -> frozenset[VolumeId]:
        return self._placed.volumes_of(pod)

    def _promised(self, driver: str) -> set[tuple[str, VolumeId]]:
        """The nominees' volumes of one driver, each with its node."""
        nominees = (pod for pod in self._nominees.values() if self.cluster.find_node(pod.node_name))
        return {
            (pod.node_name, volume) for pod in nominees for volume in self.volumes_of(pod) if volume.driver == driver
        }

    def _per_node(self, places: list[tuple[str, VolumeId]]) -> Numbers | int:
        rows = [self.cluster.row(node) for node, _ in places]
        return np.bincount(rows, minlength=len(self.cluster.nodes)) if rows else 0

    def attached(self, driver: str) -> Numbers:
        counts = self._placed.attached
        return counts.per_node(driver) + self._per_node([p for p in self._promised(driver) if p not in counts.holders])

    def freeable(self, driver: str) -> Numbers:
        counts = self._placed.in_use
        return counts.per_node(driver) - self._per_node([p for p in self._promised(driver) if p in counts.holders])

    def having(self, volume: VolumeId) -> Mask:
        promised = (node for node, other in self._promised(volume.driver) if other == volume)
        return self.cluster.named((*self._placed.attached.nodes_with(volume), *promised))

    def held_by_pods(self, driver: str) -> Numbers:
        return self._placed.held_by_pods(driver)

    def attach_limits(self, driver: str) -> Numbers:
        def limit(node: Node, csi_node: CsiNode | None) -> int:
            stated = csi_node.limits.get(driver) if csi_node else None
            return node.allocatable.get(_limit_resource(driver), -1) if stated is None else stated

        return self._column(("limit", driver), limit, absent=-1)

    def running(self, driver: str) -> Mask:
        return self._column(("driver", driver), lambda node, csi: csi is not None and driver in csi.limits) > 0

    def migrated(self, plugin: str) -> Mask:
        return self._column(("migrated", plugin), lambda _, csi: csi is not None and plugin in csi.migrated_plugins) > 0

    def _column(self, name: tuple[str, str], read: Callable[[Node, CsiNode | None], int], absent: int = 0) -> Numbers:
        cluster = self.cluster

        def compute(row: int) -> int:
            return read(node := cluster.node(row), cluster.get(CsiNode, node.name)) if cluster.nodes[row] else absent

        return self._columns.get(name, compute)

    def promised_to(self, claim: Claim) -> Collection[Volume]:
        return self.cluster.index(FreeStorage).promised_to(claim)

    def smallest_free_volumes(self, claim: Claim, *, taken: Sequence[Indexes] = ()) -> Indexes:
        return VolumeSearch(self.cluster, taken).take(claim)

    def free_volume(self, number: int) -> Volume:
        return self.cluster.index(FreeStorage).volumes.items[number]

    def can_provision(self, claim: Claim) -> Mask:
        return CapacitySearch(self.cluster.index(FreeStorage).capacities).take(claim.size, claim.class_name.__eq__) >= 0


STORAGE_INDEXES = (AttachedVolumes, FreeStorage, StorageView)
"""Every profile has these, so that `cluster.storage` works for any plugin even when the volume plugins are off."""
