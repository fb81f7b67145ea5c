"""Loads the API server's address and credentials from a kubeconfig or a pod's service account, and renews them."""

import asyncio
import json
import math
import os
import ssl
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import structlog
import yaml
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import ConfigException
from kubernetes_asyncio.config.incluster_config import InClusterConfigLoader
from kubernetes_asyncio.config.kube_config import ConfigNode, KubeConfigLoader

from scheduler.kube.errors import CredentialsError

log = structlog.get_logger()

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_SECTIONS = ("clusters", "contexts", "users")
_REREAD_FILES_SECONDS = 60.0
_SHORTEST_REFRESH_SECONDS = 1.0
_RETRY_SECONDS = 10.0
_EXEC_TIMEOUT_SECONDS = 120.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Login:
    """Everything needed to connect, as it stood at one moment."""

    server: str
    namespace: str
    context: str | None
    authorization: str | None = field(repr=False)  # the whole header, such as "Bearer abc"
    configuration: Configuration = field(repr=False, compare=False)  # for its TLS settings
    tls_server_name: str | None
    proxy_url: str | None = field(repr=False)
    tls_fingerprint: int  # changes with the content of the CA, certificate and key files
    lifetime: float = field(compare=False)  # seconds until it should be loaded again


class Credentials:
    """Holds the `Login` that every client shares, and loads it again before it expires or after a 401."""

    def __init__(self, login: Login, *, reload: Callable[[], Awaitable[Login]]) -> None:
        self.server = login.server
        self.namespace = login.namespace
        self._login = login
        self._reload = reload
        self._refresh_at = time.time() + login.lifetime
        self._last_forced = -math.inf
        self._refreshing = asyncio.Lock()

    async def current(self) -> Login:
        """The login to use now. One caller renews it ahead of its expiry while the others go on with the old one."""
        if time.time() >= self._refresh_at and not self._refreshing.locked():
            async with self._refreshing:
                await self._refresh()
        return self._login

    async def replace(self, refused: Login) -> Login:
        """Load again after a 401. A burst of refusals causes one load, and the result may equal `refused`."""
        async with self._refreshing:
            if self._login == refused and time.monotonic() - self._last_forced >= _SHORTEST_REFRESH_SECONDS:
                await self._refresh()
                self._last_forced = time.monotonic()
        return self._login

    async def _refresh(self) -> None:
        try:
            login = await self._reload()
            if login.server != self.server:
                raise CredentialsError("the kubeconfig now names another server; restart to use it")
        except CredentialsError as error:
            log.warning("cannot refresh the credentials, keeping the old ones", error=str(error))
            self._refresh_at = time.time() + _RETRY_SECONDS
        else:
            self._login = login
            self._refresh_at = time.time() + login.lifetime


async def load_credentials(kubeconfig: Path | None, *, context: str | None = None) -> Credentials:
    """Load `kubeconfig`; without one, the pod's service account, else `$KUBECONFIG`, else `~/.kube/config`."""
    in_cluster = os.environ.get("KUBERNETES_SERVICE_HOST") and (SERVICE_ACCOUNT / "token").exists()
    if kubeconfig is None and context is None and in_cluster:
        return Credentials(await _from_service_account(), reload=_from_service_account)
    paths = str(kubeconfig or os.environ.get("KUBECONFIG") or Path.home() / ".kube" / "config")
    if not _existing(paths):
        hint = "" if kubeconfig or context else ", and this is not a pod with a service account token"
        raise CredentialsError(f"kubeconfig {paths} does not exist{hint}")
    login = await _from_kubeconfig(paths, context)
    # Pin the context: `kubectl config use-context` must not move a running scheduler to another cluster.
    return Credentials(login, reload=partial(_from_kubeconfig, paths, login.context))


async def _from_service_account() -> Login:
    settings = Configuration()
    try:
        InClusterConfigLoader(str(SERVICE_ACCOUNT / "token"), str(SERVICE_ACCOUNT / "ca.crt")).load_and_set(settings)
        namespace = (SERVICE_ACCOUNT / "namespace").read_text().strip()
        return _login(settings, namespace=namespace, context=None, lifetime=_REREAD_FILES_SECONDS)
    except (ConfigException, OSError) as error:
        raise CredentialsError(f"service account {SERVICE_ACCOUNT}: {error}") from None


