"""Loopback stand-ins for an API server, an OIDC issuer and a proxy, and ways to run kubectl and Berth against them."""

import asyncio
import base64
import json
import ssl
import sys
import time
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import yaml
from aiohttp import web

from scheduler.kube.client import Client, load_credentials
from scheduler.sandbox import binaries
from scheduler.sandbox.certificates import Authority


def jwt(seconds, name="me"):
    """Its claims have both characters that only the URL-safe alphabet has."""
    claims = json.dumps({"sub": f"{name}??????>>>>>>", "exp": int(time.time() + seconds)})
    return f"e30.{base64.urlsafe_b64encode(claims.encode()).decode().rstrip('=')}.c2ln"


class Caller(NamedTuple):
    authorization: str | None
    certificate: str | None = None
    impersonation: tuple = ()


class Servers:
    """One handler is both the API server and an issuer that accepts each refresh token once."""

    def __init__(self, directory):
        self.directory = directory
        self.authority = Authority(directory)
        self.callers, self.grants = [], []
        self.refresh_token, self.id_token, self.token_seconds = "refresh-0", None, 3600
        self.secret_in_form, self.token_endpoint = False, None
        self.before_grant = lambda: asyncio.sleep(0)

    async def __aenter__(self):
        pair = self.authority.issue("server")
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.authority.certificate)
        tls.load_cert_chain(pair.certificate, pair.key)
        tls.verify_mode = ssl.CERT_OPTIONAL
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.1)
        await self._runner.setup()
        for context in tls, None:
            await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=context).start()
        self.port, plain_port = (address[1] for address in self._runner.addresses)
        self.url, self.plain_url = f"https://127.0.0.1:{self.port}", f"http://127.0.0.1:{plain_port}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def kubeconfig(self, user, **cluster):
        cluster = {"server": self.url, "certificate-authority": "ca.crt", **cluster}
        config = {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": cluster}],
            "users": [{"name": "a", "user": user}],
        }
        (path := self.directory / "config").write_text(yaml.safe_dump(config))
        return path

    async def _handle(self, request):
        if request.path == "/.well-known/openid-configuration":
            return web.json_response({"token_endpoint": self.token_endpoint or f"{self.url}/token"})
        if request.path == "/token":
            return await self._grant(request)
        certificate = request.transport.get_extra_info("peercert")
        headers = [(name.lower(), value) for name, value in request.headers.items()]
        impersonation = tuple(sorted(each for each in headers if each[0].startswith("impersonate-")))
        name = certificate["subject"][-1][0][1] if certificate else None
        self.callers.append(Caller(request.headers.get("Authorization"), name, impersonation))
        return web.json_response({"metadata": {"resourceVersion": "1"}, "items": []})

    async def _grant(self, request):
        form = dict(await request.post())
        self.grants.append((request.headers.get("Authorization"), form))
        await self.before_grant()
        if self.secret_in_form and "client_secret" not in form:
            return web.json_response({"error": "invalid_client"}, status=401)
        if form["refresh_token"] != self.refresh_token:
            return web.json_response({"error": "invalid_grant", "error_description": str(form)}, status=400)
        self.refresh_token = f"refresh-{len(self.grants)}"
        self.id_token = jwt(self.token_seconds, self.refresh_token)
        return web.json_response({"access_token": "a", "id_token": self.id_token, "refresh_token": self.refresh_token})


@asynccontextmanager
async def tunnel_to(port):
    """A proxy that connects every CONNECT to this loopback port. Gives its URL and the requests that it got."""
    requests, writers = [], []

    async def pump(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        requests.append((await reader.readuntil(b"\r\n\r\n")).decode())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writers.extend([writer, far_writer])
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))

    async with await asyncio.start_server(tunnel, "127.0.0.1") as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", requests
        for writer in writers:
            writer.close()


async def _run(command, kubeconfig, variables):
    """Returns the exit code and standard error. The program sees none of the developer's settings."""
    env = {"PATH": "/usr/bin:/bin", "HOME": str(kubeconfig.parent), "KUBECONFIG": str(kubeconfig), **variables}
    process = await asyncio.create_subprocess_exec(*command, env=env, stdin=-3, stdout=-3, stderr=-1)
    _, errors = await process.communicate()
    return process.returncode, errors.decode()


async def kubectl(kubeconfig, **variables):
    program = await binaries.install("kubernetes-client") / "kubectl"
    return await _run([program, "get", "--raw", "/version"], kubeconfig, variables)


async def berth_command(kubeconfig, **variables):
    return await _run([sys.executable, "-m", "scheduler", "untaint", "--dry-run"], kubeconfig, variables)


async def berth_request(kubeconfig):
    async with Client(await load_credentials(kubeconfig)) as client:
        await client.get_path("/version")


async def both(servers, kubeconfig, **variables):
    """Who the server takes the caller for, which must be the same for kubectl and Berth."""
    code, errors = await kubectl(kubeconfig, **variables)
    assert code == 0, errors
    theirs = servers.callers.pop()
    await berth_request(kubeconfig)
    assert servers.callers.pop() == theirs
    return theirs
