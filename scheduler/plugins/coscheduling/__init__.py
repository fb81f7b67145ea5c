"""Gangs by the PodGroup of the scheduler-plugins project."""

from collections.abc import Iterator
from functools import partial

from pydantic import Field

from scheduler.framework import (
    Api,
    Change,
    Cluster,
    ControllerPlugin,
    Event,
    Gang,
    GangPlugin,
    Hint,
    Permission,
    PluginArgs,
    Pod,
    PodGroup,
    QueueSortPlugin,
    Refusal,
    Sample,
)
from scheduler.plugins.coscheduling.members import Members
from scheduler.plugins.coscheduling.room import areas, shortage
from scheduler.plugins.coscheduling.status import StatusWriter

TOPOLOGY_ANNOTATION = "berth/topology-key"


class Coscheduling(GangPlugin, QueueSortPlugin, ControllerPlugin):
    """Places the pods of a PodGroup together or not at all."""

    class Args(PluginArgs):
        # A gang is placed in one step and never waits in Permit, so these are accepted and unused.
        permit_waiting_time_seconds: int = Field(default=60, ge=0)
        pod_group_backoff_seconds: int = Field(default=0, ge=0)
        pod_group_reject_percentage: int = Field(default=10, ge=0, le=100)

    watches = (PodGroup,)
    indexes = (Members,)
    permissions = (Permission("patch", PodGroup.resource, "status"),)
    gauges = {"berth_partial_gangs": "Gangs that are partly placed after their time-out."}
    wakes_on = (
        Change.POD_GROUP
        | Change.POD_PLACED
        | Change.POD_LEFT
        | Change.POD_CHANGED
        | Change.NODE_REMOVED
        | Change.NODE_LABELS
        | Change.NODE_ALLOCATABLE
    )
    _status: StatusWriter | None = None

    def sort_key(self, pod: Pod, queued_at: float, cluster: Cluster) -> tuple[float, ...]:
        """By priority, then age. A gang is as old as its PodGroup, so that younger pods do not starve it."""
        group = cluster.get(PodGroup, self.gang_name(pod) or "", pod.namespace)
        created = group.metadata.creation_timestamp if group else None
        return -pod.priority, created.timestamp() if created else queued_at

    def gang_name(self, pod: Pod) -> str | None:
        return pod.labels.get(PodGroup.member_label) or None

    def gang(self, pod: Pod, cluster: Cluster) -> Gang | Refusal:
        name = pod.labels[PodGroup.member_label]
        group = cluster.get(PodGroup, name, pod.namespace)
        if group is None:
            return Refusal(f'podgroup.scheduling.x-k8s.io "{name}" not found')
        placed = list(cluster.index(Members).of(group))
        if not placed and (missing := shortage(group, pod, cluster)):
            return Refusal(missing)
        domains = partial(areas, group.metadata.annotations.get(TOPOLOGY_ANNOTATION, ""), placed, cluster)
        return Gang(name=name, min_members=group.spec.min_member, placed=placed, areas=domains)

    def wakes(self, event: Event, cluster: Cluster) -> Hint:
        subject = event.subject
        if isinstance(subject, PodGroup):
            name: str | None = subject.name
        elif isinstance(subject, Pod) and event.change is Change.POD_PLACED:
            name = self.gang_name(subject)
        else:
            return True
        return name is not None and (lambda pod: (pod.namespace, self.gang_name(pod)) == (subject.namespace, name))

    async def control(self, cluster: Cluster, api: Api) -> None:
        self._status = StatusWriter(cluster, api)
        try:
            await self._status.run()
        finally:
            self._status = None

    def measure(self, cluster: Cluster) -> Iterator[Sample]:
        yield Sample("berth_partial_gangs", self._status.partial_gangs if self._status else 0)
