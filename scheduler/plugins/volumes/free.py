"""Which PersistentVolumes are free or promised to a claim, and where there is capacity to provision more."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from scheduler.framework import (
    Claim,
    ClaimRef,
    Cluster,
    Index,
    Indexes,
    Mask,
    MultiMap,
    Node,
    NodeSelector,
    NodeTerm,
    Object,
    Selector,
    Volume,
    VolumeHold,
)
from scheduler.plugins.volumes.capacity_index import CapacityIndex
from scheduler.plugins.volumes.capacity_search import CapacitySearch
from scheduler.plugins.volumes.kinds import StorageCapacity


class _VolumeType(NamedTuple):
    class_name: str
    volume_mode: str
    attributes_class: str
    access_modes: frozenset[str]

    @classmethod
    def of(cls, item: Volume | Claim) -> "_VolumeType":
        spec = item.spec
        return cls(item.class_name, spec.volume_mode, spec.volume_attributes_class_name, spec.access_modes)

    def serves(self, wanted: "_VolumeType") -> bool:
        return self[:3] == wanted[:3] and wanted.access_modes <= self.access_modes


class FreeStorage(Index):
    counts_nominees = False

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.volumes: CapacityIndex[Volume, _VolumeType] = CapacityIndex(cluster)
        self.capacities: CapacityIndex[StorageCapacity, str] = CapacityIndex(cluster)
        self.totals: CapacityIndex[StorageCapacity, str] = CapacityIndex(cluster)
        """The same objects by their whole capacity, where `capacities` has them by their largest volume."""
        self._promised: MultiMap[tuple[str, str], str] = MultiMap()
        self._promises: dict[str, ClaimRef] = {}

    def node_changed(self, old: Node | None, new: Node | None, row: int) -> None:
        self.volumes.node_changed(old, new)
        self.capacities.node_changed(old, new)
        self.totals.node_changed(old, new)

    def object_changed(self, old: Object | None, new: Object | None) -> None:
        if isinstance(volume := new or old, Volume):
            self._volume_changed(volume.name)
        elif isinstance(new, StorageCapacity):
            reach = NodeSelector((NodeTerm(Selector.parse(new.node_topology)),))
            key = new.namespace, new.name
            self.capacities.put(key, new, size=new.largest_volume, kind=new.storage_class_name, reach=reach)
            self.totals.put(key, new, size=new.total, kind=new.storage_class_name, reach=reach)
        elif isinstance(old, StorageCapacity):
            self.capacities.discard((old.namespace, old.name))
            self.totals.discard((old.namespace, old.name))

    def reservation_changed(self, key: Hashable) -> None:
        if isinstance(key, VolumeHold):
            self._volume_changed(key.volume)

    def _volume_changed(self, name: str) -> None:
        if ref := self._promises.pop(name, None):
            self._promised.discard((ref.namespace, ref.name), name)
        volume, reserved = self.cluster.get(Volume, name), self.cluster.reserved(VolumeHold(name))
        ref = (volume.spec.claim_ref or (reserved if isinstance(reserved, ClaimRef) else None)) if volume else None
        if volume and not ref and volume.status.phase == "Available" and not volume.metadata.deletion_timestamp:
            self.volumes.put(name, volume, size=volume.size, kind=_VolumeType.of(volume), reach=volume.reach)
        else:
            self.volumes.discard(name)
        if ref:
            self._promises[name] = ref
            self._promised.add((ref.namespace, ref.name), name)

    def promised_to(self, claim: Claim) -> list[Volume]:
        names = sorted(n for n in self._promised[claim.namespace, claim.name] if claim.is_named_by(self._promises[n]))
        return [volume for name in names if (volume := self.cluster.get(Volume, name))]

    def can_provision_all(self, claims: Sequence[Claim]) -> Mask:
        """For claims of one class: the nodes where one CSIStorageCapacity holds their sum, or each has its own."""
        of_class, search = claims[0].class_name.__eq__, CapacitySearch(self.totals)
        apart = [search.take(size, of_class) >= 0 for size in sorted((claim.size for claim in claims), reverse=True)]
        together = CapacitySearch(self.totals).take(sum(claim.size for claim in claims), of_class) >= 0
        found: Mask = together | np.all(apart, axis=0)
        return found


class VolumeSearch:
    """Finds free volumes for the claims of one pod."""

    def __init__(self, cluster: Cluster, taken: Sequence[Indexes] = ()) -> None:
        self._search = CapacitySearch(cluster.index(FreeStorage).volumes, taken)

    def take(self, claim: Claim) -> Indexes:
        wanted, selector = _VolumeType.of(claim), Selector.parse(claim.spec.selector)
        accepts = (lambda volume: selector.matches(volume.metadata.labels)) if claim.spec.selector else None
        return self._search.take(claim.size, lambda kind: kind.serves(wanted), accepts)
