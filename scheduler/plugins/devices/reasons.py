"""Turns the allocator's verdicts into rejections: the pod's message and the specifics for `explain`."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from scheduler.framework import Indexes, Mask, Numbers, Rejection
from scheduler.plugins.devices.allocator import Allocator, Verdict
from scheduler.plugins.devices.blockers import blockers
from scheduler.plugins.devices.kinds import MAX_DEVICES, ClaimKey
from scheduler.plugins.devices.requests import Option
from scheduler.plugins.devices.search import OutOfSteps
from scheduler.plugins.holders import names

CANNOT_ALLOCATE = "cannot allocate all claims"
NOT_AVAILABLE = "resourceclaim not available on the node"
_TIMED_OUT = "timed out trying to allocate devices"
_INVALID_POOLS = "invalid resource pools were encountered"
_MOST_ERRORS = 3


def rejections(allocator: Allocator, verdicts: Numbers, nodes: Mask) -> Iterator[Rejection]:
    """Each of the nodes that fails is in one rejection."""
    inventory, failing = allocator.index.inventory, nodes & (verdicts == Verdict.NO_FIT)
    if (timed_out := nodes & (verdicts < Verdict.NO_FIT)).any():
        yield Rejection(timed_out, _TIMED_OUT, resolvable=False, detail=lambda row: "the search reached its limit")
    if not failing.any():
        return
    # Nobody is evicted while Berth has yet to look at free devices that may do.
    unseen = (allocator.free(option, matches.postponed) for option, matches in allocator.matches.items())
    is_early = (verdicts[nodes] == Verdict.POSTPONED).any() or any(
        each.any() and inventory.per_node(each)[failing].any() for each in unseen
    )
    resolvable = not is_early and allocator.could_fit(failing)
    widespread = inventory.per_node(allocator.relevant() & inventory.widespread) > 0
    for reason, having in _reasons(allocator, failing):
        for anywhere in (False, True):
            if (rejected := failing & having & (widespread == anywhere)).any():
                detail, holders = (
                    partial(_explain, allocator),
                    partial(blockers, allocator, rejected, anywhere=anywhere),
                )
                yield Rejection(rejected, reason, resolvable=resolvable, detail=detail, blockers=holders)
        failing = failing & ~having


def _reasons(allocator: Allocator, failing: Mask) -> Iterator[tuple[str, Mask]]:
    inventory = allocator.index.inventory
    for option, matches in allocator.matches.items():
        if (undecided := allocator.undecided(option)).any():
            affected = failing & (inventory.per_node(undecided) > 0)
            for _ in range(_MOST_ERRORS):
                if affected.any():
                    slots = inventory.slots_on(int(affected.argmax()))
                    error = matches.error(int(slots[undecided[slots]][0]))
                    alike = np.zeros_like(undecided)
                    alike[[slot for slot in np.flatnonzero(undecided).tolist() if matches.error(slot) == error]] = True
                    having = affected & (inventory.per_node(alike) > 0)
                    affected = affected & ~having
                    yield f"request {option.name}: {error}", having
    yield _INVALID_POOLS, inventory.near_bad_pool(invalid_only=True)
    yield CANNOT_ALLOCATE, failing


def _explain(allocator: Allocator, row: int) -> str:
    allocator.with_nominees_on(np.arange(len(allocator.index.cluster.nodes)) == row)
    slots = allocator.index.inventory.slots_on(row)
    for number, request in allocator.requests:
        shortfalls = [(option, _shortfall(allocator, option, row, slots)) for option in request.options]
        if all(text for _, text in shortfalls):
            parts = "; ".join(f"request {option.name}: {text}" for option, text in shortfalls)
            return f"claim {allocator.claims[number].key}, {parts}"
        for option, text in shortfalls:
            if text and allocator.undecided(option)[slots].any():
                return f"claim {allocator.claims[number].key}, request {option.name}: {text}"
    constraints = [
        (claim, each)
        for claim, spec in zip(allocator.claims, allocator.specs, strict=True)
        for each in spec.constraints
    ]
    with suppress(OutOfSteps):
        for dropped in [*([each] for each in constraints), *([constraints] if len(constraints) > 1 else [])]:
            if allocator.search(row, without=[each for _, each in dropped]) is not None:
                failed = " and ".join(str(each) for _, each in dropped)
                return f"claim {dropped[0][0].key}: no choice of the free devices satisfies {failed}"
    inventory, relevant = allocator.index.inventory, allocator.relevant()[slots]
    entangled = (relevant & (inventory.shareable | inventory.partitioned)[slots]).any()
    text = (
        "has too little of its devices' counters or capacity left"
        if entangled
        else "has too few free devices for all requests together"
    )
    holders = _holders(allocator, slots[relevant | inventory.partitioned[slots]].tolist())
    return f"{text} (in use by {holders})" if holders else text


def _shortfall(allocator: Allocator, option: Option, row: int, slots: Indexes) -> str:
    """Why one option fails by itself, or an empty string."""
    index, matches = allocator.index, allocator.matches[option]
    selected, usable = slots[matches.selected[slots]], slots[matches.usable[slots]]
    free = slots[allocator.free(option, matches.usable)[slots]]
    wanted = option.count_wanted or max(len(selected), 1)
    if option.count_wanted and len(free) >= wanted:
        return ""
    if len(undecided := slots[allocator.undecided(option)[slots]]):
        return f"{matches.error(int(undecided[0]))} (device {index.inventory.devices[int(undecided[0])].id})"
    if (len(selected) < wanted or not option.count_wanted) and (pools := index.inventory.bad_pools_on(row)):
        return pools[0].problem
    if not len(selected):
        selectors = " that passes the selectors" if option.criteria.selectors else ""
        return f"the node has no device of class {option.criteria.device_class}{selectors}"
    if len(selected) < wanted or wanted > MAX_DEVICES:
        return (
            f"wants {wanted} devices, and {len(selected)} match (a claim holds at most {MAX_DEVICES})"
            if wanted > MAX_DEVICES
            else f"wants {wanted} devices, and only {len(selected)} match"
        )
    if len(usable) < wanted:
        for slot in selected.tolist():
            if taints := index.matcher.untolerated(slot, option.criteria):
                return f"device {index.inventory.devices[slot].id} has the untolerated taint {taints[0]}"
        if option.count_wanted or not len(usable):
            return f"only {len(usable)} of the {len(selected)} matching devices can give the requested capacity"
        wanted = len(usable)
    if len(free) < wanted:
        holders = _holders(allocator, np.setdiff1d(usable, free).tolist())
        busy = len(usable) - len(free)
        verb = "is" if busy == 1 else "are"
        return f"wants {wanted} of {len(usable)} matching devices, and {busy} {verb} in use by {holders}"
    return ""


def _holders(allocator: Allocator, slots: Iterable[int]) -> str:
    index = allocator.index
    devices = (index.inventory.devices[slot].id for slot in slots)
    keys: set[ClaimKey] = {key for device in devices for key, _ in allocator.usage.on(device)}
    pods = list({pod.uid: pod for key in keys for pod in index.users(key)}.values())
    unused = sorted(key for key in keys if key in index.held and not index.users(key))
    parts = [names(pods)] if pods else []
    if unused:
        parts.append(f"claim {unused[0]}" + (f" and {len(unused) - 1} more" if len(unused) > 1 else ""))
    if keys - index.held.keys():
        parts.append("pods that are waiting for this node")
    return " and ".join(parts)
