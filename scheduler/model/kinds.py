"""Decodes JSON as any kind that scheduling reads."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import msgspec

from scheduler.model.meta import Object
from scheduler.model.node import Node, decode_node
from scheduler.model.pod import Pod
from scheduler.model.pod_json import decode_pod
from scheduler.model.resource import Resource

AnyObject = Pod | Node | Object
Kind = type[AnyObject]

UNFINISHED_PODS = "status.phase!=Succeeded,status.phase!=Failed"
"""The field selector for the pods that hold, or may come to hold, room on a node."""


def resources_of(kind: Kind) -> list[Resource]:
    """Where the kind may be served, the preferred version first."""
    others = kind.other_versions if issubclass(kind, Object) else ()
    return [kind.resource, *(replace(kind.resource, api_version=version) for version in others)]


def is_optional(kind: Kind) -> bool:
    return issubclass(kind, Object) and kind.optional


def watched_with(kind: Kind) -> Kind | None:
    return kind.watched_with if issubclass(kind, Object) else None


def is_over_pods(kind: Kind) -> bool:
    """Whether it is a plugin's own reading of pods, such as the finished ones that the scheduler does not keep."""
    return kind is not Pod and kind.resource == Pod.resource


@cache
def decoder(kind: Kind) -> Callable[[bytes | msgspec.Raw], AnyObject]:
    """The function raises ValueError for JSON that does not fit the kind."""
    if issubclass(kind, Object):
        return msgspec.json.Decoder(kind).decode
    return decode_pod if kind is Pod else decode_node


def from_manifest(manifest: Mapping[str, Any], kinds: Iterable[Kind]) -> list[AnyObject]:
    """Decodes a manifest as each of `kinds` that reads its resource. Two plugins may each have a struct for one."""
    header = manifest.get("apiVersion"), manifest.get("kind")
    readers = [kind for kind in kinds if any((each.api_version, each.kind) == header for each in resources_of(kind))]
    raw = msgspec.json.encode(manifest) if readers else b""
    return [decoder(kind)(raw) for kind in readers]
