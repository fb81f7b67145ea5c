"""`evictPartialGangs`: evicts the members of a gang that stays below its minimum, so that it gives its room back."""

from collections.abc import Callable
from functools import partial

import structlog

from scheduler.framework import Api, Cluster, Pod, PodGroup, RequestError
from scheduler.plugins.coscheduling.members import LabelledMembers
from scheduler.plugins.gangs.controller import Action, GangController
from scheduler.plugins.gangs.members import GangState, Key

log = structlog.get_logger()

_RECHECK_SECONDS = 1.0


def _awaits_room(gang: GangState[PodGroup], now: float) -> bool:
    """Whether a deleted member is within its grace period, after which its room is kept for the replacement."""
    return any(now < (pod.deleted or 0) for uid, (pod, _) in gang.on_nodes.items() if uid not in gang.evicted)


class PartialGangEvictor(GangController[PodGroup]):
    """It keeps its own time, so a new leader gives every gang a whole time-out."""

    task = "evict a partial gang"

    def __init__(self, cluster: Cluster, api: Api, *, may_evict: Callable[[Pod], bool]) -> None:
        super().__init__(cluster, api, LabelledMembers)
        self._may_evict = may_evict
        self._short_since: dict[Key, tuple[str, float]] = {}

    def forget(self, key: Key) -> None:
        self._short_since.pop(key, None)

    def plan(self, gang: GangState[PodGroup], group: PodGroup) -> Action | None:
        if not gang.bound or gang.missing <= 0:
            self.forget(gang.key)
            return None
        now = self.cluster.now()
        is_new = gang.key not in self._short_since or self._short_since[gang.key][0] != group.uid
        if (awaits_room := _awaits_room(gang, now)) or is_new:
            self._short_since[gang.key] = group.uid, now
        if awaits_room:
            self.look_again(gang.key, now + _RECHECK_SECONDS)
        if now < (deadline := self._short_since[gang.key][1] + gang.timeout):
            self.look_again(gang.key, deadline)
            return None
        if gang.waiting:
            self.look_again(gang.key, now + _RECHECK_SECONDS)  # The end of a nomination is no change to the gang.
        return partial(self._evict, gang, group) if self._is_stuck(gang) and self._victims(gang) else None

    def _is_stuck(self, gang: GangState[PodGroup]) -> bool:
        """Whether a replacement has been tried in vain, and none is on its way to a node or waiting for victims."""
        cluster = self.cluster
        if cluster.is_behind or gang.group is None or gang.missing <= 0:
            return False
        waiting = gang.waiting.values()
        if any(cluster.is_assumed(pod) or cluster.nominated_node(pod) for pod in waiting):
            return False
        return any(pod.unscheduled and pod.unscheduled.reason == "Unschedulable" for pod in waiting)

    def _victims(self, gang: GangState[PodGroup]) -> list[Pod]:
        return [pod for pod in gang.placed if pod.uid not in gang.evicted and self._may_evict(pod)]

    async def _evict(self, gang: GangState[PodGroup], group: PodGroup) -> None:
        await self._confirm(gang, group)
        note = f"gang {group.name} has lacked {gang.missing} of its {gang.minimum} members for over {gang.timeout} s"
        refusal: RequestError | None = None
        for pod in self._victims(gang):
            if not (self._is_stuck(gang) and gang.group and gang.group.uid == group.uid):
                return
            if pod.uid not in gang.bound:
                continue
            gang.evicted.add(pod.uid)
            try:
                await self.api.evict(pod)
            except RequestError as error:
                gang.evicted.discard(pod.uid)
                if error.status not in (404, 409, 429):
                    raise
                refusal = error
            else:
                log.info("evicted a member of a partial gang", pod=str(pod), gang=str(gang))
                self.api.event(pod, "PartialGangEvicted", note, warning=True, scheduler_name=pod.scheduler_name)
        if refusal:
            raise refusal

    async def _confirm(self, gang: GangState[PodGroup], group: PodGroup) -> None:
        """A watch can stall unnoticed, so the API server is asked whether the gang is still as the cache has it."""
        groups = await self.api.list(PodGroup.resource, group.namespace)
        selector = f"{PodGroup.member_label}={group.name}"
        pods = await self.api.list(Pod.resource, group.namespace, label_selector=selector)
        cached = gang.group and (gang.group.uid, gang.group.resource_version)
        agrees = cached in [(each["metadata"]["uid"], each["metadata"]["resourceVersion"]) for each in groups]
        bound, waiting = set[str](), set[str]()
        for pod in (each for each in pods if not each["metadata"].get("deletionTimestamp")):
            uid, phase = pod["metadata"]["uid"], pod.get("status", {}).get("phase")
            if phase == "Succeeded":
                agrees &= uid in gang.finished
            elif phase != "Failed":
                (bound if pod["spec"].get("nodeName") else waiting).add(uid)
        if not (agrees and bound == gang.bound and waiting >= gang.waiting.keys()):
            raise RequestError("the gang has changed", status=409)
