"""The JSON as it arrives: the framing of a watch, the identity of an unread object, and nesting too deep to read."""

import re
from collections.abc import Callable
from typing import TypeVar

import msgspec

from scheduler.kube.errors import KubeError

Json = bytes | msgspec.Raw
_Decoded = TypeVar("_Decoded")

_DEEPEST = 100
_UP_TO_BRACKET = re.compile(rb'(?:[^"{}\[\]]++|"(?:[^"\\]++|\\.)*+")*+[{}\[\]]')
_USUAL_STARTS = tuple((f'{{"type":"{kind}","object":'.encode(), kind) for kind in ("MODIFIED", "ADDED", "DELETED"))


class Garbled(KubeError):
    """Not even the identity of an object can be read, so there is no telling what was missed."""


class Identity(msgspec.Struct, rename="camel", gc=False):
    resource_version: str
    uid: str = ""
    namespace: str = ""
    name: str = ""


class _Object(msgspec.Struct, gc=False):
    metadata: Identity


class _Event(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


def at_any_depth(decode: Callable[[Json], _Decoded]) -> Callable[[Json], _Decoded]:
    """The server stores `managedFields` nested thousands deep, which even skipping over overflows the stack."""

    def decode_or_prune(raw: Json) -> _Decoded:
        try:
            return decode(raw)
        except RecursionError:
            return decode(prune(bytes(raw), deepest=_DEEPEST))

    return decode_or_prune


def prune(document: bytes, *, deepest: int) -> bytes:
    """Empty the objects and arrays that lie `deepest` levels down."""
    kept = []
    depth = position = keep_from = 0
    while found := _UP_TO_BRACKET.match(document, position):
        position = found.end()
        if document[position - 1] in b"{[":
            depth += 1
            if depth == deepest:
                kept.append(document[keep_from:position])
        else:
            if depth == deepest:
                keep_from = position - 1
            depth -= 1
    return b"".join([*kept, document[keep_from:]])


_decode_object = at_any_depth(msgspec.json.Decoder(_Object).decode)
_decode_event = at_any_depth(msgspec.json.Decoder(_Event).decode)


def identify(raw: Json) -> Identity:
    try:
        return _decode_object(raw).metadata
    except ValueError as error:
        raise Garbled(f"an object has no readable metadata: {error}") from None


def open_event(line: bytes) -> tuple[str, Json]:
    """An event's type and object. The API server always frames them the same way, which saves a pass over the JSON."""
    for start, kind in _USUAL_STARTS:
        if line.startswith(start) and line.endswith(b"}}"):
            return kind, line[len(start) : -1]
    try:
        event = _decode_event(line)
    except ValueError as error:
        raise Garbled(f"a watch event is not readable: {error}") from None
    return event.type, event.object


class LineSplitter:
    """Cuts chunks into lines of any length."""

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []

    def feed(self, chunk: bytes) -> list[bytes]:
        lines = []
        start = 0
        while (end := chunk.find(b"\n", start)) >= 0:  # find is vectorised; split compares byte by byte.
            line = chunk[start:end]
            if self._unfinished:
                line = b"".join([*self._unfinished, line])
                self._unfinished.clear()
            if line:
                lines.append(line)
            start = end + 1
        if start < len(chunk):
            self._unfinished.append(chunk[start:])
        return lines
