"""What a simulation needs for dynamic resource allocation: a new node's slices, and how many devices are in use."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from scheduler.engine.engine import Engine
from scheduler.framework import Cluster, Mask, Pod
from scheduler.offline.manifests import Manifest
from scheduler.offline.manifests.device_claims import SLICE
from scheduler.offline.manifests.manifest import copied, uid_of
from scheduler.offline.simulate.report import Simulation, Usage
from scheduler.plugins.devices import DynamicResources
from scheduler.plugins.devices.index import Devices
from scheduler.plugins.devices.kinds import DeviceClass, ResourceClaim
from scheduler.plugins.devices.requests import CannotAllocate, Criteria


def own_slices(node_name: str, manifests: Iterable[Manifest]) -> list[Manifest]:
    """The slices that name the node. Networked devices are not the node's, and reach its copies by their selectors."""
    return [each for each in manifests if each.kind == SLICE and each.spec.get("nodeName") == node_name]


def slices_for(node_name: str, originals: Sequence[Manifest]) -> Iterator[Manifest]:
    """Copies for a new node, in pools of their own."""
    for original in originals:
        body, name, pool = copied(original.body), f"{node_name}-{original.name}", original.spec.get("pool", {})
        body["metadata"] = {"name": name, "uid": uid_of((SLICE, "", name))}
        body["spec"] |= {"nodeName": node_name, "pool": pool | {"name": f"{node_name}/{pool.get('name')}"}}
        # A pool that spans nodes is complete with only this node's part of it.
        body["spec"]["pool"]["resourceSliceCount"] = sum(_pool_of(each) == _pool_of(original) for each in originals)
        yield replace(original, body=body)


def _pool_of(source: Manifest) -> tuple[object, ...]:
    pool = source.spec.get("pool", {})
    return source.spec.get("driver"), pool.get("name"), pool.get("generation")


def ownerless_claim_notes(engine: Engine, pending: Collection[Pod]) -> list[str]:
    """Call it before the simulation frees the claims that no running pod uses."""
    if DynamicResources.name not in engine.plugins:
        return []
    index, known = engine.cluster.index(Devices), {(pod.namespace, pod.name) for pod in pending}
    freed = [
        claim
        for claim in engine.cluster.all(ResourceClaim)
        if index.released(claim) is not claim
        and not any((claim.namespace, each.name) in known for each in claim.status.reserved_for)
    ]
    if not freed:
        return []
    return [f"{len(freed)} ResourceClaim(s), such as {freed[0].key}, count as freed: no pod in the input runs on them."]


def add_device_use(report: Simulation, engine: Engine) -> None:
    """Counts by class. Where a class serves an extended resource, its devices are that resource's allocatable too."""
    if DynamicResources.name not in engine.plugins:
        return
    cluster = engine.cluster
    index, reachable = cluster.index(Devices), cluster.named(each.name for each in report.nodes if not each.unreachable)
    inventory, usage = index.inventory, index.usage()
    used = usage.taken.copy()
    used[[slot for slot, device in inventory.devices.items() if usage.is_used(device)]] = True
    for name, devices in _devices_by_class(cluster):
        if not (devices := devices & inventory.on_any(reachable)).any():
            continue
        report.devices[name] = Usage(int((devices & used).sum()), int(devices.sum()))
        in_use, there = inventory.per_node(devices & used).tolist(), inventory.per_node(devices).tolist()
        for node in report.nodes:
            row = cluster.row(node.name)
            node.devices[name] = Usage(in_use[row], there[row])
        for resource in (each for each in report.resources if index.class_for(each) == name):
            unlisted = [node for node in report.nodes if not node.resources[resource].allocatable]
            for node in unlisted:
                node.resources[resource].allocatable = node.devices[name].allocatable
            among = inventory.on_any(cluster.named(node.name for node in unlisted))
            report.resources[resource].allocatable += int((devices & among).sum())


def _devices_by_class(cluster: Cluster) -> Iterator[tuple[str, Mask]]:
    for name in sorted(each.name for each in cluster.all(DeviceClass)):
        with suppress(CannotAllocate):
            yield name, cluster.index(Devices).matcher.matches(Criteria(name, (), (), ())).selected
