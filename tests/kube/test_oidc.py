"""The oidc auth-provider, beside the real kubectl."""

import asyncio
import base64
import errno
import fcntl
import json
import os

import pytest
import yaml
from structlog.testing import capture_logs

from scheduler.kube import oidc
from scheduler.kube.client import CredentialsError, load_credentials
from scheduler.kube.token_saving import save_tokens
from tests.kube.mocks import berth_command, berth_request, both, jwt, kubectl, tunnel_to
from tests.support.waiting import eventually

SECRET = "s3cr3t/+"


def signed_in(servers, **changes):
    config = {
        "idp-issuer-url": servers.url,
        "idp-certificate-authority": str(servers.authority.certificate),
        "client-id": "cli",
        "client-secret": SECRET,
        "id-token": jwt(-60),
        "refresh-token": servers.refresh_token,
    } | {key.replace("_", "-"): value for key, value in changes.items()}
    config = {key: value for key, value in config.items() if value}
    return servers.kubeconfig({"auth-provider": {"name": "oidc", "config": config}})


def stored(path):
    config = yaml.safe_load(path.read_text())["users"][0]["user"]["auth-provider"]["config"]
    return config["id-token"], config["refresh-token"]


async def test_a_valid_url_safe_token_is_used_as_it_is(servers):
    token = jwt(3600)
    assert {"-", "_"} <= set(token)
    assert (await both(servers, signed_in(servers, id_token=token))).authorization == f"Bearer {token}"
    assert not servers.grants


@pytest.mark.parametrize("form", ["CA file", "CA data", "secret in the form", "public client", "no id-token"])
async def test_a_renewal_is_kubectls_and_leaves_kubectl_signed_in(servers, form):
    data = base64.b64encode(servers.authority.certificate.read_bytes()).decode()
    changes = {
        "CA data": {"idp_certificate_authority": None, "idp_certificate_authority_data": data},
        "public client": {"client_secret": None},
        "no id-token": {"id_token": None},
    }.get(form, {})
    servers.secret_in_form = form == "secret in the form"
    assert (await kubectl(signed_in(servers, **changes)))[0] == 0
    theirs, servers.grants, servers.refresh_token = servers.grants, [], "refresh-0"

    await berth_request(path := signed_in(servers, **changes))

    assert servers.grants == theirs
    assert stored(path) == (servers.id_token, servers.refresh_token)
    assert (await both(servers, path)).authorization == f"Bearer {servers.id_token}"
    assert servers.grants == theirs


async def test_an_untrusted_issuer_gets_no_secret(servers):
    path = signed_in(servers, idp_certificate_authority=None)
    assert "certificate" in (await kubectl(path))[1]
    with pytest.raises(CredentialsError, match="certificate is not trusted"):
        await berth_request(path)
    assert not servers.grants


async def test_a_token_endpoint_without_tls_gets_no_secret(servers):
    servers.token_endpoint = f"{servers.plain_url}/token"
    with pytest.raises(CredentialsError, match="without TLS"):
        await berth_request(signed_in(servers))
    assert not servers.grants


async def test_a_refusal_shows_no_secret_and_changes_nothing(servers):
    before = (path := signed_in(servers, refresh_token="spent-token")).read_bytes()
    assert (await kubectl(path))[0] == 1
    code, errors = await berth_command(path)
    assert (code, path.read_bytes()) == (2, before)
    assert "invalid_grant; sign in again" in errors
    assert SECRET not in errors and "spent-token" not in errors


async def test_the_issuer_is_reached_through_the_environments_proxy(servers, monkeypatch):
    issuer = f"https://LOCALHOST:{servers.port}"  # Only the lower-case name is exempt from proxies.
    async with tunnel_to(servers.port) as (url, requests):
        assert (await kubectl(signed_in(servers, idp_issuer_url=issuer), HTTPS_PROXY=url))[0] == 0
        assert len(requests) == 1
        monkeypatch.setenv("HTTPS_PROXY", url)
        await berth_request(signed_in(servers, idp_issuer_url=issuer))
        assert len(requests) == 2


async def test_loads_in_several_loops_and_processes_spend_the_token_once(servers):
    path = signed_in(servers)
    servers.before_grant = lambda: asyncio.sleep(0.5)
    processes = asyncio.gather(berth_command(path), berth_command(path))
    await eventually(lambda: servers.grants)
    await asyncio.gather(*(asyncio.to_thread(asyncio.run, berth_request(path)) for _ in range(3)))

    assert await processes == [(0, "")] * 2
    assert len(servers.grants) == 1
    assert {caller.authorization for caller in servers.callers} == {f"Bearer {servers.id_token}"}


