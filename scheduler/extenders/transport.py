"""Exchanges JSON with an extender over HTTP or TLS, and reports every failure as an ExtenderError."""

import ssl
import tempfile
from pathlib import Path
from typing import Any

import aiohttp
import msgspec

from scheduler.config import ExtenderConfig, InputError, Place, Problem
from scheduler.config.kube_scheduler import TlsConfig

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
        connector = aiohttp.TCPConnector(limit=0, ssl=_ssl_context(config) if is_https else True)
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


def _ssl_context(config: ExtenderConfig) -> ssl.SSLContext:
    tls = config.tls_config
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    part = "the CA"
    try:
        if config.skips_verification:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif tls.ca_data or tls.ca_file:
            context.load_verify_locations(cadata=_pem(tls.ca_data, tls.ca_file).decode("ascii", "ignore"))
        else:
            context.load_default_certs()
        if tls.cert_data or tls.cert_file:
            part = "the client certificate and its key"
            _load_identity(context, tls)
    except (OSError, ValueError) as error:
        place = Place(f"extender {config.name}", path=("tlsConfig",))
        raise InputError(Problem(place, f"{part} cannot be loaded: {error}")) from None
    return context


def _load_identity(context: ssl.SSLContext, tls: TlsConfig) -> None:
    # With no password given, OpenSSL would ask on the terminal for an encrypted key's.
    if not (tls.cert_data or tls.key_data):
        context.load_cert_chain(tls.cert_file, tls.key_file, password="")
        return
    # The ssl module takes keys only from files.
    with tempfile.NamedTemporaryFile() as both:
        both.write(_pem(tls.cert_data, tls.cert_file) + b"\n" + _pem(tls.key_data, tls.key_file))
        both.flush()
        context.load_cert_chain(both.name, password="")


def _pem(data: bytes, file: str) -> bytes:
    """Data given inline wins over a file, as in client-go."""
    return data or Path(file).read_bytes()
