"""Runs each plugin's `refresh` for as long as the daemon does, whatever the plugin does."""

import asyncio
from contextlib import suppress

from scheduler.daemon.context import Context
from scheduler.daemon.plugin_api import PluginApi
from scheduler.daemon.tasks import let_cancellation_through
from scheduler.engine.observer import PluginError
from scheduler.framework import Change, Event, RefreshPlugin

_FIRST_WAIT_SECONDS = 10.0
_SHORTEST_TIMEOUT_SECONDS = 60.0
_SHORTEST_PAUSE_SECONDS = 0.05


class Refresher:
    def __init__(self, context: Context) -> None:
        self._context = context
        plugins = (plugin for cycle in context.engine.cycles.values() for plugin in cycle.profile.plugins.values())
        self._tried = {plugin: asyncio.Event() for plugin in plugins if isinstance(plugin, RefreshPlugin)}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for plugin in self._tried:
                tasks.create_task(self._keep_fresh(plugin))

    async def primed(self) -> None:
        """Waits, though not for long, until every plugin has had its first go."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_WAIT_SECONDS):
                for tried in self._tried.values():
                    await tried.wait()

    async def _keep_fresh(self, plugin: RefreshPlugin) -> None:
        context, api = self._context, PluginApi(self._context.client)
        while True:
            pause = RefreshPlugin.refresh_seconds
            try:
                pause = max(float(plugin.refresh_seconds), _SHORTEST_PAUSE_SECONDS)
                async with asyncio.timeout(max(pause, _SHORTEST_TIMEOUT_SECONDS)):
                    changed = await plugin.refresh(api)
            except (Exception, SystemExit, asyncio.CancelledError) as error:
                let_cancellation_through(error)
                context.metrics.plugin_failed(PluginError(plugin.name, "Refresh", error))
            else:
                if changed is not False:
                    context.engine.notice(Event(Change.OUTSIDE))
                    context.informers.changed.set()
            self._tried[plugin].set()
            await asyncio.sleep(pause)
