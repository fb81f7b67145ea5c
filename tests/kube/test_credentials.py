import asyncio
import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from scheduler.kube import credentials
from scheduler.kube.client import Client, CredentialsError, TransportError, load_credentials
from scheduler.model.resource import Resource
from tests.kube.mocks import tunnel_to
from tests.support.accounts import account_token
from tests.support.waiting import eventually

EXEC_API = "client.authentication.k8s.io/v1"
SECRET = "s3cr3t"


async def who(client):
    reviews = Resource("SelfSubjectReview", "authentication.k8s.io/v1", "selfsubjectreviews")
    return json.loads(await client.request("POST", reviews, body={}))["status"]["userInfo"]["username"]


class Plugin:
    """An exec credential plugin that prints what the test tells it to, and counts its runs."""

    def __init__(self, directory):
        self._output, self._runs = directory / "output", directory / "runs"
        script = f"echo >> {self._runs}; cat {self._output}"
        self.user = {"exec": {"apiVersion": EXEC_API, "command": "sh", "args": ["-c", script]}}

    def gives(self, **status):
        self._output.write_text(json.dumps({"apiVersion": EXEC_API, "kind": "ExecCredential", "status": status}))

    @property
    def runs(self):
        return len(self._runs.read_text())


def config(*, user=None, cluster=None, name="a"):
    return {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": f"of-{name}"}}],
        "clusters": [{"name": name, "cluster": {"server": "https://127.0.0.1:1"} if cluster is None else cluster}],
        "users": [{"name": name, "user": user or {"token": SECRET}}],
    }


async def test_a_client_certificate_with_paths_relative_to_the_kubeconfig(plane, connect):
    pair = plane.authority.issue("certified")
    user = {"client-certificate": pair.certificate.name, "client-key": pair.key.name}
    assert await who(await connect(plane.kubeconfig_for(user=user))) == "certified"


async def test_a_token_file_is_read_again_after_a_401(plane, connect, tmp_path):
    (token := tmp_path / "token").write_text("expired\n")
    client = await connect(plane.kubeconfig_for(user={"tokenFile": str(token)}))
    token.write_text(f"{plane.token}\n")

    assert await who(client) == "admin"


async def test_a_burst_of_401s_runs_the_plugin_once(plane, connect, tmp_path):
    plugin = Plugin(tmp_path)
    plugin.gives(token="expired")
    client = await connect(plane.kubeconfig_for(user=plugin.user))
    plugin.gives(token=plane.token)

    assert await asyncio.gather(*(who(client) for _ in range(10))) == ["admin"] * 10
    assert plugin.runs == 2


async def test_a_plugins_token_is_replaced_as_it_expires(plane, admin, connect, tmp_path):
    plugin = Plugin(tmp_path)
    soon = (datetime.now(UTC) + timedelta(seconds=2)).strftime("%Y-%m-%dT%H:%M:%SZ")
    plugin.gives(token=await account_token(admin, "early"), expirationTimestamp=soon)
    client = await connect(plane.kubeconfig_for(user=plugin.user))
    plugin.gives(token=plane.token)

    async def replaced():
        return await who(client) == "admin"

    await eventually(replaced)


async def test_a_new_certificate_is_used_for_new_requests(plane, connect, tmp_path):
    def give_certificate(user):
        pair = plane.authority.issue(user)
        plugin.gives(clientCertificateData=pair.certificate.read_text(), clientKeyData=pair.key.read_text())

    plugin = Plugin(tmp_path)
    give_certificate("old")
    client = await connect(plane.kubeconfig_for(user=plugin.user))
    assert await who(client) == "old"

    give_certificate("new")
    await client.credentials.replace(await client.credentials.current())

    assert await who(client) == "new"


async def test_in_a_pod_the_service_account_is_used_and_its_token_may_rotate(plane, monkeypatch, tmp_path):
    shutil.copy(plane.authority.certificate, tmp_path / "ca.crt")
    (tmp_path / "namespace").write_text("berth-system")
    (tmp_path / "token").write_text("expired")
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", plane.url.rpartition(":")[2])

    async with Client(await load_credentials(None)) as client:
        (tmp_path / "token").write_text(plane.token)
        assert (await who(client), client.credentials.namespace) == ("admin", "berth-system")


