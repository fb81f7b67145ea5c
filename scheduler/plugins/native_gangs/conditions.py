"""Writes the conditions of native PodGroups, and counts the gangs that stay partly placed."""

from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from scheduler.framework import Api, Cluster
from scheduler.plugins.gangs.controller import Action, GangController
from scheduler.plugins.gangs.members import GangState, Key
from scheduler.plugins.native_gangs.kinds import V1ALPHA2, NativeMembers, NativePodGroup
from scheduler.plugins.native_gangs.rules import fault

SCHEDULED, DISRUPTED = "PodGroupInitiallyScheduled", "DisruptionTarget"
_MOST_MESSAGE = 4096


class _Condition(NamedTuple):
    status: str
    reason: str
    message: str


class ConditionWriter(GangController[NativePodGroup]):
    task = "write a native PodGroup's conditions"

    def __init__(self, cluster: Cluster, api: Api) -> None:
        super().__init__(cluster, api, NativeMembers)
        self._scheduled_type = ""
        self._replaced: dict[Key, str] = {}
        """The version of each PodGroup that the last write replaced. The cache has it until the watch catches up."""
        self._overdue_at: dict[Key, float] = {}
        """When the time-out of each partly placed gang ends."""

    def partial_gangs(self) -> int:
        return sum(at <= self.cluster.now() for at in self._overdue_at.values())

    def forget(self, key: Key) -> None:
        self._replaced.pop(key, None)
        self._overdue_at.pop(key, None)

    def plan(self, gang: GangState[NativePodGroup], group: NativePodGroup) -> Action | None:
        if gang.is_partial:
            self._overdue_at.setdefault(gang.key, self.cluster.now() + gang.timeout)
        else:
            self._overdue_at.pop(gang.key, None)
        if not gang.scheduler_name or self._replaced.get(gang.key) == group.resource_version:
            return None
        if not self._scheduled_type:
            return partial(self._learn_version, group)
        stored = {each.get("type"): each for each in group.status.conditions}
        is_whole = len(gang.bound) + gang.run.totals.succeeded >= max(gang.minimum, 1)
        wanted: dict[str, _Condition] = {}
        if is_whole or stored.get(self._scheduled_type, {}).get("status") == "True":
            wanted[self._scheduled_type] = _Condition("True", "Scheduled", "enough of its pods have been scheduled")
        elif waiting := _why_waiting(gang, group):
            wanted[self._scheduled_type] = waiting
        if gang.preempted and (group.evicted_together or not is_whole):
            message = f"{gang.scheduler_name}: preempting to accommodate a higher priority pod"
            wanted[DISRUPTED] = _Condition("True", "PreemptionByScheduler", message)
        elif is_whole and stored.get(DISRUPTED, {}).get("reason") == "PreemptionByScheduler":
            wanted[DISRUPTED] = _Condition("False", "Scheduled", "enough of its pods have been scheduled again")

        now = datetime.fromtimestamp(int(self.cluster.now()), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        conditions = dict(stored)
        for kind, condition in wanted.items():
            old = stored.get(kind, {})
            conditions[kind] = {
                "type": kind,
                **condition._asdict(),
                "observedGeneration": group.metadata.generation,
                "lastTransitionTime": old.get("lastTransitionTime", now)
                if old.get("status") == condition.status
                else now,
            }
            if not group.metadata.generation:
                del conditions[kind]["observedGeneration"]
        return partial(self._write, gang.key, group, list(conditions.values())) if conditions != stored else None

    async def _learn_version(self, group: NativePodGroup) -> None:
        """The condition had another name in 1.36. A listed object does not say its version, but a reply does."""
        reply = await self.api.patch_status(group, {}, if_unchanged=False)
        self._scheduled_type = "PodGroupScheduled" if reply.get("apiVersion") == V1ALPHA2 else SCHEDULED

    async def _write(self, key: Key, group: NativePodGroup, conditions: list[dict[str, object]]) -> None:
        await self.api.patch_status(group, {"conditions": conditions})
        self._replaced[key] = group.resource_version


def _why_waiting(gang: GangState[NativePodGroup], group: NativePodGroup) -> _Condition | None:
    if gang.waiting and (why := fault(gang, group)):
        return _Condition("False", "SchedulerError", why)
    # An updated pod goes to the end, so this is the latest result.
    for pod in reversed(gang.waiting.values()):
        if pod.unscheduled and pod.unscheduled.reason in ("Unschedulable", "SchedulerError"):
            return _Condition("False", pod.unscheduled.reason, pod.unscheduled.message[:_MOST_MESSAGE])
    return None
