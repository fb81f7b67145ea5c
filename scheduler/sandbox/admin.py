"""Creates, reads, changes and deletes objects of any kind, given as plain manifests."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, TypeVar

import msgspec

from scheduler.kube.client import JSON_PATCH, MERGE_PATCH, ApiError, Client
from scheduler.model.resource import Resource
from scheduler.sandbox.errors import SandboxError
from scheduler.sandbox.manifests import Manifest

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
Manifests = list[Manifest]
Patch = Mapping[str, Any] | list[Any]

_WORKERS = 32
_TIMEOUT_SECONDS = 60.0
_CATCH_UP_SECONDS = 10.0


async def concurrently(action: Callable[[_Item], Awaitable[_Result]], items: Iterable[_Item]) -> list[_Result]:
    """Apply `action` to a few items at a time. Results keep their order, and the first failure stops the rest."""
    pending = enumerate(items)
    results: dict[int, _Result] = {}

    async def work() -> None:
        for index, item in pending:
            results[index] = await action(item)

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(_WORKERS):
                workers.create_task(work())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [results[index] for index in range(len(results))]


class Admin:
    """A client for setting up a cluster. To name an existing object, pass any manifest with its kind and name."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._kinds: dict[tuple[str, str], tuple[Resource, bool]] = {}

    async def create(self, manifest: Manifest) -> Manifest:
        """Store an object, with its status if it has one, and return what the server made of it."""
        deadline = time.monotonic() + _CATCH_UP_SECONDS
        while True:
            try:
                created = await self._send("POST", manifest, body=manifest, named=False)
                break
            except ApiError as error:
                # Admission looks PriorityClasses up in a cache, which lags behind their creation.
                names_a_class = manifest["kind"] == "Pod" and manifest["spec"].get("priorityClassName")
                if error.status != 403 or not names_a_class or time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.02)
        if manifest.get("status") and manifest["kind"] != "Node":  # Only nodes keep the status they are created with.
            return await self.patch_status(created, manifest["status"])
        return created

    async def create_all(self, manifests: Iterable[Manifest]) -> Manifests:
        """Create concurrently, so in no particular order."""
        return await concurrently(self.create, manifests)

    async def load(self, manifests: Iterable[Manifest]) -> None:
        """`create_all` for more objects than are worth keeping in memory."""

        async def create(manifest: Manifest) -> None:
            await self.create(manifest)

        await concurrently(create, manifests)

    async def get(self, target: Manifest) -> Manifest:
        return await self._send("GET", target)

    async def find(self, target: Manifest) -> Manifest | None:
        """`get`, but None if there is no such object."""
        try:
            return await self.get(target)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def list(
        self, resource: Resource, *, namespace: str = "", label_selector: str = "", field_selector: str = ""
    ) -> Manifests:
        params = {"labelSelector": label_selector, "fieldSelector": field_selector, "limit": "5000"}
        kind = {"apiVersion": resource.api_version, "kind": resource.kind}
        found: Manifests = []
        while True:
            page = msgspec.json.decode(
                await self.client.request("GET", resource, namespace=namespace, params=params, timeout=_TIMEOUT_SECONDS)
            )
            found += (kind | item for item in page["items"] or ())
            if not (token := page["metadata"].get("continue")):
                return found
            params["continue"] = token

    async def patch(self, target: Manifest, patch: Patch, *, subresource: str = "", content_type: str = "") -> Manifest:
        """By default a mapping is a merge patch and a list is a JSON patch."""
        content_type = content_type or (MERGE_PATCH if isinstance(patch, Mapping) else JSON_PATCH)
        return await self._send("PATCH", target, body=patch, subresource=subresource, content_type=content_type)

    async def patch_status(self, target: Manifest, status: Mapping[str, Any]) -> Manifest:
        return await self.patch(target, {"status": status}, subresource="status")

    async def delete(self, target: Manifest, *, grace_period: int | None = 0) -> None:
        """Delete at once, if it exists. With `grace_period=None` a bound pod terminates as it does for kubectl."""
        try:
            options = {"gracePeriodSeconds": grace_period, "propagationPolicy": "Background"}
            await self._send("DELETE", target, body=options)
        except ApiError as error:
            if error.status != 404:
                raise

    async def delete_all(self, targets: Iterable[Manifest]) -> None:
        await concurrently(self.delete, targets)

    async def bind(self, pod: Manifest, node: str) -> None:
        """Place a pod as another scheduler would."""
        binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": node}}
        await self._send("POST", pod, subresource="binding", body=binding)

    async def _send(self, method: str, target: Manifest, *, named: bool = True, **options: Any) -> Manifest:
        resource, namespaced = await self._discover(target["apiVersion"], target["kind"])
        metadata = target["metadata"]
        answer = await self.client.request(
            method,
            resource,
            namespace=(metadata.get("namespace") or "default") if namespaced else "",
            name=metadata["name"] if named else "",
            timeout=_TIMEOUT_SECONDS,
            **options,
        )
        return msgspec.json.decode(answer, type=Manifest)

    async def _discover(self, api_version: str, kind: str) -> tuple[Resource, bool]:
        """A kind's collection and whether it is namespaced. Waits a while, since its CRD may be brand new."""
        deadline = time.monotonic() + _CATCH_UP_SECONDS
        while (api_version, kind) not in self._kinds:
            if time.monotonic() > deadline:
                raise SandboxError(f"the API server does not serve {kind} in {api_version}")
            try:
                served = await self.client.get_path(f"/{'apis' if '/' in api_version else 'api'}/{api_version}")
            except ApiError as error:
                if error.status != 404:
                    raise
            else:
                for entry in msgspec.json.decode(served)["resources"]:
                    if "/" not in entry["name"]:
                        resource = Resource(entry["kind"], api_version, entry["name"])
                        self._kinds[api_version, entry["kind"]] = resource, entry["namespaced"]
            if (api_version, kind) not in self._kinds:
                await asyncio.sleep(0.05)
        return self._kinds[api_version, kind]
