"""Reads YAML as Kubernetes does, within Berth's limits, and remembers the line of each value.

PyYAML parses the text, and the values are built here from its events. Its own loaders apply no limits, hold several
hundred bytes for each value of a document, and refuse an anchor that is defined twice, which Kubernetes accepts.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from scheduler.config import limits
from scheduler.config.errors import FieldPath, InputError, Place, Problem, shorten

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_WORDS: dict[str, bool | None] = (
    dict.fromkeys(("y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"), True)
    | dict.fromkeys(("n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"), False)
    | dict.fromkeys(("", "~", "null", "Null", "NULL"))
)
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]{1,16}|0[bB][01]{1,64}|0[oO][0-7]{1,22}|[1-9][0-9]{0,19})")
_OCTAL = re.compile(r"[-+]?0[0-7]{0,22}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}
_TOO_DEEP = f"is nested beyond the limit of {limits.MAX_DEPTH} levels"

_Lines = dict[str | int, tuple[int, "_Lines"]]
"""Each member's line and its own members. A member that lies wholly on its parent's line is left out."""


def number(text: str) -> int | float | str:
    """Kubernetes passes YAML through JSON, where 1.0 is an integer and infinity is no number."""
    value = float(text)
    if not math.isfinite(value):
        return text
    return int(value) if value.is_integer() and abs(value) < 1e21 else value


def _plain_scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    digits = text.replace("_", "")
    if _INTEGER.fullmatch(digits):
        return int(digits, 0)
    if _OCTAL.fullmatch(digits):
        return int(digits, 8)
    return number(digits) if _FLOAT.fullmatch(digits) else text


@dataclass(frozen=True, slots=True)
class YamlPositions:
    first_line: int
    members: _Lines
    literal_blocks: set[int]
    """The lines on which a `|` block starts."""

    def line(self, path: FieldPath) -> int:
        line, members = self.first_line, self.members
        for step in path:
            line, members = members.get(step, (line, {}))
        return line

    def is_verbatim(self, path: FieldPath) -> bool:
        return self.line(path) in self.literal_blocks


class _Builder:
    """Turns the events of one file into plain values, and counts what it builds against the limits."""

    def __init__(self, text: str, file: str, kinds: limits.Kinds) -> None:
        self._events: Iterator[Any] = yaml.parse(text, Loader=_LOADER)
        self._file = file
        self._kinds = kinds
        self._anchors: dict[str, tuple[Any, _Lines, int, int]] = {}
        self._literal_blocks: set[int] = set()
        self._repeated: list[Problem] = []
        self._values = self._characters = self._aliased_values = self._aliased_characters = 0
        # The totals at which the object that is being read becomes too large.
        self._max_values = self._max_characters = 0

    def documents(self) -> Iterator[tuple[Any, YamlPositions, tuple[Problem, ...]]]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                value, members = self._object(event, (), _line(event))
                yield value, YamlPositions(_line(event), members, self._literal_blocks), tuple(self._repeated)
                self._repeated.clear()

    def _object(self, event: Any, path: FieldPath, line: int) -> tuple[Any, _Lines]:
        """Reads a document or an item of a List. A List may be of any length, so its objects are counted apart."""
        values_left, characters_left = self._max_values - self._values, self._max_characters - self._characters
        outer = self._max_values, self._max_characters
        self._max_values = self._values + limits.MAX_OBJECT_VALUES
        self._max_characters = self._characters + limits.MAX_OBJECT_CHARACTERS
        value, members = self._value(event, path, line)
        if limits.is_object(value):
            outer = self._values + values_left, self._characters + characters_left
        self._max_values, self._max_characters = outer
        if path:
            self._count(event, 0, 0)  # Any other item counts toward the size of its list.
        if (kept := limits.trimmed(value, self._kinds)) is not value:
            members = {key: members[key] for key in kept if key in members}
        return kept, members

    def _value(self, event: Any, path: FieldPath, line: int) -> tuple[Any, _Lines]:
        """Reads the value that starts with `event`. `line` is that of its key, if it has one."""
        if type(event) is yaml.AliasEvent:
            return self._alias(event, path)
        values, characters = self._values, self._characters
        members: _Lines = {}
        if type(event) is yaml.ScalarEvent:
            self._count(event, 1, len(event.value))
            value = _plain_scalar(event.value) if _is_plain(event) else event.value
            if event.style == "|":
                self._literal_blocks.add(_line(event))
        elif len(path) >= limits.MAX_DEPTH:
            raise self._error(event, (), _TOO_DEEP)
        else:
            self._count(event, 1, 0)
            value = (self._mapping if type(event) is yaml.MappingStartEvent else self._list)(path, line, members)
        if event.anchor:
            self._anchors[event.anchor] = value, members, self._values - values, self._characters - characters
        return value, members

    def _list(self, path: FieldPath, line: int, members: _Lines) -> list[Any]:
        items: list[Any] = []
        holds_objects = len(path) <= limits.MAX_LIST_DEPTH and all(type(at) is int or at == "items" for at in path)
        while type(event := next(self._events)) is not yaml.SequenceEndEvent:
            item_line = _line(event)
            read = self._object if holds_objects and type(event) is not yaml.ScalarEvent else self._value
            item, inner = read(event, (*path, len(items)), item_line)
            if inner or item_line != line:
                members[len(items)] = item_line, inner
            items.append(item)
        return items

    def _mapping(self, path: FieldPath, line: int, members: _Lines) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        merged: list[tuple[Any, _Lines]] = []
        while type(event := next(self._events)) is not yaml.MappingEndEvent:
            key, key_line = self._key(event, path), _line(event)
            value, inner = self._value(next(self._events), (*path, key), key_line)
            if key == "<<" and type(event) is yaml.ScalarEvent and _is_plain(event):
                sources = value if type(value) is list else [value]
                if any(type(source) is not dict for source in sources):
                    raise self._error(event, path, "<< merges only a mapping or a list of mappings")
                for index, source in enumerate(sources):
                    merged.append((source, inner if source is value else inner.get(index, (line, {}))[1]))
                continue
            if key in mapping:
                cause = f"this key is already set on line {members.get(key, (line,))[0]}"
                if not path:
                    raise self._error(event, (key,), cause, 'keep one of them, or put "---" between documents')
                self._repeated.append(Problem(Place(self._file, key_line, (*path, key)), cause, "keep one of them"))
            mapping[key] = value
            if inner or key_line != line:
                members[key] = key_line, inner
        for source, inner in merged:
            members.update((key, member) for key, member in inner.items() if key not in mapping)
            mapping.update({key: value for key, value in source.items() if key not in mapping})
        return mapping

    def _key(self, event: Any, path: FieldPath) -> str:
        if isinstance(event, yaml.CollectionStartEvent) or type(key := self._value(event, path, 0)[0]) in (dict, list):
            raise self._error(event, path, "a key must be text", "if this is a template, render it first")
        return key if type(key) is str else "null" if key is None else str(key).lower()

    def _alias(self, event: Any, path: FieldPath) -> tuple[Any, _Lines]:
        if event.anchor not in self._anchors:
            cause = f"the alias *{shorten(event.anchor)} has no anchor before it"
            raise self._error(event, path, cause, "quote it if it is text")
        value, members, values, characters = self._anchors[event.anchor]
        self._aliased_values += values
        self._aliased_characters += characters
        if self._aliased_values > limits.MAX_ALIASED_VALUES or self._aliased_characters > limits.MAX_ALIASED_CHARACTERS:
            limit = f"{limits.MAX_ALIASED_VALUES:,} values or {limits.MAX_ALIASED_CHARACTERS >> 20} MiB"
            raise self._error(event, path, f"aliases expand beyond the limit of {limit}")
        if limits.is_deeper(value, limits.MAX_DEPTH - len(path)):
            raise self._error(event, (), _TOO_DEEP)
        self._count(event, values, characters)
        return value, members

    def _count(self, event: Any, values: int, characters: int) -> None:
        self._values += values
        self._characters += characters
        if self._values > self._max_values or self._characters > self._max_characters:
            limit = f"{limits.MAX_OBJECT_VALUES:,} values or {limits.MAX_OBJECT_CHARACTERS >> 20} MiB of text"
            raise self._error(event, (), f"one object is larger than the limit of {limit}")

    def _error(self, event: Any, path: FieldPath, cause: str, fix: str | None = None) -> InputError:
        return InputError(Problem(Place(self._file, _line(event), path), cause, fix))


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _is_plain(event: Any) -> bool:
    return (not event.style and event.tag is None) or event.tag in _TYPED_TAGS


def parse_yaml(text: str, file: str, kinds: limits.Kinds) -> Iterator[tuple[Any, YamlPositions, tuple[Problem, ...]]]:
    """Yields each document's value, positions and repeated keys."""
    try:
        yield from _Builder(text, file, kinds).documents()
    except yaml.MarkedYAMLError as error:
        raise InputError(_syntax_problem(error, text, file)) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(text.find(chr(error.character)), 0)) + 1
        cause = f"holds the control character U+{error.character:04X}"
        raise InputError(Problem(Place(file, line), cause, "remove it")) from None


def _syntax_problem(error: yaml.MarkedYAMLError, text: str, file: str) -> Problem:
    lines = text.split("\n")
    index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    cause = f"is not valid YAML or JSON: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line != index:
        cause += f" ({error.context} from line {error.context_mark.line + 1})"
    source = lines[index]
    if "\t" in source[: len(source) - len(source.lstrip())]:
        fix = "indent with spaces, not tabs"
    elif spaced := [count for count, line in enumerate(lines[: index + 1], 1) if "\xa0" in line]:
        fix = f"replace the non-breaking spaces on line {spaced[-1]}"
    elif source.startswith("```"):
        fix = "remove the Markdown fences"
    elif any(line.lstrip().startswith("//") for line in lines[max(index - 1, 0) : index + 1]):
        fix = 'start comments with "#"'
    elif "{{" in source:
        fix = "if this is a template, render it first"
    elif source.rstrip().endswith(" *"):
        fix = 'write "*" in quotes'
    else:
        fix = "check the indentation, quotes and brackets"
    return Problem(Place(file, index + 1), cause, fix)
