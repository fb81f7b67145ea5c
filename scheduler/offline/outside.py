"""What explain and simulate do about the world outside the cluster: they run each `refresh` once, and no extender."""

import asyncio
from collections.abc import Iterable

from scheduler.assembly.plugin_api import PluginApi
from scheduler.assembly.refresh import refresh_plugin
from scheduler.config import Config
from scheduler.engine.observer import PluginError
from scheduler.engine.profile import Profile
from scheduler.framework import RefreshPlugin
from scheduler.kube.client import Client

_REFRESH_SECONDS = 30.0


async def refresh_once(profiles: Iterable[Profile], client: Client | None) -> list[str]:
    """Returns a note on each plugin that failed. Unless its data is required it goes on without, as in the daemon."""

    async def refresh(profile: Profile, plugin: RefreshPlugin) -> str | None:
        try:
            await refresh_plugin(profile, plugin, PluginApi(client), timeout=_REFRESH_SECONDS)
        except PluginError as error:
            return f"{plugin.name} {'lacks' if plugin.refresh_required else 'ran without'} its outside data: {error}"
        return None

    notes = await asyncio.gather(*(refresh(profile, plugin) for profile in profiles for plugin in profile.refreshing))
    return [note for note in dict.fromkeys(notes) if note]


def extender_notes(config: Config) -> list[str]:
    names = ", ".join(extender.name for extender in config.scheduler.extenders)
    return [f"Extenders are not called, and could change this answer: {names}."] if names else []
