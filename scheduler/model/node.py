"""Nodes, their taints, and the tolerations that answer them."""

import math
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import ClassVar

import msgspec

from scheduler.model.meta import NO_LABELS, SHARED_VALUES, Fields, FrozenMap, Labels, Meta, shared, shared_labels
from scheduler.model.quantity import Quantity, parse_amounts
from scheduler.model.resource import NODES, Resource

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"

HARD_EFFECTS = ("NoSchedule", "NoExecute")
TOLERATION_OPERATORS = frozenset(["", "Equal", "Exists", "Gt", "Lt"])

_SHARED_IMAGES = 4096
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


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
        match self.operator:
            case "" | "Equal":
                return self.value == taint.value
            case "Gt":
                return _int64(taint.value) > _int64(self.value)
            case "Lt":
                return _int64(taint.value) < _int64(self.value)
        return self.operator == "Exists"


def _int64(text: str) -> float:
    """NaN for anything but an int64 in its shortest decimal form, so that every comparison with it is false."""
    return number if _INTEGER.fullmatch(text) and -(2**63) <= (number := int(text)) < 2**63 else math.nan


@lru_cache(maxsize=SHARED_VALUES)
def tolerated_by(tolerations: tuple[Toleration, ...]) -> Callable[[Taint], bool]:
    """A test of one taint whose cost does not grow with the number of tolerations."""
    # By key, and by value where that must be equal. Of those with one operator and effect, the loosest is enough.
    index: dict[tuple[str, str | None], dict[tuple[str, str], Toleration]] = {}
    for each in tolerations:
        if each.operator not in ("Gt", "Lt") or not math.isnan(_int64(each.value)):
            alike = index.setdefault((each.key, each.value if each.operator in ("", "Equal") else None), {})
            kept = alike.get((each.operator, each.effect))
            if kept is None or each.tolerates(Taint(kept.key, kept.value, kept.effect)):
                alike[each.operator, each.effect] = each

    def tolerated(taint: Taint) -> bool:
        for place in ((taint.key, taint.value), (taint.key, None), ("", taint.value), ("", None)):
            if place in index and any(each.tolerates(taint) for each in index[place].values()):
                return True
        return False

    return tolerated


def untolerated(taints: Iterable[Taint], tolerations: tuple[Toleration, ...]) -> list[Taint]:
    tolerated = tolerated_by(tolerations)
    return [taint for taint in taints if taint.effect in HARD_EFFECTS and not tolerated(taint)]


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
    declared_features: frozenset[str] = frozenset()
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
    declared_features: msgspec.Raw = msgspec.Raw()


class _Node(Fields, frozen=True):
    metadata: Meta
    spec: _Spec = _Spec()
    status: _Status = _Status()


_decode = msgspec.json.Decoder(_Node).decode
_features = shared(list[str], frozenset, frozenset[str]())


@lru_cache(maxsize=_SHARED_IMAGES)
def _sizes_by_name(image: _Image) -> tuple[tuple[str, int], ...]:
    """Nodes that have the same image share its names and its size."""
    return tuple((sys.intern(name), image.size_bytes) for name in image.names or ())


def decode_node(raw: bytes | msgspec.Raw) -> Node:
    wire = _decode(raw)
    return Node(
        name=sys.intern(wire.metadata.name),
        uid=wire.metadata.uid,
        resource_version=wire.metadata.resource_version,
        labels=shared_labels(wire.metadata.labels),
        annotations=shared_labels(wire.metadata.annotations),
        taints=wire.spec.taints,
        unschedulable=wire.spec.unschedulable,
        allocatable=parse_amounts(wire.status.allocatable),
        images=dict(pair for image in wire.status.images for pair in _sizes_by_name(image)),
        declared_features=_features(bytes(wire.status.declared_features)),
    )


class _BareNode(Fields, frozen=True):
    metadata: Meta


def opaque_node(raw: bytes | msgspec.Raw) -> Node:
    """The placeholder for a node that will not decode."""
    meta = msgspec.json.decode(raw, type=_BareNode).metadata
    labels = FrozenMap(meta.labels)
    return Node(name=meta.name, uid=meta.uid, resource_version=meta.resource_version, labels=labels).placeholder()
