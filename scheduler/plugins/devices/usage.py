"""Which devices are in use, as one attempt sees it."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain

from scheduler.framework import Mask, nanos
from scheduler.plugins.devices.device import Counter, Device
from scheduler.plugins.devices.inventory import Inventory, PoolKey
from scheduler.plugins.devices.kinds import ClaimKey, DeviceId, Result

Holders = Mapping[DeviceId, Mapping[ClaimKey, list[Result]]]


class Usage:
    """Starts as what the claims hold. Ignoring a claim or adding results changes only this object."""

    def __init__(self, inventory: Inventory, holders: Holders, taken: Mask) -> None:
        self._inventory = inventory
        self._holders = holders
        self._ignored: set[ClaimKey] = set()
        self._added: dict[DeviceId, list[tuple[ClaimKey, Result]]] = {}
        self._counters: dict[PoolKey, dict[Counter, int]] = {}
        self.taken = taken
        """By slot: the devices that can take no further request."""
        self.changed: set[int] = set()
        """The slots for which it differs from what the claims hold."""
        self.promised: set[int] = set()
        """The slots that nominees will take, free or not."""

    def copy(self) -> "Usage":
        other = Usage(self._inventory, self._holders, self.taken.copy())
        other._ignored, other.changed = set(self._ignored), set(self.changed)
        other._added = {device: list(results) for device, results in self._added.items()}
        return other

    def ignore(self, claim: ClaimKey, results: Iterable[Result]) -> None:
        self._ignored.add(claim)
        self._update([each.id for each in results])

    def add(self, claim: ClaimKey, results: Collection[Result]) -> None:
        for result in results:
            if not result.admin_access:
                self._added.setdefault(result.id, []).append((claim, result))
        self._update([each.id for each in results])

    def promise(self, claim: ClaimKey, results: Collection[Result]) -> None:
        self.add(claim, results)
        self.promised.update(self._inventory.slot_of[each.id] for each in results if not each.admin_access)

    def _update(self, devices: list[DeviceId]) -> None:
        self._counters.clear()
        for slot in (self._inventory.slot_of[each] for each in devices if each in self._inventory.slot_of):
            if not self.changed:
                self.taken = self.taken.copy()
            self.changed.add(slot)
            device = self._inventory.devices[slot]
            self.taken[slot] = is_taken(device, (result for _, result in self.on(device.id)))

    def on(self, device: DeviceId) -> Iterator[tuple[ClaimKey, Result]]:
        holders = self._holders.get(device, {}).items()
        held = ((claim, each) for claim, results in holders if claim not in self._ignored for each in results)
        return chain(held, self._added.get(device, ()))

    def is_used(self, device: Device) -> bool:
        return any(self.on(device.id))

    def counters_left(self, key: PoolKey) -> Mapping[Counter, int]:
        if key not in self._counters:
            pool = self._inventory.pools[key]
            left = self._counters[key] = dict(pool.counters)
            for device in filter(self.is_used, pool.devices):
                for counter, amount in device.counters.items():
                    left[counter] -= amount
        return self._counters[key]

    def capacity_left(self, device: Device) -> dict[Counter, int]:
        left = {Counter(device.id, name): nanos(capacity.value) for name, capacity in device.capacity.items()}
        for _, result in self.on(device.id):
            for name, amount in result.consumed_capacity.items():
                if (counter := Counter(device.id, name)) in left:
                    left[counter] -= nanos(amount)
        return left

    def clash(self, claim: ClaimKey, results: Collection[Result]) -> str:
        """Why a claim cannot have these results beside what the other claims hold, or an empty string."""
        joint, inventory = self.copy(), self._inventory
        joint.ignore(claim, ())
        joint.add(claim, results)
        for result in results:
            if result.admin_access:
                continue
            others = [(key, each) for key, each in joint.on(result.id) if key != claim]
            if others and not all(each.share_id for each in (result, *(each for _, each in others))):
                return f"device {result.id} is allocated to claim {others[0][0]}"
            if (slot := inventory.slot_of.get(result.id)) is not None:
                device = inventory.devices[slot]
                counters = joint.counters_left(result.id[:2]) if device.counters else {}
                left = [*(counters[each] for each in device.counters), *joint.capacity_left(device).values()]
                if min(left, default=0) < 0:
                    return f"other claims have taken the counters or the capacity that device {result.id} needs"
        return ""


def is_taken(device: Device, results: Iterable[Result]) -> bool:
    return any(not (device.shareable and each.share_id) for each in results)
