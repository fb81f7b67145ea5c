"""Where a pod's claims can be satisfied: by their volumes, by free ones, or by provisioning."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from scheduler.framework import Claim, Cluster, Indexes, Mask, Rejection, StorageClass, Volume, format_amount
from scheduler.plugins.volumes.claims import PodClaims
from scheduler.plugins.volumes.free import FreeStorage, VolumeSearch
from scheduler.plugins.volumes.kinds import CsiDriver
from scheduler.plugins.volumes.reach import nodes_in, nodes_reaching

_OUT_OF_REACH = "node(s) didn't match PersistentVolume's node affinity"
_NO_VOLUME = "node(s) didn't find available persistent volumes to bind"
_NO_SPACE = "node(s) did not have enough free storage"
_VOLUME_GONE = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"


class Match(NamedTuple):
    """The existing volume that a claim would get on each node."""

    claim: Claim
    nodes: Mask
    volumes: Volume | Indexes

    def volume_for(self, row: int, cluster: Cluster) -> Volume | None:
        if not self.nodes[row]:
            return None
        return self.volumes if isinstance(self.volumes, Volume) else cluster.storage.free_volume(int(self.volumes[row]))


def match_volumes(claims: list[Claim], cluster: Cluster) -> Iterator[Match]:
    search = VolumeSearch(cluster)
    for claim in claims:
        if promised := next((v for v in cluster.storage.promised_to(claim) if _can_hold(v, claim)), None):
            yield Match(claim, nodes_in(promised.reach, cluster), promised)
        else:
            volumes = search.take(claim)
            yield Match(claim, volumes >= 0, volumes)


def _can_hold(volume: Volume, claim: Claim) -> bool:
    return (
        volume.class_name == claim.class_name
        and volume.size >= claim.size
        and volume.spec.volume_mode == claim.spec.volume_mode
        and volume.spec.volume_attributes_class_name == claim.spec.volume_attributes_class_name
        and volume.metadata.deletion_timestamp is None
    )


class _FirstFailures:
    """Rejects each node only for the first claim that fails there."""

    def __init__(self, cluster: Cluster) -> None:
        self._open = cluster.nodes
        self.rejections: list[Rejection] = []

    def add(self, failing: Mask, reason: str, detail: str | Callable[[int], str]) -> None:
        describe = (lambda row: detail) if isinstance(detail, str) else detail
        self.rejections.append(Rejection(failing & self._open, reason, resolvable=False, detail=describe))
        self._open = self._open & ~failing


def bound_rejections(claims: PodClaims, cluster: Cluster) -> list[Rejection]:
    failures = _FirstFailures(cluster)
    for claim in claims.bound:
        if volume := cluster.get(Volume, claim.spec.volume_name):
            failures.add(~nodes_reaching(volume, cluster), _OUT_OF_REACH, _unreached(volume, cluster))
        else:
            failures.add(cluster.nodes, _VOLUME_GONE, f"volume {claim.spec.volume_name} of claim {claim.name} is gone")
    return failures.rejections


def _unreached(volume: Volume, cluster: Cluster) -> Callable[[int], str]:
    def detail(row: int) -> str:
        node, reach = cluster.node(row), volume.reach
        if reach and not reach.matches(node.name, node.labels):
            return f"volume {volume.name} {reach.unmet(node.name, node.labels)}"
        return f"volume {volume.name} is outside the zone that its CSI driver gives the node"

    return detail


def delayed_rejections(claims: PodClaims, cluster: Cluster) -> list[Rejection]:
    failures = _FirstFailures(cluster)
    for claim, node_name in claims.selected:
        failures.add(
            ~cluster.named([node_name]), _NO_VOLUME, f"claim {claim.name} is being provisioned for {node_name}"
        )
    to_provision = [(claim, cluster.nodes) for claim, _ in claims.selected]
    to_provision += [(match.claim, ~match.nodes) for match in match_volumes(claims.delayed, cluster)]
    for claim, _ in claims.shared:
        # Its volume will lie within the class's topologies. PreBind checks each node against the volume itself.
        if (storage_class := cluster.get(StorageClass, claim.class_name)) and (reach := storage_class.reach):
            failures.add(~cluster.matching(reach), _NO_VOLUME, f"class {claim.class_name} provisions only for {reach}")
    metered: dict[str, list[tuple[Claim, Mask]]] = {}
    for claim, nodes in to_provision:
        storage_class = cluster.get(StorageClass, claim.class_name)
        unmatched = f"no free volume suits claim {claim.name}, and class {claim.class_name}"
        if storage_class is None or storage_class.provisioner in ("", "kubernetes.io/no-provisioner"):
            failures.add(nodes, _NO_VOLUME, f"{unmatched} provisions none")
            continue
        outside = np.logical_not(nodes_in(storage_class.reach, cluster))
        failures.add(nodes & outside, _NO_VOLUME, f"{unmatched} provisions only for {storage_class.reach}")
        driver = cluster.get(CsiDriver, storage_class.provisioner)
        if driver and driver.spec.storage_capacity:
            short = (
                f"class {claim.class_name} has no room for the {format_amount('storage', claim.size)} of {claim.name}"
            )
            failures.add(nodes & ~cluster.storage.can_provision(claim), _NO_SPACE, short)
            metered.setdefault(claim.class_name, []).append((claim, nodes))
    for name, wanted in metered.items():
        if len(wanted) > 1:
            short = f"class {name} has no room for {', '.join(claim.name for claim, _ in wanted)} together"
            failures.add(_short_together(wanted, cluster), _NO_SPACE, short)
    return failures.rejections


def _short_together(wanted: list[tuple[Claim, Mask]], cluster: Cluster) -> Mask:
    """Each claim comes with the nodes on which it would be provisioned, since elsewhere it takes a free volume."""
    short = np.zeros_like(cluster.nodes)
    patterns, pattern_of = np.unique(np.array([nodes for _, nodes in wanted]), axis=1, return_inverse=True)
    for number, pattern in enumerate(patterns.T):
        if len(claims := [claim for (claim, _), needed in zip(wanted, pattern, strict=True) if needed]) > 1:
            short |= (pattern_of.ravel() == number) & ~cluster.index(FreeStorage).can_provision_all(claims)
    return short
