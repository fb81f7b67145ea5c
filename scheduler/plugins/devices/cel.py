"""Compiles and evaluates device selectors with `cel-expr-python`, which is imported when the first one is met."""

import json
import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from scheduler.plugins.devices.cel_functions import FUNCTIONS, METHODS, Overloads, quantity, semver
from scheduler.plugins.devices.device import Attribute, Device

_EXTENSIONS = ("bindings", "optional", "strings", "sets", "lists", "two-var-comprehensions", "regex")
_ORDERINGS = {"_<_": "less", "_<=_": "less_equals", "_>_": "greater", "_>=_": "greater_equals"}
_MAX_LENGTH = 10 * 1024
_MAX_MESSAGE = 200
_MISSING_KEY = re.compile(r'Key not found in map : "(.*)"')
_MAX_UNKNOWN_DOMAINS = 8
_NO_LIBRARY = "CEL selectors need the package cel-expr-python, which is not installed for this Python"


class SelectorError(Exception):
    """A selector does not compile, or fails on a device."""


@cache
def _environment() -> Any:
    from cel_expr_python import cel  # type: ignore[import-untyped]

    def declare(name: str, overloads: Overloads, *, is_member: bool) -> Any:
        made = [
            cel.Overload(
                f"{name}_{parameters.replace(' ', '_')}",
                # Kubernetes orders an int and a double. The library's checker allows that only if one of them is dyn.
                getattr(cel.Type, "DYN" if result in ("INT", "DOUBLE") else result),
                [getattr(cel.Type, each) for each in parameters.split()],
                is_member=is_member,
                impl=compute,
            )
            for parameters, result, compute in overloads
        ]
        return cel.FunctionDecl(name, made)

    methods: dict[str, Overloads] = {
        **METHODS,
        "find": [("STRING STRING", "STRING", lambda text, pattern: next(iter(_find_all(text, pattern)), ""))],
        "findAll": [(types, "LIST", _find_all) for types in ("STRING STRING", "STRING STRING INT")],
    }
    # Quantities and versions are bytes here, and `<` would order them as text. In Kubernetes it does not compile.
    unordered = [{"name": name, "overloads": [{"id": f"{word}_bytes"}]} for name, word in _ORDERINGS.items()]
    config = {"extensions": [{"name": each} for each in _EXTENSIONS], "stdlib": {"exclude_functions": unordered}}
    return cel.NewEnv(
        config=cel.NewEnvConfigFromYaml(json.dumps(config)),
        variables={"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
        functions=[
            *(declare(name, each, is_member=False) for name, each in FUNCTIONS.items()),
            *(declare(name, each, is_member=True) for name, each in methods.items()),
        ],
    )


def _find_all(text: str, pattern: str, limit: int = -1) -> list[str]:
    """Has the library mark the matches: its RE2 runs in linear time, and Python's `re` does not."""
    mark = _compile(r"regex.replace(device.text, device.pattern, '\x01\\0\x01')")
    found = str(_run(mark, {"text": text, "pattern": pattern})).split("\x01")[1::2]
    return found if limit < 0 else found[:limit]


@lru_cache(maxsize=256)
def _compile(expression: str) -> Any:
    return _environment().compile(expression)


def _run(program: Any, device: dict[str, Any]) -> object:
    result = program.eval(data={"device": device})
    if result.type().name() == "ERROR":
        raise RuntimeError(result.value())
    return result.value()


def compile_selector(expression: str) -> Callable[[Device], bool]:
    """Both this and the function that it returns raise SelectorError."""
    if len(expression) > _MAX_LENGTH:
        raise SelectorError(f"CEL compile error: the expression is longer than {_MAX_LENGTH} characters")
    try:
        program = _compile(expression)
    except ImportError:
        raise SelectorError(_NO_LIBRARY) from None
    except RuntimeError as error:
        raise SelectorError(f"CEL compile error: {_plain(error)}") from None
    return lambda device: _matches(program, device)


def _matches(program: Any, device: Device) -> bool:
    variable = _variable(device)
    for _ in range(_MAX_UNKNOWN_DOMAINS):
        try:
            result = _run(program, variable)
        except RuntimeError as error:
            problem = _plain(error)
            if not (missing := _MISSING_KEY.search(problem)):
                break
            # Kubernetes gives an unknown domain as an empty map. The library has no defaults, so add it and repeat.
            key, problem = missing[1], f"no such key: {missing[1]}"
            if key in variable["attributes"] and key in variable["capacity"]:
                break
            variable["attributes"].setdefault(key, {})
            variable["capacity"].setdefault(key, {})
        else:
            if isinstance(result, bool):
                return result
            problem = "the result is not a bool"
            break
    raise SelectorError(f"CEL runtime error: {problem}")


def _variable(device: Device) -> dict[str, Any]:
    attributes: dict[str, dict[str, object]] = {}
    capacity: dict[str, dict[str, object]] = {}
    for key, attribute in device.attributes().items():
        domain, _, name = key.partition("/")
        attributes.setdefault(domain, {})[name] = _value(attribute)
    for key, amount in device.capacity.items():
        domain, _, name = device.qualified(key).partition("/")
        capacity.setdefault(domain, {})[name] = quantity(amount.value)
    return {
        "driver": device.id.driver,
        "attributes": attributes,
        "capacity": capacity,
        "allowMultipleAllocations": device.shareable,
    }


def _value(attribute: Attribute) -> object:
    if attribute.version is not None:
        try:
            return semver(attribute.version)
        except ValueError as error:
            raise SelectorError(f"CEL runtime error: {error}") from None
    if attribute.string is not None:
        return attribute.string
    return attribute.flag if attribute.number is None else attribute.number


def _plain(error: Exception) -> str:
    """The first line, without the library's status codes."""
    line = str(error).partition("\n")[0]
    return re.sub(r"^(?:[A-Z_]+: )+(?:<input>:)?| \[[A-Z_]+\]$", "", line)[:_MAX_MESSAGE]
