"""Reads JSON, the usual form of large cluster dumps, with the standard library. Lines are found only on request.

Text that is not flawless JSON within the limits goes to the YAML reader, which reads it or says what is wrong.
"""

import json
import re
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from scheduler.config import limits
from scheduler.config.errors import FieldPath
from scheduler.config.yaml_syntax import number

_NOT_SPACE = re.compile(r"[^ \t\n]|\Z")
_NOT_SEPARATOR = re.compile(r"[^ \t\n,:]|\Z")
_SURROGATE = re.compile(r"\\u[dD]")
_SKIPPER = json.JSONDecoder(object_pairs_hook=len)  # It builds no mapping, so it passes over a dump in little memory.


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) != len(pairs):
        raise ValueError("repeated key")
    return mapping


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_float=number, parse_constant=str)


class _Text:
    """One file's JSON. It is scanned for line breaks once, and each mapping or list for its members once."""

    def __init__(self, text: str, kinds: limits.Kinds) -> None:
        self._text = text
        self._kinds = kinds
        self._offsets: dict[int, dict[str | int, tuple[int, int]]] = {}

    def documents(self) -> Iterator[tuple[Any, "JsonPositions", tuple[()]]]:
        end = 0
        while (start := self._next(_NOT_SPACE, end)) < len(self._text):
            if self._text[start] not in "{[":
                raise ValueError("not a mapping or a list")
            value, end = self._read(start, 0, holds_objects=True)
            yield value, JsonPositions(self, start), ()

    def line(self, start: int, path: FieldPath) -> int:
        key = value = start
        for step in path:
            if value not in self._offsets:
                members = self._members(value, lambda _, at: _SKIPPER.raw_decode(self._text, at))[0]
                self._offsets[value] = {name: (key_at, at) for name, key_at, at, _ in members}
            if step not in self._offsets[value]:
                break
            key, value = self._offsets[value][step]
        return bisect_left(self._line_breaks, key) + 1

    @cached_property
    def _line_breaks(self) -> "array[int]":
        return array("L", (match.start() for match in re.finditer("\n", self._text)))

    def _read(self, start: int, depth: int, *, holds_objects: bool) -> tuple[Any, int]:
        """Returns a value and its end. The decoder never sees more text at once than one object may have."""
        for size in (limits.MAX_OBJECT_CHARACTERS // part for part in (512, 64, 8, 1)):
            try:
                value, length = _DECODER.raw_decode(self._text[start : start + size])
            except json.JSONDecodeError:
                continue
            if _SURROGATE.search(self._text, start, start + length):
                json.dumps(value, ensure_ascii=False).encode()  # Half a surrogate pair is not text, and raises.
            if limits.is_deeper(value, limits.MAX_DEPTH - depth):
                raise ValueError("too deep")
            return limits.trimmed(value, self._kinds) if holds_objects else value, start + length
        may_be_list = holds_objects and depth <= limits.MAX_LIST_DEPTH and self._text[start] in "{["
        if not may_be_list or len(self._text) - start <= size:
            raise ValueError("malformed or too large")
        return self._read_long_list(start, depth)

    def _read_long_list(self, start: int, depth: int) -> tuple[Any, int]:
        """Reads a List, or its items, one object at a time."""

        def read(key: str | int, at: int) -> tuple[Any, int]:
            if key not in ("apiVersion", "kind", "metadata", "items") and type(key) is not int:
                raise ValueError("not a List")
            value, end = self._read(at, depth + 1, holds_objects=key == "items" or type(key) is int)
            if type(key) is int and not limits.is_object(value):
                raise ValueError("not a list of objects")
            return value, end

        members, end = self._members(start, read)
        pairs = [(key, value) for key, _, _, value in members]
        return _without_repeats(pairs) if self._text[start] == "{" else [value for _, value in pairs], end

    def _members(
        self, start: int, read: Callable[[str | int, int], tuple[Any, int]]
    ) -> tuple[list[tuple[Any, int, int, Any]], int]:
        """Returns each member's key, the offsets of its key and value, and its value; and the container's end."""
        members: list[tuple[Any, int, int, Any]] = []
        at = start + 1
        while self._text[start] in "{[" and self._text[at := self._next(_NOT_SEPARATOR, at)] not in "}]":
            key, value_at = len(members), at
            if self._text[start] == "{":
                key, end = _SKIPPER.raw_decode(self._text, at)
                value_at = self._next(_NOT_SEPARATOR, end)
            value, end = read(key, value_at)
            members.append((key, at, value_at, value))
            at = end
        return members, at + 1

    def _next(self, pattern: re.Pattern[str], at: int) -> int:
        return next(pattern.finditer(self._text, at)).start()


@dataclass(frozen=True, slots=True)
class JsonPositions:
    text: _Text
    start: int

    def line(self, path: FieldPath) -> int:
        return self.text.line(self.start, path)

    def is_verbatim(self, path: FieldPath) -> bool:
        return False


def parse_json(text: str, kinds: limits.Kinds) -> list[tuple[Any, JsonPositions, tuple[()]]]:
    """Returns one or more JSON values in a row, in the form of `parse_yaml`, or none if the text is anything else."""
    try:
        return list(_Text(text, kinds).documents())
    except (ValueError, IndexError, RecursionError):
        return []
