"""Runs a plugin's `refresh` once, for the daemon, the offline commands and the test kit alike."""

import asyncio

from scheduler.engine.observer import PluginError
from scheduler.engine.profile import Profile
from scheduler.framework import Api, RefreshPlugin


async def refresh_plugin(profile: Profile, plugin: RefreshPlugin, api: Api, *, timeout: float) -> bool:
    """Returns whether waiting pods should hear of it. Raises PluginError."""
    try:
        async with asyncio.timeout(timeout):
            changed = await plugin.refresh(api)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        # A CancelledError that nobody asked for is the plugin's fault like any other.
        if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
            raise
        blamed = PluginError(plugin.name, "Refresh", error)
        if plugin.name in profile.missing_data:
            profile.missing_data[plugin.name] = str(blamed)
        raise blamed from error
    return profile.missing_data.pop(plugin.name, None) is not None or changed is not False