async def _from_kubeconfig(paths: str, context: str | None) -> Login:
    try:
        async with asyncio.timeout(_EXEC_TIMEOUT_SECONDS):
            return await _read_kubeconfig(paths, context)
    except (yaml.YAMLError, UnicodeError) as error:
        # The parser's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        cause = f"not valid YAML at line {mark.line + 1}" if mark else "not valid YAML"
    except TimeoutError:
        cause = f"its credential plugin gave no answer in {_EXEC_TIMEOUT_SECONDS:.0f} s"
    except (ConfigException, OSError) as error:
        cause = str(error).removeprefix("Invalid kube-config file. ")
    except Exception:  # The library does not validate: a value of the wrong shape raises whatever it runs into.
        cause = "not a valid kubeconfig: it needs clusters, contexts and users, with base64 in the *-data fields"
    raise CredentialsError(f"kubeconfig {paths}: {cause}")


def _merge(paths: str) -> dict[str, Any]:
    """Combine the files as kubectl does: the first to define something wins.

    The library's own merger takes the last current-context, and quotes whole entries, secrets and all, in its errors.
    """
    merged: dict[str, Any] = {section: {} for section in _SECTIONS}
    for path in _existing(paths):
        data = path.read_bytes()
        config = yaml.safe_load(data.decode(json.detect_encoding(data))) or {}
        merged["current-context"] = merged.get("current-context") or config.get("current-context")
        for section in _SECTIONS:
            for entry in config.get(section) or ():
                node = ConfigNode(f"{section}[{entry['name']}]", entry, str(path))
                merged[section].setdefault(entry["name"], node)
    return merged


def _existing(paths: str) -> list[Path]:
    candidates = [Path(path).expanduser() for path in paths.split(os.pathsep) if path]
    return [path for path in candidates if os.access(path, os.F_OK)]


async def _read_kubeconfig(paths: str, context: str | None) -> Login:
    merged = _merge(paths)
    if not (context := context or merged["current-context"]):
        raise ConfigException("no current-context is set")
    sections = {section: list(merged[section].values()) for section in _SECTIONS}
    loader = KubeConfigLoader(sections, active_context=context, config_base_path=None)
    chosen = merged["contexts"][context].value["context"]
    user_name = chosen.get("user")
    if user_name and user_name not in merged["users"]:  # The library would carry on anonymously.
        raise ConfigException(f"user {user_name} is not defined")
    user = merged["users"][user_name].value["user"] if user_name else {}
    if "as" in user:
        raise ConfigException("impersonation (`as`) is not supported")
    settings = Configuration()
    settings.host = ""
    await loader.load_and_set(settings)
    if expiry := getattr(loader, "exec_plugin_expiry", None):
        remaining = expiry.timestamp() - time.time()
        lifetime = max(remaining / 2, remaining - _REREAD_FILES_SECONDS, _SHORTEST_REFRESH_SECONDS)
    else:
        lifetime = math.inf if "exec" in user else _REREAD_FILES_SECONDS
    namespace = chosen.get("namespace") or "default"
    return _login(settings, namespace=namespace, context=context, lifetime=lifetime)


def _login(settings: Any, *, namespace: str, context: str | None, lifetime: float) -> Login:
    address = urlsplit(settings.host)
    if address.scheme not in ("http", "https") or not address.hostname or address.port == 0 or address.username:
        raise ConfigException("the cluster's server must be a URL such as https://host:6443")
    authorization = settings.api_key.get("BearerToken", "").strip()
    if not authorization.isprintable():
        raise ConfigException("the token contains a line break or a control character")
    try:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if settings.ssl_ca_cert:
            tls.load_verify_locations(settings.ssl_ca_cert)
        if settings.cert_file:
            tls.load_cert_chain(settings.cert_file, settings.key_file, password="")
    except ssl.SSLError:
        raise ConfigException("a certificate or key is not valid PEM, or the key is not the certificate's") from None
    # Python 3.13's strict mode refuses the CAs of older clusters, which kubectl accepts.
    settings.disable_strict_ssl_verification = True
    # Honouring HTTPS_PROXY here would read the environment and ~/.netrc, in a thread, for every request.
    settings.trust_env = False
    files = (settings.ssl_ca_cert, settings.cert_file, settings.key_file)
    return Login(
        server=settings.host,
        namespace=namespace,
        context=context,
        authorization=authorization or None,
        configuration=settings,
        tls_server_name=settings.tls_server_name,
        proxy_url=settings.proxy,
        tls_fingerprint=hash(tuple(Path(file).read_bytes() for file in files if file)),
        lifetime=lifetime,
    )
