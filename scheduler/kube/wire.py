"""The framing of a watch stream, and the identity of an object that is otherwise unread."""

import msgspec

from scheduler.kube.errors import KubeError

Json = bytes | msgspec.Raw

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


_decode_object = msgspec.json.Decoder(_Object).decode
_decode_event = msgspec.json.Decoder(_Event).decode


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
