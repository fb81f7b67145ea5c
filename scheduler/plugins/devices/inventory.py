"""Every device of the valid, complete pools, each in a slot that indexes arrays over all devices."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from scheduler.framework import Cluster, Indexes, Mask, MultiMap, NodeSelector, Numbers, Rows, nanos
from scheduler.plugins.devices.device import Counter, Device
from scheduler.plugins.devices.kinds import DeviceId, ResourceSlice

PoolKey = tuple[str, str]


@dataclass(slots=True)
class Pool:
    """The slices of a driver's pool that have its highest generation."""

    key: PoolKey
    slices: list[ResourceSlice]
    devices: list[Device] = field(default_factory=list)
    counters: dict[Counter, int] = field(default_factory=dict)
    invalid: str = ""
    complete: bool = True

    @classmethod
    def read(cls, key: PoolKey, slices: Iterable[ResourceSlice]) -> "Pool":
        newest = max(each.spec.pool.generation for each in slices)
        pool = cls(key, sorted((each for each in slices if each.spec.pool.generation == newest), key=lambda s: s.name))
        pool.complete = all(each.spec.pool.resource_slice_count == len(pool.slices) for each in pool.slices)
        try:
            pool.devices = [Device(each, raw) for each in pool.slices for raw in each.spec.devices or ()]
            if pool.complete:
                pool._check()
        except ValueError as error:
            pool.invalid = str(error)
        return pool

    def _check(self) -> None:
        sets = [each for source in self.slices for each in source.spec.shared_counters]
        _unique("device name", (device.id.name for device in self.devices))
        _unique("counter set", (each.name for each in sets))
        for each in sets:
            owner = (*self.key, each.name)
            self.counters.update({Counter(owner, name): nanos(amount.value) for name, amount in each.counters.items()})
        for device in self.devices:
            if unknown := device.counters.keys() - self.counters.keys():
                raise ValueError(f"device {device.id.name} consumes the unknown counter {min(unknown).name}")

    @property
    def problem(self) -> str:
        if self.invalid:
            return f"pool {'/'.join(self.key)} is invalid: {self.invalid}"
        return "" if self.complete else f"resource pool {'/'.join(self.key)} is currently being updated"

    def nodes(self, cluster: Cluster) -> Mask:
        """The nodes that any of its slices or devices reaches."""
        specs = [each.spec for each in self.slices]
        found = cluster.named({each.node_name or "" for each in specs} | {each.node_name for each in self.devices})
        selectors = {each.node_selector for each in specs if each.all_nodes or each.node_selector}
        for selector in selectors | {each.selector for each in self.devices if not each.node_name}:
            found = found | (cluster.matching(selector.canonical()) if selector else cluster.nodes)
        return found


def _unique(what: str, names: Iterable[str]) -> None:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise ValueError(f"duplicate {what} {name}")
        seen.add(name)


