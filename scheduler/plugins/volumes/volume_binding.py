from collections.abc import Hashable, Iterator, Mapping, Sequence

from msgspec.structs import replace
from pydantic import Field

from scheduler.framework import (
    SKIP,
    Binding,
    Change,
    Claim,
    ClaimRef,
    Cluster,
    Event,
    FilterPlugin,
    GangPlugin,
    Hint,
    Mask,
    Object,
    Permission,
    Plugin,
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
from scheduler.plugins.api_args import UtilizationShape
from scheduler.plugins.volumes.claim_events import concerned_by
from scheduler.plugins.volumes.claims import SELECTED_NODE, PodClaims, SelectedNode, sort_claims
from scheduler.plugins.volumes.kinds import CsiDriver, CsiNode, StorageCapacity
from scheduler.plugins.volumes.pre_bind import VolumeWriter
from scheduler.plugins.volumes.rules import bound_rejections, delayed_rejections, match_volumes


class VolumeBinding(FilterPlugin[PodClaims], ReservePlugin, PreBindPlugin):
    """Places a pod where its volumes are or can be made, and binds the claims that were waiting for it."""

    class Args(PluginArgs):
        bind_timeout_seconds: int = Field(default=600, ge=0)
        shape: UtilizationShape = []
        """For the storage capacity score of 1.37, which Berth does not have."""

    args: Args
    watches = (Claim, Volume, StorageClass, CsiNode, CsiDriver, StorageCapacity)
    permissions = (Permission("patch", Volume.resource), Permission("patch", Claim.resource))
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
    shape_ignores = ("labels", "annotations", "device_claims")
    reports_all = True

    def __init__(self, args: Args | None = None) -> None:
        super().__init__(args)
        self._gangs: list[GangPlugin] = []
        self._writer = VolumeWriter()

    def set_profile(self, plugins: Sequence[Plugin]) -> None:
        self._gangs = [each for each in plugins if isinstance(each, GangPlugin)]

    def _claims(self, pod: Pod, cluster: Cluster) -> PodClaims | Refusal:
        return sort_claims(pod, cluster, in_gang=any(plugin.gang_name(pod) for plugin in self._gangs))

    def pre_filter(self, pod: Pod, cluster: Cluster) -> PodClaims | Refusal | Skip:
        return self._claims(pod, cluster) if pod.claims else SKIP

    def filter(self, claims: PodClaims, cluster: Cluster, nodes: Mask) -> Iterator[Rejection]:
        yield from bound_rejections(claims, cluster)
        yield from delayed_rejections(claims, cluster)

    def reserve(self, pod: Pod, cluster: Cluster, row: int) -> Mapping[Hashable, object]:
        if not pod.claims:
            return {}
        claims = self._claims(pod, cluster)
        if isinstance(claims, Refusal):
            raise ValueError(claims.reason)
        node_name = cluster.node(row).name
        reserved: dict[Hashable, object] = {
            SelectedNode.of(claim): node for claim, node in claims.selected + claims.shared
        }
        for match in match_volumes(claims.delayed, cluster):
            claim = match.claim
            if volume := match.volume_for(row, cluster):
                reserved[VolumeHold(volume.name)] = ClaimRef(claim.namespace, claim.name, claim.uid)
            else:
                reserved[SelectedNode.of(claim)] = node_name
        return reserved

    async def pre_bind(self, binding: Binding) -> None:
        if binding.reserved:
            await self._writer.bind_volumes(binding, timeout=self.args.bind_timeout_seconds)

    def simulate_pre_bind(
        self, pod: Pod, node_name: str, reserved: Mapping[Hashable, object], cluster: Cluster
    ) -> Iterator[Object]:
        for key, value in reserved.items():
            if isinstance(key, VolumeHold) and isinstance(value, ClaimRef):
                if volume := cluster.get(Volume, key.volume):
                    yield replace(volume, spec=replace(volume.spec, claim_ref=value))
            elif isinstance(key, SelectedNode) and (claim := cluster.get(Claim, key.claim, key.namespace)):
                annotations = claim.metadata.annotations | {SELECTED_NODE: str(value)}
                yield replace(claim, metadata=replace(claim.metadata, annotations=annotations))

    def wakes(self, event: Event, cluster: Cluster) -> Hint:
        if not isinstance(other := event.subject, Pod):
            return concerned_by(event, cluster)
        # Reservations come and go with their pod.
        if event.change is Change.POD_LEFT or not other.claims:
            return bool(other.claims)
        claims = set(other.claims)
        return lambda pod: not claims.isdisjoint(pod.claims)
