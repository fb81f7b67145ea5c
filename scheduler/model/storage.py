"""Volumes, claims, and the storage objects that say where they may go."""

from scheduler.model.disks import InTreeSource, VolumeId
from scheduler.model.meta import Fields, Object
from scheduler.model.quantity import Quantity, in_units, nanos
from scheduler.model.selectors import (
    NOTHING,
    NodeSelector,
    NodeSelectorFields,
    NodeTerm,
    RequirementFields,
    Selector,
    SelectorFields,
    all_of,
)

SELECTED_NODE = "volume.kubernetes.io/selected-node"
_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"


def _bytes(quantity: Quantity) -> int:
    return in_units("storage", nanos(quantity))


class _Phase(Fields, frozen=True):
    phase: str = ""


class _Storage(Fields, frozen=True):
    storage: Quantity = 0

    def __post_init__(self) -> None:
        _bytes(self.storage)


class ClaimRef(Fields, frozen=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class _Csi(Fields, frozen=True):
    driver: str = ""
    volume_handle: str = ""


class _VolumeAffinity(Fields, frozen=True):
    required: NodeSelectorFields | None = None


class _VolumeSpec(InTreeSource, frozen=True):
    capacity: _Storage = _Storage()
    access_modes: frozenset[str] = frozenset()
    storage_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""
    claim_ref: ClaimRef | None = None
    node_affinity: _VolumeAffinity = _VolumeAffinity()
    csi: _Csi | None = None


class Volume(Object, frozen=True):
    """A PersistentVolume."""

    spec: _VolumeSpec = _VolumeSpec()
    status: _Phase = _Phase()

    @property
    def size(self) -> int:
        return _bytes(self.spec.capacity.storage)

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(_BETA_CLASS, self.spec.storage_class_name)

    @property
    def id(self) -> VolumeId | None:
        if csi := self.spec.csi:
            return VolumeId(csi.driver, csi.volume_handle)
        return self.spec.migrated(self.metadata.labels)

    @property
    def reach(self) -> NodeSelector | None:
        """The nodes that can use it, or None for all. Like kube-scheduler, it goes by labels and ignores fields."""
        required = self.spec.node_affinity.required
        return NodeSelector(tuple(NodeTerm(term.labels) for term in required.canonical().terms)) if required else None


class _ClaimResources(Fields, frozen=True):
    requests: _Storage = _Storage()


class _ClaimSpec(Fields, frozen=True):
    resources: _ClaimResources = _ClaimResources()
    access_modes: frozenset[str] = frozenset()
    storage_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""
    volume_name: str = ""
    selector: SelectorFields | None = None


class Claim(Object, frozen=True):
    """A PersistentVolumeClaim."""

    spec: _ClaimSpec = _ClaimSpec()
    status: _Phase = _Phase()

    @property
    def size(self) -> int:
        return _bytes(self.spec.resources.requests.storage)

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(_BETA_CLASS, self.spec.storage_class_name)

    @property
    def bound(self) -> bool:
        return bool(self.spec.volume_name) and "pv.kubernetes.io/bind-completed" in self.metadata.annotations

    def is_named_by(self, ref: ClaimRef | None) -> bool:
        return (
            ref is not None and (ref.namespace, ref.name) == (self.namespace, self.name) and ref.uid in ("", self.uid)
        )


class _Topology(Fields, frozen=True):
    match_label_expressions: tuple[RequirementFields, ...] = ()

    def selector(self) -> Selector:
        return all_of(self.match_label_expressions) if self.match_label_expressions else NOTHING


class StorageClass(Object, frozen=True):
    provisioner: str = ""
    volume_binding_mode: str | None = None
    allowed_topologies: tuple[_Topology, ...] = ()

    @property
    def delays_binding(self) -> bool:
        return self.volume_binding_mode == "WaitForFirstConsumer"

    @property
    def reach(self) -> NodeSelector | None:
        """The nodes that it can provision for, or None for all."""
        terms = tuple(NodeTerm(topology.selector()) for topology in self.allowed_topologies)
        return NodeSelector(terms) if terms else None


class _Allocatable(Fields, frozen=True):
    count: int | None = None


class _NodeDriver(Fields, frozen=True):
    name: str = ""
    allocatable: _Allocatable = _Allocatable()


class _CsiNodeSpec(Fields, frozen=True):
    drivers: tuple[_NodeDriver, ...] | None = None


class CsiNode(Object, frozen=True):
    spec: _CsiNodeSpec = _CsiNodeSpec()

    @property
    def limits(self) -> dict[str, int | None]:
        """The attach limit of each driver that runs on the node, or None where it states none."""
        return {driver.name: driver.allocatable.count for driver in self.spec.drivers or ()}

    @property
    def migrated_plugins(self) -> list[str]:
        return self.metadata.annotations.get("storage.alpha.kubernetes.io/migrated-plugins", "").split(",")


class _CsiDriverSpec(Fields, frozen=True):
    storage_capacity: bool = False


class CsiDriver(Object, frozen=True):
    spec: _CsiDriverSpec = _CsiDriverSpec()


class StorageCapacity(Object, frozen=True):
    """A CSIStorageCapacity."""

    storage_class_name: str = ""
    node_topology: SelectorFields | None = None
    capacity: Quantity | None = None
    maximum_volume_size: Quantity | None = None

    def __post_init__(self) -> None:
        _bytes(self.capacity or 0)
        _bytes(self.maximum_volume_size or 0)

    @property
    def largest_volume(self) -> int:
        """In bytes; -1 when it states no size."""
        size = self.capacity if self.maximum_volume_size is None else self.maximum_volume_size
        return -1 if size is None else _bytes(size)


class _AttachmentSource(Fields, frozen=True):
    persistent_volume_name: str = ""


class _AttachmentSpec(Fields, frozen=True):
    attacher: str = ""
    node_name: str = ""
    source: _AttachmentSource = _AttachmentSource()


class Attachment(Object, frozen=True):
    """A VolumeAttachment."""

    spec: _AttachmentSpec = _AttachmentSpec()
