"""Owns one JSON exchange with an extender, and every way in which that can fail."""

from typing import Any

import aiohttp
import msgspec

from scheduler.config import ExtenderConfig
from scheduler.extenders.tls import ssl_context

# A reply may hand every node back, so the limit grows with the request.
REPLY_ALLOWANCE = 16 << 20

_HEADERS = {"Content-Type": "application/json"}
_CAUSE_SHOWN = 500


class ExtenderError(Exception):
    """A call failed. With `outcome_unknown`, the extender may have acted on it all the same."""

    def __init__(self, extender: str, verb: str, cause: str, *, outcome_unknown: bool) -> None:
        super().__init__(f"extender {extender}, {verb}: {cause[:_CAUSE_SHOWN]}")
        self.outcome_unknown = outcome_unknown


class Transport:
    def __init__(self, config: ExtenderConfig) -> None:
        self._config = config
        is_https = config.name.startswith("https:")
        self._server_name = (config.tls_config.server_name or None) if is_https else None
        # The caller bounds concurrency; a wait for a pooled connection would count against the time-out.
        connector = aiohttp.TCPConnector(limit=0, ssl=ssl_context(config) if is_https else True)
        self._session = aiohttp.ClientSession(
            connector=connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=config.http_timeout, ceil_threshold=float("inf")),
        )

    async def close(self) -> None:
        await self._session.close()

    async def post(self, verb: str, request: dict[str, Any], *, repeatable: bool) -> Any:
        """The decoded reply. aiohttp's own messages may hold the URL with its password, so none is passed on."""
        body = msgspec.json.encode(request)
        try:
            try:
                return msgspec.json.decode(await self._exchange(verb, body))
            except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError) as error:
                # The extender may have closed an idle connection just as it was reused.
                if not repeatable or isinstance(error, aiohttp.ClientConnectorError):
                    raise
                return msgspec.json.decode(await self._exchange(verb, body))
        except aiohttp.ClientConnectorError as error:
            cause, unknown = f"cannot connect: {error.os_error}", False
        except TimeoutError:
            cause, unknown = f"no answer within {self._config.http_timeout:g}s", True
        except (aiohttp.ClientError, OSError) as error:
            cause, unknown = f"the exchange broke off ({type(error).__name__})", True
        except (ValueError, RecursionError):
            cause, unknown = "the reply is not JSON", True
        raise ExtenderError(self._config.name, verb, cause, outcome_unknown=unknown)

    async def _exchange(self, verb: str, body: bytes) -> bytearray:
        url = f"{self._config.url_prefix.rstrip('/')}/{verb}"
        limit = REPLY_ALLOWANCE + 2 * len(body)
        async with self._session.post(
            url, data=body, headers=_HEADERS, allow_redirects=False, server_hostname=self._server_name
        ) as response:
            if response.status != 200:
                refused = 300 <= response.status < 500 and response.status != 408
                cause = f"answered with HTTP {response.status}"
                raise ExtenderError(self._config.name, verb, cause, outcome_unknown=not refused)
            reply = bytearray()
            async for chunk in response.content.iter_any():
                reply += chunk
                if len(reply) > limit:
                    cause = f"the reply is larger than {limit >> 20} MiB"
                    raise ExtenderError(self._config.name, verb, cause, outcome_unknown=True)
            return reply
