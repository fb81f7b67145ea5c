"""A loopback proxy in front of a real API server that injects faults and records requests.

async with Proxy(plane) as proxy:
    proxy.on("POST", "/binding$", times=1).drop_reply()
    ...  # point the code under test at proxy.kubeconfig
"""

import asyncio
import json
import math
import re
import ssl
import time
from dataclasses import dataclass, field
from http import HTTPStatus

import aiohttp
from aiohttp import web
from yarl import URL

_HOP_HEADERS = {"host", "connection", "content-length", "transfer-encoding", "accept-encoding", "keep-alive"}


@dataclass
class Request:
    """`method` is WATCH for a watch. `status` is the real server's answer, or None if it gave none (yet)."""

    method: str
    path: str
    query: dict
    body: bytes
    headers: dict = field(repr=False)
    at: float = field(default_factory=time.monotonic)
    status: int | None = None

    def json(self):
        return json.loads(self.body)

    def matches(self, method, path):
        return bool(re.fullmatch(method, self.method) and re.search(path, self.path))


class Rule:
    """What to do with matching requests. Choose with one of the methods, each of which returns the rule."""

    def __init__(self, method, path, *, times, skip, where):
        self.hits = 0
        self._method, self._path, self._where = method, path, where
        self._times, self._skip = times, skip
        self.action = None
        self.released = asyncio.Event()

    def answer(self, status, *, message="injected", retry_after=None, after_forwarding=False):
        """Refuse with a Status. A watch gets 410 as an ERROR event, as from the real server."""
        self.status, self.message, self.retry_after = status, message, retry_after
        return self._do("replace reply" if after_forwarding else "answer")

    def drop_request(self):
        """Close the connection without forwarding."""
        return self._do("drop request")

    def drop_reply(self):
        """Forward, then close the connection instead of answering."""
        return self._do("drop reply")

    def hold(self):
        """Forward only after `release()`, even if the client has gone by then."""
        return self._do("hold")

    def hold_reply(self):
        """Forward at once, and answer only after `release()`."""
        return self._do("hold reply")

    def rewrite(self, change):
        """Let `change(obj)` edit, in place, each object of a reply, list or watch."""
        self.change = change
        return self._do("rewrite")

    def release(self):
        """Stop matching, and let what is held go on."""
        self.released.set()

    def claims(self, request):
        if self.released.is_set() or self.hits >= self._times:
            return False
        if not request.matches(self._method, self._path) or not self._where(request):
            return False
        if self._skip:
            self._skip -= 1
            return False
        self.hits += 1
        return True

    def _do(self, action):
        self.action = action
        return self


@dataclass(eq=False)
class _Watch:
    request: Request
    transport: asyncio.Transport
    upstream: aiohttp.ClientResponse
    flowing: asyncio.Event = field(default_factory=asyncio.Event)


