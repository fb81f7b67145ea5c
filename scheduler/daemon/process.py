"""Wires the daemon together, and owns its signals and long-lived tasks."""

import asyncio
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import msgspec
import structlog
import uvloop.loop

from scheduler.config import Config
from scheduler.config.settings import Settings
from scheduler.daemon.context import Context
from scheduler.daemon.endpoints import CannotListen, serving
from scheduler.daemon.informers import Informers
from scheduler.daemon.kubelet_rejections import KubeletRejections
from scheduler.daemon.leadership import Leadership
from scheduler.daemon.loop import lead
from scheduler.daemon.memory import release_freed_memory
from scheduler.daemon.metrics import Metrics
from scheduler.daemon.permissions import BINDING, PermissionCheck, required_permissions
from scheduler.daemon.plugin_tasks import Refresher
from scheduler.daemon.side_loop import Latest, SideLoop, side_loop
from scheduler.daemon.tasks import background
from scheduler.daemon.watchdog import Watchdog
from scheduler.daemon.write_slots import WriteSlots
from scheduler.engine.engine import Engine
from scheduler.engine.profile import Profile
from scheduler.extenders import Extender
from scheduler.kube.client import Client, KubeError, RateLimit, load_credentials
from scheduler.kube.events import EventRecorder
from scheduler.model.node import Node
from scheduler.taints.controller import TaintController

log = structlog.get_logger()

NEWEST_TESTED = (1, 34)
# Writing the last Events must not hold a standby up for long.
_LAST_EVENTS_SECONDS = {True: 0.5, False: 5.0}
_STOPPING_SECONDS = 10.0
# How long a request waits for the main loop, before it is answered with what was true when that last ran.
_READINESS_SECONDS = 0.5
_SCRAPE_SECONDS = 3.0
# More than the Bindings, evictions, conditions and plugins' writes that may be in flight, so that reads get through.
_WRITER_CONNECTIONS = 160


async def serve(*, settings: Settings, config: Config, profiles: Sequence[Profile]) -> int:
    asyncio.get_running_loop().set_exception_handler(_report_loop_error)
    scheduler, metrics = config.scheduler, Metrics()
    connection = scheduler.client_connection
    credentials = await load_credentials(
        settings.kubeconfig or (Path(connection.kubeconfig) if connection.kubeconfig else None)
    )
    # Wall time, since deletion deadlines are, but immune to the clock being set.
    epoch = time.time() - time.monotonic()
    engine = Engine(
        profiles,
        clock=lambda: epoch + time.monotonic(),
        random=Random(),
        backoff=(scheduler.pod_initial_backoff_seconds, scheduler.pod_max_backoff_seconds),
        observer=metrics,
    )
    metrics.start_at_zero(engine)
    async with AsyncExitStack() as stack:

        async def connect(*, limited: bool = True, connections: int = 64) -> Client:
            """Each client has its own connections and, as in kube-scheduler, its own share of `qps`."""
            limit = RateLimit(connection.qps, connection.burst) if limited and connection.qps else None
            client = Client(credentials, connections=connections, rate_limit=limit, observer=metrics.request)
            return await stack.enter_async_context(client)

        writer, event_writer, reader = await connect(connections=_WRITER_CONNECTIONS), await connect(), await connect()
        side = await stack.enter_async_context(side_loop())
        lease_client = await side.enter(Client(credentials, observer=metrics.request))
        leadership = Leadership(lease_client, scheduler.leader_election, metrics, side)
        if leadership.elected:
            writer.fence = event_writer.fence = leadership.held
        extenders = [await stack.enter_async_context(Extender(each)) for each in scheduler.extenders]
        context = Context(
            engine=engine,
            informers=Informers(reader, engine, extenders, metrics),
            client=writer,
            recorder=EventRecorder(event_writer, instance=socket.gethostname()),
            metrics=metrics,
            extenders=extenders,
            plugin_writes=WriteSlots(32, reserve=16),
            write_timeout=leadership.write_timeout,
        )
        needs = required_permissions(config, profiles, own_namespace=credentials.namespace)
        permissions = PermissionCheck(await connect(limited=False, connections=4), needs)
        daemon = _Daemon(context, config, leadership, permissions, reader, side)
        try:
            address = await side.enter(
                serving(
                    settings.listen,
                    registry=metrics.registry,
                    before_scrape=partial(Latest(daemon.sample_metrics, None).get, _SCRAPE_SECONDS),
                    not_live=daemon.watchdog.problems,
                    not_ready=partial(Latest(daemon.problems, ["starting"]).get, _READINESS_SECONDS),
                )
            )
        except CannotListen as error:
            log.error(str(error))
            return 1
        log.info("starting", profiles=list(engine.profiles), listen=str(address))
        try:
            await daemon.run()
        except Exception:
            log.exception("stopping after an internal error")
            return 1
    log.info("stopped")
    return 0


