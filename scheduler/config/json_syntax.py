"""Owns the quick way through JSON, which is what large cluster dumps are. Lines are found only when asked for.

Whatever is not flawless JSON is left to the YAML parser, which reads it or says what is wrong.
"""

import json
import re
from typing import Any

from scheduler.config.errors import FieldPath
from scheduler.config.yaml_syntax import MAX_DEPTH, number

_SPACE = re.compile(r"[ \t\n]*")
_SEPARATOR = re.compile(r"[ \t\n,:]*")
_PLAIN = json.JSONDecoder()


class JsonPositions:
    def __init__(self, text: str, start: int) -> None:
        self._text = text
        self._start = start
        self._members: dict[int, dict[str | int, tuple[int, int]]] = {}

    def line(self, path: FieldPath) -> int:
        key = value = self._start
        for step in path:
            if value not in self._members:
                self._members[value] = self._scan(value)
            if step not in self._members[value]:
                break
            key, value = self._members[value][step]
        return self._text.count("\n", 0, key) + 1

    def is_verbatim(self, path: FieldPath) -> bool:
        return False

    def _scan(self, start: int) -> dict[str | int, tuple[int, int]]:
        """Where the key and the value of each member begin."""
        text = self._text
        members: dict[str | int, tuple[int, int]] = {}
        at = _skip(_SPACE, text, start + 1)
        while text[start] in "{[" and text[at] not in "}]":
            key_at, key = at, len(members)
            if text[start] == "{":
                key, at = _PLAIN.raw_decode(text, at)
                at = _skip(_SEPARATOR, text, at)
            members[key] = (key_at, at)
            at = _skip(_SEPARATOR, text, _PLAIN.raw_decode(text, at)[1])
        return members


def parse_json(text: str) -> list[tuple[Any, JsonPositions]] | None:
    """One or more JSON values in a row, or None if the text is anything else."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_float=number, parse_constant=str)
    values = []
    at = _skip(_SPACE, text, 0)
    while at < len(text):
        if text[at] not in "{[":
            return None
        try:
            value, end = decoder.raw_decode(text, at)
            if text.find("\\ud", at, end) >= 0 or text.find("\\uD", at, end) >= 0:
                json.dumps(value, ensure_ascii=False).encode()  # Half a surrogate pair is not text.
        except (ValueError, RecursionError):
            return None
        if _too_deep(value):
            return None
        values.append((value, JsonPositions(text, at)))
        at = _skip(_SPACE, text, end)
    return values


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) != len(pairs):
        raise ValueError("repeated key")
    return mapping


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list)
        ]
        if not level:
            return False
    return True