class Proxy:
    """Passes credentials through. `kubeconfig` has the administrator's; `kubeconfig_for(token=...)` has others."""

    def __init__(self, plane, *, record=True):
        self.requests = []
        self.stand_ins = {}
        """By API version, such as one of a later release, the version of a CRD that is served in its place."""
        self._plane = plane
        self._record = record
        self._rules = []
        self._watches = set()
        self._handlers = set()

    async def __aenter__(self):
        self._upstream, self._identity = self._plane.url, {}
        self._trust = ssl.create_default_context(cafile=self._plane.authority.certificate)
        connector = aiohttp.TCPConnector(ssl=self._trust, limit=0)
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        serving.load_cert_chain(self._plane.serving.certificate, self._plane.serving.key)
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=serving, backlog=1024).start()
        self.url = f"https://127.0.0.1:{self._runner.addresses[0][1]}"
        self.kubeconfig = self.kubeconfig_for()
        return self

    async def __aexit__(self, *_):
        for handler in self._handlers:
            handler.cancel()
        await self._runner.cleanup()
        await self._session.close()

    def kubeconfig_for(self, **options):
        return self._plane.kubeconfig_for(url=self.url, **options)

    def on(self, method=".*", path="", *, times=math.inf, skip=0, where=lambda request: True):
        """Add a rule for up to `times` requests, after `skip` of them. The oldest rule that matches applies.

        `method` (such as "POST|PATCH" or "WATCH") and `path` are regular expressions; the path is searched.
        """
        self._rules = [rule for rule in self._rules if not rule.released.is_set()]
        self._rules.append(rule := Rule(method, path, times=times, skip=skip, where=where))
        return rule

    def redirect(self, plane):
        """Forward new requests to another control plane, as its administrator."""
        self._trust.load_verify_locations(plane.authority.certificate)
        self._upstream, self._identity = plane.url, {"Authorization": f"Bearer {plane.token}"}

    def seen(self, method=".*", path=""):
        return [request for request in self.requests if request.matches(method, path)]

    def watches(self, path=""):
        """The open watches."""
        return [watch for watch in self._watches if watch.request.matches("WATCH", path)]

    def silence_watches(self, path=""):
        """Open watches deliver nothing more, not even their end, until `resume_watches`. New ones work."""
        for watch in self.watches(path):
            watch.flowing.clear()

    def resume_watches(self, path=""):
        for watch in self.watches(path):
            watch.flowing.set()

    def end_watches(self, path=""):
        """End open watches in good order, as the server does when their time is up."""
        for watch in self.watches(path):
            self._watches.discard(watch)
            watch.upstream.connection.protocol.force_close()  # The server still uses it, so it must not be pooled.
            watch.upstream.content.feed_eof()

    def cut_watches(self, path=""):
        """Reset the connections of open watches."""
        for watch in self.watches(path):
            self._watches.discard(watch)
            watch.transport.abort()
            watch.upstream.close()
            watch.flowing.set()

    async def _handle(self, incoming):
        self._handlers.add(handler := asyncio.current_task())
        try:
            return await self._serve(incoming)
        except (aiohttp.ClientError, OSError):
            return _hang_up(incoming)
        finally:
            self._handlers.discard(handler)

    async def _serve(self, incoming):
        method = "WATCH" if incoming.query.get("watch") in ("true", "1") else incoming.method
        headers = {name: value for name, value in incoming.headers.items() if name.lower() not in _HOP_HEADERS}
        request = Request(method, incoming.path, dict(incoming.query), await incoming.content.read(), headers)
        if self._record:
            self.requests.append(request)
        rule = next((rule for rule in self._rules if rule.claims(request)), None)
        action = rule and rule.action
        if action == "answer":
            return _refusal(rule, request)
        if action == "drop request":
            return _hang_up(incoming)
        if action == "hold":
            await rule.released.wait()
        path = incoming.raw_path
        for asked, served in self.stand_ins.items():
            path = path.replace(f"/apis/{asked}", f"/apis/{served}")
        async with self._session.request(
            incoming.method,
            URL(self._upstream + path, encoded=True),
            data=request.body or None,
            headers=headers | self._identity,
            skip_auto_headers=["Accept-Encoding"],
        ) as upstream:
            request.status = upstream.status
            if action == "drop reply":
                return _hang_up(incoming)
            if action == "replace reply":
                return _refusal(rule, request)
            if action == "hold reply":
                await rule.released.wait()
            passed = {
                name: upstream.headers[name] for name in ("Content-Type", "Retry-After") if name in upstream.headers
            }
            if method == "WATCH" and upstream.ok:
                return await self._stream(incoming, _Watch(request, incoming.transport, upstream), passed, rule)
            body = await upstream.read()
            if action == "rewrite" and upstream.ok:
                body = _rewritten(body, rule)
            return web.Response(status=upstream.status, body=body, headers=passed)

    async def _stream(self, incoming, watch, headers, rule):
        response = web.StreamResponse(headers=headers)
        await response.prepare(incoming)
        watch.flowing.set()
        self._watches.add(watch)
        unfinished = b""
        try:
            async for chunk in watch.upstream.content.iter_any():
                await watch.flowing.wait()
                if rule and rule.action == "rewrite":
                    *lines, unfinished = (unfinished + chunk).split(b"\n")
                    chunk = b"".join(_rewritten(line, rule) + b"\n" for line in lines)
                await response.write(chunk)
            await watch.flowing.wait()
        finally:
            self._watches.discard(watch)
        return response


def _rewritten(body, rule):
    if rule.released.is_set():
        return body
    document = json.loads(body)
    if document.get("type") in ("BOOKMARK", "ERROR"):
        return body
    for item in document["items"] if "items" in document else [document.get("object", document)]:
        rule.change(item)
    return json.dumps(document, separators=(",", ":")).encode()


def _refusal(rule, request):
    reason = HTTPStatus(rule.status).phrase.replace(" ", "")
    status = {"kind": "Status", "apiVersion": "v1", "status": "Success" if rule.status < 300 else "Failure"}
    status |= {"code": rule.status, "reason": reason, "message": rule.message}
    if request.method == "WATCH" and rule.status == 410:
        return web.Response(
            text=json.dumps({"type": "ERROR", "object": status}) + "\n", content_type="application/json"
        )
    headers = {} if rule.retry_after is None else {"Retry-After": str(rule.retry_after)}
    return web.json_response(status, status=rule.status, headers=headers)


def _hang_up(incoming):
    if incoming.transport is not None:
        incoming.transport.abort()
    return web.Response(status=502)  # Never sent.
