"""Which devices meet a request's criteria. A selector is evaluated once for a device, whatever the number of pods."""

import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np

from scheduler.framework import Cluster, Mask, Numbers, Taint
from scheduler.plugins.devices.cel import SelectorError, compile_selector
from scheduler.plugins.devices.device import Device
from scheduler.plugins.devices.inventory import Inventory
from scheduler.plugins.devices.kinds import DeviceClass, DeviceTaintRule
from scheduler.plugins.devices.requests import CannotAllocate, Criteria

V = TypeVar("V")

# An everyday selector takes a tenth of this for a device. All selectors share the allowance for going beyond it.
_SECONDS_PER_DEVICE = 0.0005
_EXTRA_SECONDS = 0.25
_PAUSE_SECONDS = 5.0
_TOO_COSTLY = "it is so costly that Berth has not evaluated it for this device yet"


class Recent(Generic[V]):
    """Remembers the values that were used last."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._values: OrderedDict[Hashable, V] = OrderedDict()

    def get(self, key: Hashable, make: Callable[[], V]) -> V:
        if key not in self._values:
            self._values[key] = make()
            if len(self._values) > self._limit:
                self._values.popitem(last=False)
        self._values.move_to_end(key)
        return self._values[key]

    def clear(self) -> None:
        self._values.clear()


class _Verdicts:
    """One expression's answers, by slot."""

    def __init__(self, expression: str) -> None:
        self.evaluate = compile_selector(expression)
        self.serial: Numbers = np.zeros(0, dtype=np.int64)
        """The device that each answer is for."""
        self.passed: Mask = np.zeros(0, dtype=np.bool_)
        self.failed: Mask = np.zeros(0, dtype=np.bool_)
        self.errors: dict[int, str] = {}


@dataclass(slots=True)
class Matches:
    """Masks over the inventory's slots."""

    selected: Mask
    """The devices that pass all selectors."""
    usable: Mask
    """Those of them that are large enough, and whose taints are tolerated."""
    undecided: Mask
    """The devices on which a selector failed, or that Berth cannot read. They are never allocated."""
    postponed: Mask
    """Those of them for which a costly selector has not been evaluated yet."""
    errors: list[tuple[Mask, Callable[[int], str]]] = field(default_factory=list)

    def error(self, slot: int) -> str:
        return next(describe(slot) for devices, describe in self.errors if devices[slot])