async def test_the_certificate_is_checked_against_tls_server_name(plane, connect):
    assert await who(await connect(plane.kubeconfig_for(cluster={"tls-server-name": "localhost"}))) == "admin"
    with pytest.raises(TransportError, match="mismatch"):
        await who(await connect(plane.kubeconfig_for(cluster={"tls-server-name": "other.example"})))


async def test_requests_go_through_proxy_url(plane):
    async with tunnel_to(int(plane.url.rpartition(":")[2])) as (url, requests):
        kubeconfig = plane.kubeconfig_for(cluster={"proxy-url": url})
        async with Client(await load_credentials(kubeconfig)) as client:
            assert await who(client) == "admin"
    assert [request.split()[0] for request in requests] == ["CONNECT"]


async def test_the_first_file_of_kubeconfig_chooses_the_context(monkeypatch, tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(yaml.safe_dump(config(name=name)))
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path / 'a'}:{tmp_path / 'missing'}:{tmp_path / 'b'}")

    assert (await load_credentials(None)).namespace == "of-a"
    assert (await load_credentials(None, context="b")).namespace == "of-b"


@pytest.mark.parametrize(
    "edited",
    [config(name="b", user={"token": "other"}), config(user={"token": "other"}, cluster={"server": "https://[::1]:1"})],
    ids=["another context", "another server"],
)
async def test_a_refresh_never_takes_another_clusters_credentials(tmp_path, edited):
    (path := tmp_path / "config").write_text(yaml.safe_dump(config()))
    loaded = await load_credentials(path)
    login = await loaded.current()
    path.write_text(yaml.safe_dump(edited))

    assert await loaded.replace(login) == login
    assert SECRET not in repr(login)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("dump", [yaml.safe_dump, json.dumps])
async def test_a_kubeconfig_may_come_from_windows(tmp_path, encoding, dump):
    (path := tmp_path / "config").write_text(dump(config()), encoding=encoding, newline="\r\n")
    assert (await load_credentials(path)).namespace == "of-a"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        ("", "no current-context"),
        ("- a list", "not a valid kubeconfig"),
        (f"users:\n- token: '{SECRET}\n", "not valid YAML at line 3"),
        (config() | {"current-context": ""}, "no current-context"),
        (config() | {"current-context": "typo"}, "typo"),
        (config() | {"users": []}, "user a is not defined"),
        (config(cluster={"server": "127.0.0.1:1"}), "must be a URL"),
        (config(cluster={"insecure-skip-tls-verify": True}), "must be a URL"),
        (config(user={"token": f"{SECRET}\nmore"}), "line break"),
        (config() | {"users": [{"name": "a", "token": SECRET}]}, r"key user in users\[a\]"),
        (config(user={"tokenFile": "absent"}), "absent"),
        (config(user={"token": SECRET, "as-groups": ["other"]}), "need a user to impersonate"),
        (config(user={"token": [SECRET]}), r"user a is not valid: .*\.token"),
        (config(user={"auth-provider": {"name": "gcp"}}), "no auth-provider gcp"),
        (config(user={"auth-provider": {"name": "oidc", "config": {"id-token": SECRET}}}), "not a valid JWT"),
        (config(user={"auth-provider": {"name": "oidc"}}), "no refresh-token"),
        (config(cluster={"server": "https://127.0.0.1:1", "proxy-url": f"socks5://a:{SECRET}@[::1]:1"}), "SOCKS"),
        (config(cluster={"server": "https://127.0.0.1:1", "proxy-url": f"ftp://a:{SECRET}@[::1]:1"}), "proxy-url"),
        (config(user={"client-certificate-data": "AAAA", "client-key-data": "AAAA"}), "not valid PEM"),
        (config(user={"exec": {"apiVersion": EXEC_API, "command": "false"}}), "returned 1"),
        (config(user={"exec": {"apiVersion": EXEC_API, "command": "no-such-plugin"}}), "no-such-plugin"),
        (config(user={"exec": {"apiVersion": EXEC_API, "command": "echo", "args": [SECRET]}}), "decode"),
    ],
)
async def test_a_bad_kubeconfig_is_explained_without_its_secrets(tmp_path, content, cause):
    path = tmp_path / "config"
    if content is not None:
        path.write_text(content if isinstance(content, str) else yaml.safe_dump(content))

    with pytest.raises(CredentialsError, match=cause) as error:
        await load_credentials(path)

    assert str(path) in str(error.value)
    assert SECRET not in str(error.value)
