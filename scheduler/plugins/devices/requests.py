"""What a claim asks for, parsed once for all claims that have the same spec."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import msgspec

from scheduler.framework import Quantity, nanos
from scheduler.plugins.devices.kinds import MAX_DEVICES, Config, DeviceSelector, DeviceToleration, ResourceClaim, Strict

MAX_SUBREQUESTS = 8


class CannotAllocate(Exception):
    """No node and no eviction can give the pod its devices. The text is for the pod's message."""


class _Capacity(Strict, frozen=True):
    requests: dict[str, Quantity] = {}


class _Exactly(Strict, frozen=True):
    name: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: Literal["ExactCount", "All", ""] = ""
    count: int = 0
    admin_access: bool | None = None
    tolerations: tuple[DeviceToleration, ...] = ()
    capacity: _Capacity = _Capacity()


class _Request(Strict, frozen=True):
    name: str = ""
    exactly: _Exactly | None = None
    first_available: tuple[_Exactly, ...] = ()


class _Constraint(Strict, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str | None = None
    distinct_attribute: str | None = None


class _Devices(Strict, frozen=True):
    requests: tuple[_Request, ...] | None = None
    constraints: tuple[_Constraint, ...] = ()
    config: tuple[Config, ...] = ()


class Criteria(NamedTuple):
    """Which devices a request may take."""

    device_class: str
    selectors: tuple[str, ...]
    tolerations: tuple[DeviceToleration, ...]
    capacity: tuple[tuple[str, int], ...]
    """In billionths."""


class Option(NamedTuple):
    """A request's `exactly`, or one entry of its `firstAvailable`."""

    name: str
    """As in a result: `request` or `request/subrequest`."""
    criteria: Criteria
    count_wanted: int
    """0 for all devices that match."""
    admin: bool

    def is_named_in(self, names: tuple[str, ...]) -> bool:
        """An empty list names every request, and a request's name covers its subrequests."""
        return not names or self.name in names or self.name.partition("/")[0] in names


class Request(NamedTuple):
    name: str
    options: tuple[Option, ...]
    """In order of preference."""
    prioritized: bool


class Constraint(NamedTuple):
    attribute: str
    distinct: bool
    requests: tuple[str, ...]

    def __str__(self) -> str:
        return f"{'distinct' if self.distinct else 'match'}Attribute {self.attribute}"


@dataclass(frozen=True, slots=True, eq=False)
class ClaimSpec:
    requests: tuple[Request, ...]
    constraints: tuple[Constraint, ...]
    config: tuple[Config, ...]


def spec_of(claim: ResourceClaim) -> ClaimSpec:
    """Raises CannotAllocate."""
    try:
        return _parse(bytes(claim.spec.devices))
    except ValueError as error:
        raise CannotAllocate(f"claim {claim.key}: {error}") from None


@lru_cache(maxsize=256)
def _parse(raw: bytes) -> ClaimSpec:
    try:
        devices = msgspec.json.decode(raw, type=_Devices)
    except ValueError as error:
        raise ValueError(f"Berth cannot honour its spec: {str(error).replace('`$', '`spec.devices')}") from None
    requests = tuple(map(_request, devices.requests or ()))
    least = sum(min(option.count_wanted or 1 for option in request.options) for request in requests)
    if least > MAX_DEVICES:
        raise ValueError(f"number of requested devices {least} exceeds the claim limit of {MAX_DEVICES}")
    return ClaimSpec(requests, tuple(map(_constraint, devices.constraints)), devices.config)


def _request(request: _Request) -> Request:
    if bool(request.exactly) == bool(request.first_available) or len(request.first_available) > MAX_SUBREQUESTS:
        raise ValueError(f"request {request.name} needs either exactly or up to {MAX_SUBREQUESTS} of firstAvailable")
    if request.exactly:
        return Request(request.name, (_option(request.name, request.exactly),), prioritized=False)
    options = tuple(_option(f"{request.name}/{each.name}", each) for each in request.first_available)
    return Request(request.name, options, prioritized=True)


def _option(name: str, asked: _Exactly) -> Option:
    if asked.count < 0:
        raise ValueError(f"request {name} has a negative count")
    criteria = Criteria(
        asked.device_class_name,
        tuple(each.cel.expression for each in asked.selectors),
        asked.tolerations,
        tuple((key, nanos(amount)) for key, amount in asked.capacity.requests.items()),
    )
    return Option(name, criteria, 0 if asked.allocation_mode == "All" else asked.count or 1, bool(asked.admin_access))


def _constraint(constraint: _Constraint) -> Constraint:
    match, distinct = constraint.match_attribute, constraint.distinct_attribute
    if bool(match) == bool(distinct):
        raise ValueError("a constraint needs either matchAttribute or distinctAttribute")
    return Constraint(match or distinct or "", bool(distinct), constraint.requests)
