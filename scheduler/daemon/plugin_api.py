"""The `framework.Api` that plugins get."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from scheduler.daemon.bindings import Bindings
from scheduler.framework import BindError
from scheduler.kube.client import MERGE_PATCH, Client, KubeError
from scheduler.model.kinds import RESOURCES
from scheduler.model.meta import Object
from scheduler.model.pod import Pod
from scheduler.model.resource import Resource

_FIRST_POLL_SECONDS = 0.02
_LONGEST_POLL_SECONDS = 1.0


class PluginApi:
    def __init__(self, client: Client, bindings: Bindings | None = None) -> None:
        """Without `bindings`, it cannot bind."""
        self._client = client
        self._bindings = bindings

    async def get(self, resource: Resource, name: str, namespace: str = "") -> dict[str, Any]:
        return msgspec.json.decode(await self._send("GET", resource, name, namespace), type=dict[str, Any])

    async def patch(self, item: Pod | Object, changes: Mapping[str, Any]) -> None:
        body = {**changes, "metadata": {**changes.get("metadata", {}), "resourceVersion": item.resource_version}}
        await self._send("PATCH", RESOURCES[type(item)], item.name, item.namespace, body=body, content_type=MERGE_PATCH)

    async def _send(self, method: str, resource: Resource, name: str, namespace: str, **options: Any) -> bytes:
        try:
            return await self._client.request(method, resource, namespace=namespace, name=name, **options)
        except KubeError as error:
            raise BindError(f"{method} {resource} {name}: {error}") from None

    async def bind(self, pod: Pod, node_name: str) -> None:
        if self._bindings is None:
            raise BindError("only a Bind plugin may bind")
        await self._bindings.post(pod, node_name)

    async def wait_until(self, condition: Callable[[], bool], *, timeout: float) -> None:
        pause = _FIRST_POLL_SECONDS
        async with asyncio.timeout(timeout):
            while not condition():
                await asyncio.sleep(pause)
                pause = min(pause * 1.5, _LONGEST_POLL_SECONDS)
