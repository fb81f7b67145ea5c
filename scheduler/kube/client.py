"""Requests to the API server: raw bytes in and out, with deadlines, throttling, fresh credentials and a write fence."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Self
from urllib.parse import urlencode

import aiohttp
import msgspec

from scheduler.kube.credentials import Credentials, Login, load_credentials
from scheduler.kube.errors import ApiError, CredentialsError, Fenced, KubeError, TransportError, Withdrawn
from scheduler.kube.pacing import RateLimit
from scheduler.kube.transport import NETWORK_ERRORS, FencedBody, Pool, keep_alive, no_answer
from scheduler.model.resource import Resource

__all__ = [
    "JSON",
    "JSON_PATCH",
    "MERGE_PATCH",
    "STRATEGIC_MERGE_PATCH",
    "ApiError",
    "Client",
    "Credentials",
    "CredentialsError",
    "Fenced",
    "KubeError",
    "RateLimit",
    "RequestObserver",
    "TransportError",
    "Withdrawn",
    "load_credentials",
]

JSON = "application/json"
JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_MERGE_PATCH = "application/strategic-merge-patch+json"

RequestObserver = Callable[[str, str, str, float], None]
"""Told of each attempt: HTTP method (or WATCH), resource such as `pods/binding`, status (or `<error>`), seconds."""

_NO_ANSWER = "<error>"
_THROTTLED_RETRIES = 10
_LONGEST_RETRY_AFTER = 60.0
# The client outwaits the server, so that by the time it gives up the server has dropped the request.
_GRACE_SECONDS = 1.0
_WATCH_GRACE_SECONDS = 5.0


class Client:
    """At most `connections` requests at a time, and any number of watches beside them.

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
        self._pool = Pool()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._pool.close()

    async def request(
        self,
        method: str,
        resource: Resource,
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
        target = f"{resource.path(namespace, name, subresource)}?timeout={int(timeout * 1000)}ms"
        if params:
            target += f"&{urlencode(params)}"
        encoded = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        label = f"{resource.plural}/{subresource}" if subresource else resource.plural
        return await self._exchange(method, target, label, encoded, content_type, timeout, retry_throttled, wanted)

    async def get_path(self, path: str, *, timeout: float = 10.0) -> bytes:
        """GET a path that is not a resource, such as `/version`."""
        return await self._exchange("GET", path, path, None, JSON, timeout, True, None)

    @asynccontextmanager
    async def watch(
        self, resource: Resource, *, params: Mapping[str, str], seconds: int
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """Open a watch that the server ends after `seconds`, and give its bytes as they arrive."""
        target = f"{resource.path()}?{urlencode({**params, 'watch': 'true', 'timeoutSeconds': seconds})}"
        login = await self.credentials.current()
        started = time.monotonic()
        try:
            response = await self._pool.send(
                login, "GET", target, body=None, content_type=None, deadline=seconds + _WATCH_GRACE_SECONDS
            )
        except NETWORK_ERRORS as error:
            self._observe("WATCH", resource.plural, _NO_ANSWER, started)
            raise no_answer(error) from None
        try:
            self._observe("WATCH", resource.plural, str(response.status), started)
            if response.status != 200:
                if response.status == 401:
                    await self.credentials.replace(login)
                raise _refusal(response, b"".join([chunk async for chunk in _chunks(response)]))
            keep_alive(response)
            yield _chunks(response)
        finally:
            response.close()

    async def _exchange(
        self,
        method: str,
        target: str,
        label: str,
        body: bytes | None,
        content_type: str,
        timeout: float,
        retry_throttled: bool,
        wanted: Callable[[], bool] | None,
    ) -> bytes:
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
                    return await self._attempt(login, method, target, label, body, content_type, timeout)
            except ApiError as refusal:
                if refusal.status == 429 and refusal.retry_after is not None and throttled_retries:
                    throttled_retries -= 1
                    await asyncio.sleep(min(refusal.retry_after, _LONGEST_RETRY_AFTER))
                elif refusal.status == 401 and may_log_in_again and await self.credentials.replace(login) != login:
                    may_log_in_again = False
                else:
                    raise

    async def _attempt(
        self, login: Login, method: str, target: str, label: str, body: bytes | None, content_type: str, timeout: float
    ) -> bytes:
        payload: bytes | FencedBody | None = body
        if self.fence is not None and method != "GET":
            if not self.fence():
                raise _fenced(method, label)
            payload = FencedBody(body or b"{}", self.fence)  # Connecting takes time too, so ask again after it.
        started = time.monotonic()
        try:
            response = await self._pool.send(
                login,
                method,
                target,
                body=payload,
                content_type=None if payload is None else content_type,
                deadline=timeout + _GRACE_SECONDS,
            )
            answer = await response.read()  # Frees the connection, also when it fails.
        except NETWORK_ERRORS as error:
            if isinstance(payload, FencedBody) and payload.stopped:
                raise _fenced(method, label) from None
            self._observe(method, label, _NO_ANSWER, started)
            raise no_answer(error) from None
        self._observe(method, label, str(response.status), started)
        if response.status >= 300:
            raise _refusal(response, answer)
        return answer

    def _observe(self, verb: str, label: str, code: str, started: float) -> None:
        if self._observer:
            self._observer(verb, label, code, time.monotonic() - started)


async def _chunks(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    try:
        while chunk := await response.content.readany():
            yield chunk
    except NETWORK_ERRORS as error:
        raise no_answer(error) from None


def _refusal(response: aiohttp.ClientResponse, body: bytes) -> ApiError:
    return ApiError.parse(body, status=response.status, retry_after=response.headers.get("Retry-After", ""))


def _fenced(method: str, label: str) -> Fenced:
    return Fenced(f"{method} {label} was not sent: this replica may not write")
