"""Writes a pod's reserved volume choices to the API server, and waits for the PV controller to finish them."""

from collections.abc import Callable

from scheduler.framework import BindError, Binding, Claim, ClaimRef, Volume, VolumeHold
from scheduler.plugins.volumes.claims import SELECTED_NODE, SelectedNode
from scheduler.plugins.volumes.reach import nodes_reaching

_Check = Callable[[], bool]


async def bind_volumes(binding: Binding, *, timeout: float) -> None:
    try:
        checks: list[_Check] = []
        for key, value in binding.reserved.items():
            if isinstance(key, VolumeHold) and isinstance(value, ClaimRef):
                checks.append(await _give_volume(binding, key.volume, value))
            elif isinstance(key, SelectedNode):
                checks.append(await _ask_for_volume(binding, key))
        # Every check runs each time, so that one claim's failure shows while another is still waiting.
        await binding.api.wait_until(lambda: all([check() for check in checks]), timeout=timeout)  # noqa: C419
    except TimeoutError:
        raise BindError(f"binding volumes: the claims were not bound within {timeout:g}s") from None
    except BindError as error:
        raise BindError(f"binding volumes: {error}") from None


async def _give_volume(binding: Binding, name: str, ref: ClaimRef) -> _Check:
    before, claim = _volume(binding, name), _claim(binding, ref.namespace, ref.name)
    if before.spec.claim_ref is None:
        target = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": ref.namespace, "name": ref.name}
        await binding.api.patch(
            before,
            {
                "metadata": {"annotations": {"pv.kubernetes.io/bound-by-controller": "yes"}},
                "spec": {"claimRef": {**target, "uid": ref.uid}},
            },
        )

    def check() -> bool:
        volume = _volume(binding, name)
        write_not_seen = volume.resource_version == before.resource_version and before.spec.claim_ref is None
        if not write_not_seen and not claim.is_named_by(volume.spec.claim_ref):
            raise BindError(f'ClaimRef got reset for pv "{name}"')
        return _is_bound(binding, _claim(binding, ref.namespace, ref.name))

    return check


async def _ask_for_volume(binding: Binding, key: SelectedNode) -> _Check:
    before = _claim(binding, key.namespace, key.claim)
    asking = SELECTED_NODE not in before.metadata.annotations and not before.bound
    if asking:
        await binding.api.patch(before, {"metadata": {"annotations": {SELECTED_NODE: binding.node_name}}})

    def check() -> bool:
        claim = _claim(binding, key.namespace, key.claim)
        write_not_seen = asking and claim.resource_version == before.resource_version
        if not (write_not_seen or claim.bound) and claim.metadata.annotations.get(SELECTED_NODE) != binding.node_name:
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
