"""PersistentVolumes, their claims and StorageClasses."""

from scheduler.model.change import Change
from scheduler.model.disks import MIGRATED_DRIVERS, InTreeSource, VolumeId
from scheduler.model.meta import Fields, Object
from scheduler.model.quantity import Quantity, parse_amount
from scheduler.model.resource import CLAIMS, STORAGE_CLASSES, VOLUMES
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

BETA_CLASS = "volume.beta.kubernetes.io/storage-class"


class _Phase(Fields, frozen=True):
    phase: str = ""


class _Storage(Fields, frozen=True):
    storage: Quantity = 0

    def __post_init__(self) -> None:
        parse_amount("storage", self.storage)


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

    resource = VOLUMES
    change_flag = Change.VOLUME

    spec: _VolumeSpec = _VolumeSpec()
    status: _Phase = _Phase()

    @property
    def size(self) -> int:
        return parse_amount("storage", self.spec.capacity.storage)

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(BETA_CLASS, self.spec.storage_class_name)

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

    resource = CLAIMS
    change_flag = Change.CLAIM

    spec: _ClaimSpec = _ClaimSpec()
    status: _Phase = _Phase()

    @property
    def size(self) -> int:
        return parse_amount("storage", self.spec.resources.requests.storage)

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(BETA_CLASS, self.spec.storage_class_name)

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
    resource = STORAGE_CLASSES
    change_flag = Change.STORAGE_CLASS

    provisioner: str = ""
    volume_binding_mode: str | None = None
    allowed_topologies: tuple[_Topology, ...] = ()

    @property
    def driver(self) -> str:
        """The CSI driver that attaches its volumes."""
        return MIGRATED_DRIVERS.get(self.provisioner, self.provisioner)

    @property
    def delays_binding(self) -> bool:
        return self.volume_binding_mode == "WaitForFirstConsumer"

    @property
    def reach(self) -> NodeSelector | None:
        """The nodes that it can provision for, or None for all."""
        terms = tuple(NodeTerm(topology.selector()) for topology in self.allowed_topologies)
        return NodeSelector(terms) if terms else None
