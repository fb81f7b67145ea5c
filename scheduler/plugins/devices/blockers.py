"""Tells preemption which pods hold the devices that a pod wants, and how many of those devices it lacks."""

from collections.abc import Iterator

import numpy as np

from scheduler.framework import Blockers, Mask, Numbers
from scheduler.plugins.devices.allocator import Allocator
from scheduler.plugins.devices.index import Devices

# The weight of one device. It is large, so that the users of a shared claim can split it.
_DEVICE = 2**20


def blockers(allocator: Allocator, nodes: Mask, *, anywhere: bool) -> Blockers:
    """A pod weighs as much as the candidates that its claims hold. With `anywhere`, it may be on any node."""
    index, usage, relevant = allocator.index, allocator.with_nominees_on(nodes).usage, allocator.relevant()
    inventory, placed = index.inventory, index.cluster.placed
    entangled = (relevant & (inventory.shareable | inventory.partitioned)).any()
    # A device that is no candidate may still use up a candidate's counters.
    in_the_way = relevant | inventory.partitioned if entangled else relevant
    weights = index.by_pod.get(in_the_way.tobytes(), lambda slot: _weight(index, slot, in_the_way))
    shares = index.by_pod.get("shares", lambda slot: any(users > 1 for _, users in _holdings(index, slot)))

    promised = np.zeros_like(relevant)
    promised[list(usage.promised)] = True
    lacking: Numbers = np.zeros(len(nodes), dtype=np.int64)
    if not entangled:
        # A device that is freed for a nominee is of no use to this pod.
        lost = inventory.per_node(relevant & promised & index.usage().taken)
        lacking = allocator.least_devices() - inventory.per_node(relevant & ~usage.taken) + lost

    options = [option for _, request in allocator.requests for option in request.options]
    exact = allocator.decided_by_counting() & (len(options) == 1 and options[0].count_wanted > 0 and not anywhere)
    exact[placed.row[(shares > 0) & (placed.row >= 0)]] = False
    domains = np.zeros(len(nodes), dtype=np.intp) if anywhere else None
    return Blockers(None, np.maximum(lacking, 1) * _DEVICE, domains=domains, weights=weights.take, exact=exact)


def _holdings(index: Devices, pod_slot: int) -> Iterator[tuple[list[int], int]]:
    """For each claim of a placed pod that evictions can free, the slots of its devices and the number of its users."""
    placed, slot_of = index.cluster.placed, index.inventory.slot_of
    for key in index.keys_of(placed.pod(pod_slot)) if placed.row[pod_slot] >= 0 else ():
        claim = index.claim(key)
        if key in index.held and not (claim and claim.status.allocation and not index.can_be_freed(claim)):
            yield [slot_of[each.id] for each in index.held[key] if each.id in slot_of], len(index.users(key))


def _weight(index: Devices, pod_slot: int, devices: Mask) -> int:
    """It rounds up, so that the users of a claim together weigh no less than its devices."""
    return sum(-(-_DEVICE * int(devices[slots].sum()) // users) for slots, users in _holdings(index, pod_slot))
