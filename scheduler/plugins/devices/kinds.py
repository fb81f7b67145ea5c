"""The objects of `resource.k8s.io`, with the fields that allocation reads and writes."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from scheduler.framework import Fields, NodeSelectorFields, Object, Quantity, Resource, Taint, Toleration

API_VERSION = "resource.k8s.io/v1"
FINALIZER = "resource.kubernetes.io/delete-protection"
EXTENDED_ANNOTATION = "resource.kubernetes.io/extended-resource-claim"
MAX_DEVICES = 32
MAX_CONSUMERS = 256

_NO_FIELDS = msgspec.Raw(b"{}")


class ClaimKey(Fields, frozen=True, order=True):
    """It is no tuple, so that it cannot equal another plugin's key for a reservation."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class DeviceId(NamedTuple):
    driver: str
    pool: str
    name: str

    def __str__(self) -> str:
        return "/".join(self)


class Strict(Fields, frozen=True, forbid_unknown_fields=True):
    """Decoding fails on an unknown field, because a newer API may use it to restrict the allocation."""


class Written(Fields, frozen=True, omit_defaults=True):
    """Part of a claim's status, which Berth also encodes."""


class _Cel(Strict, frozen=True):
    expression: str = ""


class DeviceSelector(Strict, frozen=True):
    cel: _Cel = _Cel()


class Config(Written, frozen=True):
    source: str = ""
    requests: tuple[str, ...] = ()
    opaque: dict[str, Any] | None = None


class DeviceToleration(Toleration, frozen=True, omit_defaults=True):
    toleration_seconds: int | None = None


class _ClassSelector(Fields, frozen=True):
    cel: _Cel = _Cel()


class _ClassSpec(Fields, frozen=True):
    selectors: tuple[_ClassSelector, ...] = ()
    config: tuple[Config, ...] = ()
    extended_resource_name: str | None = None


class DeviceClass(Object, frozen=True):
    resource = Resource("DeviceClass", API_VERSION, "deviceclasses", namespaced=False)
    optional = True

    spec: _ClassSpec = _ClassSpec()


class Reach(Fields, frozen=True):
    """The nodes that can use a slice's devices, or one device."""

    node_name: str | None = None
    node_selector: NodeSelectorFields | None = None
    all_nodes: bool | None = None


class Amount(Strict, frozen=True):
    value: Quantity = 0


class _CounterSet(Fields, frozen=True):
    name: str = ""
    counters: dict[str, Amount] = {}


class _Pool(Fields, frozen=True):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 0


class _SliceSpec(Reach, frozen=True):
    driver: str = ""
    pool: _Pool = _Pool()
    per_device_node_selection: bool | None = None
    shared_counters: tuple[_CounterSet, ...] = ()
    skip_node_operations: tuple[str, ...] = ()
    devices: tuple[msgspec.Raw, ...] | None = None
    """Kept as JSON, which is far smaller. Only a selector or a constraint needs a device's attributes."""

    def __post_init__(self) -> None:
        # A Raw keeps alive the whole response that it is part of.
        msgspec.structs.force_setattr(self, "devices", tuple(each.copy() for each in self.devices or ()))


class ResourceSlice(Object, frozen=True):
    resource = Resource("ResourceSlice", API_VERSION, "resourceslices", namespaced=False)
    optional = True

    spec: _SliceSpec = _SliceSpec()


class _RuleSelector(Fields, frozen=True):
    driver: str | None = None
    pool: str | None = None
    device: str | None = None


class _RuleSpec(Fields, frozen=True):
    device_selector: _RuleSelector | None = None
    taint: Taint = Taint("")


class DeviceTaintRule(Object, frozen=True):
    resource = Resource("DeviceTaintRule", API_VERSION, "devicetaintrules", namespaced=False)
    other_versions = ("resource.k8s.io/v1beta2", "resource.k8s.io/v1alpha3")
    optional = True

    spec: _RuleSpec = _RuleSpec()

    def selects(self, device: DeviceId) -> bool:
        if (selector := self.spec.device_selector) is None:
            return False
        wanted = selector.driver, selector.pool, selector.device
        return all(each in (None, actual) for each, actual in zip(wanted, device, strict=True))


