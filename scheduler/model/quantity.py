"""Kubernetes quantities as exact integers."""

import re
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache

Quantity = str | int | float

NANO = 10**9
_FORMAT = re.compile(r"([+-]?)([0-9]*)(?:\.([0-9]*))?(?:([KMGTPE]i|[numkMGTPE])|[eE]([+-]?[0-9]+))?")
_DECIMAL = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
# Far above any real amount, and low enough that sums stay cheap and convert to floats.
_MAX_DIGITS = 100


@lru_cache(maxsize=4096)
def nanos(quantity: Quantity) -> int:
    """The quantity in billionths, rounded away from zero as the API server does."""
    found = _FORMAT.fullmatch(str(quantity))
    if not found or not (found[2] or found[3]):
        raise ValueError(f"{quantity!r} is not a quantity, such as 500m, 2 or 1.5Gi")
    sign, whole, fraction, suffix, exponent = (part or "" for part in found.groups())
    if len(found[0]) > _MAX_DIGITS or abs(int(exponent or 0)) > _MAX_DIGITS:
        raise ValueError(f"the quantity {found[0][:40]!r} is out of range")
    digits = int(whole + fraction) << _BINARY.get(suffix, 0)
    power = 9 + _DECIMAL.get(suffix, int(exponent or 0)) - len(fraction)
    value: int = digits * 10**power if power >= 0 else -(-digits // 10**-power)
    return -value if sign == "-" else value


def in_units(resource: str, amount: int) -> int:
    """Billionths in the scheduler's unit, rounded up: millicores for cpu, whole units for the rest."""
    return -(-amount // (NANO // 1000 if resource == "cpu" else NANO))


def parse_amount(resource: str, quantity: Quantity) -> int:
    """A quantity such as `500m` or `2Gi` in the scheduler's unit. Raises ValueError if it is no quantity."""
    return in_units(resource, nanos(quantity))


def parse_amounts(quantities: Mapping[str, Quantity]) -> dict[str, int]:
    return {resource: parse_amount(resource, quantity) for resource, quantity in quantities.items()}


def format_amount(resource: str, amount: int) -> str:
    """An amount in the scheduler's unit, as a person would write it in a manifest."""
    if resource == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and _is_bytes(resource):
        for suffix, bits in reversed(_BINARY.items()):
            if amount % (1 << bits) == 0:
                return f"{amount >> bits}{suffix}"
    return str(amount)


def format_amounts(resource: str, *amounts: int) -> list[str]:
    """Amounts that stand in one line, all in one unit. Bytes are rounded to two decimals, but never to zero."""
    suffix, unit, decimals = "", 1, 0
    if resource == "cpu":
        unit, decimals = 1000, 3
    elif _is_bytes(resource) and any(amounts):
        limit = min(max(amounts), 100 * min(filter(None, amounts)))
        suffix = next((each for each, bits in reversed(_BINARY.items()) if 1 << bits <= limit), "")
        unit, decimals = 1 << _BINARY.get(suffix, 0), 2
    numbers = (f"{Decimal(amount) / unit:.{decimals}f}" for amount in amounts)
    return [(number.rstrip("0").rstrip(".") if decimals else number) + suffix for number in numbers]


def _is_bytes(resource: str) -> bool:
    return resource in ("memory", "storage", "ephemeral-storage") or resource.startswith("hugepages-")
