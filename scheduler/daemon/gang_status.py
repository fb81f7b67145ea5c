"""Writes each PodGroup's status, and reports a gang that stays partly placed."""

import asyncio
from typing import NamedTuple

import structlog

from scheduler.daemon.context import Context
from scheduler.kube.client import MERGE_PATCH, ApiError, KubeError
from scheduler.kube.events import Reference
from scheduler.kube.timestamps import timestamp
from scheduler.model.groups import POD_GROUP_LABEL, PodGroup
from scheduler.model.pod import Pod
from scheduler.model.resource import POD_GROUPS

log = structlog.get_logger()

_SECONDS_BETWEEN_LOOKS = 1.0
_DEFAULT_TIMEOUT_SECONDS = 60
_PARTIAL = "Unknown"
"""The API's phase for a gang of which one part runs and the other cannot be placed."""


class _Status(NamedTuple):
    phase: str
    running: int


class GangStatus:
    """It writes when its own view changes, not when the object does, so it cannot fight another controller."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._engine = context.engine
        self._written: dict[str, _Status] = {}
        self._partial_since: dict[str, float] = {}
        self._changed: set[tuple[str, str]] = set()

    def pod_seen(self, pod: Pod) -> None:
        if name := pod.labels.get(POD_GROUP_LABEL):
            self._changed.add((pod.namespace, name))

    async def run(self) -> None:
        cluster = self._engine.cluster
        try:
            while True:
                changed, self._changed = self._changed, set()
                waiting = {
                    (entry.pod.namespace, entry.pod.labels[POD_GROUP_LABEL]): entry.pod
                    for entry in self._engine.queue.entries.values()
                    if POD_GROUP_LABEL in entry.pod.labels
                }
                groups = {group.uid: group for group in cluster.all(PodGroup)}
                self._written = {uid: status for uid, status in self._written.items() if uid in groups}
                self._partial_since = {uid: since for uid, since in self._partial_since.items() if uid in groups}
                for group in groups.values():
                    key = group.namespace, group.name
                    if key in changed or key in waiting or group.uid not in self._written:
                        await self._update(group, waiting.get(key))
                self._context.metrics.partial_gangs.set(sum(s.phase == _PARTIAL for s in self._written.values()))
                await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        finally:
            self._context.metrics.partial_gangs.set(0)

    async def _update(self, group: PodGroup, waiting: Pod | None) -> None:
        members = [
            pod for pod in self._engine.cluster.placed.members(group) if pod.uid not in self._engine.cache.assumed
        ]
        stored = _Status(group.status.phase, group.status.running)
        ours = waiting or next((pod for pod in members if pod.scheduler_name in self._engine.cycles), None)
        if ours is None:
            self._partial_since.pop(group.uid, None)
            self._written[group.uid] = _Status("", 0)
            return
        status = self._status(group, members, has_waiting=waiting is not None)
        if status == self._written.get(group.uid):
            return
        if status.phase == _PARTIAL and self._written.get(group.uid, stored).phase != _PARTIAL:
            self._report(group, len(members), ours)
        if status == stored or await self._write(group, status, started=bool(members)):
            self._written[group.uid] = status
        else:
            self._changed.add((group.namespace, group.name))

    def _status(self, group: PodGroup, members: list[Pod], *, has_waiting: bool) -> _Status:
        running, minimum = sum(pod.phase == "Running" for pod in members), group.spec.min_member
        if not (has_waiting and 0 < len(members) < minimum):
            self._partial_since.pop(group.uid, None)
            # With fewer members than its minimum and none waiting, it is a job whose pods are finishing.
            finishing = 0 < running == len(members)
            return _Status(
                "Running" if running >= minimum or finishing else "Scheduling" if members else "Pending", running
            )
        now = self._engine.cache.clock()
        # A new leader does not give a gang that was already reported a fresh time-out.
        since = self._partial_since.setdefault(group.uid, 0 if group.status.phase == _PARTIAL else now)
        timeout = group.spec.schedule_timeout_seconds or _DEFAULT_TIMEOUT_SECONDS
        return _Status(_PARTIAL if now - since >= timeout else "Scheduling", running)

    def _report(self, group: PodGroup, placed: int, member: Pod) -> None:
        note = f"only {placed} of the {group.spec.min_member} members that the gang needs are placed"
        log.warning("a gang is partly placed", gang=f"{group.namespace}/{group.name}", placed=placed)
        self._context.recorder.record(
            controller=member.scheduler_name,
            regarding=Reference(POD_GROUPS, group.namespace, group.name, group.uid),
            type="Warning",
            reason="PartiallyScheduled",
            action="Scheduling",
            note=note,
        )

    async def _write(self, group: PodGroup, status: _Status, *, started: bool) -> bool:
        """False if it is worth trying again."""
        fields: dict[str, object] = dict(status._asdict())
        if started and group.status.schedule_start_time is None:
            fields["scheduleStartTime"] = timestamp(self._engine.cache.clock())
        try:
            await self._context.client.request(
                "PATCH",
                POD_GROUPS,
                namespace=group.namespace,
                name=group.name,
                subresource="status",
                body={"metadata": {"uid": group.uid}, "status": fields},
                content_type=MERGE_PATCH,
            )
        except KubeError as error:
            log.warning("cannot write a PodGroup's status", gang=f"{group.namespace}/{group.name}", error=str(error))
            return isinstance(error, ApiError) and not error.transient
        return True
