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
    StorageClass,
    Volume,
    VolumeId,
)
from scheduler.plugins.volumes.attached import AttachedVolumes, VolumeCounts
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
        self._uncounted: set[str] = set()
        self._nominated = VolumeCounts(cluster)
        self._columns = cluster.node_columns()

    def pod_added(self, pod: Pod, row: int) -> None:
        if (pod.claims or pod.inline_volumes) and self.cluster.placed.slot(pod) is None:
            self._nominees[pod.uid] = pod
            self._uncounted.add(pod.uid)

    def pod_removed(self, pod: Pod, row: int) -> None:
        if self._nominees.pop(pod.uid, None):
            self._uncounted.discard(pod.uid)
            self._nominated.drop(pod.uid)

    def node_changed(self, old: Node | None, new: Node | None, row: int) -> None:
        self._columns.touch(row)
        self._nominated.columns.touch(row)

    def object_changed(self, old: Object | None, new: Object | None) -> None:
        if isinstance(subject := new or old, Claim | Volume | StorageClass):
            self._uncounted.update(self._nominees)
        elif isinstance(subject, CsiNode) and self.cluster.find_node(subject.name):
            self._columns.touch(self.cluster.row(subject.name))

    @property
    def _placed(self) -> AttachedVolumes:
        return self.cluster.index(AttachedVolumes)

    def volumes_of(self, pod: Pod) -> frozenset[VolumeId]:
        return self._placed.volumes_of(pod)

    @property
    def _promised(self) -> VolumeCounts:
        """The nominees' volumes. They are counted when read, since `AttachedVolumes` may hear of a claim later."""
        while self._uncounted:
            pod = self._nominees[self._uncounted.pop()]
            self._nominated.drop(pod.uid)
            for volume in self.volumes_of(pod):
                self._nominated.add(pod.uid, pod.node_name, volume)
        return self._nominated

    def _also_promised(self, counts: VolumeCounts, driver: str) -> Numbers:
        """For each node, how many of its volumes in `counts` a nominee has there too."""
        cluster, both = self.cluster, filter(counts.holders.keys().__contains__, self._promised.holders.keys())
        rows = [cluster.row(node) for node, volume in both if volume.driver == driver and cluster.find_node(node)]
        return np.bincount(np.array(rows, dtype=np.intp), minlength=len(cluster.nodes))

    def attached(self, driver: str) -> Numbers:
        counts = self._placed.attached
        promised = self._promised.per_node(driver) - self._also_promised(counts, driver) if self._nominees else 0
        total: Numbers = counts.per_node(driver) + promised
        return total

    def freeable(self, driver: str) -> Numbers:
        counts = self._placed.in_use
        total: Numbers = counts.per_node(driver) - self._also_promised(counts, driver)
        return total

    def having(self, volume: VolumeId) -> Mask:
        return self.cluster.named((*self._placed.attached.nodes_with(volume), *self._promised.nodes_with(volume)))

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
