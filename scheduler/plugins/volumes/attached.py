"""Which CSI volumes are attached to which nodes, through pods and through VolumeAttachments."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from scheduler.framework import (
    Claim,
    Cluster,
    MultiMap,
    Node,
    Numbers,
    Object,
    Pod,
    ReleaseIndex,
    StorageClass,
    Volume,
    VolumeId,
)
from scheduler.plugins.volumes.kinds import Attachment


class VolumeCounts:
    """Counts each driver's volumes by node. A volume counts once on a node, however many holders it has there."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.held: dict[str, tuple[str, frozenset[VolumeId]]] = {}
        """The node and the volumes of each holder, by the UID of that pod or VolumeAttachment."""
        self.holders: MultiMap[tuple[str, VolumeId], str] = MultiMap()
        self._nodes: MultiMap[VolumeId, str] = MultiMap()
        self._distinct: Counter[tuple[str, str]] = Counter()
        self.columns = cluster.node_columns()

    def set(self, holder: str, node: str = "", volumes: frozenset[VolumeId] = frozenset()) -> None:
        """Replaces what a holder holds."""
        old_node, old = self.held.pop(holder, ("", ()))
        for volume in old:
            self.holders.discard((old_node, volume), holder)
            if (old_node, volume) not in self.holders:
                self._nodes.discard(volume, old_node)
                self._count(old_node, volume.driver, -1)
        for volume in volumes:
            self.held[holder] = node, volumes
            if (node, volume) not in self.holders:
                self._nodes.add(volume, node)
                self._count(node, volume.driver, 1)
            self.holders.add((node, volume), holder)

    def _count(self, node: str, driver: str, change: int) -> None:
        self._distinct[node, driver] += change
        if not self._distinct[node, driver]:
            del self._distinct[node, driver]
        if self._cluster.find_node(node):
            self.columns.touch(self._cluster.row(node))

    def nodes_with(self, volume: VolumeId) -> Collection[str]:
        return self._nodes[volume]

    def per_node(self, driver: str) -> Numbers:
        cluster = self._cluster
        return self.columns.get(
            driver, lambda row: cluster.nodes[row] and self._distinct[cluster.node(row).name, driver]
        )


class AttachedVolumes(ReleaseIndex):
    """A VolumeAttachment keeps a node's attach slot after the pod has gone, until the volume has detached."""

    kind = Attachment
    counts_nominees = False

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.attached = VolumeCounts(cluster)
        self.in_use = VolumeCounts(cluster)
        """Like `attached`, but only pods hold volumes here."""
        self._slots: dict[str, int] = {}
        self._slot_columns = cluster.placed.columns()
        self._claims_by_volume: MultiMap[str, tuple[str, str]] = MultiMap()
        self._attachments_by_volume: MultiMap[str, str] = MultiMap()
        self._attachments: dict[str, Attachment] = {}

    def volumes_of(self, pod: Pod) -> frozenset[VolumeId]:
        """A missing claim counts for nothing."""
        claims = (self.cluster.get(Claim, use.name, pod.namespace) for use in pod.claims)
        return frozenset((*pod.inline_volumes, *(found for claim in claims if claim and (found := self._id(claim)))))

    def _id(self, claim: Claim) -> VolumeId | None:
        if volume := self.cluster.get(Volume, claim.spec.volume_name):
            return volume.id
        if storage_class := self.cluster.get(StorageClass, claim.class_name):
            return VolumeId(storage_class.driver, f"{claim.namespace}/{claim.name}", provisioned=False)
        return None

    def held_by_pods(self, driver: str) -> Numbers:
        placed = self.cluster.placed

        def compute(slot: int) -> int:
            held = self.in_use.held.get(placed.pod(slot).uid) if placed.row[slot] >= 0 else None
            return sum(volume.driver == driver for volume in held[1]) if held else 0

        return self._slot_columns.get(driver, compute, nonzero=self._slots.values())

    def pod_added(self, pod: Pod, row: int) -> None:
        if (pod.claims or pod.inline_volumes) and (slot := self.cluster.placed.slot(pod)) is not None:
            self._slots[pod.uid] = slot
            self._hold(pod, self.volumes_of(pod), slot)

    def pod_removed(self, pod: Pod, row: int) -> None:
        if pod.uid in self._slots:
            self._hold(pod, frozenset(), self._slots.pop(pod.uid))

    def pod_changed(self, old: Pod, new: Pod, row: int) -> None:
        """A pod's volumes never change."""

    def _hold(self, pod: Pod, volumes: frozenset[VolumeId], slot: int) -> None:
        self.attached.set(pod.uid, pod.node_name, volumes)
        self.in_use.set(pod.uid, pod.node_name, volumes)
        self._slot_columns.touch(slot)

    def node_changed(self, old: Node | None, new: Node | None, row: int) -> None:
        self.attached.columns.touch(row)
        self.in_use.columns.touch(row)

    def object_changed(self, old: Object | None, new: Object | None) -> None:
        match subject := new or old:
            case Claim():
                if isinstance(old, Claim):
                    self._claims_by_volume.discard(old.spec.volume_name, (old.namespace, old.name))
                if new:
                    self._claims_by_volume.add(subject.spec.volume_name, (subject.namespace, subject.name))
                self._recount([(subject.namespace, subject.name)])
            case Volume():
                for uid in self._attachments_by_volume[subject.name]:
                    self._attach(self._attachments[uid])
                self._recount(self._claims_by_volume[subject.name])
            case StorageClass() if not (isinstance(old, StorageClass) and new and old.driver == subject.driver):
                self._recount((c.namespace, c.name) for c in self.cluster.all(Claim) if c.class_name == subject.name)
            case Attachment():
                if isinstance(old, Attachment):
                    self._attachments_by_volume.discard(old.spec.source.persistent_volume_name, old.uid)
                    del self._attachments[old.uid]
                    self.attached.set(old.uid)
                if new:
                    self._attachments_by_volume.add(subject.spec.source.persistent_volume_name, subject.uid)
                    self._attachments[subject.uid] = subject
                    self._attach(subject)

    def _recount(self, claims: Iterable[tuple[str, str]]) -> None:
        for namespace, name in claims:
            for pod in self.cluster.using_claim(namespace, name):
                self.pod_added(pod, -1)

    def _attach(self, attachment: Attachment) -> None:
        volume = self.cluster.get(Volume, attachment.spec.source.persistent_volume_name)
        csi = volume and volume.spec.csi
        volumes = [VolumeId(attachment.spec.attacher, csi.volume_handle)] if csi else []
        self.attached.set(attachment.uid, attachment.node_name, frozenset(volumes))

    def held_by(self, pod: Pod) -> Iterator[Attachment]:
        for volume in self.volumes_of(pod) if self._attachments else ():
            holders = self.attached.holders[pod.node_name, volume]
            yield from (self._attachments[uid] for uid in holders if uid in self._attachments)

    def released(self, item: Object) -> Object | None:
        node, volumes = self.attached.held.get(item.uid, ("", frozenset()))
        return None if volumes and all((node, volume) not in self.in_use.holders for volume in volumes) else item

    def concerns(self, pod: Pod) -> bool:
        return bool(pod.claims or pod.inline_volumes)