class Result(Written, frozen=True):
    """One device, or one share of a device, in an allocation."""

    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool | None = None
    tolerations: tuple[DeviceToleration, ...] = ()
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    share_id: str | None = msgspec.field(default=None, name="shareID")
    consumed_capacity: dict[str, Quantity] = {}

    @property
    def id(self) -> DeviceId:
        return DeviceId(self.driver, self.pool, self.device)


class AllocatedDevices(Written, frozen=True):
    results: tuple[Result, ...] = ()
    config: tuple[Config, ...] = ()


class Allocation(Written, frozen=True):
    devices: AllocatedDevices | None = None
    node_selector: NodeSelectorFields | None = None
    allocation_timestamp: datetime | None = None

    @property
    def results(self) -> tuple[Result, ...]:
        return self.devices.results if self.devices else ()

    def has_devices_of(self, other: "Allocation | None") -> bool:
        """Whether both name the same devices and shares. The server may have respelt or dropped other fields."""
        if other is None:
            return False
        mine, theirs = ([(each.request, each.id, each.share_id) for each in one.results] for one in (self, other))
        return mine == theirs


class Consumer(Written, frozen=True):
    resource: str
    name: str
    uid: str
    api_group: str = ""

    @property
    def is_pod(self) -> bool:
        return self.resource == "pods" and not self.api_group


class _Condition(Fields, frozen=True):
    type: str = ""
    status: str = ""


class _DeviceStatus(Fields, frozen=True):
    driver: str = ""
    pool: str = ""
    device: str = ""
    share_id: str | None = msgspec.field(default=None, name="shareID")
    conditions: tuple[_Condition, ...] | None = None


class ClaimStatus(Fields, frozen=True):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()
    devices: tuple[_DeviceStatus, ...] = ()

    def true_conditions(self, result: Result) -> set[str]:
        own = (each for each in self.devices if (each.driver, each.pool, each.device) == result.id)
        shares = (each for each in own if each.share_id in (None, result.share_id))
        return {condition.type for each in shares for condition in each.conditions or () if condition.status == "True"}


class _ClaimSpec(Fields, frozen=True):
    devices: msgspec.Raw = _NO_FIELDS
    """Kept as JSON, so that a claim whose requests Berth cannot read still counts as holding its devices."""

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "devices", self.devices.copy())


class _Owner(Fields, frozen=True):
    uid: str = ""
    controller: bool = False


class _ClaimMeta(Fields, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    annotations: dict[str, str] = {}
    finalizers: tuple[str, ...] = ()
    deletion_timestamp: datetime | None = None
    owner_references: tuple[_Owner, ...] = ()


class ResourceClaim(Object, frozen=True):
    resource = Resource("ResourceClaim", API_VERSION, "resourceclaims")
    optional = True

    metadata: _ClaimMeta  # type: ignore[assignment]  # The common metadata has no finalizers.
    spec: _ClaimSpec = _ClaimSpec()
    status: ClaimStatus = ClaimStatus()

    @classmethod
    def of(cls, manifest: Mapping[str, Any]) -> "ResourceClaim":
        return msgspec.json.decode(msgspec.json.encode(manifest), type=cls)

    @property
    def key(self) -> ClaimKey:
        return ClaimKey(self.namespace, self.name)

    @property
    def owner_uid(self) -> str:
        return owner.uid if (owner := self.controller) else ""

    @property
    def is_extended(self) -> bool:
        """Whether a scheduler made it for a pod's extended resources."""
        return self.metadata.annotations.get(EXTENDED_ANNOTATION) == "true"

    def is_reserved_for(self, uid: str) -> bool:
        return any(each.uid == uid for each in self.status.reserved_for)

    def deallocated(self) -> "ResourceClaim":
        return msgspec.structs.replace(self, status=ClaimStatus())


class Choice(NamedTuple):
    """What Reserve sets aside under a claim's key. Pods that share the claim reserve the same allocation."""

    claim: ResourceClaim
    """As it was when the choice was made. A claim for extended resources has no UID until it is created."""
    allocation: Allocation
    is_new: bool
    """False if the claim already had this allocation."""
