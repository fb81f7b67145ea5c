"""Gangs by the PodGroup of the scheduler-plugins project."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from pydantic import Field

from scheduler.framework import (
    Api,
    Cluster,
    Event,
    Gang,
    Hint,
    Hold,
    Permission,
    Plugin,
    PluginArgs,
    Pod,
    PodGroup,
    QueueSortPlugin,
    Refusal,
    Sample,
    Waiting,
)
from scheduler.plugins.coscheduling.eviction import PartialGangEvictor
from scheduler.plugins.coscheduling.members import FinishedMember, LabelledMembers, topology_key
from scheduler.plugins.coscheduling.room import Room, RoomCheck
from scheduler.plugins.coscheduling.status import StatusWriter
from scheduler.plugins.gangs import PodGroupPlugin
from scheduler.plugins.gangs.domains import areas
from scheduler.plugins.quotas.kinds import ElasticQuota


class Coscheduling(PodGroupPlugin, QueueSortPlugin):
    """Places the pods of a PodGroup together or not at all."""

    class Args(PluginArgs):
        evict_partial_gangs: bool = False
        # A gang is placed in one step and never waits in Permit, so these are accepted and unused.
        permit_waiting_time_seconds: int = Field(default=60, ge=0)
        pod_group_backoff_seconds: int = Field(default=0, ge=0)
        pod_group_reject_percentage: int = Field(default=10, ge=0, le=100)

    args: Args
    members = LabelledMembers
    watches = (PodGroup, FinishedMember)
    indexes = (LabelledMembers,)

    def __init__(self, args: Args | None = None) -> None:
        super().__init__(args)
        self.permissions = [Permission("patch", PodGroup.resource, "status")]
        if self.args.evict_partial_gangs:
            self.permissions.append(Permission("create", Pod.resource, "eviction"))
        self._room = RoomCheck()
        self._status: StatusWriter | None = None

    def set_profile(self, plugins: Sequence[Plugin]) -> None:
        self._room = RoomCheck(plugins)

    def sort_key(self, pod: Pod, queued_at: float, cluster: Cluster) -> tuple[float, ...]:
        """By priority, then age. A gang is as old as its PodGroup, so that younger pods do not starve it."""
        group = cluster.get(PodGroup, self.gang_name(pod) or "", pod.namespace)
        created = group.metadata.creation_timestamp if group else None
        return -pod.priority, created.timestamp() if created else queued_at

    def gang(self, pod: Pod, cluster: Cluster) -> Gang | Refusal:
        name, gang = pod.labels[PodGroup.member_label], cluster.index(LabelledMembers).find(pod)
        if gang is None or (group := gang.group) is None:
            return Refusal(f'podgroup.scheduling.x-k8s.io "{name}" not found')
        needed, room = gang.needed(pod), Room()
        has_started = gang.staying or needed < gang.minimum
        if not has_started and len(gang.waiting) + (pod.uid not in gang.waiting) >= needed:
            room = self._room.check(gang, group, pod, cluster)
        domains = partial(areas, topology_key(group), gang.placed, cluster, only=room.domains)
        return Gang(name=name, min_members=needed, placed=gang.placed, areas=domains, shortage=room.shortage)

    def rules_of(self, group: PodGroup) -> object:
        return group.uid, group.spec, topology_key(group)

    def wakes(self, event: Event, cluster: Cluster) -> Hint:
        if isinstance(event.subject, ElasticQuota):  # What a gang may reclaim counts towards its minResources.
            old, new = event.old, event.new
            return not (isinstance(old, ElasticQuota) and isinstance(new, ElasticQuota) and old.spec == new.spec)
        return super().wakes(event, cluster)

    def holds(self, waiting: Waiting) -> Iterable[Hold]:
        members = waiting.cluster.index(LabelledMembers)
        members.promises.update(members)
        return super().holds(waiting)

    async def control(self, cluster: Cluster, api: Api) -> None:
        def may_evict(pod: Pod) -> bool:
            plugin = cluster.plugins_of(pod).get(self.name)
            return isinstance(plugin, Coscheduling) and plugin.args.evict_partial_gangs

        self._status = StatusWriter(cluster, api)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._status.run())
                tasks.create_task(PartialGangEvictor(cluster, api, may_evict=may_evict).run())
        finally:
            self._status = None

    def measure(self, cluster: Cluster) -> Iterator[Sample]:
        yield Sample("berth_partial_gangs", len(self._status.partial_gangs) if self._status else 0)
