"""The shapes of extenders' replies, read as Go reads them: keys in any case, and null as absent."""

from typing import Annotated, Any, TypeVar, get_args, get_origin, get_type_hints

import msgspec

T = TypeVar("T")

# The protocol says 0 to 10, but kube-scheduler takes any score and extenders rely on that. This only stops overflow.
_Score = Annotated[int, msgspec.Meta(ge=-(10**6), le=10**6)]


class Metadata(msgspec.Struct):
    name: str


class Node(msgspec.Struct):
    metadata: Metadata


class NodeList(msgspec.Struct):
    items: list[Node] = []


class FilterReply(msgspec.Struct):
    nodes: NodeList = msgspec.field(default_factory=NodeList)
    nodenames: list[str] | None = None
    failednodes: dict[str, str] = {}
    failedandunresolvablenodes: dict[str, str] = {}
    error: str = ""


class HostPriority(msgspec.Struct):
    host: str
    score: _Score = 0


class MetaPod(msgspec.Struct):
    uid: str


class MetaVictims(msgspec.Struct):
    pods: list[MetaPod] = []


class PreemptReply(msgspec.Struct):
    nodenametometavictims: dict[str, MetaVictims] = {}


class BindReply(msgspec.Struct):
    error: str = ""


_FIELD_TYPES = {
    struct: get_type_hints(struct)
    for struct in (Metadata, Node, NodeList, FilterReply, HostPriority, MetaPod, MetaVictims, PreemptReply, BindReply)
}


def read(reply: Any, shape: type[T]) -> T:
    """Raises `msgspec.ValidationError` for a reply of another shape."""
    if reply is None and get_origin(shape) is list:
        reply = []
    return msgspec.convert(_folded(reply, shape), shape)


def _folded(value: Any, shape: Any) -> Any:
    """Lowers the keys that name fields, but not those that name nodes."""
    if type(value) is dict and (fields := _FIELD_TYPES.get(shape)):
        lowered = ((key.lower(), member) for key, member in value.items() if member is not None)
        return {key: _folded(member, fields[key]) for key, member in lowered if key in fields}
    if type(value) is dict and get_origin(shape) is dict:
        return {key: _folded(member, get_args(shape)[1]) for key, member in value.items()}
    if type(value) is list and get_origin(shape) is list:
        return [_folded(item, get_args(shape)[0]) for item in value]
    return value
