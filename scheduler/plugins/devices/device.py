"""One device of a ResourceSlice: its attributes, its capacity, and what it takes from its pool's counters."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from scheduler.framework import Fields, NodeSelectorFields, Quantity, Taint, nanos
from scheduler.plugins.devices.kinds import Amount, DeviceId, Reach, ResourceSlice, Strict


class Attribute(Strict, frozen=True):
    number: int | None = msgspec.field(default=None, name="int")
    flag: bool | None = msgspec.field(default=None, name="bool")
    string: str | None = None
    version: str | None = None


class _Range(Strict, frozen=True):
    min: Quantity = 0
    max: Quantity | None = None
    step: Quantity | None = None


class _Policy(Strict, frozen=True):
    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: _Range | None = None


class Capacity(Amount, frozen=True):
    request_policy: _Policy = _Policy()

    def consumed(self, asked: int | None) -> int | None:
        """How much a share takes, in billionths. None if the policy has no amount that is large enough."""
        policy = self.request_policy
        if asked is None:
            return nanos(self.value if policy.default is None else policy.default)
        if policy.valid_values:
            return min((each for each in map(nanos, policy.valid_values) if each >= asked), default=None)
        if valid := policy.valid_range:
            low, step = nanos(valid.min), nanos(valid.step or 0) or 1
            asked = low + max(0, -(-(asked - low) // step)) * step
            return None if valid.max is not None and asked > nanos(valid.max) else asked
        return asked


class _Consumption(Fields, frozen=True):
    counter_set: str = ""
    counters: dict[str, Amount] = {}


class _StrictConsumption(_Consumption, frozen=True, forbid_unknown_fields=True):
    pass


class _Outline(Reach, frozen=True):
    """What is read even of a device that Berth cannot allocate, since another scheduler may."""

    name: str = ""
    consumes_counters: tuple[_Consumption, ...] = ()


class _Fields(_Outline, frozen=True, forbid_unknown_fields=True):
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, Capacity] = {}
    consumes_counters: tuple[_StrictConsumption, ...] = ()
    taints: tuple[Taint, ...] = ()
    binds_to_node: bool | None = None
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    allow_multiple_allocations: bool | None = None


_decode = msgspec.json.Decoder(_Fields).decode


class Counter(NamedTuple):
    """An amount that devices draw on: a counter of a pool's set, or a capacity of a device that can be shared."""

    owner: tuple[str, str, str]
    """The driver, the pool, and the name of the set or the device."""
    name: str


class Device:
    """If it has a `problem`, Berth cannot honour all that it says, and never allocates it."""

    __slots__ = ("_raw", "_values", "capacity", "counters", "fields", "id", "node_name", "problem", "selector")

    def __init__(self, source: ResourceSlice, raw: msgspec.Raw) -> None:
        """Raises ValueError if not even its name and counters can be read."""
        spec, self._raw, self.problem = source.spec, raw, ""
        self._values: dict[str, Attribute | None] = {}
        self.counters: dict[Counter, int] = {}
        try:
            fields = _decode(raw)
            for capacity in fields.capacity.values():
                capacity.consumed(nanos(capacity.value))
                capacity.consumed(None)
        except ValueError as error:
            outline = msgspec.json.decode(raw, type=_Outline)
            fields, self.problem = _Fields(**msgspec.structs.asdict(outline)), str(error)
        if spec.skip_node_operations:
            self.problem = "its slice has `skipNodeOperations`"
        for each in fields.consumes_counters:
            owner = spec.driver, spec.pool.name, each.counter_set
            self.counters.update({Counter(owner, name): nanos(a.value) for name, a in each.counters.items()})
        self.id = DeviceId(spec.driver, spec.pool.name, fields.name)
        self.capacity = fields.capacity
        self.fields = msgspec.structs.replace(fields, attributes=_NO_ATTRIBUTES)
        reach: Reach = fields if spec.per_device_node_selection else spec
        self.node_name = reach.node_name or ""
        self.selector = None if reach.all_nodes or self.node_name else reach.node_selector or NodeSelectorFields()
        """None if the device is on one node, or reaches all."""

    def is_same(self, other: "Device") -> bool:
        mine, theirs = ((each._raw, each.node_name, each.selector, each.problem) for each in (self, other))
        return mine == theirs

    @property
    def shareable(self) -> bool:
        return bool(self.fields.allow_multiple_allocations)

    def qualified(self, name: str) -> str:
        return name if "/" in name else f"{self.id.driver}/{name}"

    def attributes(self) -> Mapping[str, Attribute]:
        """By `domain/name`."""
        return (
            {} if self.problem else {self.qualified(key): each for key, each in _decode(self._raw).attributes.items()}
        )

    def attribute(self, name: str) -> Attribute | None:
        if name not in self._values:
            self._values[name] = self.attributes().get(name)
        return self._values[name]

    def share(self, asked: tuple[tuple[str, int], ...]) -> dict[str, int] | None:
        """What a request takes of each capacity, if the device can be shared. None if the device is too small."""
        wanted, taken = {self.qualified(name): amount for name, amount in asked}, {}
        for name, capacity in self.capacity.items():
            amount = wanted.pop(self.qualified(name), None)
            amount = capacity.consumed(amount) if self.shareable else amount or 0
            if amount is None or amount > nanos(capacity.value):
                return None
            taken[name] = amount
        if wanted:
            return None
        return taken if self.shareable else {}


_NO_ATTRIBUTES: dict[str, Attribute] = {}
