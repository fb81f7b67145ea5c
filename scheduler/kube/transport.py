"""A pool of connections to the API server, which follows changes of certificate and can stop a write at the wire."""

import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from scheduler.kube.credentials import Login
from scheduler.kube.errors import Fenced, TransportError
from scheduler.kube.library import Configuration, RESTClientObject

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


class Pool:
    """kubernetes_asyncio's aiohttp session, used directly: its own request path builds models and costs more."""

    def __init__(self) -> None:
        self._sessions: list[aiohttp.ClientSession] = []
        self._fingerprint: int | None = None
        self._closed = False

    def send(
        self, login: Login, method: str, target: str, *, body: object, content_type: str | None, deadline: float
    ) -> Awaitable[aiohttp.ClientResponse]:
        """Start a request. `deadline` is in seconds and covers reading the response too."""
        if self._closed:
            raise TransportError("the client is closed")
        if login.tls_fingerprint != self._fingerprint:
            # Requests in flight keep the old session, whose connections close by themselves once idle.
            self._sessions.append(_open_session(login))
            self._fingerprint = login.tls_fingerprint
        # Decompressing costs more than the bytes do, and the server only compresses what it is asked to.
        headers = {"Accept": "application/json", "Accept-Encoding": "identity", "User-Agent": "berth"}
        if login.authorization:
            headers["Authorization"] = login.authorization
        if content_type:
            headers["Content-Type"] = content_type
        return self._sessions[-1].request(
            method,
            URL(login.server + target, encoded=True),
            data=body,
            headers=headers,
            timeout=_timeout(deadline),
            allow_redirects=False,
            proxy=login.proxy_url,
            server_hostname=login.tls_server_name,
        )

    async def close(self) -> None:
        self._closed = True
        while self._sessions:
            await self._sessions.pop().close()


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


@lru_cache(maxsize=16)
def _timeout(seconds: float) -> aiohttp.ClientTimeout:
    # A separate connect limit costs a timer, so only long requests get one.
    return aiohttp.ClientTimeout(total=seconds, sock_connect=_CONNECT_SECONDS if seconds > 30 else None)


def _open_session(login: Login) -> aiohttp.ClientSession:
    settings: Any = Configuration()
    settings.ssl_ca_cert = login.ca_file
    settings.cert_file = login.certificate_file
    settings.key_file = login.key_file
    settings.verify_ssl = not login.insecure
    # Python 3.13's strict mode refuses the CAs of older clusters, which kubectl accepts.
    settings.disable_strict_ssl_verification = True
    # Honouring HTTPS_PROXY here would read the environment and ~/.netrc, in a thread, for every request.
    settings.trust_env = False
    session: aiohttp.ClientSession = RESTClientObject(settings, maxsize=0).pool_manager  # The client sets the limit.
    return session
