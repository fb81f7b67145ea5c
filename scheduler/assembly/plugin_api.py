"""Implements `framework.Api`, for the daemon and, without writes, for `explain` and `simulate`."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import msgspec

from scheduler.framework import Object, Pod, RequestError, Resource
from scheduler.kube.client import MERGE_PATCH, STRATEGIC_MERGE_PATCH, ApiError, Client, KubeError
from scheduler.kube.events import EventRecorder, Reference
from scheduler.kube.wire import at_any_depth
from scheduler.model.kinds import AnyObject

_FIRST_POLL_SECONDS = 0.02
_LONGEST_POLL_SECONDS = 1.0
_PAGE_SIZE = "500"

_decode = at_any_depth(msgspec.json.Decoder(dict[str, Any]).decode)


def eviction_of(pod: Pod) -> dict[str, Any]:
    return {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": {"preconditions": {"uid": pod.uid}},
    }


class PluginApi:
    """It writes only if it has a `recorder`, and binds only if it has `bind`. With no client, every call fails."""

    def __init__(
        self,
        client: Client | None,
        recorder: EventRecorder | None = None,
        *,
        scheduler_name: str = "",
        bind: Callable[[Pod, str], Awaitable[None]] | None = None,
        served: Callable[[Resource], Resource] = lambda resource: resource,
    ) -> None:
        """`served` gives the version of a resource that the server has."""
        self._served = served
        self._client = client
        self._recorder = recorder
        self._scheduler_name = scheduler_name
        self._bind = bind

    async def get(self, resource: Resource, name: str, namespace: str = "") -> dict[str, Any]:
        return await self._send("GET", resource, name, namespace)

    async def list(
        self, resource: Resource, namespace: str = "", *, label_selector: str = ""
    ) -> Sequence[dict[str, Any]]:
        items: list[dict[str, Any]] = []
        params = {"limit": _PAGE_SIZE, "labelSelector": label_selector}
        while True:
            page = await self._send("GET", resource, "", namespace, params=params)
            items += page["items"] or []
            if not (token := page["metadata"].get("continue")):
                return items
            params["continue"] = token

    async def patch(self, item: AnyObject, changes: Mapping[str, Any]) -> dict[str, Any]:
        metadata = {**changes.get("metadata", {}), "resourceVersion": item.resource_version}
        return await self._write("PATCH", item, body={**changes, "metadata": metadata}, content_type=MERGE_PATCH)

    async def patch_status(
        self, item: AnyObject, changes: Mapping[str, Any], *, if_unchanged: bool = True, strategic: bool = False
    ) -> dict[str, Any]:
        guard = {"resourceVersion": item.resource_version} if if_unchanged else {"uid": item.uid}
        body, content_type = (
            {"metadata": guard, "status": dict(changes)},
            STRATEGIC_MERGE_PATCH if strategic else MERGE_PATCH,
        )
        return await self._write("PATCH", item, body=body, subresource="status", content_type=content_type)

    async def create(self, resource: Resource, manifest: Mapping[str, Any], namespace: str = "") -> dict[str, Any]:
        body = {"apiVersion": self._served(resource).api_version, "kind": resource.kind, **manifest}
        return await self._send("POST", resource, "", namespace, body=body)

    async def delete(self, item: Object) -> None:
        await self._write("DELETE", item, body={"preconditions": {"uid": item.uid}})

    async def evict(self, pod: Pod) -> None:
        await self._write("POST", pod, subresource="eviction", body=eviction_of(pod), retry_throttled=False)

    async def _write(self, method: str, item: AnyObject, **options: Any) -> dict[str, Any]:
        return await self._send(method, item.resource, item.name, item.namespace, **options)

    async def _send(self, method: str, resource: Resource, name: str, namespace: str, **options: Any) -> dict[str, Any]:
        call = f"{method} {resource} {name}".rstrip()
        if method != "GET" and self._recorder is None:
            raise RequestError("explain and simulate write nothing")
        if self._client is None:
            raise RequestError(f"{call}: there is no cluster to ask without --from-cluster")
        try:
            return _decode(
                await self._request(self._client, method, self._served(resource), namespace, name=name, **options)
            )
        except ApiError as error:
            raise RequestError(f"{call}: {error}", status=error.status, transient=error.transient) from None
        except KubeError as error:
            raise RequestError(f"{call}: {error}", transient=True) from None

    async def _request(self, client: Client, method: str, resource: Resource, namespace: str, **options: Any) -> bytes:
        return await client.request(method, resource, namespace=namespace, **options)

    def event(
        self, item: AnyObject, reason: str, note: str, *, warning: bool = False, scheduler_name: str = ""
    ) -> None:
        if self._recorder:
            self._recorder.record(
                controller=scheduler_name or self._scheduler_name,
                regarding=Reference(self._served(item.resource), item.namespace, item.name, item.uid),
                type="Warning" if warning else "Normal",
                reason=reason,
                action="Scheduling",
                note=note,
            )

    async def bind(self, pod: Pod, node_name: str) -> None:
        if self._bind is None:
            raise RequestError(
                "only a Bind plugin may bind" if self._recorder else "explain and simulate write nothing"
            )
        await self._bind(pod, node_name)

    async def wait_until(self, condition: Callable[[], bool], *, timeout: float) -> None:
        pause = _FIRST_POLL_SECONDS
        async with asyncio.timeout(timeout):
            while not condition():
                await asyncio.sleep(pause)
                pause = min(pause * 1.5, _LONGEST_POLL_SECONDS)
