"""In-tree volume sources: which clash on one node, and which CSI volume each has become."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from scheduler.model.meta import Fields
from scheduler.model.node import BETA_ZONE, ZONE

EBS = "kubernetes.io/aws-ebs"
GCE_PD = "kubernetes.io/gce-pd"
AZURE_DISK = "kubernetes.io/azure-disk"
CINDER = "kubernetes.io/cinder"
PORTWORX = "kubernetes.io/portworx-volume"

# Portworx counts against its driver only on nodes that have migrated it, so it keeps its own name until then.
MIGRATED_DRIVERS = {
    EBS: "ebs.csi.aws.com",
    GCE_PD: "pd.csi.storage.gke.io",
    AZURE_DISK: "disk.csi.azure.com",
    CINDER: "cinder.csi.openstack.org",
    PORTWORX: PORTWORX,
}


class VolumeId(NamedTuple):
    """One volume as its CSI driver knows it. Each takes one attach slot of a node."""

    driver: str
    handle: str
    provisioned: bool = True
    """False for the stand-in of a claim that has no volume yet."""


class Disk(NamedTuple):
    """A disk named in a pod. Two pods on a node may share it only if both just read."""

    name: str
    read_only: bool


class _ById(Fields, frozen=True):
    volume_id: str = msgspec.field(default="", name="volumeID")


class _GcePd(Fields, frozen=True):
    pd_name: str = ""
    read_only: bool = False


class _AzureDisk(Fields, frozen=True):
    disk_uri: str = msgspec.field(default="", name="diskURI")
    kind: str = "Managed"


class _Iscsi(Fields, frozen=True):
    iqn: str = ""
    read_only: bool = False


class _Rbd(Fields, frozen=True):
    monitors: tuple[str, ...] | None = None
    pool: str = "rbd"
    image: str = ""
    read_only: bool = False


class InTreeSource(Fields, frozen=True):
    """The source fields that a pod's volume and a PersistentVolume have in common."""

    aws_elastic_block_store: _ById | None = None
    gce_persistent_disk: _GcePd | None = None
    azure_disk: _AzureDisk | None = None
    cinder: _ById | None = None
    portworx_volume: _ById | None = None
    iscsi: _Iscsi | None = None
    rbd: _Rbd | None = None

    def disks(self) -> tuple[Disk, ...]:
        if ebs := self.aws_elastic_block_store:
            return (Disk(f"EBS volume {ebs.volume_id}", read_only=False),)
        if gce := self.gce_persistent_disk:
            return (Disk(f"GCE disk {gce.pd_name}", gce.read_only),)
        if iscsi := self.iscsi:
            return (Disk(f"iSCSI target {iscsi.iqn}", iscsi.read_only),)
        if rbd := self.rbd:
            return tuple(Disk(f"RBD image {rbd.pool}/{rbd.image} at {m}", rbd.read_only) for m in rbd.monitors or ())
        return ()

    def migrated(self, labels: Mapping[str, str]) -> VolumeId | None:
        """The CSI volume that stands for this source. `labels` are the PersistentVolume's."""
        if ebs := self.aws_elastic_block_store:
            return VolumeId(MIGRATED_DRIVERS[EBS], ebs.volume_id.rpartition("/")[2])
        if gce := self.gce_persistent_disk:
            zones = (labels.get(BETA_ZONE) or labels.get(ZONE) or "UNSPECIFIED").split("__")
            place = f"zones/{zones[0]}" if len(zones) == 1 else f"regions/{'-'.join(zones[0].split('-')[:2])}"
            return VolumeId(MIGRATED_DRIVERS[GCE_PD], f"projects/UNSPECIFIED/{place}/disks/{gce.pd_name}")
        if (azure := self.azure_disk) and azure.kind.lower() == "managed":
            return VolumeId(MIGRATED_DRIVERS[AZURE_DISK], azure.disk_uri)
        if cinder := self.cinder:
            return VolumeId(MIGRATED_DRIVERS[CINDER], cinder.volume_id)
        if portworx := self.portworx_volume:
            return VolumeId(PORTWORX, portworx.volume_id)
        return None
