"""The storage side of the cluster view."""

import hashlib
from collections.abc import Callable, Collection, Sequence

import numpy as np

from scheduler.cache.cache import Cache
from scheduler.cache.columns import Indexes, Mask, Numbers
from scheduler.cache.volumes import VolumeKind
from scheduler.model.disks import VolumeId
from scheduler.model.pod import Pod
from scheduler.model.selectors import label_selector
from scheduler.model.storage import Claim, CsiNode, Volume

_LIMIT_PREFIX = "attachable-volumes-csi-"


def _limit_resource(driver: str) -> str:
    """The allocatable resource under which a node may state a driver's limit. It must fit in 63 characters."""
    if len(_LIMIT_PREFIX + driver) < 63:
        return _LIMIT_PREFIX + driver
    return _LIMIT_PREFIX + driver[:23] + hashlib.sha1(driver.encode(), usedforsecurity=False).hexdigest()[:16]


def _adjusted(counts: Numbers, rows: list[int], step: int) -> Numbers:
    return counts + step * np.bincount(rows, minlength=len(counts)) if rows else counts


class Storage:
    def __init__(self, cache: Cache, *, with_nominees: bool) -> None:
        self._cache = cache
        self._with_nominees = with_nominees

    def volumes_of(self, pod: Pod) -> frozenset[VolumeId]:
        """The CSI volumes that a pod attaches. A claim with no volume yet stands for one of its class's driver."""
        return self._cache.volumes.used_by(pod)

    def attached(self, driver: str) -> Numbers:
        """How many of a driver's volumes each node has, counting those that are still detaching."""
        placed = self._cache.placed.volumes
        coming = [row for row, volume in self._promised(driver) if not placed.holders(volume, row)]
        return _adjusted(placed.per_node(driver), coming, 1)

    def freeable(self, driver: str) -> Numbers:
        """How many of a driver's volumes each node would lose if all its pods left."""
        in_use = self._cache.placed.volumes_in_use
        staying = [row for row, volume in self._promised(driver) if in_use.holders(volume, row)]
        return _adjusted(in_use.per_node(driver), staying, -1)

    def _promised(self, driver: str) -> set[tuple[int, VolumeId]]:
        """The volumes of the nominees that count, each with its node's row."""
        held = self._cache.nominations.index.volumes.held.values() if self._with_nominees else ()
        return {(row, volume) for row, volumes in held for volume in volumes if volume.driver == driver}

    def having(self, volume: VolumeId) -> Mask:
        """The nodes that already have a volume."""
        found = np.zeros_like(self._cache.nodes.present)
        found[list(self._cache.placed.volumes.rows_with(volume))] = True
        if self._with_nominees:
            found[list(self._cache.nominations.index.volumes.rows_with(volume))] = True
        return found

    def held_by_pods(self, driver: str) -> Numbers:
        """How many of a driver's volumes each slot of `Cluster.placed` holds."""
        placed = self._cache.placed
        pods = placed.table.pods

        def compute(slot: int) -> int:
            return sum(v.driver == driver for v in placed.volumes.volumes_of(pods[slot].uid)) if slot in pods else 0

        return placed.table.columns.get(("volumes", driver), compute)

    def attach_limits(self, driver: str) -> Numbers:
        """Each node's limit for a driver, or -1 where it has none."""
        nodes = self._cache.nodes.nodes
        resource = _limit_resource(driver)

        def compute(row: int) -> int:
            csi_node = self._csi_node(row)
            if csi_node and (limit := csi_node.limits.get(driver)) is not None:
                return limit
            return nodes[row].allocatable.get(resource, -1) if row in nodes else -1

        return self._cache.nodes.columns.get(("attach limit", driver), compute)

    def running(self, driver: str) -> Mask:
        """The nodes whose CSINode lists a driver."""
        return self._csi_nodes_where(("driver", driver), lambda csi_node: driver in csi_node.limits)

    def migrated(self, plugin: str) -> Mask:
        """The nodes that hand an in-tree plugin's volumes to its CSI driver."""
        return self._csi_nodes_where(("migrated", plugin), lambda csi_node: plugin in csi_node.migrated_plugins)

    def _csi_nodes_where(self, name: tuple[str, str], holds: Callable[[CsiNode], bool]) -> Mask:
        def compute(row: int) -> int:
            csi_node = self._csi_node(row)
            return csi_node is not None and holds(csi_node)

        return self._cache.nodes.columns.get(name, compute) > 0

    def _csi_node(self, row: int) -> CsiNode | None:
        return self._cache.store.get(CsiNode, self._cache.nodes.names.get(row, ""))

    def promised_to(self, claim: Claim) -> Collection[Volume]:
        """The volumes that name a claim or are reserved for it."""
        return self._cache.volumes.promised_to(claim)

    def smallest_free_volumes(self, claim: Claim, *, taken: Sequence[Indexes] = ()) -> Indexes:
        """For each node, the number of the smallest free volume that suits a claim, or -1.

        `taken` holds the answers for the pod's other claims.
        """
        spec = claim.spec
        wanted = claim.class_name, spec.volume_mode, spec.volume_attributes_class_name

        def of_kind(kind: VolumeKind) -> bool:
            return kind[:3] == wanted and spec.access_modes <= kind.access_modes

        selector = label_selector(spec.selector)
        accepts = (lambda volume: selector.matches(volume.metadata.labels)) if spec.selector else None
        return self._cache.volumes.free.smallest(claim.size, of_kind, accepts=accepts, taken=taken)

    def free_volume(self, number: int) -> Volume:
        return self._cache.volumes.free.items[number]

    def can_provision(self, claim: Claim) -> Mask:
        """The nodes for which some CSIStorageCapacity of the claim's class is large enough."""
        return self._cache.volumes.capacities.smallest(claim.size, claim.class_name.__eq__) >= 0
