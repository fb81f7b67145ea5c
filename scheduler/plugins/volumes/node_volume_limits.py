from collections.abc import Iterator, Sequence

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
    Indexes,
    Mask,
    Numbers,
    Object,
    Plugin,
    PluginArgs,
    Pod,
    Rejection,
    Skip,
    StorageClass,
    Volume,
    VolumeId,
)
from scheduler.plugins.volumes.claim_events import not_found
from scheduler.plugins.volumes.kinds import Attachment, CsiDriver, CsiNode, OptionalCsiDriver

_PORTWORX = "kubernetes.io/portworx-volume"
_PORTWORX_DRIVER = "pxd.portworx.com"


class NodeVolumeLimits(FilterPlugin[Pod]):
    """Keeps each node within the number of volumes that each CSI driver can attach to it."""

    class Args(PluginArgs):
        wait_for_driver: bool = False

    args: Args
    wakes_on = (
        Change.POD_PLACED
        | Change.POD_LEFT
        | Change.NODE_ALLOCATABLE
        | Change.ATTACHMENT
        | Change.CSI_NODE
        | Change.CSI_DRIVER
        | Change.CLAIM
        | Change.VOLUME
        | Change.STORAGE_CLASS
    )
    judges_by_shape = True
    shape_ignores = ("labels", "annotations", "device_claims")
    watches: Sequence[type[Object]] = (Claim, Volume, StorageClass, CsiNode, Attachment)
    _drivers: type[CsiDriver] = CsiDriver

    def set_profile(self, plugins: Sequence[Plugin]) -> None:
        """CSIDrivers are required only where the profile needs them anyway, so that RBAC without them is enough."""
        if not (self.args.wait_for_driver or any(CsiDriver in each.watches for each in plugins if each is not self)):
            self._drivers = OptionalCsiDriver
        self.watches = (*NodeVolumeLimits.watches, self._drivers)

    def pre_filter(self, pod: Pod, cluster: Cluster) -> Pod | Skip:
        return pod if pod.claims or pod.inline_volumes else SKIP

    def filter(self, pod: Pod, cluster: Cluster, nodes: Mask) -> Iterator[Rejection]:
        for use in pod.claims:
            if cluster.get(Claim, use.name, pod.namespace) is None:
                reason = f"looking up PVC {pod.namespace}/{use.name}: {not_found('persistentvolumeclaim', use.name)}"
                yield Rejection(cluster.nodes, reason, resolvable=False)
        by_driver: dict[str, list[VolumeId]] = {}
        for volume in sorted(cluster.storage.volumes_of(pod)):
            by_driver.setdefault(_PORTWORX_DRIVER if volume.driver == _PORTWORX else volume.driver, []).append(volume)
        for driver, volumes in by_driver.items():
            declared = cluster.get(self._drivers, driver)
            if declared and declared.spec.prevent_pod_scheduling_if_missing:
                yield _without_driver(driver, f"{driver} CSI driver is not installed on the node", cluster)
            elif self.args.wait_for_driver and _needs_driver(driver, volumes, cluster):
                yield _without_driver(driver, "node(s) did not have the CSI driver installed", cluster)
            yield _over_limit(driver, volumes, cluster)

    def wakes(self, event: Event, cluster: Cluster) -> Hint:
        if not isinstance(other := event.subject, Pod):
            return True
        volumes = cluster.storage.volumes_of(other)
        if event.change is Change.POD_LEFT or not volumes:
            return bool(volumes)
        # A volume that another pod has brought to a node needs no new slot there.
        return lambda pod: not volumes.isdisjoint(cluster.storage.volumes_of(pod))


def _needs_driver(driver: str, volumes: list[VolumeId], cluster: Cluster) -> bool:
    """A class's provisioner need not be a CSI driver at all, and then no node would ever list it."""
    if any(volume.provisioned and volume.driver == driver for volume in volumes):
        return True
    return cluster.get(CsiDriver, driver) is not None or bool(cluster.storage.running(driver).any())


def _without_driver(driver: str, reason: str, cluster: Cluster) -> Rejection:
    return Rejection(
        ~cluster.storage.running(driver),
        reason,
        resolvable=False,
        detail=lambda row: f"its CSINode does not list {driver}",
    )


def _over_limit(driver: str, volumes: list[VolumeId], cluster: Cluster) -> Rejection:
    storage = cluster.storage
    counted_on = {driver: cluster.nodes}
    if driver == _PORTWORX_DRIVER:
        counted_on[_PORTWORX] = storage.migrated(_PORTWORX)
    limits, used, new = storage.attach_limits(driver), *np.zeros((2, len(cluster.nodes)), dtype=np.int64)
    for name, nodes in counted_on.items():
        used += storage.attached(name) * nodes
    for volume in volumes:
        new += ~storage.having(volume) & counted_on[volume.driver]
    excess = used + new - limits

    def weights(slots: Indexes) -> Numbers:
        first, *others = (storage.held_by_pods(name).take(slots) for name in counted_on)
        return sum(others, first)

    def blockers() -> Blockers:
        slots = cluster.placed.slots_on(over)
        held = np.bincount(cluster.placed.row.take(slots), weights(slots), minlength=len(used))
        freeable = sum(storage.freeable(name) * nodes for name, nodes in counted_on.items())
        # A shared volume stays until its last pod goes, which weights cannot express.
        return Blockers(None, excess, weights=weights, exact=(held == freeable) & (new == len(volumes)))

    over = (limits >= 0) & (new > 0) & (excess > 0)
    return Rejection(
        over,
        "node(s) exceed max volume count",
        detail=lambda row: f"has {used[row]} of {limits[row]} {driver} volumes attached, and the pod adds {new[row]}",
        blockers=blockers,
    )
