"""Dynamic resource allocation: the plugin that gives a pod's ResourceClaims their devices."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
import structlog

from scheduler.framework import (
    SKIP,
    Api,
    Binding,
    Change,
    Cluster,
    ControllerPlugin,
    Duration,
    Event,
    FilterPlugin,
    Hint,
    Indexes,
    Mask,
    Numbers,
    Object,
    Permission,
    PluginArgs,
    Pod,
    PreBindPlugin,
    PreEnqueuePlugin,
    Refusal,
    Rejection,
    ReservePlugin,
    ScorePlugin,
    Skip,
    normalized,
)
from scheduler.plugins.devices.binding import as_bound, bind_claims, chosen, sweep, unbind_claims
from scheduler.plugins.devices.claims import named_claims, served_resources, unavailable
from scheduler.plugins.devices.index import Devices
from scheduler.plugins.devices.kinds import (
    Allocation,
    ClaimKey,
    DeviceClass,
    DeviceTaintRule,
    ResourceClaim,
    ResourceSlice,
)
from scheduler.plugins.devices.placement import Placement
from scheduler.plugins.devices.reasons import CANNOT_ALLOCATE
from scheduler.plugins.devices.requests import CannotAllocate, spec_of
from scheduler.plugins.devices.writer import Queues, Writer

log = structlog.get_logger()

# Each profile has its own instance of the plugin, and they must take turns on a claim too.
_queues: WeakKeyDictionary[Devices, Queues] = WeakKeyDictionary()


class DynamicResources(
    PreEnqueuePlugin, FilterPlugin[Placement], ScorePlugin[Placement], ReservePlugin, PreBindPlugin, ControllerPlugin
):
    """Places a pod where its ResourceClaims have or can get devices, and allocates those before it is bound."""

    class Args(PluginArgs):
        filter_timeout: Duration = 10.0
        """Accepted for kube-scheduler's sake. A budget of steps ends a search far sooner."""
        binding_timeout: Duration = 600.0

    args: Args
    watches = (ResourceClaim, ResourceSlice, DeviceClass, DeviceTaintRule)
    indexes = (Devices,)
    permissions = (Permission("patch", ResourceClaim.resource), Permission("patch", ResourceClaim.resource, "status"))
    pod_fields = ("spec.resourceClaims",)
    wakes_on = Change.OBJECT | Change.POD_LEFT | Change.NODE_LABELS | Change.NODE_ALLOCATABLE
    judges_by_shape = True
    shape_ignores = ("labels", "annotations", "claims", "device_claims")

    def shape_key(self, pod: Pod, cluster: Cluster) -> Hashable:
        """Each replica has its own claim from a template. Until it is allocated, only its spec counts."""
        index = cluster.index(Devices)

        def key_of(name: str) -> Hashable:
            claim = index.claim(ClaimKey(pod.namespace, name))
            if not claim or claim.owner_uid != pod.uid or claim.status.allocation or claim.metadata.deletion_timestamp:
                return name
            return bytes(claim.spec.devices)

        claims = tuple(key_of(use.claim_name) for use in pod.device_claims)
        return claims, tuple(index.extended[pod.uid]), pod.uid in index.refused

    def pre_enqueue(self, pod: Pod, cluster: Cluster) -> str | None:
        if pod.device_claims and not unavailable(cluster):
            try:
                named_claims(pod, cluster)
            except CannotAllocate as error:
                return str(error)
        return None

    def serves_resource(self, resource: str, cluster: Cluster) -> bool:
        return cluster.index(Devices).class_for(resource) is not None and not unavailable(cluster)

    def pre_filter(self, pod: Pod, cluster: Cluster) -> Placement | Refusal | Skip:
        if not _needs_devices(pod, cluster):
            return SKIP
        if reason := unavailable(cluster):
            return Refusal(f"Berth cannot allocate devices: {reason.rstrip('.')}")
        try:
            return Placement(pod, cluster, self.args.binding_timeout).check()
        except CannotAllocate as error:
            return Refusal(str(error))

    def filter(self, placement: Placement, cluster: Cluster, nodes: Mask) -> Iterable[Rejection]:
        found = placement.rejections(nodes)
        # A pod whose PreBind was refused must not preempt. PreBind would fail again, a victim's replacement would
        # take the device, and the pod would evict that too.
        return (replace(each, resolvable=False) for each in found) if placement.was_refused else found

    def pre_score(self, pod: Pod, cluster: Cluster) -> Placement | Skip:
        if pod.device_claims:
            unallocated = (claim for claim in named_claims(pod, cluster) if claim.status.allocation is None)
            if any(request.prioritized for claim in unallocated for request in spec_of(claim).requests):
                return Placement(pod, cluster.with_nominees(pod), self.args.binding_timeout)
        return SKIP

    def score(self, placement: Placement, cluster: Cluster, rows: Indexes) -> Numbers:
        nodes = np.zeros_like(cluster.nodes)
        nodes[rows] = True
        return normalized(placement.scores(nodes)[rows])

    def reserve(self, pod: Pod, cluster: Cluster, row: int) -> Mapping[Hashable, object] | Refusal:
        if not _needs_devices(pod, cluster):
            return {}
        choices = Placement(pod, cluster.with_nominees(pod), self.args.binding_timeout).choices(row)
        return Refusal(CANNOT_ALLOCATE) if choices is None else {choice.claim.key: choice for choice in choices}

    async def pre_bind(self, binding: Binding) -> None:
        if binding.pod.containers or chosen(binding.reserved):
            await bind_claims(binding, _writer(binding.cluster, binding.api), timeout=self.args.binding_timeout)

    async def undo_pre_bind(self, binding: Binding) -> None:
        if chosen(binding.reserved):
            await unbind_claims(binding, _writer(binding.cluster, binding.api))

    def simulate_pre_bind(
        self, pod: Pod, node_name: str, reserved: Mapping[Hashable, object], cluster: Cluster
    ) -> Iterable[Object]:
        return as_bound(pod, reserved, cluster)

    async def control(self, cluster: Cluster, api: Api) -> None:
        if reason := unavailable(cluster):
            log.warning("pods that need ResourceClaims will stay Pending", why=reason)
        await sweep(_writer(cluster, api))

    def wakes(self, event: Event, cluster: Cluster) -> Hint:
        index, subject = cluster.index(Devices), event.subject
        if isinstance(subject, Pod):
            # A stored allocation lasts until the claim changes. A chosen one, or a nominee's, ends with the pod.
            if not index.concerns(subject):
                return False
            claims = [index.claim(key) for key in index.keys_of(subject)]
            if not claims or not all(claim and claim.is_reserved_for(subject.uid) for claim in claims):
                return True
            keys = set(index.keys_of(subject))
        elif isinstance(subject, ResourceClaim):
            before = event.old.status.allocation if isinstance(event.old, ResourceClaim) else None
            if before and not (event.new and before.has_devices_of(subject.status.allocation)):
                return _helped_by_freeing(before, cluster)
            keys = {subject.key}
        else:
            return event.change is not Change.OBJECT or type(subject) in self.watches
        uids = index.waiting_for(keys)
        return bool(uids) and (lambda pod: pod.uid in uids)


def _helped_by_freeing(allocation: Allocation, cluster: Cluster) -> Hint:
    """Devices that are freed on a nominee's node are of no use to the nominees of other nodes."""
    inventory = cluster.index(Devices).inventory
    slots = [inventory.slot_of[each.id] for each in allocation.results if each.id in inventory.slot_of]
    names = {inventory.devices[slot].node_name for slot in slots}
    if len(names) != 1 or inventory.widespread[slots].any() or not cluster.nominees_on(name := names.pop()):
        return True
    return lambda pod: cluster.nominated_node(pod) in ("", name)


def _needs_devices(pod: Pod, cluster: Cluster) -> bool:
    return bool(pod.device_claims or (pod.containers and served_resources(pod, cluster.index(Devices))))


def _writer(cluster: Cluster, api: Api) -> Writer:
    index = cluster.index(Devices)
    if index not in _queues:
        _queues[index] = Queues()
    return Writer(cluster, api, _queues[index])
