"""Keeps each waiting pod's `PodScheduled` condition and `nominatedNodeName` in step with its latest attempt."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any

import structlog

from scheduler.daemon.context import Context
from scheduler.kube.client import LONGEST_WRITE_SECONDS, STRATEGIC_MERGE_PATCH, ApiError, KubeError
from scheduler.kube.fair_queue import FairQueue
from scheduler.kube.pacing import Backoff
from scheduler.kube.timestamps import timestamp
from scheduler.kube.wire import identify
from scheduler.model.pod import Pod, ScheduledCondition
from scheduler.model.resource import PODS

log = structlog.get_logger()

WRITERS = 16
_LONGEST_MESSAGE = 8192
_POLL_SECONDS = 0.02


@dataclass(frozen=True, slots=True)
class _Wanted:
    namespace: str
    condition: ScheduledCondition | None
    """None leaves the condition as it is, and writes only the nomination."""


class Conditions:
    """Writes a pod's latest result in the background, but only if it differs and the pod is not bound."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._engine = context.engine
        self._wanted: dict[str, _Wanted] = {}
        self._due: FairQueue[str] = FairQueue(WRITERS)
        self._busy: set[str] = set()
        """In `_due`, or being written."""
        self._outdated: set[str] = set()
        """Pods whose cached version is known to be old, so that only the watch can say what is left to write."""
        self._nominated: dict[str, str] = {}
        """The nodes to show for assumed pods. For any other pod, the engine's nomination is shown."""
        self._versions: dict[str, dict[str, str] | None] = {}
        """For those pods: the version that writing the nomination replaced, and the new one. None during the write."""

    def report(self, pod: Pod, message: str, *, error: bool) -> None:
        self._context.event(pod, "FailedScheduling", "Scheduling", message, warning=True)
        # A plugin's text may hold lone surrogates, which JSON cannot carry.
        text = message[:_LONGEST_MESSAGE].encode(errors="replace").decode()
        self._want(pod, ScheduledCondition("SchedulerError" if error else "Unschedulable", text))

    def nominate(self, pod: Pod, node_name: str) -> None:
        """Shows an assumed pod's node, until `end_nomination` or `withdraw`."""
        self._nominated[pod.uid] = node_name
        self._want(pod, None)

    def end_nomination(self, pod: Pod) -> None:
        if pod.uid in self._nominated:
            self.withdraw(pod)
            self._want(pod, None)

    async def version_after_nomination(self, pod: Pod) -> str | None:
        """The version that follows this copy of an assumed pod, if the nomination alone made the difference."""
        while (versions := self._versions.get(pod.uid, {})) is None:
            await asyncio.sleep(_POLL_SECONDS)
        return versions.get(pod.resource_version)

    def withdraw(self, pod: Pod) -> None:
        self._wanted.pop(pod.uid, None)
        if self._nominated.pop(pod.uid, None):
            self._versions.pop(pod.uid, None)

    async def write_now(self, pod: Pod, condition: ScheduledCondition, node_name: str) -> bool:
        """Returns whether an assumed pod's condition and node are stored. No earlier write can overwrite them then."""
        self._wanted.pop(pod.uid, None)
        self._nominated[pod.uid] = node_name
        latest = self._engine.find_pod(pod.uid)
        if latest is None or latest.node_name:
            return False
        try:
            # The time makes this a change even if all else is as before, so that earlier writes get a conflict.
            await self._patch(latest, condition, node_name, lastProbeTime=timestamp(time.time()))
        except KubeError:
            return False
        self._await_watch(latest)
        return True

    def pod_seen(self, pod: Pod) -> None:
        if pod.uid in self._outdated:
            self._outdated.remove(pod.uid)
            self._enqueue(pod.uid)

    def _want(self, pod: Pod, condition: ScheduledCondition | None) -> None:
        self._wanted[pod.uid] = _Wanted(pod.namespace, condition)
        self._enqueue(pod.uid)

    def _enqueue(self, uid: str) -> None:
        if uid in self._wanted and uid not in self._busy and uid not in self._outdated:
            self._busy.add(uid)
            self._due.put(self._wanted[uid].namespace, uid)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as writers:
            for _ in range(WRITERS):
                writers.create_task(self._write_for_ever())

    async def written(self) -> None:
        await self._due.join()

    async def _write_for_ever(self) -> None:
        backoff = Backoff(first=0.2, longest=5.0)
        while True:
            namespace, uid = await self._due.get()
            await self._context.informers.current()
            try:
                await self._write(uid)
                backoff.reset()
            except KubeError:
                await asyncio.sleep(backoff.next_delay())
            self._busy.remove(uid)
            self._enqueue(uid)
            self._due.done(namespace)

    async def _write(self, uid: str) -> None:
        """Raises KubeError if it is worth trying again."""
        pod, wanted = self._engine.find_pod(uid), self._wanted.get(uid)
        if not pod or not wanted or pod.node_name:
            self._wanted.pop(uid, None)
            return
        nominated = self._nominated.get(uid) or self._engine.cluster.nominated_node(pod)
        if pod.nominated_node == nominated and wanted.condition in (None, pod.unscheduled):
            del self._wanted[uid]
            return
        if uid in self._nominated:
            self._versions[uid] = None
        version = ""
        try:
            version = await self._patch(pod, wanted.condition, nominated)
        except ApiError as error:
            if error.transient:
                raise
            if error.status != 409:
                self._wanted.pop(uid, None)
                if error.status != 404:
                    log.warning("cannot write a pod's condition", pod=str(pod), error=str(error))
                return
        else:
            if wanted.condition:
                log.info("pod is waiting", pod=str(pod), why=wanted.condition.message)
            # Done unless a newer result came. Comparing again would fight a webhook that rewrites the condition.
            if self._wanted.get(uid) is wanted:
                del self._wanted[uid]
        finally:
            if uid in self._versions:
                self._versions[uid] = {pod.resource_version: version}
        if version != pod.resource_version:  # Otherwise nothing changed, and the watch will show nothing.
            self._await_watch(pod)

    def _await_watch(self, pod: Pod) -> None:
        if self._engine.find_pod(pod.uid) is pod:
            self._outdated.add(pod.uid)

    async def _patch(self, pod: Pod, wanted: ScheduledCondition | None, nominated: str, **fields: str) -> str:
        """Returns the pod's new version."""
        status: dict[str, Any] = {"nominatedNodeName": nominated or None}
        if wanted:
            if pod.unscheduled is None:
                fields["lastTransitionTime"] = timestamp(time.time())
            status["conditions"] = [{"type": "PodScheduled", "status": "False", **wanted._asdict(), **fields}]
        answer = await self._context.client.request(
            "PATCH",
            PODS,
            namespace=pod.namespace,
            name=pod.name,
            subresource="status",
            # With the version, a late patch cannot mark a bound pod as unscheduled, so it may wait for a slow webhook.
            body={"metadata": {"resourceVersion": pod.resource_version}, "status": status},
            content_type=STRATEGIC_MERGE_PATCH,
            timeout=LONGEST_WRITE_SECONDS,
        )
        return identify(answer).resource_version
