from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from scheduler.framework import (
    SKIP,
    Blockers,
    Change,
    Claim,
    Cluster,
    Event,
    FilterPlugin,
    Hint,
    Mask,
    Pod,
    PodSet,
    Refusal,
    Rejection,
    Skip,
)
from scheduler.plugins.holders import kept_off_by, names
from scheduler.plugins.volumes.claim_events import concerned_by, not_found

_DISK_TAKEN = "node(s) had no available disk"
_CLAIM_TAKEN = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"
)


class _Exclusive(NamedTuple):
    pod: Pod
    claims: list[str]


class VolumeRestrictions(FilterPlugin[_Exclusive]):
    """Keeps two pods from using a disk or a claim that only one may."""

    watches = (Claim,)
    wakes_on = Change.POD_LEFT | Change.CLAIM
    judges_by_shape = True
    shape_ignores = ("labels", "annotations", "device_claims")

    def pre_filter(self, pod: Pod, cluster: Cluster) -> _Exclusive | Refusal | Skip:
        exclusive = []
        for use in pod.claims:
            if not use.ephemeral:
                claim = cluster.get(Claim, use.name, pod.namespace)
                if claim is None:
                    return Refusal(not_found("persistentvolumeclaim", use.name))
                if "ReadWriteOncePod" in claim.spec.access_modes:
                    exclusive.append(use.name)
        return _Exclusive(pod, exclusive) if exclusive or pod.disks else SKIP

    def filter(self, wanted: _Exclusive, cluster: Cluster, nodes: Mask) -> Iterator[Rejection]:
        for disk in wanted.pod.disks:
            if holders := cluster.holding_disks([disk]):
                yield kept_off_by(holders, _DISK_TAKEN, what=f"{disk.name} is held by")
        for name in wanted.claims:
            if holders := cluster.using_claim(wanted.pod.namespace, name):
                yield _in_use(name, holders, cluster)

    def wakes(self, event: Event, cluster: Cluster) -> Hint:
        if not isinstance(left := event.old, Pod):
            return concerned_by(event, cluster)
        claims, disks = {use.name for use in left.claims}, {disk.name for disk in left.disks}
        return bool(claims or disks) and (
            lambda pod: any(use.name in claims for use in pod.claims) or any(disk.name in disks for disk in pod.disks)
        )


def _in_use(claim: str, holders: PodSet, cluster: Cluster) -> Rejection:
    one_domain = np.ones(len(cluster.nodes), dtype=np.intp)
    return Rejection(
        cluster.nodes,
        _CLAIM_TAKEN,
        detail=lambda row: f"claim {claim} is ReadWriteOncePod and held by {names(list(holders))}",
        blockers=lambda: Blockers(holders, len(holders), domains=one_domain, exact=True),
    )