class Matcher:
    def __init__(self, cluster: Cluster, inventory: Inventory) -> None:
        self._cluster = cluster
        self._inventory = inventory
        self._verdicts: Recent[_Verdicts] = Recent(256)
        self._matches: Recent[Matches] = Recent(256)
        self._tainted: dict[int, list[Taint]] | None = None
        self._unreadable: Mask | None = None
        self._extra_seconds = _EXTRA_SECONDS
        self._renew_at = 0.0
        self._unfinished = False

    def forget(self) -> None:
        """Call it when a slice, a class or a taint rule changes. The selectors' answers are kept."""
        self._matches.clear()
        self._tainted = self._unreadable = None

    def resume(self) -> bool:
        """Renews the allowance for costly selectors when that is due. Returns whether answers may change by it."""
        if (now := self._cluster.now()) < self._renew_at:
            return False
        self._extra_seconds, self._renew_at = _EXTRA_SECONDS, now + _PAUSE_SECONDS
        unfinished, self._unfinished = self._unfinished, False
        if unfinished:
            self.forget()
        return unfinished

    def matches(self, criteria: Criteria) -> Matches:
        """Raises CannotAllocate."""
        return self._matches.get(criteria, lambda: self._match(criteria))

    def untolerated(self, slot: int, criteria: Criteria) -> list[Taint]:
        taints = self._taints().get(slot, ())
        return [taint for taint in taints if not any(each.tolerates(taint) for each in criteria.tolerations)]

    def _taints(self) -> dict[int, list[Taint]]:
        if self._tainted is None:
            rules, self._tainted = self._cluster.all(DeviceTaintRule), {}
            for slot, device in self._inventory.devices.items():
                if device.fields.taints or rules:
                    taints = (*device.fields.taints, *(rule.spec.taint for rule in rules if rule.selects(device.id)))
                    if hard := [taint for taint in taints if taint.effect in ("NoSchedule", "NoExecute")]:
                        self._tainted[slot] = hard
        return self._tainted

    def _match(self, criteria: Criteria) -> Matches:
        devices, name = self._inventory.devices, criteria.device_class
        if (device_class := self._cluster.get(DeviceClass, name)) is None:
            raise CannotAllocate(f"device class {name} does not exist")
        if self._unreadable is None:
            self._unreadable = np.zeros(len(self._inventory.serial), dtype=np.bool_)
            self._unreadable[[slot for slot, device in devices.items() if device.problem]] = True
        present = self._inventory.serial > 0
        found = Matches(present, present, np.zeros_like(present), np.zeros_like(present))
        for number, selector in enumerate(device_class.spec.selectors):
            self._narrow(found, selector.cel.expression, f"class {name}: selector #{number}")
        # The class has ruled out other drivers' devices, so what Berth cannot read of those is of no concern here.
        unreadable = self._unreadable & (found.selected | found.undecided)
        found.errors.insert(0, (unreadable, lambda slot: _unreadable(devices[slot])))
        found.selected, found.undecided = found.selected & ~unreadable, found.undecided | unreadable
        for number, expression in enumerate(criteria.selectors):
            self._narrow(found, expression, f"selector #{number}")
        found.usable = found.selected.copy()
        found.usable[[slot for slot in self._taints() if self.untolerated(slot, criteria)]] = False
        for slot in np.flatnonzero(found.usable & (self._inventory.shareable | bool(criteria.capacity))).tolist():
            found.usable[slot] = devices[slot].share(criteria.capacity) is not None
        return found

    def _narrow(self, found: Matches, expression: str, where: str) -> None:
        self._cluster.check_time()
        try:
            verdicts = self._verdicts.get(expression, lambda: _Verdicts(expression))
        except SelectorError as error:
            raise CannotAllocate(f"{where}: {error}") from None
        self._evaluate(verdicts, found.selected)
        known = verdicts.serial == self._inventory.serial
        undecided = found.selected & (verdicts.failed | ~known)
        found.errors.append((undecided, lambda s: f"{where}: {verdicts.errors[s] if known[s] else _TOO_COSTLY}"))
        found.undecided, found.postponed = found.undecided | undecided, found.postponed | (undecided & ~known)
        found.selected = found.selected & known & verdicts.passed

    def _evaluate(self, verdicts: _Verdicts, wanted: Mask) -> None:
        inventory = self._inventory
        if more := len(inventory.serial) - len(verdicts.serial):
            verdicts.serial, verdicts.passed, verdicts.failed = (
                np.pad(each, (0, more)) for each in (verdicts.serial, verdicts.passed, verdicts.failed)
            )
        began, beyond = time.thread_time(), 0.0
        for done, slot in enumerate(np.flatnonzero(wanted & (verdicts.serial != inventory.serial)).tolist(), 1):
            self._cluster.check_time()
            verdicts.errors.pop(slot, None)
            try:
                verdicts.passed[slot] = verdicts.evaluate(inventory.devices[slot])
            except SelectorError as error:
                verdicts.passed[slot], verdicts.errors[slot] = False, str(error)
            verdicts.serial[slot], verdicts.failed[slot] = inventory.serial[slot], slot in verdicts.errors
            beyond = time.thread_time() - began - done * _SECONDS_PER_DEVICE
            if beyond > max(self._extra_seconds, _EXTRA_SECONDS / 25):
                self._unfinished = True
                break
        self._extra_seconds -= max(beyond, 0.0)


def _unreadable(device: Device) -> str:
    return f"Berth cannot honour a device of driver {device.id.driver}: {device.problem}"
