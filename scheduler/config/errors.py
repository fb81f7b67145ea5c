"""Describes a mistake in users' input: where it is, what is wrong and the likely fix."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass

FieldPath = tuple[str | int, ...]
FieldProblem = tuple[FieldPath, str, str | None]
"""A field, the cause and the likely fix. `Document.problem` adds the file and the line."""

_PROBLEMS_SHOWN = 20
_VALUE_SHOWN = 80


@dataclass(frozen=True, slots=True)
class Place:
    """A spot in the input. `file` may also name a flag or a variable."""

    file: str
    line: int | None = None
    path: FieldPath = ()

    def __str__(self) -> str:
        where = self.file if self.line is None else f"{self.file}:{self.line}"
        steps = (f"[{step}]" if isinstance(step, int) else f".{shorten(step)}" for step in self.path)
        field = "".join(steps).removeprefix(".")
        return f"{where}: {field}" if field else where


@dataclass(frozen=True, slots=True)
class Problem:
    """One error or warning."""

    place: Place
    cause: str
    fix: str | None = None

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}" + (f"; {self.fix}" if self.fix else "")


class InputError(Exception):
    """Input that cannot be used. Commands print it and exit 2."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = tuple(dict.fromkeys(problems))

    def lines(self) -> list[str]:
        lines = [str(problem) for problem in self.problems[:_PROBLEMS_SHOWN]]
        if len(self.problems) > _PROBLEMS_SHOWN:
            lines.append(f"and {len(self.problems) - _PROBLEMS_SHOWN} more problems")
        return lines

    def __str__(self) -> str:
        return "\n".join(self.lines())


def raise_if_any(problems: Iterable[Problem]) -> None:
    if found := list(problems):
        raise InputError(*found)


def closest(word: str, choices: Iterable[str], *, cutoff: float = 0.7) -> str | None:
    """The choice that `word` is probably a misspelling of."""
    by_lower = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word[:_VALUE_SHOWN].lower(), by_lower, n=1, cutoff=cutoff)
    return by_lower[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """A fix for a word that is not among `choices`."""
    choices = list(choices)
    match = closest(word, choices)
    return f'did you mean "{match}"?' if match else f"use one of: {', '.join(choices)}"


def shorten(text: str) -> str:
    return text if len(text) <= _VALUE_SHOWN else text[:_VALUE_SHOWN] + "..."


def describe(value: object) -> str:
    """A value of a document, in the words of YAML rather than Python."""
    match value:
        case None:
            return "nothing"
        case bool():
            return str(value).lower()
        case str():
            return f'"{shorten(value)}"'
        case dict():
            return "a mapping"
        case list():
            return "a list"
    return shorten(str(value))
