"""Reads YAML and JSON files into plain values that remember the file and line that they came from.

Configuration files and manifests both come through here. The only Kubernetes kind that it knows is `List`.
"""

import json
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from scheduler.config.errors import FieldPath, InputError, Place, Problem
from scheduler.config.json_syntax import parse_json
from scheduler.config.limits import MIB, Kinds
from scheduler.config.yaml_syntax import parse_yaml

STDIN = "<stdin>"


class Positions(Protocol):
    def line(self, path: FieldPath) -> int:
        """The line of a field, or of its nearest ancestor that is written down."""

    def is_verbatim(self, path: FieldPath) -> bool:
        """Whether the string at `path` is a `|` block, whose lines are those of the file below its key."""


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

    def embedded(self, path: FieldPath, text: str) -> Iterator["Document"]:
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


def read_file(path: Path, *, max_bytes: int, kinds: Kinds = None) -> Iterator[Document]:
    """Reads a file's documents, or those on standard input for `-`."""
    file = STDIN if str(path) == "-" else str(path)
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as stream:
            return parse_documents(_read_text(stream, file, max_bytes), file=file, kinds=kinds)
    except OSError as error:
        raise InputError(Problem(Place(file), f"cannot be read: {error.strerror or error}")) from None


def parse_documents(text: str, *, file: str, kinds: Kinds = None) -> Iterator[Document]:
    """Yields every document that is not empty. Objects that are not of `kinds` may keep only identity and owners."""
    # Files joined with `cat` keep their byte order marks.
    text = text.replace("\r\n", "\n").replace("\r", "\n").removeprefix("\ufeff").replace("\n\ufeff", "\n")
    text = text.rstrip("\x1a")
    for value, positions, repeated in parse_json(text, kinds) or parse_yaml(text, file, kinds):
        if value not in (None, {}, []):
            yield Document(value, file, positions, repeated_keys=repeated)


def _read_text(stream: BinaryIO, file: str, max_bytes: int) -> str:
    data = bytearray()
    while chunk := stream.read(MIB):  # One read of `max_bytes` would reserve that much memory for any file.
        data += chunk
        if len(data) > max_bytes:
            raise InputError(Problem(Place(file), f"is larger than the limit of {max_bytes / MIB:g} MiB"))
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        place = Place(file, error.object.count(b"\n", 0, error.start) + 1)
        raise InputError(Problem(place, f"is not {error.encoding.upper()} text", "save the file as UTF-8")) from None