def _report_loop_error(loop: asyncio.AbstractEventLoop, details: dict[str, Any]) -> None:
    error = details.get("exception")
    # uvloop's TLS layer raises this when data arrives just as a cancelled request closes its connection.
    if isinstance(error, RuntimeError) and isinstance(details.get("protocol"), uvloop.loop.SSLProtocol):  # type: ignore[attr-defined]
        log.debug("a connection closed while it was being read", error=str(error))
    else:
        loop.default_exception_handler(details)


class _Daemon:
    def __init__(
        self,
        context: Context,
        config: Config,
        leadership: Leadership,
        permissions: PermissionCheck,
        reader: Client,
        side: SideLoop,
    ) -> None:
        self._context = context
        self._leadership = leadership
        self._permissions = permissions
        self._reader = reader
        self._side = side
        self.watchdog = Watchdog(context.metrics)
        self._refresher = Refresher(context)
        self._stop = asyncio.Event()
        self._scheduling = False
        self._taints = config.condition_taints and TaintController(
            config.condition_taints,
            client=context.client,
            recorder=context.recorder,
            registry=context.metrics.registry,
            reporter=next(iter(context.engine.profiles)),
            node_uids=lambda: (node.uid for node in context.engine.known(Node)),
        )

    async def sample_metrics(self) -> None:
        self._context.metrics.sample(self._context.engine, self._context.recorder)

    async def problems(self) -> list[str]:
        """Why this replica is not ready. A standby with a warm cache is."""
        missing = [f"RBAC does not allow Berth to {permission}" for permission in self._permissions.missing]
        return (
            missing
            + self._context.informers.problems()
            + [why for profile in self._context.engine.profiles.values() for why in profile.waiting_for]
            + ([] if self._permissions.tried.is_set() else ["checking RBAC"])
        )

    def _paused(self) -> bool:
        """A stale cache leads to wrong bindings, and evicting for a pod that cannot be bound is pointless."""
        return self._context.informers.behind() or BINDING in self._permissions.missing or not self._leadership.held()

    async def run(self) -> None:
        context = self._context
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stop.set)
        async with background() as tasks:
            tasks.start(release_freed_memory())
            tasks.start(self.watchdog.beat())
            tasks.start(self._side.run(self.watchdog.watch(while_stuck=self._leadership.resign)))
            await self._leadership.try_at_once()
            for work in (context.informers, self._permissions, self._refresher, context.recorder):
                tasks.start(work.run())
            for name in context.engine.profiles:
                tasks.start(KubeletRejections(self._reader, name, context.metrics, leading=self._leadership.held).run())
            tasks.start(self._check_version())
            leading = tasks.start(self._leadership.run(wait_for_cache=self._wait_for_cache, lead=self._lead))
            await self._stop.wait()
            log.info("stopping")
            if self._scheduling:
                await asyncio.wait([leading], timeout=context.write_timeout + _STOPPING_SECONDS)
            else:
                leading.cancel()
                await self._leadership.resign()

    async def _wait_for_cache(self) -> None:
        await self._context.informers.synced()
        await self._permissions.tried.wait()
        await self._refresher.primed()

    async def _lead(self, behind: bool) -> bool:
        context = self._context
        await self._wait_for_cache()
        if behind:
            await context.informers.catch_up()
        log.info(
            "scheduling", nodes=context.engine.cluster.node_count, pending=sum(context.engine.backlog().pods.values())
        )
        self._scheduling = True
        try:
            async with background() as tasks:
                if self._taints:
                    tasks.start(self._taints.run())
                clean = await lead(context, stop=self._stop, paused=self._paused)
            await context.recorder.flush(_LAST_EVENTS_SECONDS[self._leadership.elected])
        finally:
            self._scheduling = False
        return clean

    async def _check_version(self) -> None:
        await self._context.informers.synced()
        with suppress(KubeError, ValueError, KeyError):
            version = msgspec.json.decode(await self._reader.get_path("/version"))
            if (int(version["major"]), int(version["minor"].rstrip("+"))) > NEWEST_TESTED:
                log.warning(
                    "the API server is newer than any that Berth was tested with, and may have fields that it ignores",
                    server=version["gitVersion"],
                    tested="{}.{}".format(*NEWEST_TESTED),
                )
