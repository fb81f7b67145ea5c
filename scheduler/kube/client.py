"""The client that all of Berth sends its API requests through. It sends and returns raw bytes."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, closing
from typing import Self
from urllib.parse import urlencode

import aiohttp
import msgspec

from scheduler.kube.credentials import Credentials, Login, load_credentials
from scheduler.kube.errors import ApiError, CredentialsError, Fenced, KubeError, TransportError, Withdrawn
from scheduler.kube.pacing import RateLimit
from scheduler.kube.transport import NETWORK_ERRORS, ConnectionPool, FencedBody, keep_alive, no_answer
from scheduler.model.resource import Resource

__all__ = [
    "JSON_PATCH",
    "LONGEST_WRITE_SECONDS",
    "MERGE_PATCH",
    "STRATEGIC_MERGE_PATCH",
    "ApiError",
    "Client",
    "CredentialsError",
    "Fenced",
    "KubeError",
    "RateLimit",
    "TransportError",
    "Withdrawn",
    "load_credentials",
]

JSON = "application/json"
JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_MERGE_PATCH = "application/strategic-merge-patch+json"

LONGEST_WRITE_SECONDS = 34.0
"""The API server ends every write after this long, whatever time-out was asked for."""

RequestObserver = Callable[[str, str, str, float], None]
"""Gets each attempt's HTTP method (or WATCH), resource such as `pods/binding`, status (or `<error>`) and seconds."""

_NO_ANSWER = "<error>"
_THROTTLED_RETRIES = 10
_LONGEST_RETRY_AFTER = 60.0
# The client waits longer than the server, so the server has dropped a request by the time the client gives up.
_GRACE_SECONDS = 1.0
_WATCH_GRACE_SECONDS = 5.0


class Client:
    """Adds deadlines, rate limiting, fresh credentials and a write fence to each request.

    It runs at most `connections` requests at a time, and any number of watches beside them.
    Set `fence` to a function that says whether writing is allowed. It is asked after all waiting, just before
    anything other than a GET is sent.
    """

    def __init__(
        self,
        credentials: Credentials,
        *,
        connections: int = 64,
        rate_limit: RateLimit | None = None,
        observer: RequestObserver | None = None,
    ) -> None:
        self.credentials = credentials
        self.fence: Callable[[], bool] | None = None
        self._slots = asyncio.Semaphore(connections)
        self._rate_limit = rate_limit
        self._observer = observer
        self._pool = ConnectionPool()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._pool.close()

    async def request(
        self,
        method: str,
        resource: Resource | str,
        *,
        namespace: str = "",
        name: str = "",
        subresource: str = "",
        body: object = None,
        content_type: str = JSON,
        params: Mapping[str, str] | None = None,
        timeout: float = 10.0,
        retry_throttled: bool = True,
        wanted: Callable[[], bool] | None = None,
    ) -> bytes:
        """Send `body` (bytes, or anything msgspec encodes) and return the answer's body.

        `timeout` applies to each attempt. A request is repeated only after a refusal that stored nothing: 429 with
        Retry-After, or 401 when newer credentials exist. `wanted` is asked before each attempt, after all waiting.
        """
        if isinstance(resource, str):
            target = label = resource
        else:
            target = f"{resource.path(namespace, name, subresource)}?timeout={int(timeout * 1000)}ms"
            target += f"&{urlencode(params)}" if params else ""
            label = f"{resource.plural}/{subresource}" if subresource else resource.plural
        encoded = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        throttled_retries = _THROTTLED_RETRIES if retry_throttled else 0
        may_log_in_again = True
        while True:
            if self._rate_limit:
                await self._rate_limit.wait()
            try:
                async with self._slots:
                    login = await self.credentials.current()
                    if wanted and not wanted():
                        raise Withdrawn(f"{method} {label} was no longer needed")
                    deadline = timeout + _GRACE_SECONDS
                    response = await self._attempt(login, method, target, label, encoded, content_type, deadline)
                    return await response.read()
            except ApiError as refusal:
                if refusal.status == 429 and refusal.retry_after is not None and throttled_retries:
                    throttled_retries -= 1
                    await asyncio.sleep(min(refusal.retry_after, _LONGEST_RETRY_AFTER))
                elif refusal.status == 401 and may_log_in_again and await self.credentials.replace(login) != login:
                    may_log_in_again = False
                else:
                    raise

    async def get_path(self, path: str, *, timeout: float = 10.0) -> bytes:
        """GET a path that is not a resource, such as `/version`."""
        return await self.request("GET", path, timeout=timeout)

    @asynccontextmanager
    async def watch(
        self, resource: Resource, *, params: Mapping[str, str], seconds: int
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """Open a watch that the server ends after `seconds`, and give its bytes as they arrive."""
        target = f"{resource.path()}?{urlencode({**params, 'watch': 'true', 'timeoutSeconds': seconds})}"
        login = await self.credentials.current()
        deadline = seconds + _WATCH_GRACE_SECONDS
        try:
            response = await self._attempt(login, "WATCH", target, resource.plural, None, JSON, deadline)
        except ApiError as refusal:
            if refusal.status == 401:
                await self.credentials.replace(login)
            raise
        with closing(response):
            keep_alive(response)
            yield _chunks(response)

    async def _attempt(
        self, login: Login, method: str, target: str, label: str, body: bytes | None, content_type: str, deadline: float
    ) -> aiohttp.ClientResponse:
        """Send once. The body has been read by the time this returns, unless it is the stream of a WATCH."""
        payload: bytes | FencedBody | None = body
        if self.fence is not None and method not in ("GET", "WATCH"):
            if not self.fence():
                raise _fenced(method, label)
            payload = FencedBody(body or b"{}", self.fence)  # Connecting takes time too, so ask again after it.
        started = time.monotonic()
        try:
            verb = "GET" if method == "WATCH" else method
            response = await self._pool.send(login, verb, target, payload, content_type, deadline)
            answer = b"" if method == "WATCH" and response.status == 200 else await response.read()
        except NETWORK_ERRORS as error:
            if isinstance(payload, FencedBody) and payload.stopped:
                raise _fenced(method, label) from None
            self._observe(method, label, _NO_ANSWER, started)
            raise no_answer(error) from None
        self._observe(method, label, str(response.status), started)
        if response.status >= 300:
            raise ApiError.parse(answer, status=response.status, retry_after=response.headers.get("Retry-After", ""))
        return response

    def _observe(self, verb: str, label: str, code: str, started: float) -> None:
        if self._observer:
            self._observer(verb, label, code, time.monotonic() - started)


async def _chunks(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    try:
        while chunk := await response.content.readany():
            yield chunk
    except NETWORK_ERRORS as error:
        raise no_answer(error) from None


def _fenced(method: str, label: str) -> Fenced:
    return Fenced(f"{method} {label} was not sent: this replica may not write")
