"""Works out a pod's requests and host ports from its containers' JSON, once for all of its replicas."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import msgspec

from scheduler.model.meta import SHARED_VALUES, Fields, FrozenMap
from scheduler.model.pod import ANY_IP, Container, HostPort
from scheduler.model.quantity import Quantity, nanos, parse_amounts
from scheduler.model.requests import ContainerRequests, Requests, largest, total_requests


class ContainerJson(NamedTuple):
    """The parts of a container that matter, still as JSON so that they make a cheap key."""

    name: str
    init: bool
    sidecar: bool
    resources: bytes
    ports: bytes
    actual: bytes
    """The `resources` in its status, which differ from the spec during a resize."""
    allocated: bytes


class Needs(NamedTuple):
    requests: Requests
    resource_names: frozenset[str]
    host_ports: tuple[HostPort, ...]
    containers: tuple[Container, ...]


class _Resources(Fields, frozen=True):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}


class _Port(Fields, frozen=True):
    host_port: int = 0
    protocol: str = ""
    host_ip: str = msgspec.field(default="", name="hostIP")


_decode_resources = msgspec.json.Decoder(_Resources).decode
_decode_amounts = msgspec.json.Decoder(dict[str, Quantity]).decode
_decode_ports = msgspec.json.Decoder(list[_Port]).decode


@lru_cache(maxsize=SHARED_VALUES)
def needs_of(
    containers: tuple[tuple[str, bool, bool, bytes, bytes, bytes, bytes], ...],
    pod_level: tuple[bytes, bytes, bytes],
    overhead: bytes,
    resize_infeasible: bool,
) -> Needs:
    """`containers` holds the fields of `ContainerJson`, init containers first.

    `pod_level` holds the pod's own `resources` in its spec and in its status, and its `allocatedResources`.
    """
    asked: list[ContainerRequests] = []
    listed: list[Container] = []
    names: set[str] = set()
    ports: dict[HostPort, None] = {}
    for container in map(ContainerJson._make, containers):
        resources = _decode_resources(container.resources or b"{}")
        names.update(resources.requests, resources.limits)
        listed.append(Container(*container[:3], FrozenMap(parse_amounts(resources.requests))))
        amounts = _exact(resources.requests)
        if container.sidecar or not container.init:
            for port in _decode_ports(container.ports or b"[]"):
                if port.host_port > 0:
                    ports[HostPort(port.protocol or "TCP", port.host_port, port.host_ip or ANY_IP)] = None
            if container.actual:
                amounts = largest(
                    {} if resize_infeasible else amounts,
                    _exact(_decode_resources(container.actual).requests),
                    _exact(_decode_amounts(container.allocated or b"{}")),
                )
        asked.append(ContainerRequests(amounts, container.init, container.sidecar))
    stated, held = _pod_level(*pod_level, resize_infeasible=resize_infeasible)
    requests = total_requests(asked, pod_level=stated, held=held, overhead=_exact(_decode_amounts(overhead or b"{}")))
    return Needs(requests, frozenset(names), tuple(ports), tuple(listed) if any("/" in name for name in names) else ())


def _pod_level(
    spec: bytes, actual: bytes, allocated: bytes, *, resize_infeasible: bool
) -> tuple[dict[str, int], dict[str, int]]:
    """The requests that take the place of the containers', and what the kubelet says that the whole pod holds."""
    stated = _exact(_decode_resources(spec or b"{}").requests)
    if not actual or not (stated or allocated):
        return stated, {}
    held = largest(_exact(_decode_resources(actual).requests), _exact(_decode_amounts(allocated or b"{}")))
    if resize_infeasible:
        stated = {resource: held[resource] for resource in stated if resource in held}
    return stated, held


def _exact(quantities: Mapping[str, Quantity]) -> dict[str, int]:
    return {resource: nanos(quantity) for resource, quantity in quantities.items()}
