"""The CSI kinds, which only the volume plugins read."""

import sys

from scheduler.framework import Change, Fields, Object, Quantity, Resource, SelectorFields, parse_amount


class _Allocatable(Fields, frozen=True):
    count: int | None = None


class _NodeDriver(Fields, frozen=True):
    name: str = ""
    allocatable: _Allocatable = _Allocatable()


class _CsiNodeSpec(Fields, frozen=True):
    drivers: tuple[_NodeDriver, ...] | None = None


class CsiNode(Object, frozen=True):
    resource = Resource("CSINode", "storage.k8s.io/v1", "csinodes", namespaced=False)
    change_flag = Change.CSI_NODE

    spec: _CsiNodeSpec = _CsiNodeSpec()

    @property
    def node_name(self) -> str:
        return self.name

    @property
    def limits(self) -> dict[str, int | None]:
        """The attach limit of each driver that runs on the node, or None where it states none."""
        return {driver.name: driver.allocatable.count for driver in self.spec.drivers or ()}

    @property
    def migrated_plugins(self) -> list[str]:
        return self.metadata.annotations.get("storage.alpha.kubernetes.io/migrated-plugins", "").split(",")


class _CsiDriverSpec(Fields, frozen=True):
    storage_capacity: bool = False
    prevent_pod_scheduling_if_missing: bool = False


class CsiDriver(Object, frozen=True):
    resource = Resource("CSIDriver", "storage.k8s.io/v1", "csidrivers", namespaced=False)
    change_flag = Change.CSI_DRIVER

    spec: _CsiDriverSpec = _CsiDriverSpec()


class OptionalCsiDriver(CsiDriver, frozen=True):
    """For a profile whose RBAC need not allow reading CSIDrivers."""

    optional = True


class StorageCapacity(Object, frozen=True):
    resource = Resource("CSIStorageCapacity", "storage.k8s.io/v1", "csistoragecapacities")
    change_flag = Change.STORAGE_CAPACITY

    storage_class_name: str = ""
    node_topology: SelectorFields | None = None
    capacity: Quantity | None = None
    maximum_volume_size: Quantity | None = None

    def __post_init__(self) -> None:
        parse_amount("storage", self.capacity or 0)
        parse_amount("storage", self.maximum_volume_size or 0)

    @property
    def total(self) -> int:
        """In bytes. One that states only a `maximumVolumeSize` sets no limit on the sum of its volumes."""
        return sys.maxsize if self.capacity is None else parse_amount("storage", self.capacity)

    @property
    def largest_volume(self) -> int:
        """In bytes; -1 when it states no size."""
        size = self.capacity if self.maximum_volume_size is None else self.maximum_volume_size
        return -1 if size is None else parse_amount("storage", size)


class _AttachmentSource(Fields, frozen=True):
    persistent_volume_name: str = ""


class _AttachmentSpec(Fields, frozen=True):
    attacher: str = ""
    node_name: str = ""
    source: _AttachmentSource = _AttachmentSource()


class Attachment(Object, frozen=True):
    resource = Resource("VolumeAttachment", "storage.k8s.io/v1", "volumeattachments", namespaced=False)
    change_flag = Change.ATTACHMENT

    spec: _AttachmentSpec = _AttachmentSpec()

    @property
    def node_name(self) -> str:
        return self.spec.node_name
