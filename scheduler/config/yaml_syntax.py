"""Owns YAML as Kubernetes reads it: scalar types, anchors and merge keys, within limits.

Values are built from the parser's events with no recursion, so no input can overflow the stack.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from scheduler.config.errors import FieldPath, InputError, Place, Problem, shorten

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 1_000_000
MAX_ALIASED_CHARACTERS = 64 << 20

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
_MERGE = object()
_NO_KEY = object()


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


@dataclass(slots=True)
class _Node:
    """A value's place in the file, and its weight with aliases written out."""

    value: Any
    line: int
    members: dict[str | int, tuple[int, "_Node | None"]] = field(default_factory=dict)
    verbatim: bool = False
    values: int = 1
    characters: int = 0
    height: int = 0


@dataclass(slots=True)
class _Open:
    """A mapping or list whose end has not come yet."""

    node: _Node
    anchor: str | None
    key: Any = _NO_KEY
    key_line: int = 0
    merged: list[_Node] = field(default_factory=list)


class YamlPositions:
    def __init__(self, root: _Node) -> None:
        self._root = root

    def line(self, path: FieldPath) -> int:
        return self._find(path)[0]

    def is_verbatim(self, path: FieldPath) -> bool:
        line, node = self._find(path)
        return node is not None and node.verbatim and node.line == line

    def _find(self, path: FieldPath) -> tuple[int, _Node | None]:
        found: tuple[int, _Node | None] = (self._root.line, self._root)
        for step in path:
            if found[1] is None or step not in found[1].members:
                break
            found = found[1].members[step]
        return found


class _Builder:
    def __init__(self, file: str) -> None:
        self._file = file
        self._open: list[_Open] = []
        self._anchors: dict[str, _Node] = {}
        self._repeated: list[Problem] = []
        self._aliased_values = 0
        self._aliased_characters = 0

    def documents(self, events: Iterator[Any]) -> Iterator[tuple[Any, YamlPositions, tuple[Problem, ...]]]:
        for event in events:
            kind, line = type(event), event.start_mark.line + 1
            if kind is yaml.ScalarEvent:
                node = self._scalar(event, line)
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                self._check_depth(1, line)
                self._open.append(_Open(_Node({} if kind is yaml.MappingStartEvent else [], line), event.anchor))
                continue
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                node = self._close()
                line = node.line
            elif kind is yaml.AliasEvent:
                node = self._alias(event.anchor, line)
            else:
                continue
            if self._open:
                self._attach(node, line)
            else:
                yield node.value, YamlPositions(node), tuple(self._repeated)
                self._repeated.clear()

    def _scalar(self, event: Any, line: int) -> _Node:
        value = text = event.value
        if (not event.style and event.tag is None) or event.tag in _TYPED_TAGS:
            is_key = self._open and self._open[-1].key is _NO_KEY and type(self._open[-1].node.value) is dict
            if is_key and text == "<<":
                return _Node(_MERGE, line)
            value = _plain_scalar(text)
        node = _Node(value, line, verbatim=event.style == "|", characters=len(text))
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, anchor: str, line: int) -> _Node:
        node = self._anchors.get(anchor)
        if node is None:
            raise self._error(line, f"the alias *{shorten(anchor)} has no anchor before it", "quote it if it is text")
        self._aliased_values += node.values
        self._aliased_characters += node.characters
        if self._aliased_values > MAX_ALIASED_VALUES or self._aliased_characters > MAX_ALIASED_CHARACTERS:
            limit = f"{MAX_ALIASED_VALUES:,} values or {MAX_ALIASED_CHARACTERS >> 20} MiB"
            raise self._error(line, f"aliases expand beyond the limit of {limit}")
        self._check_depth(node.height, line)
        return node

    def _check_depth(self, more: int, line: int) -> None:
        if len(self._open) + more > MAX_DEPTH:
            raise InputError(Problem(Place(self._file, line), f"is nested beyond the limit of {MAX_DEPTH} levels"))

    def _close(self) -> _Node:
        closed = self._open.pop()
        node = closed.node
        for source in closed.merged:
            for key, member in source.members.items():
                if key not in node.members:
                    node.value[key], node.members[key] = source.value[key], member
        node.height += 1
        if closed.anchor:
            self._anchors[closed.anchor] = node
        return node

    def _attach(self, node: _Node, line: int) -> None:
        top = self._open[-1]
        parent = top.node
        parent.values += node.values
        parent.characters += node.characters
        if node.height > parent.height:
            parent.height = node.height
        kept = node if node.height or node.verbatim else None
        if type(parent.value) is list:
            parent.members[len(parent.value)] = (line, kept)
            parent.value.append(node.value)
        elif top.key is _NO_KEY:
            top.key, top.key_line = self._key(node, line), line
        else:
            if top.key is _MERGE:
                top.merged += self._merge_sources(node, line)
            else:
                if top.key in parent.members:
                    self._note_repeat(top)
                parent.value[top.key], parent.members[top.key] = node.value, (top.key_line, kept)
            top.key = _NO_KEY

    def _key(self, node: _Node, line: int) -> Any:
        if type(node.value) is str or node.value is _MERGE:
            return node.value
        if node.height:
            raise self._error(line, "a key must be text", "if this is a template, render it first")
        return "null" if node.value is None else str(node.value).lower()

    def _merge_sources(self, node: _Node, line: int) -> list[_Node]:
        sources = [member for _, member in node.members.values()] if type(node.value) is list else [node]
        mappings = [source for source in sources if source and type(source.value) is dict]
        if len(mappings) != len(sources):
            raise self._error(line, "<< merges only a mapping or a list of mappings")
        return mappings

    def _note_repeat(self, top: _Open) -> None:
        cause = f"this key is already set on line {top.node.members[top.key][0]}"
        if len(self._open) == 1:
            raise self._error(top.key_line, cause, 'keep one of them, or put "---" between documents')
        self._repeated.append(Problem(self._place(top.key_line), cause, "keep one of them"))

    def _place(self, line: int) -> Place:
        steps = (len(level.node.value) if type(level.node.value) is list else level.key for level in self._open)
        return Place(self._file, line, tuple(step for step in steps if isinstance(step, str | int)))

    def _error(self, line: int, cause: str, fix: str | None = None) -> InputError:
        return InputError(Problem(self._place(line), cause, fix))


def parse_yaml(text: str, *, file: str) -> list[tuple[Any, YamlPositions, tuple[Problem, ...]]]:
    """Each document's value, positions and repeated keys."""
    try:
        return list(_Builder(file).documents(yaml.parse(text, Loader=_LOADER)))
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
