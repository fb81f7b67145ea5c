"""Owns kopf: it runs an operator that feeds nodes to the reconciler, inside a process that has other work to do."""

import asyncio
from collections.abc import Callable, Collection
from typing import Any, NoReturn, cast

import kopf
import msgspec
import structlog

from scheduler.kube.client import Credentials
from scheduler.taints.nodes import Node
from scheduler.taints.reconciler import Reconciler
from scheduler.taints.session import Session

log = structlog.get_logger()

_WATCH_SECONDS = 300
# Without one, kopf looks up the host's and the user's name, and a container's user may have none.
_IDENTITY: Any = "berth"


class _Feed:
    """Passes nodes on, and says when a list is complete. kopf does not, and it misses deletions between lists."""

    def __init__(self, reconciler: Reconciler) -> None:
        self._reconciler = reconciler
        self._awaited: set[str] = set()
        self._more_pages = True

    async def list_starts(self) -> None:
        await self._reconciler.list_starts()
        self._awaited, self._more_pages = set(), True

    def page_arrived(self, uids: Collection[str], *, is_last: bool) -> None:
        self._awaited.update(uids)
        self._more_pages = not is_last
        self._end_list_if_complete()

    async def on_event(self, event: kopf.RawEvent, **_: Any) -> None:
        uid = event["object"]["metadata"]["uid"]
        try:
            if event["type"] == "DELETED":
                self._reconciler.node_deleted(uid)
            else:
                self._reconciler.node_seen(msgspec.convert(event["object"], Node))
        except msgspec.ValidationError as error:
            log.warning("cannot read a node's conditions", uid=uid, error=str(error))
        if uid in self._awaited:
            self._awaited.remove(uid)
            self._end_list_if_complete()

    def _end_list_if_complete(self) -> None:
        if not self._more_pages and not self._awaited:
            self._reconciler.list_ended()


class _NoDiffs(kopf.DiffBaseStorage):
    """Spares kopf a deep copy of the node for each heartbeat. Only change handlers would read it."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


async def watch_nodes(
    reconciler: Reconciler, *, credentials: Credentials, restore_signals: Callable[[], None]
) -> NoReturn:
    """Runs until it is cancelled, or raises what stopped kopf. Either way, none of kopf's tasks is left."""
    feed = _Feed(reconciler)
    session = Session(credentials, observer=feed)
    registry = kopf.OperatorRegistry()
    # Only event handlers that return None make kopf write nothing: no finalizer, no annotation.
    kopf.on.event("", "v1", "nodes", id="nodes", registry=registry)(feed.on_event)

    @kopf.on.login(registry=registry)
    async def log_in(**_: Any) -> kopf.AiohttpSession:
        return kopf.AiohttpSession(server=credentials.server, aiohttp_session=cast(Any, session))

    async def spawn() -> Collection[asyncio.Task[Any]]:
        # Not kopf.operator(), which on its way out cancels every task in the process that is younger than itself.
        tasks = await kopf.spawn_tasks(
            registry=registry, settings=_settings(), standalone=True, clusterwide=True, identity=_IDENTITY
        )
        restore_signals()
        return tasks

    spawning = asyncio.create_task(spawn())
    try:
        tasks = await asyncio.shield(spawning)
        ended, _ = await asyncio.wait([session.failure, *tasks], return_when=asyncio.FIRST_COMPLETED)
        errors = (task.exception() for task in ended if not task.cancelled())
        raise next(filter(None, errors), RuntimeError("kopf stopped"))
    finally:
        await _stop(spawning, session)


async def _stop(spawning: asyncio.Task[Collection[asyncio.Task[Any]]], session: Session) -> None:
    session.failure.cancel()
    tasks = await spawning
    for task in tasks:
        task.cancel()
    try:
        await asyncio.gather(*tasks, return_exceptions=True)
    finally:
        await session.close()


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.process.ultimate_exiting_timeout = None  # Or kopf sends this process SIGKILL some time after it stops.
    settings.scanning.disabled = True
    settings.posting.enabled = False
    settings.persistence.finalizer = "berth/never-added"  # kopf would remove its default one, which others may use.
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.watching.chunk_size = 100  # A page is parsed in one go, and scheduling waits for it.
    settings.watching.server_timeout = _WATCH_SECONDS
    settings.watching.client_timeout = _WATCH_SECONDS + 5
    settings.watching.inactivity_timeout = _WATCH_SECONDS
    settings.queueing.idle_timeout = 0.05  # An idle worker keeps its node's whole JSON.
    settings.queueing.exit_timeout = 0.5
    return settings
