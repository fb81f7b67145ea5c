"""Writes each PodGroup's status, and reports a gang that stays partly placed."""

import asyncio
from datetime import UTC, datetime
from typing import NamedTuple

import structlog

from scheduler.framework import Api, Cluster, Pod, PodGroup, RequestError
from scheduler.plugins.coscheduling.members import Members, key_of

log = structlog.get_logger()

_SECONDS_BETWEEN_PASSES = 1.0
_DEFAULT_TIMEOUT_SECONDS = 60
_PARTIAL = "Unknown"
"""The API's phase for a gang of which one part runs and the other cannot be placed."""


class _Status(NamedTuple):
    phase: str
    running: int


class StatusWriter:
    """It writes when its own view changes, not when the object does, so it cannot fight another controller."""

    def __init__(self, cluster: Cluster, api: Api) -> None:
        self._cluster = cluster
        self._api = api
        self._written: dict[str, _Status] = {}
        self._partial_since: dict[str, float] = {}

    @property
    def partial_gangs(self) -> int:
        return sum(status.phase == _PARTIAL for status in self._written.values())

    async def run(self) -> None:
        while True:
            waiting = {key_of(pod): pod for pod in self._cluster.pending_pods()}
            groups = {group.uid: group for group in self._cluster.all(PodGroup)}
            self._written = {uid: status for uid, status in self._written.items() if uid in groups}
            self._partial_since = {uid: since for uid, since in self._partial_since.items() if uid in groups}
            for group in groups.values():
                await self._update(group, waiting.get((group.namespace, group.name)))
            await asyncio.sleep(_SECONDS_BETWEEN_PASSES)

    async def _update(self, group: PodGroup, waiting: Pod | None) -> None:
        cluster = self._cluster
        members = [pod for pod in cluster.index(Members).of(group) if not cluster.is_assumed(pod)]
        stored = _Status(group.status.phase, group.status.running)
        ours = waiting or next((pod for pod in members if pod.scheduler_name in cluster.scheduler_names), None)
        if ours is None:
            self._partial_since.pop(group.uid, None)
            self._written[group.uid] = _Status("", 0)
            return
        status = self._status(group, members, has_waiting=waiting is not None)
        if status == self._written.get(group.uid):
            return
        if status.phase == _PARTIAL and self._written.get(group.uid, stored).phase != _PARTIAL:
            log.warning("a gang is partly placed", gang=f"{group.namespace}/{group.name}", placed=len(members))
            note = f"only {len(members)} of the {group.spec.min_member} members that the gang needs are placed"
            self._api.event(group, "PartiallyScheduled", note, warning=True, scheduler_name=ours.scheduler_name)
        if status == stored or await self._write(group, status, started=bool(members)):
            self._written[group.uid] = status

    def _status(self, group: PodGroup, members: list[Pod], *, has_waiting: bool) -> _Status:
        running, minimum = sum(pod.phase == "Running" for pod in members), group.spec.min_member
        if not (has_waiting and 0 < len(members) < minimum):
            self._partial_since.pop(group.uid, None)
            # With fewer members than its minimum and none waiting, it is a job whose pods are finishing.
            finishing = 0 < running == len(members)
            return _Status(
                "Running" if running >= minimum or finishing else "Scheduling" if members else "Pending", running
            )
        now = self._cluster.now()
        # A new leader does not give a gang that was already reported a fresh time-out.
        since = self._partial_since.setdefault(group.uid, 0 if group.status.phase == _PARTIAL else now)
        timeout = group.spec.schedule_timeout_seconds or _DEFAULT_TIMEOUT_SECONDS
        return _Status(_PARTIAL if now - since >= timeout else "Scheduling", running)

    async def _write(self, group: PodGroup, status: _Status, *, started: bool) -> bool:
        """Returns False if it is worth trying again."""
        fields: dict[str, object] = dict(status._asdict())
        if started and group.status.schedule_start_time is None:
            fields["scheduleStartTime"] = datetime.fromtimestamp(int(self._cluster.now()), UTC)
        try:
            await self._api.patch_status(group, fields, if_unchanged=False)
        except RequestError as error:
            log.warning("cannot write a PodGroup's status", gang=f"{group.namespace}/{group.name}", error=str(error))
            return not error.transient
        return True
