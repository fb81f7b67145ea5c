"""Runs a kopf operator that passes every version of every node to the reconciler.

kopf is embedded as its manual describes: in a thread with an event loop of its own, stopped through `stop_flag`.
The reconciler belongs to the daemon's loop, so the handler here calls it through that loop.
"""

import asyncio
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import kopf
import uvloop

from scheduler.kube.credentials import Credentials
from scheduler.kube.transport import authenticated_session
from scheduler.taints.reconciler import Reconciler

_WATCH_SECONDS = 300
_SHORTEST_LOGIN_SECONDS = 1.0
_LONGEST_LOGIN_SECONDS = 60.0
_STOP_SECONDS = 1.0
# Without one, kopf looks up the host's and the user's name, and a container's user may have none.
_IDENTITY: Any = "berth"


class NodeWatch:
    """One run of the operator. A failed request ends it, so that delays do not run out on nodes that nobody watches."""

    def __init__(self, reconciler: Reconciler, credentials: Credentials) -> None:
        self._reconciler = reconciler
        self._credentials = credentials
        self._daemon_loop = asyncio.get_running_loop()
        self._stop_flag = threading.Event()

    async def run(self) -> None:
        """Runs until it is cancelled, or raises what stopped kopf. Either way, it waits for the thread to end."""
        with ThreadPoolExecutor(thread_name_prefix="kopf") as thread:
            operator = self._daemon_loop.run_in_executor(thread, uvloop.run, self._operate())
            try:
                await asyncio.wait([operator])
            finally:
                self._stop_flag.set()
                [error] = await asyncio.gather(operator, return_exceptions=True)
        raise error or RuntimeError("kopf stopped")

    async def _operate(self) -> None:
        # The controller reports each failure once. kopf and the tasks that it abandons would add tracebacks.
        logging.getLogger("kopf").setLevel(logging.CRITICAL)
        asyncio.get_running_loop().set_exception_handler(lambda *_: None)
        registry = kopf.OperatorRegistry()
        kopf.on.login(registry=registry, backoff=1)(self._log_in)
        kopf.on.cleanup(registry=registry)(lambda **_: self._stop_flag.set())
        # Only event handlers that return None make kopf write nothing: no finalizer, no annotation.
        kopf.on.event("", "v1", "nodes", registry=registry)(self._on_node)
        operator = asyncio.create_task(
            kopf.operator(
                registry=registry, settings=_settings(), clusterwide=True, identity=_IDENTITY, stop_flag=self._stop_flag
            )
        )
        operator.add_done_callback(lambda _: self._stop_flag.set())
        await asyncio.to_thread(self._stop_flag.wait)
        with suppress(TimeoutError):  # kopf gives tasks that it left behind five seconds, unless it is cancelled.
            await asyncio.wait_for(operator, _STOP_SECONDS)

    async def _log_in(self, **_: Any) -> kopf.AiohttpSession:
        """kopf's `ConnectionInfo` cannot express tls-server-name, so it gets a session. Expiry makes it ask again."""
        login = await self._credentials.current()
        session = authenticated_session(login, lambda: self._credentials.replace(login))
        seconds = min(max(login.renew_at - time.time(), _SHORTEST_LOGIN_SECONDS), _LONGEST_LOGIN_SECONDS)
        expiration = datetime.fromtimestamp(time.time() + seconds, UTC)
        return kopf.AiohttpSession(server=login.server, aiohttp_session=session, expiration=expiration)

    async def _on_node(self, event: kopf.RawEvent, **_: Any) -> None:
        self._daemon_loop.call_soon_threadsafe(self._reconciler.node_event, event["type"], event["object"])


class _NoDiffs(kopf.MultiDiffBaseStorage):
    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}  # The default is a deep copy of the node at each heartbeat, which only change handlers would read.


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.process.ultimate_exiting_timeout = None  # Or kopf sends this process SIGKILL some time after it fails.
    settings.peering.standalone = True
    settings.scanning.disabled = True
    settings.posting.enabled = False
    settings.persistence.finalizer = "berth/never-added"  # kopf would remove its default one, which others may use.
    settings.persistence.diffbase_storage = _NoDiffs([])
    settings.networking.request_timeout = 60
    settings.networking.connect_timeout = 10
    settings.networking.error_backoffs = ()
    settings.watching.chunk_size = 100  # Parsing a page holds the interpreter's lock, so scheduling waits for it.
    settings.watching.server_timeout = _WATCH_SECONDS
    settings.watching.client_timeout = _WATCH_SECONDS + 5
    settings.watching.inactivity_timeout = _WATCH_SECONDS
    settings.queueing.idle_timeout = 0.05  # An idle worker keeps its node's whole JSON.
    settings.queueing.exit_timeout = 0.5
    return settings
