from collections.abc import Hashable, Iterator, Mapping

from pydantic import Field

from scheduler.framework import (
    SKIP,
    Binding,
    Change,
    Claim,
    Cluster,
    Event,
    FilterPlugin,
    Hint,
    Mask,
    PluginArgs,
    Pod,
    PreBindPlugin,
    Refusal,
    Rejection,
    ReservePlugin,
    Skip,
    StorageClass,
    Volume,
    VolumeHold,
)
from scheduler.model.storage import ClaimRef, CsiDriver, CsiNode, StorageCapacity
from scheduler.plugins.claim_events import concerned_by
from scheduler.plugins.volume_binding.bind import bind_volumes
from scheduler.plugins.volume_binding.claims import PodClaims, SelectedNode, sort_claims
from scheduler.plugins.volume_binding.rules import bound_rejections, delayed_rejections, match_volumes


class VolumeBinding(FilterPlugin[PodClaims], ReservePlugin, PreBindPlugin):
    """Places a pod where its volumes are or can be made, and binds the claims that were waiting for it."""

    class Args(PluginArgs):
        bind_timeout_seconds: int = Field(default=600, ge=0)

    args: Args
    watches = (Claim, Volume, StorageClass, CsiNode, CsiDriver, StorageCapacity)
    wakes_on = (
        Change.POD_PLACED
        | Change.POD_LEFT
        | Change.NODE_LABELS
        | Change.CLAIM
        | Change.VOLUME
        | Change.STORAGE_CLASS
        | Change.CSI_NODE
        | Change.CSI_DRIVER
        | Change.STORAGE_CAPACITY
    )
    judges_by_shape = True
    reports_all = True

    def pre_filter(self, pod: Pod, cluster: Cluster) -> PodClaims | Refusal | Skip:
        return sort_claims(pod, cluster) if pod.claims else SKIP

    def filter(self, claims: PodClaims, cluster: Cluster, nodes: Mask) -> Iterator[Rejection]:
        yield from bound_rejections(claims, cluster)
        yield from delayed_rejections(claims, cluster)

    def reserve(self, pod: Pod, cluster: Cluster, row: int) -> Mapping[Hashable, object]:
        if not pod.claims:
            return {}
        claims = sort_claims(pod, cluster)
        if isinstance(claims, Refusal):
            raise ValueError(claims.reason)
        node_name = cluster.node(row).name
        reserved: dict[Hashable, object] = {SelectedNode.of(claim): node_name for claim, _ in claims.selected}
        for match in match_volumes(claims.delayed, cluster):
            claim = match.claim
            if volume := match.volume_for(row, cluster):
                reserved[VolumeHold(volume.name)] = ClaimRef(claim.namespace, claim.name, claim.uid)
            else:
                reserved[SelectedNode.of(claim)] = node_name
        return reserved

    async def pre_bind(self, binding: Binding) -> None:
        if binding.reserved:
            await bind_volumes(binding, timeout=self.args.bind_timeout_seconds)

    def wakes(self, event: Event, cluster: Cluster) -> Hint:
        if not isinstance(other := event.subject, Pod):
            return concerned_by(event, cluster)
        # Reservations come and go with their pod.
        if event.change is Change.POD_LEFT or not other.claims:
            return bool(other.claims)
        return lambda pod: any(use in other.claims for use in pod.claims)
