"""A pod as scheduling sees it. Replicas share the objects that hold their equal fields."""

from collections.abc import Hashable, Mapping
from typing import ClassVar, NamedTuple

import msgspec

from scheduler.model.disks import Disk, VolumeId
from scheduler.model.meta import NO_LABELS, Labels, Owner
from scheduler.model.node import Toleration
from scheduler.model.requests import Requests
from scheduler.model.resource import PODS, Resource
from scheduler.model.rules import AffinityTerm, NodeAffinity, SpreadConstraint
from scheduler.model.selectors import EVERYTHING, Selector

ANY_IP = "0.0.0.0"
NOT_STARTED = 1e18
"""The start time of a pod that has none yet: later than any real one."""

_SHAREABLE = (
    *("name", "uid", "labels", "annotations", "controller", "requests", "resource_names", "containers", "host_ports"),
    *("images", "tolerations", "node_selector", "node_affinity", "affinity_terms", "spread"),
)


class HostPort(NamedTuple):
    protocol: str
    port: int
    ip: str = ANY_IP

    def clashes(self, other: "HostPort") -> bool:
        return self[:2] == other[:2] and (self.ip == other.ip or ANY_IP in (self.ip, other.ip))

    def __str__(self) -> str:
        return f"{self.port}/{self.protocol}" if self.ip == ANY_IP else f"{self.ip}:{self.port}/{self.protocol}"


class ClaimUse(NamedTuple):
    """A PersistentVolumeClaim in the pod's namespace. An ephemeral one is created for the pod."""

    name: str
    ephemeral: bool = False


class DeviceClaim(NamedTuple):
    """An entry of `spec.resourceClaims`. One for which the controller found that no claim is needed is left out."""

    name: str
    claim_name: str
    """The ResourceClaim in the pod's namespace. Empty until the controller has made it from the template."""
    template: str = ""


class Container(NamedTuple):
    name: str
    init: bool
    sidecar: bool
    requests: Mapping[str, int]


class ScheduledCondition(NamedTuple):
    """The pod's `PodScheduled` condition, while that is False."""

    reason: str
    message: str


class Pod(msgspec.Struct, frozen=True, kw_only=True, eq=False, gc=False):
    """The parts of a pod that scheduling reads. Times are seconds since the epoch."""

    resource: ClassVar[Resource] = PODS

    namespace: str
    name: str
    uid: str
    resource_version: str = ""
    labels: Labels = NO_LABELS
    annotations: Labels = NO_LABELS
    controller: Owner | None = None
    created: float = 0.0
    deleted: float | None = None
    """For a terminating pod, when its grace period ends."""

    scheduler_name: str = ""
    node_name: str = ""
    priority: int = 0
    may_preempt: bool = True
    grace_period: int = 30
    gates: tuple[str, ...] = ()
    unsupported: tuple[str, ...] = ()
    """What the pod asks for that the core cannot honour. It is bound only if a plugin has each in `pod_fields`."""
    scheduling_group: str = ""
    """The name of its native PodGroup."""
    active_deadline: int | None = None
    """For how many seconds it may run."""

    requests: Requests
    resource_names: frozenset[str] = frozenset()
    """Every resource that a container requests or limits."""
    host_ports: tuple[HostPort, ...] = ()
    images: tuple[str, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    node_selector: Selector = EVERYTHING
    node_affinity: NodeAffinity = NodeAffinity()
    affinity_terms: tuple[AffinityTerm, ...] = ()
    spread: tuple[SpreadConstraint, ...] = ()
    claims: tuple[ClaimUse, ...] = ()
    disks: tuple[Disk, ...] = ()
    inline_volumes: tuple[VolumeId, ...] = ()
    device_claims: tuple[DeviceClaim, ...] = ()
    containers: tuple[Container, ...] = ()
    """Init containers first. It is filled only for a pod that requests a resource whose name has a domain."""
    extended_claim: str = ""
    """The ResourceClaim that a scheduler made for those resources."""
    required_features: frozenset[str] = frozenset()
    """What a node must list in `status.declaredFeatures`."""

    phase: str = ""
    reason: str = ""
    started: float | None = None
    nominated_node: str = ""
    unscheduled: ScheduledCondition | None = None
    raw: bytes | None = None
    """The whole JSON, kept only when an extender needs it."""

    @property
    def shape(self) -> Hashable:
        """Equal for pods that every built-in filter treats alike."""
        return (
            self.namespace,
            self.labels,
            self.annotations,
            self.controller,
            self.scheduler_name,
            self.priority,
            self.may_preempt,
            self.gates,
            self.unsupported,
            self.requests,
            self.host_ports,
            self.tolerations,
            self.node_selector,
            self.node_affinity,
            self.affinity_terms,
            self.spread,
            self.claims,
            self.disks,
            self.inline_volumes,
            self.device_claims,
            self.containers,
            self.extended_claim,
            self.scheduling_group,
            self.active_deadline,
            self.required_features,
        )

    @property
    def importance(self) -> tuple[int, float, str]:
        """A sort key that puts first the pod that is most worth keeping: higher priority, then earlier start."""
        return -self.priority, NOT_STARTED if self.started is None else self.started, self.uid

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    def on(self, node_name: str) -> "Pod":
        """The same pod, as it would be on a node."""
        return msgspec.structs.replace(self, node_name=node_name)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    def __repr__(self) -> str:
        return f"<Pod {self}>"


def share_equal_fields(new: Pod, old: Pod) -> None:
    """Gives a newer copy of a pod the older one's objects wherever they are equal.

    Replicas are listed together, so they share these objects. Their updates come far apart, and each brings copies.
    """
    for name in _SHAREABLE:
        value, kept = getattr(new, name), getattr(old, name)
        if value is not kept and value == kept:
            msgspec.structs.force_setattr(new, name, kept)
