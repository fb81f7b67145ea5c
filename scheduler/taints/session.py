"""Owns the connection that kopf reads through, so that it gets the same credentials, TLS and proxy as all of Berth."""

import asyncio
from collections.abc import Collection
from typing import NoReturn, Protocol

import aiohttp
import msgspec
from yarl import URL

from scheduler.kube.client import ApiError, Credentials, KubeError
from scheduler.kube.transport import NETWORK_ERRORS, Pool, keep_alive, no_answer
from scheduler.model.resource import NODES

_LONGEST_READ_SECONDS = 60.0


class ListObserver(Protocol):
    async def list_starts(self) -> None: ...

    def page_arrived(self, uids: Collection[str], *, is_last: bool) -> None: ...


class _Metadata(msgspec.Struct):
    uid: str = ""
    next_page: str = msgspec.field(name="continue", default="")


class _Item(msgspec.Struct):
    metadata: _Metadata


class _Page(_Item):
    items: list[_Item] = []


class Session:
    """What kopf uses of an `aiohttp.ClientSession`.

    A failed request sets `failure` and never returns. Left to itself, kopf would retry for a minute while delays ran
    out on nodes that nobody was watching.
    """

    def __init__(self, credentials: Credentials, *, observer: ListObserver) -> None:
        self.headers: dict[str, str] = {}
        self.closed = False
        self.failure: asyncio.Future[NoReturn] = asyncio.get_running_loop().create_future()
        self._credentials = credentials
        self._observer = observer
        self._pool = Pool()
        self._callers: set[asyncio.Task[object]] = set()

    async def request(self, *, url: str, timeout: aiohttp.ClientTimeout, **_: object) -> aiohttp.ClientResponse:
        caller = asyncio.current_task()
        if self.closed or caller is None:
            raise asyncio.CancelledError
        self._callers.add(caller)
        try:
            return await self._get_or_hang(url.removeprefix(self._credentials.server.rstrip("/")), timeout)
        finally:
            self._callers.discard(caller)

    async def close(self) -> None:
        self.closed = True
        for caller in self._callers:  # kopf abandons its discovery tasks when it stops.
            caller.cancel()
        await self._pool.close()

    async def _get_or_hang(self, target: str, timeout: aiohttp.ClientTimeout) -> aiohttp.ClientResponse:
        try:
            return await self._get(target, timeout)
        except KubeError as error:
            failure = error
        except NETWORK_ERRORS as error:
            failure = no_answer(error)
        if not self.failure.done():
            self.failure.set_exception(failure)
        return await asyncio.Future()

    async def _get(self, target: str, timeout: aiohttp.ClientTimeout) -> aiohttp.ClientResponse:
        address = URL(target)
        is_watch = "watch" in address.query
        is_list = address.path == NODES.path() and not is_watch
        if is_list and "continue" not in address.query:
            await self._observer.list_starts()
        login = await self._credentials.current()
        deadline = (is_watch and timeout.total) or _LONGEST_READ_SECONDS
        response = await self._pool.send(login, "GET", target, body=None, content_type=None, deadline=deadline)
        if is_watch and response.ok:
            keep_alive(response)
            return response
        body = await response.read()
        if response.status == 401:
            await self._credentials.replace(login)
        if response.status != 200:
            raise ApiError.parse(body, status=response.status)
        if is_list:
            page = msgspec.json.decode(body, type=_Page)
            self._observer.page_arrived([item.metadata.uid for item in page.items], is_last=not page.metadata.next_page)
        return response
