"""Indexes over claims, volumes and provisioning capacity."""

from collections.abc import Collection
from typing import NamedTuple

from scheduler.cache.collections import MultiMap
from scheduler.cache.nodes import NodeTable
from scheduler.cache.offers import Offers
from scheduler.cache.store import Store
from scheduler.model.disks import MIGRATED_DRIVERS, VolumeId
from scheduler.model.pod import Pod
from scheduler.model.selectors import NodeSelector, NodeTerm, label_selector
from scheduler.model.storage import Claim, ClaimRef, StorageCapacity, StorageClass, Volume


class VolumeKind(NamedTuple):
    class_name: str
    volume_mode: str
    attributes_class: str
    access_modes: frozenset[str]


class Volumes:
    def __init__(self, nodes: NodeTable, store: Store) -> None:
        self._store = store
        self.free: Offers[Volume, VolumeKind] = Offers(nodes)
        self.capacities: Offers[StorageCapacity, str] = Offers(nodes)
        self._claims_by_volume: MultiMap[str, tuple[str, str]] = MultiMap()
        self._promised: MultiMap[tuple[str, str], str] = MultiMap()
        self._promises: dict[str, ClaimRef] = {}

    def claim_changed(self, old: Claim | None, new: Claim | None) -> None:
        if old:
            self._claims_by_volume.discard(old.spec.volume_name, (old.namespace, old.name))
        if new:
            self._claims_by_volume.add(new.spec.volume_name, (new.namespace, new.name))

    def claims_of(self, volume_name: str) -> Collection[tuple[str, str]]:
        return self._claims_by_volume[volume_name]

    def volume_changed(self, name: str, reserved_for: ClaimRef | None) -> None:
        if ref := self._promises.pop(name, None):
            self._promised.discard((ref.namespace, ref.name), name)
        volume = self._store.get(Volume, name)
        ref = (volume.spec.claim_ref or reserved_for) if volume else None
        if volume and not ref and volume.status.phase == "Available" and not volume.metadata.deletion_timestamp:
            spec = volume.spec
            kind = VolumeKind(volume.class_name, spec.volume_mode, spec.volume_attributes_class_name, spec.access_modes)
            self.free.put(name, volume, size=volume.size, kind=kind, reach=volume.reach)
        else:
            self.free.discard(name)
        if ref:
            self._promises[name] = ref
            self._promised.add((ref.namespace, ref.name), name)

    def promised_to(self, claim: Claim) -> list[Volume]:
        """The volumes that name this claim or are reserved for it."""
        names = sorted(n for n in self._promised[claim.namespace, claim.name] if claim.is_named_by(self._promises[n]))
        return [volume for name in names if (volume := self._store.get(Volume, name))]

    def capacity_changed(self, old: StorageCapacity | None, new: StorageCapacity | None) -> None:
        if new:
            reach = NodeSelector((NodeTerm(label_selector(new.node_topology)),))
            key = new.namespace, new.name
            self.capacities.put(key, new, size=new.largest_volume, kind=new.storage_class_name, reach=reach)
        elif old:
            self.capacities.discard((old.namespace, old.name))

    def used_by(self, pod: Pod) -> frozenset[VolumeId]:
        """The CSI volumes that a pod attaches. A missing claim counts for nothing."""
        claims = (self._store.get(Claim, use.name, pod.namespace) for use in pod.claims)
        return frozenset((*pod.inline_volumes, *(found for claim in claims if claim and (found := self._id(claim)))))

    def _id(self, claim: Claim) -> VolumeId | None:
        if volume := self._store.get(Volume, claim.spec.volume_name):
            return volume.id
        if storage_class := self._store.get(StorageClass, claim.class_name):
            driver = MIGRATED_DRIVERS.get(storage_class.provisioner, storage_class.provisioner)
            return VolumeId(driver, f"{claim.namespace}/{claim.name}", provisioned=False)
        return None
