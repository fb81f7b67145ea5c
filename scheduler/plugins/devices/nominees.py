"""Keeps devices for nominated pods and for held room. Nothing is reserved for those, so each attempt works it out."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from msgspec.structs import replace

from scheduler.framework import Cluster, Mask, Pod
from scheduler.plugins.devices.allocation import choices_of
from scheduler.plugins.devices.allocator import Allocator
from scheduler.plugins.devices.claims import claims_on
from scheduler.plugins.devices.index import Devices
from scheduler.plugins.devices.kinds import ClaimKey, ResourceClaim
from scheduler.plugins.devices.requests import CannotAllocate
from scheduler.plugins.devices.search import OutOfSteps
from scheduler.plugins.devices.usage import Usage


def usage_with_nominees(index: Devices, cluster: Cluster, nodes: Mask, own: Collection[ClaimKey]) -> Usage:
    """What the claims hold, and what the view's nominees will take. `own` are the claims of the pod that asks."""
    usage, seen, inventory = index.usage(), set(own), index.inventory
    for nominee in sorted(cluster.counted_nominees, key=lambda pod: (-pod.priority, pod.uid)):
        if not index.concerns(nominee) or cluster.find_node(nominee.node_name) is None:
            continue
        row = cluster.row(nominee.node_name)
        if nodes[row] or inventory.networked or inventory.partitioned.any():
            claims = claims_on(nominee, index, list(_claims_of(nominee, index)), row)
            wanted = [each for each in claims if each.key not in seen and not _has_devices(each, index)]
            seen.update(each.key for each in wanted)
            with suppress(CannotAllocate, OutOfSteps):
                _set_aside(wanted, index, usage, row)
    return usage


def _has_devices(claim: ResourceClaim, index: Devices) -> bool:
    return claim.key in index.choices or bool(claim.status.allocation and index.users(claim.key))


def _claims_of(pod: Pod, index: Devices) -> Iterator[ResourceClaim]:
    for use in pod.device_claims:
        if claim := index.claim(ClaimKey(pod.namespace, use.claim_name)):
            yield claim
        elif use.template and (like := _made_from(use.template, pod.namespace, index)):
            # Room is held for the replacement of a pod whose claim went with it.
            yield ResourceClaim(replace(like.metadata, name=f"{pod.uid}/{use.name}"), like.spec)


def _made_from(template: str, namespace: str, index: Devices) -> ResourceClaim | None:
    uses = (use for pod in index.pods.values() if pod.namespace == namespace for use in pod.device_claims)
    claims = (index.claim(ClaimKey(namespace, use.claim_name)) for use in uses if use.template == template)
    return next(filter(None, claims), None)


def _set_aside(claims: list[ResourceClaim], index: Devices, usage: Usage, row: int) -> None:
    """Takes free devices first, then those whose holders are leaving, and then any."""
    if not claims:
        return
    devices = (index.inventory.devices[slot] for slot in index.inventory.slots_on(row).tolist())
    holders = {key for device in devices for key, _ in usage.on(device.id) if key in index.held}
    own = {claim.key for claim in claims} & index.held.keys()
    hoped = usage.copy()
    for ignored in (own, set(filter(index.is_leaving, holders)), holders):
        for key in ignored:
            hoped.ignore(key, index.held[key])
        allocator = Allocator(claims, index, hoped)
        if (picks := allocator.search(row, last=usage.taken)) is not None:
            for choice in choices_of(allocator, picks, row):
                usage.add(choice.claim.key, choice.allocation.results)
            return
