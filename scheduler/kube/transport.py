"""HTTP connections to the API server, on the aiohttp session that kubernetes_asyncio configures."""

import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from kubernetes_asyncio.client.rest import RESTClientObject
from yarl import URL

from scheduler.kube.credentials import Login
from scheduler.kube.errors import ApiError, Fenced, TransportError

NETWORK_ERRORS = (aiohttp.ClientError, OSError)  # OSError includes TimeoutError

_CONNECT_SECONDS = 10.0
# A peer that vanished is noticed after 15 + 3 * 5 seconds. macOS calls the first option TCP_KEEPALIVE.
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPALIVE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


class FencedBody(aiohttp.BytesPayload):
    """A body that asks the fence when aiohttp has a connection and is about to write to it."""

    stopped = False

    def __init__(self, body: bytes, fence: Callable[[], bool]) -> None:
        super().__init__(body)
        self._fence = fence

    async def write_with_length(self, writer: AbstractStreamWriter, content_length: int | None) -> None:
        if not self._fence():
            self.stopped = True
            raise Fenced
        await super().write_with_length(writer, content_length)


class ConnectionPool:
    """Sends requests, and opens a new session when a certificate changes.

    It uses kubernetes_asyncio's session directly, because the library's own request path builds models and costs more.
    """

    def __init__(self) -> None:
        self._sessions: list[aiohttp.ClientSession] = []
        self._fingerprint: int | None = None
        self._closed = False

    def send(
        self, login: Login, method: str, target: str, body: object, content_type: str, deadline: float
    ) -> Awaitable[aiohttp.ClientResponse]:
        """Start a request. `deadline` is in seconds and covers reading the response too."""
        if self._closed:
            raise TransportError("the client is closed")
        if login.tls_fingerprint != self._fingerprint:
            # Requests in flight keep the old session, whose connections close by themselves once idle.
            self._sessions.append(RESTClientObject(login.configuration, maxsize=0).pool_manager)
            self._fingerprint = login.tls_fingerprint
        headers = _headers(login)
        if body is not None:
            headers.append(("Content-Type", content_type))
        return self._sessions[-1].request(
            method,
            URL(login.server + target, encoded=True),
            data=body,
            headers=headers,
            # A separate connect limit costs a timer, so only long requests get one.
            timeout=aiohttp.ClientTimeout(total=deadline, sock_connect=_CONNECT_SECONDS if deadline > 30 else None),
            allow_redirects=False,
            proxy=login.proxy_url,
            server_hostname=login.tls_server_name,
        )

    async def close(self) -> None:
        self._closed = True
        while self._sessions:
            await self._sessions.pop().close()


def authenticated_session(login: Login, on_unauthorized: Callable[[], Awaitable[object]]) -> aiohttp.ClientSession:
    """A session for a library that sends its own requests. It connects as Berth does, and raises `KubeError`s."""

    async def send(request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        request.server_hostname = login.tls_server_name
        # These cannot be the session's default headers, which aiohttp also sends to a proxy.
        request.headers.update(_headers(login))
        try:
            response = await handler(request)
            if response.status == 401:
                await on_unauthorized()
            if response.status != 200:
                raise ApiError.parse(await response.read(), status=response.status)
        except NETWORK_ERRORS as error:
            raise no_answer(error) from None
        keep_alive(response)
        return response

    configured = RESTClientObject(login.configuration, maxsize=0).pool_manager
    connector = configured.connector
    configured.detach()
    return aiohttp.ClientSession(connector=connector, proxy=login.proxy_url, middlewares=[send])


def keep_alive(response: aiohttp.ClientResponse) -> None:
    """Have the kernel probe a long response's connection, since a healthy watch can be silent for minutes."""
    transport = response.connection.transport if response.connection else None
    if transport is None or (connection := transport.get_extra_info("socket")) is None:
        return
    with suppress(OSError):  # It may have closed already, which the next read reports.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _KEEPALIVE.items():
            if hasattr(socket, option):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)


def no_answer(error: Exception) -> TransportError:
    """Describe a network failure. Some of aiohttp's errors carry the request's headers or the proxy's password."""
    if isinstance(error, TimeoutError):
        return TransportError("the API server did not answer in time")
    if isinstance(error, aiohttp.ClientResponseError):
        return TransportError(f"no answer from the API server: {error.status} {error.message}")
    if isinstance(error, aiohttp.InvalidURL):
        return TransportError("the server or proxy-url is not a valid URL")
    return TransportError(f"no answer from the API server: {str(error) or type(error).__name__}")


def _headers(login: Login) -> list[tuple[str, str]]:
    # Decompressing costs more than the bytes do, and the server only compresses what it is asked to.
    return [("Accept", "application/json"), ("Accept-Encoding", "identity"), ("User-Agent", "berth"), *login.headers]
