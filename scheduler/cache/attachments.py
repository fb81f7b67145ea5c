"""VolumeAttachments: they keep a node's attach slot after the pod is gone, until the volume has detached."""

from scheduler.cache.attached import AttachedVolumes
from scheduler.cache.collections import MultiMap
from scheduler.cache.nodes import NodeTable
from scheduler.cache.store import Store
from scheduler.model.disks import VolumeId
from scheduler.model.storage import Attachment, Volume


class Attachments:
    def __init__(self, nodes: NodeTable, store: Store, attached: AttachedVolumes) -> None:
        self._nodes = nodes
        self._store = store
        self._attached = attached
        self._by_volume: MultiMap[str, str] = MultiMap()
        self._by_place: MultiMap[tuple[int, VolumeId], str] = MultiMap()
        self._places: dict[str, tuple[int, VolumeId]] = {}
        self._unused_since: dict[str, float] = {}
        """Attachments that may have lost their last pod lately."""

    def changed(self, old: Attachment | None, new: Attachment | None, now: float) -> None:
        if old and new and (old.uid, old.spec) == (new.uid, new.spec):
            return
        if old:
            self._by_volume.discard(old.spec.source.persistent_volume_name, old.name)
            self._unplace(old.uid)
            self._unused_since.pop(old.uid, None)
            self._nodes.release(old.spec.node_name)
        if new:
            self._nodes.hold(new.spec.node_name)
            self._by_volume.add(new.spec.source.persistent_volume_name, new.name)
            self._unused_since[new.uid] = now
            self._place(new)

    def volume_changed(self, name: str) -> None:
        for attachment_name in self._by_volume[name]:
            if attachment := self._store.get(Attachment, attachment_name):
                self._unplace(attachment.uid)
                self._place(attachment)

    def _place(self, attachment: Attachment) -> None:
        volume = self._store.get(Volume, attachment.spec.source.persistent_volume_name)
        if volume and volume.spec.csi:
            row = self._nodes.row_of[attachment.spec.node_name]
            place = row, VolumeId(attachment.spec.attacher, volume.spec.csi.volume_handle)
            self._places[attachment.uid] = place
            self._by_place.add(place, attachment.uid)
            self.restore(attachment.uid)

    def _unplace(self, uid: str) -> None:
        if place := self._places.pop(uid, None):
            self._by_place.discard(place, uid)
            self.hide(uid)

    def hide(self, uid: str) -> None:
        self._attached.release(uid)

    def restore(self, uid: str) -> None:
        row, volume = self._places[uid]
        self._attached.hold(uid, row, frozenset([volume]))

    def serving(self, pod_uid: str) -> list[str]:
        """The attachments of a placed pod's volumes, on its node. Hidden ones are left out."""
        row, volumes = self._attached.held.get(pod_uid, (-1, frozenset()))
        return [uid for volume in volumes for uid in self._by_place[row, volume] if uid in self._attached.held]

    def pod_leaving(self, pod_uid: str, now: float) -> None:
        for uid in self.serving(pod_uid):
            self._unused_since[uid] = now

    def notes_near(self, pod_uid: str) -> dict[str, float]:
        """What `detaching` may forget because this pod is placed. A trial hands it to `restore_notes` at its end."""
        row, volumes = self._attached.held.get(pod_uid, (-1, frozenset()))
        notes = self._unused_since
        return {uid: notes[uid] for volume in volumes for uid in self._by_place[row, volume] if uid in notes}

    def restore_notes(self, notes: dict[str, float]) -> None:
        self._unused_since.update(notes)

    def detaching(self, unused_after: float) -> dict[str, float]:
        """The attachments that no pod uses, and since when, if that is later than `unused_after`."""
        found = {}
        for uid, since in list(self._unused_since.items()):
            place = self._places.get(uid)
            if since <= unused_after or (
                place and self._attached.holders(place[1], place[0]) > len(self._by_place[place])
            ):
                del self._unused_since[uid]
            elif uid in self._attached.held:
                found[uid] = since
        return found
