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
        self.held: dict[str, tuple[str, dict[VolumeId, int]]] = {}
        """By the UID of a pod or a VolumeAttachment: its node, and how often it names each volume."""
        self.holders: MultiMap[tuple[str, VolumeId], str] = MultiMap()
        self._nodes: MultiMap[VolumeId, str] = MultiMap()
        self._distinct: Counter[tuple[str, str]] = Counter()
        self.columns = cluster.node_columns()

    def add(self, holder: str, node: str, volume: VolumeId) -> None:
        if (node, volume) not in self.holders:
            self._nodes.add(volume, node)
            self._count(node, volume.driver, 1)
        self.holders.add((node, volume), holder)
        volumes = self.held.setdefault(holder, (node, {}))[1]
        volumes[volume] = volumes.get(volume, 0) + 1

    def remove(self, holder: str, volume: VolumeId) -> None:
        """Undoes one `add`."""
        node, volumes = self.held[holder]
        volumes[volume] -= 1
        if not volumes[volume]:
            del volumes[volume]
            self._release(holder, node, volume)
            if not volumes:
                del self.held[holder]

    def drop(self, holder: str) -> None:
        node, volumes = self.held.pop(holder, ("", ()))
        for volume in volumes:
            self._release(holder, node, volume)

    def _release(self, holder: str, node: str, volume: VolumeId) -> None:
        self.holders.discard((node, volume), holder)
        if (node, volume) not in self.holders:
            self._nodes.discard(volume, node)
            self._count(node, volume.driver, -1)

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
        self._volume_of_claim: dict[tuple[str, str], VolumeId] = {}
        self._claims_by_volume: MultiMap[str, tuple[str, str]] = MultiMap()
        self._attachments_by_volume: MultiMap[str, str] = MultiMap()
        self._attachments: dict[str, Attachment] = {}

    def volumes_of(self, pod: Pod) -> frozenset[VolumeId]:
        """A missing claim counts for nothing."""
        return frozenset(self._named_by(pod))

    def _named_by(self, pod: Pod) -> Iterator[VolumeId]:
        yield from pod.inline_volumes
        # A pod may name one claim both as ephemeral and by its name.
        for name in {use.name for use in pod.claims}:
            if volume := self._volume_of_claim.get((pod.namespace, name)):
                yield volume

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
            self._slot_columns.touch(slot)
            for volume in self._named_by(pod):
                self.attached.add(pod.uid, pod.node_name, volume)
                self.in_use.add(pod.uid, pod.node_name, volume)

    def pod_removed(self, pod: Pod, row: int) -> None:
        if pod.uid in self._slots:
            self._slot_columns.touch(self._slots.pop(pod.uid))
            self.attached.drop(pod.uid)
            self.in_use.drop(pod.uid)

    def pod_changed(self, old: Pod, new: Pod, row: int) -> None:
        """A pod's volumes never change."""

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
                    self.attached.drop(old.uid)
                if new:
                    self._attachments_by_volume.add(subject.spec.source.persistent_volume_name, subject.uid)
                    self._attachments[subject.uid] = subject
                    self._attach(subject)

    def _recount(self, claims: Iterable[tuple[str, str]]) -> None:
        """Touches a claim's pods only if it now stands for another volume, and leaves their other claims alone."""
        for key in claims:
            claim = self.cluster.get(Claim, key[1], key[0])
            old, new = self._volume_of_claim.pop(key, None), self._id(claim) if claim else None
            if new:
                self._volume_of_claim[key] = new
            for pod in self.cluster.using_claim(*key) if old != new else ():
                if pod.uid in self._slots:
                    self._swap(pod, old, new)

    def _swap(self, pod: Pod, old: VolumeId | None, new: VolumeId | None) -> None:
        self._slot_columns.touch(self._slots[pod.uid])
        for counts in (self.attached, self.in_use):
            if old:
                counts.remove(pod.uid, old)
            if new:
                counts.add(pod.uid, pod.node_name, new)

    def _attach(self, attachment: Attachment) -> None:
        self.attached.drop(attachment.uid)
        volume = self.cluster.get(Volume, attachment.spec.source.persistent_volume_name)
        if volume and (csi := volume.spec.csi):
            attached = VolumeId(attachment.spec.attacher, csi.volume_handle)
            self.attached.add(attachment.uid, attachment.node_name, attached)

    def held_by(self, pod: Pod) -> Iterator[Attachment]:
        for volume in self.volumes_of(pod) if self._attachments else ():
            holders = self.attached.holders[pod.node_name, volume]
            yield from (self._attachments[uid] for uid in holders if uid in self._attachments)

    def released(self, item: Object) -> Object | None:
        node, volumes = self.attached.held.get(item.uid, ("", ()))
        return None if volumes and all((node, volume) not in self.in_use.holders for volume in volumes) else item

    def concerns(self, pod: Pod) -> bool:
        return bool(pod.claims or pod.inline_volumes)
