"""Tokens, credential plugins, impersonation and proxies, each beside the real kubectl."""

import asyncio
import json
import shutil
import time

import pytest
from cryptography import x509

from scheduler.kube import credentials
from scheduler.kube.client import CredentialsError, load_credentials
from scheduler.kube.proxies import proxy_for
from scheduler.kube.timestamps import timestamp
from scheduler.kube.transport import authenticated_session
from tests.kube.mocks import Caller, berth_command, berth_request, both, kubectl, tunnel_to
from tests.kube.test_credentials import EXEC_API
from tests.support.commands import command

IMPERSONATING = {
    "token": "s3cr3t",
    "as": "jane",
    "as-uid": "7",
    "as-groups": ["dev", "ops"],
    "as-user-extra": {"example.com/scope": ["a", "b"]},
}


def plugin(servers, status, *, first="", **fields):
    """Writes a plugin beside the kubeconfig, which names it by a relative path."""
    answer = json.dumps({"apiVersion": EXEC_API, "kind": "ExecCredential", "status": status})
    (script := servers.directory / "plugin").write_text(f"#!/bin/sh\n{first}\ncat <<'END'\n{answer}\nEND\n")
    script.chmod(0o700)
    return {"exec": {"apiVersion": EXEC_API, "command": "./plugin", "interactiveMode": "Never", "env": None, **fields}}


def certificate(servers):
    pair = servers.authority.issue("certified")
    return {"clientCertificateData": pair.certificate.read_text(), "clientKeyData": pair.key.read_text()}


@pytest.mark.parametrize(
    ("user", "authorization"),
    [
        ({"token": "inline", "tokenFile": "token"}, "Bearer from-file"),
        ({"token": "inline", "tokenFile": "absent"}, "Bearer inline"),
        ({"username": "a", "password": "b"}, "Basic YTpi"),
        ({"token": "t", "exec": {"apiVersion": EXEC_API, "command": "false", "interactiveMode": "Never"}}, "Bearer t"),
    ],
)
async def test_which_credential_wins(servers, user, authorization):
    (servers.directory / "token").write_text("from-file\n")
    assert await both(servers, servers.kubeconfig(user)) == Caller(authorization)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_token_file_as_windows_saves_it(servers, encoding):
    (servers.directory / "token").write_bytes("from-file\r\n".encode(encoding))
    await berth_request(servers.kubeconfig({"tokenFile": "token"}))
    assert servers.callers == [Caller("Bearer from-file")]


async def test_a_kubeconfig_written_by_hand(servers):
    plugin(servers, {"token": "t"}, first=f'echo "$@" "[$EMPTY]" >> {servers.directory}/told; PATH=/usr/bin:/bin')
    (path := servers.directory / "config").write_text(f"""
current-context: 2026-01-05
contexts: [{{name: 2026-01-05, context: {{cluster: a, user: a}}}}]
clusters: [{{name: a, cluster: {{server: "{servers.url}", certificate-authority: ca.crt, extensions: [extension: 1]}}}}]
users:
-
- name: a
  user:
    exec:
      apiVersion: {EXEC_API}
      interactiveMode: Never
      command: sh
      args:
      - {servers.directory}/plugin
      - 2026-01-05
      - 12:30
      - =
      env: [{{name: EMPTY, value: null}}, {{name: PATH, value: /nowhere}}]
""")
    assert await both(servers, path) == Caller("Bearer t")
    assert (servers.directory / "told").read_text() == "2026-01-05 12:30 = []\n" * 2


async def test_no_token_goes_to_a_server_without_tls(servers):
    for user in {"token": "s3cr3t"}, plugin(servers, {"token": "s3cr3t"}):
        assert await both(servers, servers.kubeconfig(user, server=servers.plain_url)) == Caller(None)


async def test_impersonation(servers):
    assert len((await both(servers, servers.kubeconfig(IMPERSONATING))).impersonation) == 6


async def test_the_api_server_accepts_the_impersonation(plane, connect):
    client = await connect(plane.kubeconfig_for(user=IMPERSONATING | {"token": plane.token}))
    answer = await client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body={})
    assert json.loads(answer)["status"]["userInfo"] == {
        "username": "jane",
        "uid": "7",
        "groups": ["dev", "ops", "system:authenticated"],
        "extra": {"example.com/scope": ["a", "b"]},
    }


async def test_a_plugin_gives_a_token_and_a_certificate_with_a_null_expiry(servers):
    status = certificate(servers) | {"token": "t", "expirationTimestamp": None}
    assert await both(servers, servers.kubeconfig(plugin(servers, status))) == Caller("Bearer t", "certified")


async def test_a_plugins_certificate_is_renewed_before_either_expiry(servers):
    status, soon = certificate(servers), int(time.time()) + 600
    own = x509.load_pem_x509_certificate(status["clientCertificateData"].encode()).not_valid_after_utc.timestamp()
    for stated, expiry in (timestamp(soon), soon), (None, own):
        path = servers.kubeconfig(plugin(servers, status | {"expirationTimestamp": stated}))
        assert await both(servers, path) == Caller(None, "certified")
        assert (await (await load_credentials(path)).current()).renew_at == pytest.approx(expiry - 60, abs=5)


