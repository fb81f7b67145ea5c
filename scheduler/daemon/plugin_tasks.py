"""Runs the plugins' background work, `refresh` and `control`, so that no fault in it can stop the daemon."""

import asyncio
from contextlib import suppress

from scheduler.assembly.refresh import refresh_plugin
from scheduler.daemon.context import Context
from scheduler.daemon.plugin_api import DaemonApi
from scheduler.daemon.tasks import let_cancellation_through
from scheduler.engine.observer import PluginError
from scheduler.engine.profile import Profile
from scheduler.framework import Change, ControllerPlugin, Event, RefreshPlugin

_FIRST_WAIT_SECONDS = 10.0
_SHORTEST_TIMEOUT_SECONDS = 60.0
_SHORTEST_PAUSE_SECONDS = 0.05
_RETRY_SECONDS = 2.0


class Refresher:
    """Refreshes every plugin periodically, on a standby too, so that its data is there when it takes over."""

    def __init__(self, context: Context) -> None:
        self._context = context
        profiles = context.engine.profiles.values()
        self._tried = {(profile, plugin): asyncio.Event() for profile in profiles for plugin in profile.refreshing}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for profile, plugin in self._tried:
                tasks.create_task(self._keep_fresh(profile, plugin))

    async def primed(self) -> None:
        """Waits, though not for long, until every plugin's first refresh has ended."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_WAIT_SECONDS):
                for tried in self._tried.values():
                    await tried.wait()

    async def _keep_fresh(self, profile: Profile, plugin: RefreshPlugin) -> None:
        context = self._context
        while True:
            pause = RefreshPlugin.refresh_seconds
            with suppress(TypeError, ValueError):
                pause = max(float(plugin.refresh_seconds), _SHORTEST_PAUSE_SECONDS)
            try:
                if await refresh_plugin(
                    profile, plugin, DaemonApi(context), timeout=max(pause, _SHORTEST_TIMEOUT_SECONDS)
                ):
                    context.engine.notice(Event(Change.OUTSIDE))
            except PluginError as error:
                context.metrics.plugin_failed(error)
            self._tried[profile, plugin].set()
            await asyncio.sleep(min(pause, _RETRY_SECONDS) if plugin.name in profile.missing_data else pause)


async def keep_controlling(context: Context, plugin: ControllerPlugin) -> None:
    """Ends when the plugin returns or this replica stops leading."""
    while True:
        try:
            return await plugin.control(context.engine.cluster, DaemonApi(context))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            let_cancellation_through(error)
            context.metrics.plugin_failed(PluginError(plugin.name, "Control", error))
        await asyncio.sleep(_RETRY_SECONDS)