async def test_a_renewal_holds_up_no_loop_and_outlasts_a_cancelled_caller(servers):
    servers.token_seconds = oidc.RENEW_AHEAD_SECONDS
    credentials = await load_credentials(path := signed_in(servers))
    first, answer = await credentials.current(), asyncio.Event()
    servers.token_seconds, servers.before_grant = 3600, answer.wait

    async def renewing():
        assert await asyncio.to_thread(asyncio.run, credentials.current()) == first
        return len(servers.grants) == 2

    await eventually(renewing)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(credentials.replace(first), 0.01)
    answer.set()

    assert (await credentials.replace(first)).headers == (("Authorization", f"Bearer {servers.id_token}"),)
    assert (len(servers.grants), stored(path)) == (2, (servers.id_token, servers.refresh_token))


async def test_tokens_that_cannot_be_saved_are_kept_in_memory(servers, monkeypatch):
    def read_only(*_, **__):
        raise OSError("Read-only file system")

    monkeypatch.setattr(oidc, "save_tokens", read_only)
    servers.token_seconds = 5
    path = signed_in(servers)
    with capture_logs() as logs:
        await berth_request(path)
        await berth_request(path)
    assert [form["refresh_token"] for _, form in servers.grants] == ["refresh-0", "refresh-1"]
    assert "cannot save" in str(logs) and "refresh-" not in str(logs)


@pytest.mark.parametrize("has_locks", [True, False])
async def test_a_kubeconfig_on_a_network_file_system(servers, monkeypatch, has_locks):
    locked = []

    def flock_of_nfs(file, operation):
        if not (has_locks and file.writable()):
            code = errno.EBADF if has_locks else errno.ENOLCK
            raise OSError(code, os.strerror(code))
        locked.append(operation)

    monkeypatch.setattr(fcntl, "flock", flock_of_nfs)
    await berth_request(path := signed_in(servers))
    assert (stored(path), locked) == ((servers.id_token, "refresh-1"), [fcntl.LOCK_EX] * has_locks)


BLOCK = """\
# Zoë's clusters 🙂
users:
- name: b
  user: {auth-provider: {name: oidc, config: {id-token: theirs, refresh-token: theirs}}}
- name: a   # work
  user:
    auth-provider:
      config:
        id-token: OLD
        refresh-token: "spent"  # rotates
unknown: 010
"""
SAVED = BLOCK.replace("OLD", '"id"').replace("spent", "new")
AS_JSON = json.dumps(yaml.safe_load(BLOCK), indent="\t")
MERGED = "x: &x {id-token: &t %s, refresh-token: %s}\nusers: [{name: a, user: {auth-provider: {config: {<<: *x}}}}]"
EDITS = {
    "plain": (BLOCK, SAVED),
    "shorter": (BLOCK.replace("OLD", "x" * 99), SAVED),
    "folded": (BLOCK.replace("OLD", ">-\n          old"), SAVED),
    "empty": (BLOCK.replace(" OLD", ""), SAVED),
    "absent, CRLF": (BLOCK.replace("        id-token: OLD\n", "").replace("\n", "\r\n"), SAVED.replace("\n", "\r\n")),
    "JSON": (AS_JSON, AS_JSON.replace("OLD", "id").replace("spent", "new")),
    "anchors": (MERGED % ("old", "spent"), MERGED % ('"id"', '"new"')),
    "signed in again meanwhile": (BLOCK.replace("spent", "newer"),) * 2,
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("before", "after"), EDITS.values(), ids=EDITS)
def test_saving_changes_only_the_tokens(tmp_path, before, after, encoding):
    (real := tmp_path / "real").write_bytes(before.encode(encoding))
    real.chmod(0o640)
    (link := tmp_path / "link").symlink_to(real)

    save_tokens(link, "a", {"id-token": "id", "refresh-token": "new"}, replacing="spent")

    assert real.read_bytes() == after.encode(encoding)
    assert (link.is_symlink(), real.stat().st_mode & 0o777, len(list(tmp_path.iterdir()))) == (True, 0o640, 2)


async def test_an_edit_during_the_renewal_is_kept_and_the_users_own_file_is_written(servers, tmp_path, monkeypatch):
    path = signed_in(servers)
    (first := tmp_path / "first").write_text("current-context: a\n")

    async def edit():
        path.write_text(f"# edited\n{path.read_text()}")

    servers.before_grant = edit
    monkeypatch.setenv("KUBECONFIG", f"{first}:{path}")
    await berth_request(None)
    assert path.read_text().startswith("# edited\n")
    assert (first.read_text(), stored(path)) == ("current-context: a\n", (servers.id_token, servers.refresh_token))
