"""Keeps each waiting pod's `PodScheduled` condition and `nominatedNodeName` in step with its latest attempt."""

import asyncio
import time
from typing import Any

import structlog

from scheduler.daemon.context import Context
from scheduler.kube.client import STRATEGIC_MERGE_PATCH, ApiError, KubeError
from scheduler.kube.pacing import Backoff
from scheduler.kube.timestamps import timestamp
from scheduler.kube.wire import identify
from scheduler.model.pod import Pod, ScheduledCondition
from scheduler.model.resource import PODS

log = structlog.get_logger()

_WRITERS = 8
_LONGEST_MESSAGE = 8192


class Conditions:
    """Writes a pod's latest result in the background, but only if it differs and the pod is not bound."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._engine = context.engine
        self._wanted: dict[str, ScheduledCondition] = {}
        self._due: asyncio.Queue[str] = asyncio.Queue()
        self._busy: set[str] = set()
        """In `_due`, or being written."""
        self._outdated: set[str] = set()
        """Pods whose cached version is known to be old, so that only the watch can say what is left to write."""

    def report(self, pod: Pod, message: str, *, error: bool) -> None:
        self._context.event(pod, "FailedScheduling", "Scheduling", message, warning=True)
        # A plugin's text may hold lone surrogates, which JSON cannot carry.
        text = message[:_LONGEST_MESSAGE].encode(errors="replace").decode()
        self._wanted[pod.uid] = ScheduledCondition("SchedulerError" if error else "Unschedulable", text)
        self._enqueue(pod.uid)

    def withdraw(self, pod: Pod) -> None:
        self._wanted.pop(pod.uid, None)

    def pod_seen(self, pod: Pod) -> None:
        if pod.uid in self._outdated:
            self._outdated.remove(pod.uid)
            self._enqueue(pod.uid)

    def _enqueue(self, uid: str) -> None:
        if uid in self._wanted and uid not in self._busy and uid not in self._outdated:
            self._busy.add(uid)
            self._due.put_nowait(uid)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as writers:
            for _ in range(_WRITERS):
                writers.create_task(self._write_for_ever())

    async def written(self) -> None:
        await self._due.join()

    async def _write_for_ever(self) -> None:
        backoff = Backoff(first=0.2, longest=5.0)
        while True:
            uid = await self._due.get()
            try:
                await self._write(uid)
                backoff.reset()
            except KubeError:
                await asyncio.sleep(backoff.next_delay())
            self._busy.remove(uid)
            self._enqueue(uid)
            self._due.task_done()

    async def _write(self, uid: str) -> None:
        """Raises KubeError if it is worth trying again."""
        pod, wanted = self._engine.find_pod(uid), self._wanted.get(uid)
        nominated = pod and self._engine.cluster.nominated_node(pod)
        if not pod or not wanted or pod.node_name or (pod.unscheduled, pod.nominated_node) == (wanted, nominated):
            self._wanted.pop(uid, None)
            return
        condition: dict[str, Any] = {"type": "PodScheduled", "status": "False", **wanted._asdict()}
        if pod.unscheduled is None:
            condition["lastTransitionTime"] = timestamp(time.time())
        patch = {
            # Without the version, a late patch would mark a bound pod as unscheduled.
            "metadata": {"resourceVersion": pod.resource_version},
            "status": {"conditions": [condition], "nominatedNodeName": nominated or None},
        }
        try:
            answer = await self._context.client.request(
                "PATCH",
                PODS,
                namespace=pod.namespace,
                name=pod.name,
                subresource="status",
                body=patch,
                content_type=STRATEGIC_MERGE_PATCH,
            )
        except ApiError as error:
            if error.transient:
                raise
            if error.status != 409:
                self._wanted.pop(uid, None)
                if error.status != 404:
                    log.warning("cannot write a pod's condition", pod=str(pod), error=str(error))
                return
        else:
            log.info("pod is waiting", pod=str(pod), why=wanted.message)
            # Done unless a newer result came. Comparing again would fight a webhook that rewrites the condition.
            if self._wanted.get(uid) is wanted:
                del self._wanted[uid]
            if identify(answer).resource_version == pod.resource_version:
                return  # Nothing changed, so the watch will show nothing.
        if self._engine.find_pod(uid) is pod:
            self._outdated.add(uid)
