"""Describes a node's devices without their names, so that nodes that are alike can share the answer of one search."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

from scheduler.plugins.devices.device import Counter, Device
from scheduler.plugins.devices.usage import Usage


def layout(devices: Sequence[Device], attributes: Iterable[str], usage: Usage) -> Hashable:
    """All that a search reads of these devices, besides which of them each request may take."""
    alike = tuple(_numbered(device.attribute(name) for device in devices) for name in attributes)
    if not any(device.counters or device.shareable for device in devices):
        return alike
    pools = [device.id[:2] if device.counters else None for device in devices]
    left = tuple(_amounts(usage.counters_left(pool)) for pool in dict.fromkeys(pools) if pool)
    draws = tuple(_amounts(device.counters) for device in devices)
    return alike, _numbered(pools), left, draws, tuple(_shares(devices, usage))


def _amounts(counters: Mapping[Counter, int]) -> Hashable:
    return tuple((counter.owner[-1], counter.name, amount) for counter, amount in counters.items())


def _numbered(values: Iterable[Hashable]) -> tuple[int, ...]:
    """Says only which values are equal, and which are missing."""
    numbers: dict[Hashable, int] = {None: 0}
    return tuple(numbers.setdefault(value, len(numbers)) for value in values)


def _shares(devices: Sequence[Device], usage: Usage) -> Iterator[Hashable]:
    for position, device in enumerate(devices):
        if device.shareable:
            left = tuple(usage.capacity_left(device).values())
            yield position, device.id.driver, tuple(device.capacity.items()), usage.is_used(device), left
