"""The kubeconfig's `oidc` auth-provider: gives its ID token, and renews that at the issuer when it runs out.

Many issuers accept a refresh token only once. So one renewal runs at a time for each file, across threads and
processes, and its result is saved for the next one and for kubectl.
"""

import asyncio
import atexit
import base64
import fcntl
import re
import ssl
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote_plus, urlsplit

import aiohttp
import msgspec
import structlog

from scheduler.kube.errors import CredentialsError
from scheduler.kube.kubeconfig import read_user
from scheduler.kube.proxies import proxy_for
from scheduler.kube.token_saving import save_tokens

log = structlog.get_logger()

RENEW_AHEAD_SECONDS = 10.0
_REQUEST_SECONDS = 20.0

_unsaved: dict[tuple[Path, str, str], dict[str, str]] = {}
"""Tokens that a file would not take, by the file, the user and the refresh token that the file still has."""

_renewing = threading.Lock()
atexit.register(_renewing.acquire, timeout=_REQUEST_SECONDS)  # To exit during a renewal would lose the new token.


class _Claims(msgspec.Struct):
    exp: float = 0.0


class _Discovery(msgspec.Struct):
    token_endpoint: str


class _Reply(msgspec.Struct):
    id_token: str | None = None
    refresh_token: str | None = None


def id_token(path: Path, user: str) -> tuple[str, float]:
    """A valid token of `user` in the kubeconfig `path`, and when it expires. It blocks, so call it in a thread."""
    with _renewing, _locked(path):
        provider = read_user(path, user).auth_provider  # Whoever held the lock may have renewed it.
        stored = provider.config if provider else {}
        key = path.resolve(), user, stored.get("refresh-token", "")
        config = stored | _unsaved.get(key, {})
        token = config.get("id-token", "")
        if token and _expiry(token) - RENEW_AHEAD_SECONDS > time.time():
            return token, _expiry(token)
        with asyncio.Runner() as runner:
            reply = runner.run(_renew(config))
            tokens = {"refresh-token": reply.refresh_token or config["refresh-token"]}
            if reply.id_token:
                tokens["id-token"] = reply.id_token
            try:
                save_tokens(path, user, tokens, replacing=stored["refresh-token"])
                _unsaved.pop(key, None)
            except (OSError, ValueError) as error:
                _unsaved[key] = tokens
                message = "cannot save the renewed OIDC tokens, so you may have to sign in again after Berth stops"
                log.warning(message, kubeconfig=str(path), error=str(error))
    if not reply.id_token:
        raise CredentialsError("the OIDC issuer gave no id_token; sign in again with the scope openid")
    return reply.id_token, _expiry(reply.id_token)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """NFS locks only a file that is open for writing. Where no lock can be had, the token is used without one."""
    with ExitStack() as stack:
        with suppress(OSError):
            fcntl.flock(stack.enter_context(path.open("r+b")), fcntl.LOCK_EX)
        yield


def _expiry(token: str) -> float:
    try:
        _, claims, _ = token.split(".")
        return msgspec.json.decode(base64.urlsafe_b64decode(f"{claims}=="), type=_Claims).exp
    except (ValueError, msgspec.DecodeError):
        raise CredentialsError("the OIDC id-token is not a valid JWT") from None


async def _renew(config: Mapping[str, str]) -> _Reply:
    for key in "refresh-token", "idp-issuer-url", "client-id":
        if not config.get(key):
            raise CredentialsError(f"the OIDC id-token is missing or expired, and there is no {key}; sign in again")
    connector = aiohttp.TCPConnector(ssl=_trust(config))
    try:
        async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(_REQUEST_SECONDS)) as http:
            return await _exchange(http, await _token_endpoint(http, config["idp-issuer-url"]), config)
    except aiohttp.ClientConnectorCertificateError:
        cause = "its certificate is not trusted; name its CA in idp-certificate-authority"
    except aiohttp.ClientConnectorError as error:
        cause = str(error)
    except (aiohttp.ClientError, OSError) as error:
        cause = type(error).__name__  # The text of these errors can hold the request's headers.
    except msgspec.DecodeError:
        cause = "its answer is not that of an OpenID provider"
    raise CredentialsError(f"cannot renew the token at the OIDC issuer: {cause}")


def _trust(config: Mapping[str, str]) -> ssl.SSLContext:
    try:
        if data := config.get("idp-certificate-authority-data"):
            trust = ssl.create_default_context(cadata=base64.b64decode(data).decode("ascii", "ignore"))
        else:
            trust = ssl.create_default_context(cafile=config.get("idp-certificate-authority") or None)
    except (OSError, ValueError) as error:
        raise CredentialsError(f"the OIDC issuer's idp-certificate-authority cannot be read: {error}") from None
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Python 3.13's strict mode refuses CAs that kubectl accepts.
    return trust


async def _token_endpoint(http: aiohttp.ClientSession, issuer: str) -> str:
    url = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
    async with http.get(url, proxy=proxy_for(url)) as response:
        if response.status != 200:
            raise CredentialsError(f"the OIDC issuer answered {response.status} when asked for its configuration")
        endpoint = msgspec.json.decode(await response.read(), type=_Discovery).token_endpoint
    if urlsplit(issuer).scheme == "https" and not urlsplit(endpoint).scheme == response.url.scheme == "https":
        raise CredentialsError("the OIDC issuer leads to an address without TLS, so the refresh token was not sent")
    return endpoint


async def _exchange(http: aiohttp.ClientSession, endpoint: str, config: Mapping[str, str]) -> _Reply:
    """Issuers want the client's secret in a header or in the form. Like kubectl, this tries them in that order."""
    client, secret = config["client-id"], config.get("client-secret", "")
    grant = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}
    basic = base64.b64encode(f"{quote_plus(client)}:{quote_plus(secret)}".encode()).decode()
    in_form = {"client_id": client} | ({"client_secret": secret} if secret else {})
    for headers, form in ({"Authorization": f"Basic {basic}"}, grant), ({}, grant | in_form):
        request = http.post(endpoint, data=form, headers=headers, proxy=proxy_for(endpoint), allow_redirects=False)
        async with request as response:
            body = await response.read()
        if response.status == 200:
            return msgspec.json.decode(body, type=_Reply)
    # Only the standard code is shown, since the description may quote the token.
    code = re.search(rb'"error"\s*:\s*"((?:invalid|unauthorized|unsupported)_[a-z_]+)"', body)
    advice = f" {code[1].decode()}; sign in again" if code else ""
    raise CredentialsError(f"the OIDC issuer refused to renew the token: {response.status}{advice}")
