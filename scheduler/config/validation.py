"""Checks a part of a document against a pydantic model, and rewords pydantic's errors for users."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from scheduler.config.documents import Document
from scheduler.config.errors import FieldPath, InputError, closest, describe, suggest

Model = TypeVar("Model", bound=BaseModel)

_LISTS = ("list", "tuple", "set", "frozen")
_MAPPINGS = ("dict", "model")
_SCALARS = {"int": "a whole number", "float": "a number", "bool": "true or false", "string": "text"}
_EXPECTED = _SCALARS | dict.fromkeys(_LISTS, "a list") | dict.fromkeys(_MAPPINGS, "a mapping")


def validate(model: type[Model], value: Any, *, document: Document, at: FieldPath = ()) -> Model:
    """Validates `value`, which is at the path `at` in `document`. As in Go, a null field counts as absent."""
    try:
        return model.model_validate(_without_nulls(value))
    except ValidationError as failure:
        errors = failure.errors()
    problems = []
    unknown = {error["loc"][:-1] for error in errors if error["type"] == "extra_forbidden"}
    for error in errors:
        # A misspelt field is also a missing one; saying so twice would only confuse.
        if error["type"] != "missing" or error["loc"][:-1] not in unknown:
            problems.append(document.problem(at + error["loc"], *explain(error, model)))
    raise InputError(*sorted(problems, key=lambda problem: problem.place.line or 0))


def _without_nulls(value: Any) -> Any:
    """A copy of the value without its null fields."""
    if type(value) is dict:
        return {key: _without_nulls(member) for key, member in value.items() if member is not None}
    return [_without_nulls(item) for item in value] if type(value) is list else value


def explain(error: Mapping[str, Any], model: type[BaseModel]) -> tuple[str, str | None]:
    """The cause and the likely fix of one of pydantic's errors."""
    kind, given = error["type"], error["input"]
    if kind == "extra_forbidden":
        return "unknown field", _fix_unknown_field(model, error["loc"])
    if kind == "missing":
        return "this field is required", None
    if kind in ("literal_error", "enum"):
        choices = re.findall(r"'([^']*)'", error["ctx"]["expected"]) or [error["ctx"]["expected"]]
        return f"{describe(given)} is not allowed", suggest(str(given), choices)
    if kind in ("value_error", "assertion_error"):
        return str(error["ctx"]["error"]), None
    expected = _EXPECTED.get(type_name := kind.partition("_")[0])
    if expected and kind.endswith(("_type", "_parsing", "_from_float")):
        # What was given may be a credential, unless it is plainly a number or a truth value.
        shown = "text" if isinstance(given, str) and not _looks_typed(given) else describe(given)
        return f"expected {expected}, found {shown}", _fix_type(type_name, given)
    message = error["msg"].replace("Input should", "must").replace(" after validation", "")
    return message[0].lower() + message[1:] + (f", not {given}" if type(given) in (int, float) else ""), None


def _looks_typed(text: str) -> bool:
    return re.fullmatch(r"-?[0-9.]{1,20}|true|false", text, re.IGNORECASE) is not None


def _fix_type(type_name: str, given: object) -> str | None:
    if type_name == "string":
        return "put it in quotes" if isinstance(given, int | float) else None
    if type_name in _LISTS:
        return 'start each item with "- "'
    if type_name in _MAPPINGS:
        return 'write "key: value" pairs'
    return "remove the quotes" if isinstance(given, str) and _looks_typed(given) else None


def _fix_unknown_field(model: type[BaseModel], path: FieldPath) -> str | None:
    name = str(path[-1])
    parent = tuple(step for step in path[:-1] if isinstance(step, str))
    known = list(_field_paths(model, ()))
    siblings = [field[-1] for field in known if field[:-1] == parent]
    parents = [field[:-1] for field in known if field[-1] == name]
    if match := closest(name, siblings, cutoff=0.85 if parents else 0.7):
        return f'did you mean "{match}"?'
    if parents:
        other = max(parents, key=lambda other: (sum(a == b for a, b in zip(other, parent, strict=False)), -len(other)))
        return f"it belongs {'under ' + '.'.join(other) if other else 'at the top level'}: check the indentation"
    return f"the fields here are {', '.join(siblings)}" if siblings else "remove it"


def _field_paths(annotation: Any, within: tuple[type, ...]) -> Iterator[tuple[str, ...]]:
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        for argument in get_args(annotation):
            yield from _field_paths(argument, within)
    elif annotation not in within:
        for name, field in annotation.model_fields.items():
            key = field.alias or name
            yield (key,)
            yield from ((key, *rest) for rest in _field_paths(field.annotation, (*within, annotation)))
