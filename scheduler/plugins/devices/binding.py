"""PreBind for a pod's claims, its undoing, and the leader's sweep for what an interrupted attempt left behind."""

import asyncio
from collections.abc import Collection, Hashable, Iterator, Mapping

import structlog
from msgspec.structs import replace

from scheduler.framework import BindError, Binding, Cluster, Pod, RequestError
from scheduler.plugins.devices.claims import binding_failure, classes_on, is_ready
from scheduler.plugins.devices.extended import extended_claim
from scheduler.plugins.devices.index import Devices
from scheduler.plugins.devices.kinds import FINALIZER, Choice, ClaimKey, ClaimStatus, Consumer, ResourceClaim
from scheduler.plugins.devices.reasons import NOT_AVAILABLE
from scheduler.plugins.devices.writer import Writer

log = structlog.get_logger()

_SWEEP_SECONDS = 1.0
# The API server gives up on a request after a minute.
_WRITE_SECONDS = 120.0
_REFUSED_SECONDS = 3600.0


def chosen(reserved: Mapping[Hashable, object]) -> list[Choice]:
    return [value for value in reserved.values() if isinstance(value, Choice)]


async def bind_claims(binding: Binding, writer: Writer, *, timeout: float) -> None:
    cluster, choices = binding.cluster, chosen(binding.reserved)
    try:
        await _write_claims(binding, writer, choices)
    except RequestError as error:
        if error.status in (400, 403, 422):
            cluster.index(Devices).refused[binding.pod.uid] = cluster.now()
        raise
    for choice in choices:
        # The watch is ordered, so of two schedulers that took one device, the later one sees the earlier one's claim.
        if choice.is_new and (
            clash := cluster.index(Devices).usage().clash(choice.claim.key, choice.allocation.results)
        ):
            raise BindError(f"claim {choice.claim.key}: {clash}")
    if waiting := [each for each in choices if any(result.binding_conditions for result in each.allocation.results)]:
        await _wait_for_devices(binding, waiting, timeout)


async def _write_claims(binding: Binding, writer: Writer, choices: list[Choice]) -> None:
    pod, keys = binding.pod, [choice.claim.key for choice in choices]
    for leftover in [key for key in binding.cluster.index(Devices).extended[pod.uid] if key not in keys]:
        await writer.release(leftover, pod.uid)
    # The kubelet does not start a pod whose status names a claim that is gone.
    await _clear_extended_status(binding, keep=keys)
    # Idle allocations go first, since another of the pod's claims may be getting their devices.
    for choice in sorted(choices, key=lambda each: each.claim.status.allocation is None):
        if choice.claim.is_extended and choice.claim.owner_uid == pod.uid:
            await _bind_extended(binding, writer, choice)
        else:
            await writer.reserve(pod, choice)


async def _clear_extended_status(binding: Binding, keep: Collection[ClaimKey] = ()) -> None:
    pod = binding.cluster.find_pod(binding.pod.uid)
    if pod and pod.extended_claim and not pod.node_name and ClaimKey(pod.namespace, pod.extended_claim) not in keep:
        await binding.api.patch_status(pod, {"extendedResourceClaimStatus": None}, if_unchanged=False)


async def _bind_extended(binding: Binding, writer: Writer, choice: Choice) -> None:
    pod, cluster, key = binding.pod, binding.cluster, choice.claim.key
    if cluster.find_node(binding.node_name) is None:
        raise BindError(f'node "{binding.node_name}" not found')
    wanted = extended_claim(pod, classes_on(pod, cluster.index(Devices), cluster.row(binding.node_name)))
    if wanted.manifest["metadata"]["name"] != key.name:
        raise BindError("the node's extended resources, or the classes that serve them, changed in the meantime")
    await writer.create(wanted.manifest, key)
    await writer.reserve(pod, choice)
    status = {"extendedResourceClaimStatus": {"resourceClaimName": key.name, "requestMappings": wanted.mappings}}
    stored = await binding.api.patch_status(pod, status, if_unchanged=False)
    if "extendedResourceClaimStatus" not in stored["status"]:
        cluster.index(Devices).refused[pod.uid] = cluster.now()
        raise BindError("the API server has the feature gate DRAExtendedResource switched off")


async def _wait_for_devices(binding: Binding, choices: list[Choice], timeout: float) -> None:
    cluster = binding.cluster

    def is_prepared(choice: Choice) -> bool:
        claim = cluster.index(Devices).claim(choice.claim.key)
        if claim is None or not choice.allocation.has_devices_of(claim.status.allocation):
            raise BindError(f"claim {choice.claim.key} got deallocated in the meantime")
        if failure := binding_failure(claim, cluster.now(), timeout):
            raise BindError(failure)
        return is_ready(claim)

    def are_prepared() -> bool:
        # Each is checked every time, so that one claim's failure shows while another is still waiting.
        return all([is_prepared(each) for each in choices])  # noqa: C419

    if not are_prepared():
        note = f"waiting for binding conditions for device on node {binding.node_name}"
        binding.api.event(binding.pod, "BindingConditionsPending", note, scheduler_name=binding.pod.scheduler_name)
        try:
            await binding.api.wait_until(are_prepared, timeout=timeout)
        except TimeoutError:
            raise BindError("device binding timeout") from None


async def unbind_claims(binding: Binding, writer: Writer) -> None:
    for choice in chosen(binding.reserved):
        await writer.release(choice.claim.key, binding.pod.uid)
    await _clear_extended_status(binding)


def as_bound(pod: Pod, reserved: Mapping[Hashable, object], cluster: Cluster) -> Iterator[ResourceClaim]:
    """The claims as `bind_claims` would leave them, once the driver has met their binding conditions."""
    for choice in chosen(reserved):
        claim = cluster.index(Devices).claim(choice.claim.key) or choice.claim
        kept = claim.status if choice.allocation.has_devices_of(claim.status.allocation) else ClaimStatus()
        consumers = (*(each for each in kept.reserved_for if each.uid != pod.uid), Consumer("pods", pod.name, pod.uid))
        finalizers = tuple(dict.fromkeys([*claim.metadata.finalizers, FINALIZER]))
        yield replace(
            claim,
            metadata=replace(claim.metadata, uid=claim.uid or str(claim.key), finalizers=finalizers),
            status=ClaimStatus(replace(choice.allocation, allocation_timestamp=None), consumers, kept.devices),
        )


async def sweep(writer: Writer) -> None:
    """Frees the idle allocations that keep an unschedulable pod off nodes, and forgets old writes and refusals."""
    cluster = writer.cluster
    while True:
        await asyncio.sleep(_SWEEP_SECONDS)
        index = cluster.index(Devices)
        for key, write in list(index.writes.items()):
            if cluster.now() - write.sent > _WRITE_SECONDS:
                index.set_write(key, None)
        index.refused = {uid: at for uid, at in index.refused.items() if cluster.now() - at < _REFUSED_SECONDS}
        for key in _pinning(index) if index.held and not cluster.is_behind else ():
            try:
                await writer.free_if_idle(key)
            except BindError as error:
                log.warning("could not free an idle claim", claim=str(key), error=str(error))


def _pinning(index: Devices) -> set[ClaimKey]:
    pods = index.cluster.pending_pods()
    turned_away = (pod for pod in pods if pod.unscheduled and NOT_AVAILABLE in pod.unscheduled.message)
    return {key for pod in turned_away for key in index.keys_of(pod) if key in index.held}
