"""Writes each PodGroup's status, and reports a gang that stays partly placed."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

import structlog

from scheduler.framework import Api, Cluster, PodGroup
from scheduler.plugins.coscheduling.members import LabelledMembers, recorded_successes
from scheduler.plugins.gangs.controller import Action, GangController
from scheduler.plugins.gangs.members import GangState, Key
from scheduler.plugins.gangs.run import Successes

log = structlog.get_logger()

_PARTIAL = "Unknown"
"""The API's phase for a gang of which one part runs and the other cannot be placed."""
# How long the watch of finished members is given to say why a member has left its node.
_GRACE_SECONDS = 1.0
_MOST_CONTROLLERS = 100


class Status(NamedTuple):
    phase: str
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    controllers: Mapping[str, Successes] = {}


@dataclass(slots=True)
class _Seen:
    uid: str
    written: Status | None = None
    partial_since: float | None = None
    put_off_at: float = 0.0


def _stored(group: PodGroup) -> Status:
    status = group.status
    return Status(status.phase, status.running, status.succeeded, status.failed, recorded_successes(group))


def status_of(gang: GangState[PodGroup]) -> Status:
    """Without regard to the time-out."""
    succeeded, failed = gang.run.totals
    if gang.bound:
        phase = "Running" if gang.running and gang.running + succeeded >= gang.minimum else "Scheduling"
    elif gang.waiting or gang.on_nodes.keys() - gang.finished.keys():
        phase = "Pending"
    else:
        phase = "Finished" if succeeded >= max(gang.minimum, 1) else "Failed" if failed else "Pending"
    record = gang.run.record()
    worth_keeping = any(each.succeeded for each in record.values()) and len(record) <= _MOST_CONTROLLERS
    return Status(phase, gang.running, succeeded, failed, record if worth_keeping else {})


class StatusWriter(GangController[PodGroup]):
    """It writes when its own view changes, not when the object does, so it cannot fight another controller."""

    task = "write a PodGroup's status"

    def __init__(self, cluster: Cluster, api: Api) -> None:
        super().__init__(cluster, api, LabelledMembers)
        self._seen: dict[Key, _Seen] = {}
        self.partial_gangs: set[Key] = set()
        self._warned_of_definition = False

    def forget(self, key: Key) -> None:
        self._seen.pop(key, None)
        self.partial_gangs.discard(key)

    def plan(self, gang: GangState[PodGroup], group: PodGroup) -> Action | None:
        seen = self._seen.get(gang.key)
        if seen is None or seen.uid != group.uid:
            self.forget(gang.key)
            seen = self._seen[gang.key] = _Seen(group.uid)
        stored = _stored(group)
        # The members of a gang that is said to run may all have gone while no replica was leading.
        abandoned = (stored.running or stored.phase in ("Running", _PARTIAL)) and not (gang.on_nodes or gang.finished)
        if not (gang.scheduler_name or abandoned):
            return None
        now = self.cluster.now()
        if now < gang.left_at + _GRACE_SECONDS:
            seen.put_off_at = seen.put_off_at or now
            if now < seen.put_off_at + 3 * _GRACE_SECONDS:
                self.look_again(gang.key, now)
                return None
        status = status_of(gang)
        if self._is_overdue(gang, group, seen):
            status = status._replace(phase=_PARTIAL)
        if seen.written is None and status == stored:
            seen.written = status
        if status == seen.written:
            seen.put_off_at = 0.0
            return None
        return partial(self._write, group, status, seen, started=bool(gang.bound))

    def _is_overdue(self, gang: GangState[PodGroup], group: PodGroup, seen: _Seen) -> bool:
        if not gang.is_partial:
            seen.partial_since = None
            self.partial_gangs.discard(gang.key)
            return False
        # A new leader does not report a gang again, or give it a fresh time-out.
        reported = seen.written is None and group.status.phase == _PARTIAL
        if seen.partial_since is None:
            seen.partial_since = 0.0 if reported else self.cluster.now()
        if self.cluster.now() < seen.partial_since + gang.timeout:
            self.look_again(gang.key, seen.partial_since + gang.timeout)
            return False
        if gang.key not in self.partial_gangs and not reported:
            log.warning("a gang is partly placed", gang=str(gang), placed=len(gang.bound))
            needed = gang.minimum - gang.run.totals.succeeded
            note = f"only {len(gang.bound)} of the {needed} members that the gang needs are placed"
            self.api.event(group, "PartiallyScheduled", note, warning=True, scheduler_name=gang.scheduler_name)
        self.partial_gangs.add(gang.key)
        return True

    async def _write(self, group: PodGroup, status: Status, seen: _Seen, *, started: bool) -> None:
        fields: dict[str, object] = dict(status._asdict())
        del fields["controllers"]
        if status.controllers or group.status.controllers or (seen.written and seen.written.controllers):
            fields["controllers"] = [{"uid": uid, **each._asdict()} for uid, each in status.controllers.items()] or None
        if started and group.status.schedule_start_time is None:
            fields["scheduleStartTime"] = datetime.fromtimestamp(int(self.cluster.now()), UTC)
        # If the answer is lost, nobody knows what is stored.
        seen.written, seen.put_off_at = Status(""), 0.0
        stored = await self.api.patch_status(group, fields, if_unchanged=False)
        seen.written = status
        if status.controllers and "controllers" not in stored.get("status", {}) and not self._warned_of_definition:
            self._warned_of_definition = True
            log.warning(
                "the PodGroup definition has no status.controllers, so a restart will forget the succeeded members "
                "whose pods have been deleted; apply the definition in Berth's chart"
            )