class Inventory:
    """A device is local if it names one node. The others are networked, and reach a group of nodes."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._slots = Rows()
        self._slices: dict[PoolKey, dict[str, ResourceSlice]] = {}
        self._arrivals = 0
        self._order: dict[int, tuple[bool, PoolKey, int]] = {}
        self.pools: dict[PoolKey, Pool] = {}
        self.bad_pools: dict[PoolKey, Pool] = {}
        self.devices: dict[int, Device] = {}
        self.slot_of: dict[DeviceId, int] = {}
        self.local: MultiMap[str, int] = MultiMap()
        """Slots by node name."""
        self.networked: MultiMap[NodeSelector | None, int] = MultiMap()
        """Slots by the selector of the nodes that they reach, which is None for all nodes."""
        self.serial: Numbers = np.zeros(0, dtype=np.int64)
        """By slot, a number that changes with the device. It is 0 for an empty slot."""
        self.row: Indexes = np.zeros(0, dtype=np.intp)
        """By slot, the row of a local device's node, or -1."""
        self.shareable: Mask = np.zeros(0, dtype=np.bool_)
        self.partitioned: Mask = np.zeros(0, dtype=np.bool_)
        """The devices that consume counters."""
        self.widespread: Mask = np.zeros(0, dtype=np.bool_)
        """The devices whose use bears on several nodes: networked ones, and those of a pool that shares counters."""

    def slice_changed(self, old: ResourceSlice | None, new: ResourceSlice | None) -> Iterator[Pool]:
        """Yields each pool that this changes, as it was and as it is."""
        keys = {each: (source.spec.driver, source.spec.pool.name) for each, source in enumerate((old, new)) if source}
        if old:
            del self._slices[keys[0]][old.name]
        if new:
            self._slices.setdefault(keys[1], {})[new.name] = new
        for key in dict.fromkeys(keys.values()):
            before = self.pools.pop(key, None)
            self.bad_pools.pop(key, None)
            after = Pool.read(key, self._slices[key].values()) if self._slices[key] else None
            self._replace(before, after)
            if after is None:
                del self._slices[key]
            else:
                self.pools[key] = after
                if after.problem:
                    self.bad_pools[key] = after
            yield from filter(None, (before, after))

    def _replace(self, before: Pool | None, after: Pool | None) -> None:
        usable = {device.id: device for device in after.devices} if after and not after.problem else {}
        for device in before.devices if before and not before.problem else ():
            if device.id not in usable or not usable[device.id].is_same(device):
                self._remove(self.slot_of.pop(device.id))
        waits = any(device.fields.binding_conditions for device in usable.values())
        spans_nodes = len({device.node_name for device in usable.values()}) > 1
        for position, device in enumerate(usable.values()):
            if device.id not in self.slot_of:
                self._add(device)
            slot = self.slot_of[device.id]
            self.devices[slot], self._order[slot] = device, (waits, device.id[:2], position)
            self.widespread[slot] = not device.node_name or (spans_nodes and bool(device.counters))

    def _add(self, device: Device) -> None:
        slot = self.slot_of[device.id] = self._slots.take()
        if more := self._slots.size - len(self.serial):
            self.serial, self.shareable, self.partitioned, self.widespread = (
                np.pad(each, (0, more)) for each in (self.serial, self.shareable, self.partitioned, self.widespread)
            )
            self.row = np.pad(self.row, (0, more), constant_values=-1)
        self._arrivals += 1
        self.serial[slot] = self._arrivals
        self.shareable[slot], self.partitioned[slot] = device.shareable, bool(device.counters)
        if not device.node_name:
            self.networked.add(device.selector.canonical() if device.selector else None, slot)
        else:
            self.local.add(device.node_name, slot)
            if self._cluster.find_node(device.node_name):
                self.row[slot] = self._cluster.row(device.node_name)

    def _remove(self, slot: int) -> None:
        device = self.devices.pop(slot)
        self.local.discard(device.node_name, slot)
        self.networked.discard(device.selector.canonical() if device.selector else None, slot)
        self.serial[slot], self.row[slot] = 0, -1
        del self._order[slot]
        self._slots.give_back(slot)

    def node_moved(self, name: str, row: int) -> None:
        self.row[list(self.local[name])] = row

    def reach(self, group: NodeSelector | None) -> Mask:
        return self._cluster.nodes if group is None else self._cluster.matching(group)

    def any_beyond_a_node(self, devices: Mask) -> bool:
        return bool((devices & self.widespread).any())

    def per_node(self, devices: Mask) -> Numbers:
        """How many of the devices each node can use."""
        counts = np.bincount(self.row[devices] + 1, minlength=len(self._cluster.nodes) + 1)[1:]
        for group in self.networked.keys():  # noqa: SIM118 - not a dict
            if number := np.count_nonzero(devices[list(self.networked[group])]):
                counts += self.reach(group) * number
        return counts

    def on_any(self, nodes: Mask) -> Mask:
        """The devices that one of the nodes can use."""
        found: Mask = np.append(nodes, False)[self.row]
        for group in self.networked.keys():  # noqa: SIM118 - not a dict
            found[list(self.networked[group])] = (self.reach(group) & nodes).any()
        return found

    def slots_on(self, row: int) -> Indexes:
        """The devices that a node can use, in the order to try them: pools with binding conditions come last."""
        slots = list(self.local[self._cluster.node(row).name])
        for group in self.networked.keys():  # noqa: SIM118 - not a dict
            if self.reach(group)[row]:
                slots += self.networked[group]
        return np.array(sorted(slots, key=self._order.__getitem__), dtype=np.intp)

    def bad_pools_on(self, row: int) -> list[Pool]:
        return [pool for pool in self.bad_pools.values() if pool.nodes(self._cluster)[row]]

    def near_bad_pool(self, *, invalid_only: bool = False) -> Mask:
        found = np.zeros_like(self._cluster.nodes)
        for pool in self.bad_pools.values():
            if pool.invalid or not invalid_only:
                found |= pool.nodes(self._cluster)
        return found
