"""Kubernetes' CEL functions for quantities, versions and lists, as plain Python.

The CEL library takes no Python objects, so a quantity or a version is `bytes`, which no attribute can be. Each value
has one spelling, so `==` and `in` compare by value. The library cuts bytes at a NUL, so that spelling is ASCII.
"""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from scheduler.framework import nanos

_ONE = nanos(1)
_NUMBER = r"(0|[1-9][0-9]*)"
_PART = r"(?:0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_SEMVER = re.compile(rf"({_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_PART}(?:\.{_PART})*))?)(?:\+[0-9A-Za-z.-]+)?")
_LOOSE = re.compile(r"v?([0-9]+)(?:\.([0-9]+)(?:\.([0-9]+)([-+].*)?)?)?")


def quantity(text: str | float) -> bytes:
    return b"Q%d" % nanos(text)


def semver(text: str, normalize: bool = False) -> bytes:
    if normalize and (loose := _LOOSE.fullmatch(text)):
        text = ".".join(str(int(each or 0)) for each in loose.groups()[:3]) + (loose[4] or "")
    if not (found := _SEMVER.fullmatch(text)):
        raise ValueError(f"{text!r} is not a semantic version")
    return b"V" + found[1].encode()


def _amount(value: bytes | int) -> int:
    if isinstance(value, int):
        return value * _ONE
    if value[:1] != b"Q":
        raise ValueError("no such overload: expected a quantity")
    return int(value[1:])


def _version(value: bytes) -> tuple[Any, ...]:
    """A sort key in the order of SemVer 2.0."""
    if value[:1] != b"V" or not (found := _SEMVER.fullmatch(value[1:].decode())):
        raise ValueError("no such overload: expected a version")
    parts = found[5].split(".") if found[5] else []
    prerelease = [(0, int(each)) if each.isdigit() else (1, each) for each in parts]
    return int(found[2]), int(found[3]), int(found[4]), not parts, prerelease


def _compare(left: bytes, right: bytes) -> int:
    key: Callable[[bytes], Any] = _amount if left[:1] == b"Q" else _version
    return int(key(left) > key(right)) - int(key(left) < key(right))


def _is_integer(value: bytes) -> bool:
    whole, rest = divmod(_amount(value), _ONE)
    return not rest and -(2**63) <= whole < 2**63


def _as_integer(value: bytes) -> int:
    if not _is_integer(value):
        raise ValueError("cannot convert value to integer")
    return _amount(value) // _ONE


def _succeeds(parse: Callable[..., bytes]) -> Callable[..., bool]:
    def check(*arguments: Any) -> bool:
        try:
            parse(*arguments)
        except ValueError:
            return False
        return True

    return check


Overloads = list[tuple[str, str, Callable[..., Any]]]
"""Of one function: the types of its parameters, the type of its result, and what computes it."""

FUNCTIONS: dict[str, Overloads] = {
    "quantity": [("STRING", "BYTES", quantity)],
    "isQuantity": [("STRING", "BOOL", _succeeds(quantity))],
    "sign": [("BYTES", "INT", lambda value: _compare(value, quantity(0)))],
    "semver": [(types, "BYTES", semver) for types in ("STRING", "STRING BOOL")],
    "isSemver": [(types, "BOOL", _succeeds(semver)) for types in ("STRING", "STRING BOOL")],
}

METHODS: dict[str, Overloads] = {
    "compareTo": [("BYTES BYTES", "INT", _compare)],
    "isGreaterThan": [("BYTES BYTES", "BOOL", lambda left, right: _compare(left, right) > 0)],
    "isLessThan": [("BYTES BYTES", "BOOL", lambda left, right: _compare(left, right) < 0)],
    "add": [(f"BYTES {each}", "BYTES", lambda a, b: b"Q%d" % (_amount(a) + _amount(b))) for each in ("BYTES", "INT")],
    "sub": [(f"BYTES {each}", "BYTES", lambda a, b: b"Q%d" % (_amount(a) - _amount(b))) for each in ("BYTES", "INT")],
    "isInteger": [("BYTES", "BOOL", _is_integer)],
    "asInteger": [("BYTES", "INT", _as_integer)],
    "asApproximateFloat": [("BYTES", "DOUBLE", lambda value: _amount(value) / _ONE)],
    "major": [("BYTES", "INT", lambda value: _version(value)[0])],
    "minor": [("BYTES", "INT", lambda value: _version(value)[1])],
    "patch": [("BYTES", "INT", lambda value: _version(value)[2])],
    "isSorted": [("LIST", "BOOL", lambda items: all(a <= b for a, b in pairwise(items)))],
    "sum": [("LIST", "DYN", sum)],
    "min": [("LIST", "DYN", min)],
    "max": [("LIST", "DYN", max)],
}
