"""What plugins can ask about volumes. The implementation is in `scheduler.plugins.volumes`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import NamedTuple

from scheduler.cache.columns import Indexes, Mask, Numbers
from scheduler.model.disks import VolumeId
from scheduler.model.pod import Pod
from scheduler.model.storage import Claim, Volume


class VolumeHold(NamedTuple):
    """The key that reserves a PersistentVolume. Its value is the `ClaimRef` of the claim that gets it."""

    volume: str

    # A plugin's own key may be a tuple of the same name, and must not count as this one.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, VolumeHold) and other.volume == self.volume

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((VolumeHold, self.volume))


class Storage(ABC):
    """`cluster.storage`. It answers from whichever storage kinds the enabled plugins watch."""

    @abstractmethod
    def volumes_of(self, pod: Pod) -> frozenset[VolumeId]:
        """The CSI volumes that a pod attaches. A claim with no volume yet stands for one of its class's driver."""

    @abstractmethod
    def attached(self, driver: str) -> Numbers:
        """How many of a driver's volumes each node has, counting those that are still detaching."""

    @abstractmethod
    def freeable(self, driver: str) -> Numbers:
        """How many of a driver's volumes each node would lose if all its pods left."""

    @abstractmethod
    def having(self, volume: VolumeId) -> Mask:
        """The nodes that already have a volume."""

    @abstractmethod
    def held_by_pods(self, driver: str) -> Numbers:
        """How many of a driver's volumes each slot of `Cluster.placed` holds."""

    @abstractmethod
    def attach_limits(self, driver: str) -> Numbers:
        """Each node's limit for a driver, or -1 where it has none."""

    @abstractmethod
    def running(self, driver: str) -> Mask:
        """The nodes whose CSINode lists a driver."""

    @abstractmethod
    def migrated(self, plugin: str) -> Mask:
        """The nodes that hand an in-tree plugin's volumes to its CSI driver."""

    @abstractmethod
    def promised_to(self, claim: Claim) -> Collection[Volume]:
        """The volumes that name a claim or are reserved for it."""

    @abstractmethod
    def smallest_free_volumes(self, claim: Claim, *, taken: Sequence[Indexes] = ()) -> Indexes:
        """For each node, the number of the smallest free volume that suits a claim, or -1.

        `taken` holds the answers for the pod's other claims.
        """

    @abstractmethod
    def free_volume(self, number: int) -> Volume: ...

    @abstractmethod
    def can_provision(self, claim: Claim) -> Mask:
        """The nodes for which some CSIStorageCapacity of the claim's class is large enough."""
