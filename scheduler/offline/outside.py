"""Owns what explain and simulate do about the world outside the cluster: one `refresh`, and no extender calls."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from scheduler.config import Config
from scheduler.engine.observer import PluginError
from scheduler.engine.profile import Profile
from scheduler.framework import BindError, Pod, RefreshPlugin, Resource
from scheduler.kube.client import Client, KubeError
from scheduler.model.meta import Object

_REFRESH_SECONDS = 30.0
_POLL_SECONDS = 0.05
_READ_ONLY = "explain and simulate write nothing"


class _ReadOnlyApi:
    """Implements `framework.Api`."""

    def __init__(self, client: Client | None) -> None:
        self._client = client

    async def get(self, resource: Resource, name: str, namespace: str = "") -> dict[str, Any]:
        if self._client is None:
            raise BindError(f"GET {resource} {name}: there is no cluster to ask without --from-cluster")
        try:
            body = await self._client.request("GET", resource, namespace=namespace, name=name)
        except KubeError as error:
            raise BindError(f"GET {resource} {name}: {error}") from None
        return msgspec.json.decode(body, type=dict[str, Any])

    async def patch(self, item: Pod | Object, changes: Mapping[str, Any]) -> None:
        raise BindError(_READ_ONLY)

    async def bind(self, pod: Pod, node_name: str) -> None:
        raise BindError(_READ_ONLY)

    async def wait_until(self, condition: Callable[[], bool], *, timeout: float) -> None:
        async with asyncio.timeout(timeout):
            while not condition():
                await asyncio.sleep(_POLL_SECONDS)


async def refresh_once(profiles: Iterable[Profile], client: Client | None) -> list[str]:
    """Returns a note on each plugin that failed. It goes on without its data, as it would in the daemon."""

    async def refresh(plugin: RefreshPlugin) -> str | None:
        try:
            async with asyncio.timeout(_REFRESH_SECONDS):
                await plugin.refresh(_ReadOnlyApi(client))
        except (Exception, SystemExit) as error:
            return f"{plugin.name} ran without its outside data: {PluginError(plugin.name, 'Refresh', error)}"
        return None

    plugins = (plugin for profile in profiles for plugin in profile.plugins.values())
    notes = await asyncio.gather(*(refresh(plugin) for plugin in plugins if isinstance(plugin, RefreshPlugin)))
    return [note for note in dict.fromkeys(notes) if note]


def extender_notes(config: Config) -> list[str]:
    names = ", ".join(extender.name for extender in config.scheduler.extenders)
    return [f"Extenders are not called, and could change this answer: {names}."] if names else []
