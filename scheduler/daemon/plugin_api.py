"""The `Api` that plugins get in the daemon: it sends nothing that was decided on a cache that is behind."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from msgspec.structs import replace

from scheduler.assembly.plugin_api import PluginApi
from scheduler.daemon.context import Context
from scheduler.framework import Pod, RequestError, Resource
from scheduler.kube.client import Client, Withdrawn
from scheduler.model.kinds import AnyObject

_BEHIND = "it was not sent, because Berth's cache is behind the API server"


class DaemonApi(PluginApi):
    def __init__(
        self,
        context: Context,
        *,
        bind: Callable[[Pod, str], Awaitable[None]] | None = None,
        version_after_nomination: Callable[[Pod], Awaitable[str | None]] | None = None,
    ) -> None:
        super().__init__(
            context.client,
            context.recorder,
            scheduler_name=next(iter(context.engine.profiles)),
            bind=bind,
            served=context.informers.served,
        )
        self._context = context
        self._version_after_nomination = version_after_nomination

    async def patch(self, item: AnyObject, changes: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return await super().patch(item, changes)
        except RequestError as error:
            return await super().patch(await self._nominated(item, error), changes)

    async def patch_status(
        self, item: AnyObject, changes: Mapping[str, Any], *, if_unchanged: bool = True, strategic: bool = False
    ) -> dict[str, Any]:
        try:
            return await super().patch_status(item, changes, if_unchanged=if_unchanged, strategic=strategic)
        except RequestError as error:
            return await super().patch_status(await self._nominated(item, error), changes, strategic=strategic)

    async def _nominated(self, item: AnyObject, error: RequestError) -> Pod:
        """Berth's own write of `nominatedNodeName` must not fail a PreBind's patch of its pod. Raises other errors."""
        newer = self._version_after_nomination
        if error.status == 409 and newer and isinstance(item, Pod) and (version := await newer(item)):
            return replace(item, resource_version=version)
        raise error

    async def wait_until(self, condition: Callable[[], bool], *, timeout: float) -> None:
        await super().wait_until(lambda: not self._context.informers.behind() and condition(), timeout=timeout)

    async def _request(self, client: Client, method: str, resource: Resource, namespace: str, **options: Any) -> bytes:
        if method == "GET":
            return await super()._request(client, method, resource, namespace, **options)
        context = self._context
        # A status can hand out devices, so like an eviction it must not be stored once another replica leads.
        if options.get("subresource") in ("eviction", "status"):
            options["timeout"] = context.write_timeout
        # Waiting for the cache would not do: the plugin has made up its mind already.
        if context.informers.behind():
            raise Withdrawn(_BEHIND)
        with context.plugin_writes.write(namespace) as write:
            await write.acquire()
            try:
                return await super()._request(client, method, resource, namespace, wanted=self._is_current, **options)
            except Withdrawn:
                raise Withdrawn(_BEHIND) from None

    def _is_current(self) -> bool:
        return not self._context.informers.behind()
