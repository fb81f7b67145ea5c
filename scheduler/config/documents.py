"""Owns reading YAML and JSON files into plain values that remember where they came from.

Configuration and manifests both come through here. It knows no Kubernetes kind but `List`.
"""

import codecs
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from scheduler.config.errors import FieldPath, InputError, Place, Problem
from scheduler.config.json_syntax import parse_json
from scheduler.config.yaml_syntax import parse_yaml

MIB = 1 << 20
STDIN = "<stdin>"

# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class Positions(Protocol):
    def line(self, path: FieldPath) -> int:
        """The line of a field, or of its nearest ancestor that is written down."""

    def is_verbatim(self, path: FieldPath) -> bool:
        """Whether the text at `path` stands line for line in the file, below its key."""


@dataclass(frozen=True, slots=True)
class Document:
    """A value from a file. Parts of it may be shared through aliases: copy before changing it."""

    value: Any
    file: str
    positions: Positions | None = None
    root: FieldPath = ()
    repeated_keys: tuple[Problem, ...] = ()
    """Keys given twice below the top level. The last one is in `value`; the caller decides whether that will do."""

    def locate(self, path: FieldPath = ()) -> Place:
        line = self.positions.line(self.root + path) if self.positions else None
        return Place(self.file, line, path)

    def problem(self, path: FieldPath, cause: str, fix: str | None = None) -> Problem:
        return Problem(self.locate(path), cause, fix)

    def embedded(self, path: FieldPath, text: str) -> list["Document"]:
        """The documents in `text`, the string at `path`, with the lines of the enclosing file where it has them."""
        line = self.locate(path).line
        if line and self.positions and self.positions.is_verbatim(self.root + path):
            return parse_documents("\n" * line + text, file=self.file)
        return parse_documents(text, file=str(self.locate(path)))

    def objects(self) -> Iterator["Document"]:
        """This document, or its items if it is a list: `kind: List`, `kind: PodList` or a bare one."""
        items, path = self.value, self.root
        implied = {}
        if isinstance(self.value, dict) and "items" in self.value and str(self.value.get("kind")).endswith("List"):
            items, path = self.value["items"] or [], (*path, "items")
            # The API server leaves the kind off the items of a typed list.
            if kind := str(self.value["kind"]).removesuffix("List"):
                implied = {"apiVersion": self.value.get("apiVersion"), "kind": kind}
        if not isinstance(items, list):
            yield self
            return
        for index, item in enumerate(items):
            if item is not None:
                value = implied | item if implied and isinstance(item, dict) else item
                yield from replace(self, value=value, root=(*path, index)).objects()


def read_file(path: Path, *, max_bytes: int) -> list[Document]:
    """`-` is standard input."""
    if str(path) == "-":
        return read_stream(sys.stdin.buffer, file=STDIN, max_bytes=max_bytes)
    try:
        with path.open("rb") as stream:
            return read_stream(stream, file=str(path), max_bytes=max_bytes)
    except OSError as error:
        raise InputError(Problem(Place(str(path)), f"cannot be read: {error.strerror or error}")) from None


def read_stream(stream: BinaryIO, *, file: str, max_bytes: int) -> list[Document]:
    data = stream.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise InputError(Problem(Place(file), f"is larger than the limit of {max_bytes / MIB:g} MiB"))
    return parse_documents(_decode(data, file), file=file)


def parse_documents(text: str, *, file: str) -> list[Document]:
    """Every document that is not empty."""
    # Files joined with `cat` keep their byte order marks.
    text = text.replace("\r\n", "\n").replace("\r", "\n").removeprefix("\ufeff").replace("\n\ufeff", "\n")
    text = text.rstrip("\x1a")
    if (from_json := parse_json(text)) is not None:
        return [Document(value, file, positions) for value, positions in from_json if value]
    return [
        Document(value, file, positions, repeated_keys=repeated)
        for value, positions, repeated in parse_yaml(text, file=file)
        if value not in (None, {}, [])
    ]


def _decode(data: bytes, file: str) -> str:
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS.items() if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and data[:2].count(0) == 1:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        place = Place(file, data.count(b"\n", 0, error.start) + 1)
        raise InputError(Problem(place, f"is not {encoding.upper()} text", "save the file as UTF-8")) from None
