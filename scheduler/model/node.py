"""Nodes, their taints, and the tolerations that answer them."""

import sys
from collections.abc import Iterable, Mapping
from typing import ClassVar

import msgspec

from scheduler.model.meta import NO_LABELS, Fields, FrozenMap, Labels, Meta
from scheduler.model.quantity import Quantity, parse_amounts
from scheduler.model.resource import NODES, Resource

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"

HARD_EFFECTS = ("NoSchedule", "NoExecute")


class Taint(Fields, frozen=True):
    key: str
    value: str = ""
    effect: str = ""

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


class Toleration(Fields, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        return self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value)


def untolerated(
    taints: Iterable[Taint], tolerations: tuple[Toleration, ...], effects: tuple[str, ...] = HARD_EFFECTS
) -> list[Taint]:
    return [t for t in taints if t.effect in effects and not any(each.tolerates(t) for each in tolerations)]


class Node(msgspec.Struct, frozen=True, kw_only=True, eq=False, gc=False):
    resource: ClassVar[Resource] = NODES

    name: str
    uid: str = ""
    resource_version: str = ""
    labels: Labels = NO_LABELS
    annotations: Labels = NO_LABELS
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False
    allocatable: Mapping[str, int] = {}
    """Millicores for cpu, whole units for the rest."""
    images: Mapping[str, int] = {}
    """Size in bytes, by each name of each image."""
    raw: bytes | None = None
    """The whole JSON, kept only when an extender needs it."""

    @property
    def namespace(self) -> str:
        return ""

    def untolerated(self, tolerations: tuple[Toleration, ...]) -> list[Taint]:
        """The taints that keep a pod with these tolerations off the node."""
        return untolerated(self.taints, tolerations)

    def placeholder(self) -> "Node":
        """Stands in for a node that Berth cannot handle. It keeps its labels, and has room for nothing."""
        return msgspec.structs.replace(self, taints=(), unschedulable=True, allocatable={}, images={})


class _Image(Fields, frozen=True):
    names: tuple[str, ...] | None = None
    size_bytes: int = 0


class _Spec(Fields, frozen=True):
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


class _Status(Fields, frozen=True):
    allocatable: dict[str, Quantity] = {}
    images: tuple[_Image, ...] = ()


class _Node(Fields, frozen=True):
    metadata: Meta
    spec: _Spec = _Spec()
    status: _Status = _Status()


_decode = msgspec.json.Decoder(_Node).decode


def decode_node(raw: bytes | msgspec.Raw) -> Node:
    wire = _decode(raw)
    return Node(
        name=sys.intern(wire.metadata.name),
        uid=wire.metadata.uid,
        resource_version=wire.metadata.resource_version,
        labels=FrozenMap(wire.metadata.labels),
        annotations=FrozenMap(wire.metadata.annotations),
        taints=wire.spec.taints,
        unschedulable=wire.spec.unschedulable,
        allocatable=parse_amounts(wire.status.allocatable),
        images={sys.intern(name): image.size_bytes for image in wire.status.images for name in image.names or ()},
    )


class _BareNode(Fields, frozen=True):
    metadata: Meta


def opaque_node(raw: bytes | msgspec.Raw) -> Node:
    """The placeholder for a node that will not decode."""
    meta = msgspec.json.decode(raw, type=_BareNode).metadata
    labels = FrozenMap(meta.labels)
    return Node(name=meta.name, uid=meta.uid, resource_version=meta.resource_version, labels=labels).placeholder()
