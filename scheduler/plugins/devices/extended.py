"""Turns a pod's requests for extended resources, such as `nvidia.com/gpu`, into a claim that a DeviceClass serves."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from scheduler.framework import Pod
from scheduler.plugins.devices.kinds import EXTENDED_ANNOTATION, FINALIZER, ResourceClaim

_LONGEST_PREFIX = 58


class _Request(NamedTuple):
    name: str
    count_wanted: int
    container: int


class ExtendedClaim(NamedTuple):
    manifest: dict[str, Any]
    mappings: list[dict[str, str]]
    """For the pod's `status.extendedResourceClaimStatus`."""

    def decoded(self) -> ResourceClaim:
        return ResourceClaim.of(self.manifest)


def extended_claim(pod: Pod, classes: Mapping[str, str]) -> ExtendedClaim:
    """`classes` has the class of each resource that the pod's node does not list itself."""
    requests, mappings = {}, []
    for resource, device_class in sorted(classes.items()):
        for container, request in _requests(pod, resource):
            exactly = {"deviceClassName": device_class, "allocationMode": "ExactCount", "count": request.count_wanted}
            requests[request.name] = {"name": request.name, "exactly": exactly}
            mappings.append({"containerName": container, "resourceName": resource, "requestName": request.name})
    devices = {"requests": list(requests.values())}
    # The name follows from the pod and the requests, so a repeated attempt finds the claim and makes no second one.
    suffix = hashlib.sha256(msgspec.json.encode([pod.uid, devices])).hexdigest()[:10]
    metadata = {
        "name": f"{pod.name[:_LONGEST_PREFIX].rstrip('.')}-extended-resources-{suffix}",
        "namespace": pod.namespace,
        "annotations": {EXTENDED_ANNOTATION: "true"},
        "finalizers": [FINALIZER],
        "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": True}],
    }
    return ExtendedClaim({"metadata": metadata, "spec": {"devices": devices}}, mappings)


def _requests(pod: Pod, resource: str) -> Iterator[tuple[str, _Request]]:
    """Each container with the requests that it uses. A plain init container borrows from those that start later."""
    asking = {
        _Request(f"container-{number}-request-{sorted(each.requests).index(resource)}", count, number): each
        for number, each in enumerate(pod.containers)
        if (count := each.requests.get(resource))
    }
    lasting = [request for request, container in asking.items() if container.sidecar or not container.init]
    yield from ((asking[request].name, request) for request in lasting)
    shortfalls = {}
    for request in (each for each in asking if each not in lasting):
        missing = request.count_wanted
        for later in lasting:
            if missing > 0 and later.container > request.container:
                missing -= later.count_wanted
                yield asking[request].name, later
        if missing > 0:
            shortfalls[request] = missing
    if shortfalls:
        largest = max(shortfalls, key=shortfalls.__getitem__)
        extra = largest._replace(count_wanted=shortfalls[largest])
        yield from ((asking[request].name, extra) for request in shortfalls)
