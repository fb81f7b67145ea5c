"""Makes a `Login` from a kubeconfig or a pod's service account, choosing among credentials as kubectl does.

These functions block on files, credential plugins and OIDC issuers. `credentials` runs them in a thread.
"""

import base64
import json
import math
import ssl
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import ConfigException
from kubernetes_asyncio.config.incluster_config import InClusterConfigLoader
from kubernetes_asyncio.config.kube_config import FileOrData

from scheduler.kube import oidc
from scheduler.kube.errors import CredentialsError
from scheduler.kube.exec_plugin import run_plugin
from scheduler.kube.kubeconfig import Context, User, read_context
from scheduler.kube.proxies import proxy_for

SHORTEST_REFRESH_SECONDS = 1.0
_REREAD_FILES_SECONDS = 60.0

Headers = tuple[tuple[str, str], ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Login:
    """Everything needed to connect, as it stood at one moment."""

    server: str
    namespace: str
    context: str | None
    headers: Headers = field(repr=False)  # Authorization and Impersonate-*
    configuration: Configuration = field(repr=False, compare=False)  # for its TLS settings
    tls_server_name: str | None
    proxy_url: str | None = field(repr=False)
    tls_fingerprint: int  # changes with the content of the CA, certificate and key files
    renew_at: float = field(compare=False)  # when it should be loaded again, in seconds since the epoch
    expires_at: float = field(compare=False)  # when the server stops accepting it, if that is known


class _Proof(NamedTuple):
    """What a user shows in a header, and how long that and their certificate last."""

    authorization: str = ""
    lifetime: float = _REREAD_FILES_SECONDS
    expires_at: float = math.inf


def from_service_account(directory: Path) -> Login:
    settings: Any = Configuration()
    try:
        InClusterConfigLoader(str(directory / "token"), str(directory / "ca.crt")).load_and_set(settings)
        settings.proxy = proxy_for(settings.host)
        namespace = (directory / "namespace").read_text().strip()
        return _login(settings, _Proof(settings.api_key["BearerToken"]), namespace=namespace)
    except (CredentialsError, ConfigException, OSError) as error:
        raise CredentialsError(f"service account {directory}: {error}") from None


def from_kubeconfig(paths: str, context: str | None) -> Login:
    try:
        return _from_context(read_context(paths, context))
    except (CredentialsError, ConfigException, OSError) as error:
        cause = str(error)
    except ValueError:  # Its text may quote the value.
        cause = "not a valid kubeconfig: a URL, a command, a token file or the base64 of a *-data field is malformed"
    raise CredentialsError(f"kubeconfig {paths}: {cause}")


def _from_context(context: Context) -> Login:
    cluster = context.cluster
    address = urlsplit(cluster.server)
    if address.scheme not in ("http", "https") or not address.hostname or address.port == 0 or address.username:
        raise CredentialsError("the cluster's server must be a URL such as https://host:6443")
    settings: Any = Configuration()
    settings.host = cluster.server.rstrip("/")
    settings.proxy = proxy_for(cluster.server, proxy_url=cluster.proxy_url)
    impersonation = _impersonation(context.user)
    proof = _Proof()
    if address.scheme == "https":  # Anyone on the way could read credentials that were sent without TLS.
        settings.verify_ssl = not cluster.insecure_skip_tls_verify
        settings.tls_server_name = cluster.tls_server_name or None
        settings.ssl_ca_cert = _file(
            cluster.certificate_authority, cluster.certificate_authority_data, context.cluster_file
        )
        proof = _authenticate(context, settings)
    return _login(settings, proof, namespace=context.namespace, context=context.name, impersonation=impersonation)


def _authenticate(context: Context, settings: Any) -> _Proof:
    """Puts the user's certificate in `settings`. Credentials that are written down win over a plugin's."""
    user = context.user
    if user.client_certificate or user.client_certificate_data:
        settings.cert_file = _file(user.client_certificate, user.client_certificate_data, context.user_file)
        settings.key_file = _file(user.client_key, user.client_key_data, context.user_file)
    if token := _static_token(context):
        return _Proof(f"Bearer {token}")
    if user.username:
        return _Proof(f"Basic {_base64(f'{user.username}:{user.password}')}")
    if user.auth_provider:
        if (name := user.auth_provider.name) != "oidc":
            raise CredentialsError(f"kubectl and Berth have no auth-provider {name}; use a credential plugin (exec)")
        token, expires_at = oidc.id_token(context.user_file, context.user_name)
        lifetime = min(expires_at - oidc.RENEW_AHEAD_SECONDS - time.time(), _REREAD_FILES_SECONDS)
        return _Proof(f"Bearer {token}", lifetime, expires_at)
    if user.exec and not settings.cert_file:
        status = run_plugin(user.exec, context, ca_file=settings.ssl_ca_cert)
        settings.cert_file = _file("", _base64(status.client_certificate_data or ""), context.user_file)
        settings.key_file = _file("", _base64(status.client_key_data or ""), context.user_file)
        expires_at = status.expires_at()
        remaining = expires_at - time.time()
        lifetime = max(remaining / 2, remaining - _REREAD_FILES_SECONDS)
        return _Proof(f"Bearer {status.token}" if status.token else "", lifetime, expires_at)
    return _Proof()


def _static_token(context: Context) -> str:
    """`tokenFile` wins, and `token` stands in while that file is unreadable or empty."""
    user = context.user
    if not user.token_file:
        return user.token
    path = context.user_file.parent / user.token_file
    try:
        data = path.read_bytes()
    except OSError:
        if not user.token:
            raise
        return user.token
    token = data.decode(json.detect_encoding(data)).strip() or user.token
    if not token:
        raise CredentialsError(f"the tokenFile {path} is empty")
    return token


def _impersonation(user: User) -> Headers:
    headers = [("Impersonate-Uid", user.as_uid)] if user.as_uid else []
    headers += (("Impersonate-Group", group) for group in user.as_groups)
    for key, values in user.as_user_extra.items():
        headers += ((f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values)
    if headers and not user.as_user:
        raise CredentialsError("as-uid, as-groups and as-user-extra need a user to impersonate; name one in `as`")
    return (("Impersonate-User", user.as_user), *headers) if user.as_user else ()


def _file(path: str, data: str, kubeconfig: Path) -> str | None:
    """Python's ssl module reads keys only from files, so the library puts `data` in a private temporary one."""
    if not data:
        return str(kubeconfig.parent / path) if path else None
    return FileOrData({"file-data": data}, "file").as_file()


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _login(
    settings: Any, proof: _Proof, *, namespace: str, context: str | None = None, impersonation: Headers = ()
) -> Login:
    authorization = proof.authorization.strip()
    headers = (("Authorization", authorization), *impersonation) if authorization else impersonation
    if not all(value.isprintable() for _, value in headers):
        raise CredentialsError("the token or an impersonated name contains a line break or a control character")
    files = (settings.ssl_ca_cert, settings.cert_file, settings.key_file)
    fingerprint = hash(tuple(Path(file).read_bytes() for file in files if file))
    try:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if settings.ssl_ca_cert:
            tls.load_verify_locations(settings.ssl_ca_cert)
        if settings.cert_file:
            tls.load_cert_chain(settings.cert_file, settings.key_file, password="")
    except ssl.SSLError:
        raise CredentialsError("a certificate or key is not valid PEM, or the key is not the certificate's") from None
    # Python 3.13's strict mode refuses the CAs of older clusters, which kubectl accepts.
    settings.disable_strict_ssl_verification = True
    # The proxy is chosen already. aiohttp would read the environment and ~/.netrc, in a thread, for every request.
    settings.trust_env = False
    return Login(
        server=settings.host,
        namespace=namespace,
        context=context,
        headers=headers,
        configuration=settings,
        tls_server_name=settings.tls_server_name,
        proxy_url=settings.proxy,
        tls_fingerprint=fingerprint,
        renew_at=time.time() + max(proof.lifetime, SHORTEST_REFRESH_SECONDS),
        expires_at=proof.expires_at,
    )
