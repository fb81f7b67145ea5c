"""Writes a pod's reserved volume choices to the API server, and waits for the PV controller to finish them."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from weakref import WeakValueDictionary

from scheduler.framework import BindError, Binding, Claim, ClaimRef, Object, Volume, VolumeHold
from scheduler.plugins.volumes.claims import SELECTED_NODE, SelectedNode
from scheduler.plugins.volumes.reach import nodes_reaching

_Check = Callable[[], bool]


class VolumeWriter:
    """Pods that share a claim take turns, so that the first writes and the others find its write in the cache."""

    def __init__(self) -> None:
        self._turns: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    async def bind_volumes(self, binding: Binding, *, timeout: float) -> None:
        try:
            checks: list[_Check] = []
            for key, value in binding.reserved.items():
                write: Callable[[], Awaitable[_Check]]
                if isinstance(key, VolumeHold) and isinstance(value, ClaimRef):
                    write = partial(_give_volume, binding, key.volume, value, timeout)
                elif isinstance(key, SelectedNode):
                    write = partial(_ask_for_volume, binding, key, str(value), timeout)
                else:
                    continue
                async with self._turns.setdefault(key, asyncio.Lock()):
                    checks.append(await write())
            # Every check runs each time, so that one claim's failure shows while another is still waiting.
            await binding.api.wait_until(lambda: all([check() for check in checks]), timeout=timeout)  # noqa: C419
        except TimeoutError:
            raise BindError(f"binding volumes: the claims were not bound within {timeout:g}s") from None
        except BindError as error:
            raise BindError(f"binding volumes: {error}") from None


async def _patch(binding: Binding, item: Object, changes: dict[str, object], timeout: float) -> None:
    """Returns once the cache has a newer copy of the object."""
    await binding.api.patch(item, changes)

    def is_seen() -> bool:
        latest = binding.cluster.get(type(item), item.name, item.namespace)
        return latest is None or latest.resource_version != item.resource_version

    await binding.api.wait_until(is_seen, timeout=timeout)


async def _give_volume(binding: Binding, name: str, ref: ClaimRef, timeout: float) -> _Check:
    before, claim = _volume(binding, name), _claim(binding, ref.namespace, ref.name)
    if before.spec.claim_ref is None:
        target = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": ref.namespace, "name": ref.name}
        metadata = {"annotations": {"pv.kubernetes.io/bound-by-controller": "yes"}}
        await _patch(binding, before, {"metadata": metadata, "spec": {"claimRef": {**target, "uid": ref.uid}}}, timeout)

    def check() -> bool:
        if not claim.is_named_by(_volume(binding, name).spec.claim_ref):
            raise BindError(f'ClaimRef got reset for pv "{name}"')
        return _is_bound(binding, _claim(binding, ref.namespace, ref.name))

    return check


async def _ask_for_volume(binding: Binding, key: SelectedNode, node_name: str, timeout: float) -> _Check:
    """`node_name` is the pod's own node, unless an earlier member of its gang chose one for a claim that they share."""
    before = _claim(binding, key.namespace, key.claim)
    if SELECTED_NODE not in before.metadata.annotations and not before.bound:
        await _patch(binding, before, {"metadata": {"annotations": {SELECTED_NODE: node_name}}}, timeout)

    def check() -> bool:
        claim = _claim(binding, key.namespace, key.claim)
        if not claim.bound and claim.metadata.annotations.get(SELECTED_NODE) != node_name:
            raise BindError(f'provisioning failed for PVC "{claim.name}"')
        return _is_bound(binding, claim)

    return check


def _is_bound(binding: Binding, claim: Claim) -> bool:
    cluster = binding.cluster
    if cluster.find_node(binding.node_name) is None:
        raise BindError(f'node "{binding.node_name}" not found')
    volume = cluster.get(Volume, claim.spec.volume_name)
    if not (claim.bound and volume):
        return False
    if not nodes_reaching(volume, cluster)[cluster.row(binding.node_name)]:
        raise BindError(f'pv "{volume.name}" node affinity doesn\'t match node "{binding.node_name}"')
    return True


def _volume(binding: Binding, name: str) -> Volume:
    if volume := binding.cluster.get(Volume, name):
        return volume
    raise BindError(f'persistentvolume "{name}" not found')


def _claim(binding: Binding, namespace: str, name: str) -> Claim:
    if claim := binding.cluster.get(Claim, name, namespace):
        return claim
    raise BindError(f'persistentvolumeclaim "{name}" not found')
