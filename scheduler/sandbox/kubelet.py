"""Stands in for every node's kubelet: bound pods become Running and Ready, and terminating ones go away."""

import asyncio
import time

import msgspec

from scheduler.kube.client import STRATEGIC_MERGE_PATCH, ApiError, Client, KubeError
from scheduler.kube.informer import Informer
from scheduler.kube.timestamps import timestamp
from scheduler.model.resource import PODS

_WORKERS = 8
_RETRY_SECONDS = 0.2
_CONDITIONS = ("Initialized", "ContainersReady", "Ready")


class _Status(msgspec.Struct, frozen=True, rename="camel"):
    phase: str = "Pending"
    start_time: str | None = None


class _Pod(msgspec.Struct, rename="camel"):
    uid: str
    namespace: str
    name: str
    resource_version: str
    deletion_timestamp: str | None = None
    status: _Status = _Status()


class _Json(msgspec.Struct):
    metadata: _Pod
    status: _Status = _Status()


def _decode(raw: bytes | msgspec.Raw) -> _Pod:
    pod = msgspec.json.decode(raw, type=_Json)
    return msgspec.structs.replace(pod.metadata, status=pod.status)


class Kubelet:
    """Watches bound pods for as long as `run` runs. It deletes a terminating pod after `termination_seconds`."""

    def __init__(self, client: Client, *, termination_seconds: float = 0.0) -> None:
        self._client = client
        self._termination_seconds = termination_seconds
        self._pods: dict[tuple[str, str], _Pod] = {}
        self._due: asyncio.Queue[_Pod] = asyncio.Queue()

    async def run(self) -> None:
        informer = Informer(
            self._client,
            PODS,
            decode=_decode,
            on_update=self._on_update,
            on_delete=self._on_delete,
            known=self._pods.values,
            field_selector="spec.nodeName!=",
        )
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(informer.run())
            for _ in range(_WORKERS):
                tasks.create_task(self._work())

    def _on_update(self, pod: _Pod) -> None:
        self._pods[pod.namespace, pod.name] = pod
        if pod.deletion_timestamp:
            self._queue_after(self._termination_seconds, pod)
        elif pod.status.phase == "Pending":
            self._due.put_nowait(pod)

    def _on_delete(self, pod: _Pod) -> None:
        self._pods.pop((pod.namespace, pod.name), None)

    def _queue_after(self, seconds: float, pod: _Pod) -> None:
        asyncio.get_running_loop().call_later(seconds, self._due.put_nowait, pod)

    async def _work(self) -> None:
        while True:
            pod = await self._due.get()
            if self._pods.get((pod.namespace, pod.name)) is not pod:  # A newer version is queued separately.
                continue
            try:
                if pod.deletion_timestamp:
                    await self._finish(pod)
                elif pod.status.phase == "Pending":
                    await self._start(pod)
            except KubeError as error:
                if not isinstance(error, ApiError) or error.transient:
                    self._queue_after(_RETRY_SECONDS, pod)

    async def _start(self, pod: _Pod) -> None:
        now = timestamp(time.time())
        conditions = [{"type": kind, "status": "True", "lastTransitionTime": now} for kind in _CONDITIONS]
        status = {"phase": "Running", "startTime": pod.status.start_time or now, "conditions": conditions}
        await self._client.request(
            "PATCH",
            PODS,
            namespace=pod.namespace,
            name=pod.name,
            subresource="status",
            body={"metadata": {"resourceVersion": pod.resource_version}, "status": status},
            content_type=STRATEGIC_MERGE_PATCH,
        )

    async def _finish(self, pod: _Pod) -> None:
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}}
        await self._client.request("DELETE", PODS, namespace=pod.namespace, name=pod.name, body=options)