@pytest.mark.parametrize("provide", [True, False])
async def test_a_plugin_is_told_what_kubectl_tells_it(servers, provide):
    record = f'echo "[$KUBERNETES_EXEC_INFO, $MORE, $1]," >> {servers.directory}/told'
    fields = {"provideClusterInfo": provide, "env": [{"name": "MORE", "value": "1"}], "args": ["2"]}
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "x"}}
    cluster = {"tls-server-name": "localhost", "extensions": [extension]}
    await both(servers, servers.kubeconfig(plugin(servers, {"token": "t"}, first=record, **fields), **cluster))
    theirs, ours = json.loads(f"[{(servers.directory / 'told').read_text().strip().removesuffix(',')}]")
    assert ours == theirs
    assert ("cluster" in ours[0]["spec"]) == provide


async def test_a_plugins_prompt_is_shown(servers):
    path = servers.kubeconfig(plugin(servers, {"token": "t"}, first="echo Enter the code 1234 >&2"))
    assert await berth_command(path) == await kubectl(path) == (0, "Enter the code 1234\n")


@pytest.mark.parametrize(
    ("status", "fields", "words"),
    [
        ({}, {"command": "no-such-plugin", "installHint": "Ask for the SDK."}, "Ask for the SDK."),
        ({"token": "t"}, {"interactiveMode": "Always"}, "standard input is not a terminal"),
        ({"token": "t"}, {"apiVersion": f"{EXEC_API}beta1"}, "v1beta1"),
        ({"clientKeyData": "k", "token": "t"}, {}, "certificate"),
        ({}, {}, "token"),
        ({}, {"command": "./config"}, "ermission denied"),
    ],
)
async def test_a_plugin_that_cannot_work_is_explained(servers, status, fields, words):
    path = servers.kubeconfig(plugin(servers, status, **fields))
    assert words in (await kubectl(path))[1]
    with pytest.raises(CredentialsError, match=words):
        await berth_request(path)


@pytest.mark.parametrize(
    ("host", "variable", "exempt", "proxied"),
    [
        ("LOCALHOST", "HTTPS_PROXY", "", True),  # Only the lower-case name is exempt by itself.
        ("LOCALHOST", "https_proxy", ".localhost,localhost:1", True),
        ("LOCALHOST", "HTTPS_PROXY", "other, localhost", False),
        ("LOCALHOST", "HTTPS_PROXY", "*", False),
        ("LOCALHOST", "HTTP_PROXY", "", False),
        ("localhost", "HTTPS_PROXY", "", False),
        ("127.0.0.1", "HTTPS_PROXY", "", False),
    ],
)
async def test_the_environments_proxy(servers, monkeypatch, host, variable, exempt, proxied):
    async with tunnel_to(servers.port) as (url, requests):
        variables = {variable: url, "NO_PROXY": exempt}
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        await both(servers, servers.kubeconfig({"token": "t"}, server=f"https://{host}:{servers.port}"), **variables)
    assert len(requests) == 2 * proxied


@pytest.mark.parametrize(
    ("host", "matching", "other"),
    [
        ("10.96.0.1", "10.96.0.0/12", "10.0.0.0/16"),
        ("10.96.0.1:6443", "10.96.0.1:6443", "10.96.0.1:443"),
        ("[fd00::1]", "fd00::/8", "10.0.0.0/8"),
        ("[fd00::1]", "[fd00::1]:443", "fd00::2"),
        ("api.corp.test", "corp.test", "orp.test"),
        ("api.corp.test", "*.CORP.test", ".api.corp.test"),
    ],
)
def test_the_forms_of_no_proxy(monkeypatch, host, matching, other):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:1")
    for exempt, proxy in (matching, None), (other, "http://127.0.0.1:1"):
        monkeypatch.setenv("no_proxy", exempt)
        assert proxy_for(f"https://{host}") == proxy


async def test_a_socks_proxy_is_refused_only_where_it_would_be_used(servers, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"socks5://127.0.0.1:{servers.port}")
    await berth_request(servers.kubeconfig({"token": "t"}))
    with pytest.raises(CredentialsError, match="HTTPS_PROXY names a SOCKS proxy"):
        await berth_request(servers.kubeconfig({"token": "t"}, server=f"https://LOCALHOST:{servers.port}"))


async def test_kopfs_session_connects_alike_and_the_proxy_sees_only_its_own_password(servers):
    async with tunnel_to(servers.port) as (url, requests):
        path = servers.kubeconfig(IMPERSONATING, **{"proxy-url": url.replace("//", "//a:b@")})
        expected = await both(servers, path)
        login = await (await load_credentials(path)).current()
        async with authenticated_session(login, None) as session:
            await session.get(f"{login.server}/version")
    assert servers.callers == [expected]
    assert len(requests) == 3
    assert all("Basic YTpi" in each and "s3cr3t" not in each and "jane" not in each for each in requests)


async def test_in_a_pod_untaint_prefers_kubeconfig_to_the_service_account(servers, monkeypatch):
    (account := servers.directory / "account").mkdir()
    shutil.copy(servers.authority.certificate, account)
    (account / "namespace").write_text("ci")
    (account / "token").write_text("of-the-pod")
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", account)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(servers.port))
    for kubeconfig in str(servers.kubeconfig({"token": "of-the-file"})), "":
        monkeypatch.setenv("KUBECONFIG", kubeconfig)
        assert (await asyncio.to_thread(command, "untaint")).code == 0
    assert servers.callers == [Caller("Bearer of-the-file"), Caller("Bearer of-the-pod")]
