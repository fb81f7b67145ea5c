"""Writes the devices that the search picked as each claim's `status.allocation`."""

import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec

from scheduler.framework import Cluster, NodeSelectorFields, format_amount, nanos
from scheduler.plugins.devices.allocator import Allocator
from scheduler.plugins.devices.device import Device
from scheduler.plugins.devices.kinds import AllocatedDevices, Allocation, Choice, Config, DeviceClass, Result
from scheduler.plugins.devices.requests import ClaimSpec, Option
from scheduler.plugins.devices.search import Picks


def choices_of(allocator: Allocator, picks: Picks, row: int) -> Iterator[Choice]:
    cluster = allocator.index.cluster
    for number, (claim, spec) in enumerate(zip(allocator.claims, allocator.specs, strict=True)):
        own = [(need.option, candidates) for need, candidates in picks if need.claim == number]
        devices = [each.device for _, candidates in own for each in candidates]
        results = tuple(_result(option, each.device) for option, candidates in own for each in candidates)
        waits = any(each.binding_conditions for each in results)
        allocation = Allocation(
            AllocatedDevices(results, tuple(_config(spec, [option for option, _ in own], cluster))),
            _node_selector(devices, cluster.node(row).name),
            datetime.fromtimestamp(int(cluster.now()), UTC) if waits else None,
        )
        yield Choice(claim, allocation, is_new=True)


def _result(option: Option, device: Device) -> Result:
    share = device.share(option.criteria.capacity) if device.shareable else None
    return Result(
        option.name,
        *device.id,
        admin_access=option.admin or None,
        tolerations=option.criteria.tolerations,
        binding_conditions=device.fields.binding_conditions,
        binding_failure_conditions=device.fields.binding_failure_conditions,
        share_id=str(uuid.uuid4()) if device.shareable else None,
        consumed_capacity={name: _quantity(amount) for name, amount in (share or {}).items()},
    )


def _quantity(amount: int) -> str:
    whole, rest = divmod(amount, nanos(1))
    return f"{amount}n" if rest else format_amount("memory", whole)


def _config(spec: ClaimSpec, options: list[Option], cluster: Cluster) -> Iterator[Config]:
    for name in dict.fromkeys(option.criteria.device_class for option in options):
        device_class = cluster.get(DeviceClass, name)
        requests = tuple(option.name for option in options if option.criteria.device_class == name)
        for each in device_class.spec.config if device_class else ():
            yield Config("FromClass", requests, each.opaque)
    for each in spec.config:
        if not each.requests or any(option.is_named_in(each.requests) for option in options):
            yield Config("FromClaim", each.requests, each.opaque)


def _node_selector(devices: list[Device], node_name: str) -> NodeSelectorFields | None:
    term: dict[str, list[Any]]
    if any(device.node_name or device.fields.binds_to_node for device in devices):
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node_name]}]}
    elif terms := [each for d in devices if d.selector for each in d.selector.node_selector_terms or ()]:
        term = {
            "matchExpressions": list(dict.fromkeys(rule for each in terms for rule in each.match_expressions)),
            "matchFields": list(dict.fromkeys(rule for each in terms for rule in each.match_fields)),
        }
    else:
        return None
    return msgspec.convert({"nodeSelectorTerms": [term]}, NodeSelectorFields)
