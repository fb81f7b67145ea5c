"""Finds a pod's claims, and sorts them into those that have an allocation and those that need one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from scheduler.framework import Cluster, Mask, Pod
from scheduler.plugins.devices.extended import extended_claim
from scheduler.plugins.devices.index import Devices
from scheduler.plugins.devices.kinds import (
    MAX_CONSUMERS,
    Allocation,
    Choice,
    ClaimKey,
    DeviceClass,
    ResourceClaim,
    ResourceSlice,
)
from scheduler.plugins.devices.requests import CannotAllocate


def unavailable(cluster: Cluster) -> str:
    """Why no device can be allocated in this cluster, or an empty string."""
    return cluster.unavailable(ResourceClaim) or cluster.unavailable(ResourceSlice) or cluster.unavailable(DeviceClass)


def named_claims(pod: Pod, cluster: Cluster) -> list[ResourceClaim]:
    """The claims of `spec.resourceClaims`, each once. Raises CannotAllocate while one cannot be used."""
    found = {}
    for use in pod.device_claims:
        if not use.claim_name:
            raise CannotAllocate(f'pod "{pod}": ResourceClaim not created yet')
        key = ClaimKey(pod.namespace, use.claim_name)
        if (claim := cluster.get(ResourceClaim, key.name, key.namespace)) is None:
            raise CannotAllocate(f'could not find ResourceClaim "{key}"')
        if claim.metadata.deletion_timestamp:
            raise CannotAllocate(f'resourceclaim "{key.name}" is being deleted')
        if use.template and claim.owner_uid != pod.uid:
            raise CannotAllocate(f"ResourceClaim {key} was not created for pod {pod} (pod is not owner)")
        found[key] = claim
    return list(found.values())


def served_resources(pod: Pod, index: Devices) -> dict[str, str]:
    """The class of each extended resource of the pod that some class serves."""
    if not pod.containers or unavailable(index.cluster):
        return {}
    asked = (name for name in pod.requests.amounts if any(each.requests.get(name) for each in pod.containers))
    return {name: served for name in asked if (served := index.class_for(name))}


def classes_on(pod: Pod, index: Devices, row: int) -> dict[str, str]:
    """A node that lists a resource as allocatable provides it through a device plugin, and needs no claim for it."""
    allocatable = index.cluster.node(row).allocatable
    return {name: served for name, served in served_resources(pod, index).items() if not allocatable.get(name)}


def claims_on(pod: Pod, index: Devices, named: Sequence[ResourceClaim], row: int) -> list[ResourceClaim]:
    """The named claims, and the one for the pod's extended resources on this node."""
    if not (classes := classes_on(pod, index, row)):
        return list(named)
    wanted = extended_claim(pod, classes).decoded()
    return [*named, index.claim(wanted.key) or wanted]


def alike_nodes(pod: Pod, index: Devices, nodes: Mask) -> Iterator[Mask]:
    """Splits the nodes into groups on which the pod has the same claims."""
    groups = [nodes]
    for resource in served_resources(pod, index):
        listed = index.cluster.allocatable(resource) > 0
        groups = [part for group in groups for part in (group & listed, group & ~listed) if part.any()]
    return (group for group in groups if group.any())


def nodes_of(allocation: Allocation, cluster: Cluster) -> Mask:
    return cluster.matching(allocation.node_selector.canonical()) if allocation.node_selector else cluster.nodes


def binding_failure(claim: ResourceClaim, now: float, timeout: float) -> str:
    """Why the claim's devices will not become ready, or an empty string."""
    if (allocation := claim.status.allocation) is None:
        return ""
    for result in allocation.results:
        if failed := claim.status.true_conditions(result).intersection(result.binding_failure_conditions):
            return f"claim {claim.key}: device {result.id} failed to bind: {min(failed)}"
    since = allocation.allocation_timestamp
    return "device binding timeout" if since and now > since.timestamp() + timeout and not is_ready(claim) else ""


def is_ready(claim: ResourceClaim) -> bool:
    results = claim.status.allocation.results if claim.status.allocation else ()
    return all(claim.status.true_conditions(each).issuperset(each.binding_conditions) for each in results)


@dataclass(slots=True)
class PodClaims:
    allocated: list[Choice] = field(default_factory=list)
    unallocated: list[ResourceClaim] = field(default_factory=list)
    idle: list[Choice] = field(default_factory=list)
    """The allocations that nobody uses. The pod keeps them if it can, and otherwise gets new ones."""

    @classmethod
    def sort(cls, pod: Pod, claims: Sequence[ResourceClaim], index: Devices) -> "PodClaims":
        """Raises CannotAllocate if a claim can take no more pods."""
        found = cls()
        for claim in claims:
            stored, chosen = claim.status.allocation, index.choices.get(claim.key)
            if len(index.consumers(claim) - {pod.uid}) >= MAX_CONSUMERS:
                raise CannotAllocate(f"resourceclaim {claim.key} is in use by {MAX_CONSUMERS} pods, which is its limit")
            if chosen and chosen.claim.uid in ("", claim.uid) and not chosen.allocation.has_devices_of(stored):
                found.allocated.append(chosen)
            elif stored is None:
                found.unallocated.append(claim)
            else:
                idle = not chosen and index.is_idle(claim)
                (found.idle if idle else found.allocated).append(Choice(claim, stored, is_new=False))
        return found

    def keeping_idle(self) -> "PodClaims":
        return PodClaims([*self.allocated, *self.idle], self.unallocated)

    def replacing_idle(self) -> "PodClaims":
        return PodClaims(self.allocated, [*self.unallocated, *(each.claim for each in self.idle)])
