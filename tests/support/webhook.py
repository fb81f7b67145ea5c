"""A loopback admission webhook that a real API server calls, and that is slow in the namespaces that a test names."""

import asyncio
import base64
import ssl
from collections import Counter
from contextlib import suppress

from aiohttp import web

LABEL = "slow-webhook"


class SlowWebhook:
    """Allows every request, after `delays[namespace]` seconds or once `release` is called."""

    def __init__(self, plane):
        self.delays = {}
        self.calls = Counter()
        """By resource, such as `pods/binding`."""
        self._plane = plane
        self._released = asyncio.Event()

    async def __aenter__(self):
        serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        serving.load_cert_chain(self._plane.serving.certificate, self._plane.serving.key)
        self._runner = web.ServerRunner(web.Server(self._review, access_log=None), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=serving, backlog=1024).start()
        return self

    async def __aexit__(self, *_):
        self._released.set()
        await self._runner.cleanup()

    def configuration(self, *resources):
        """It fails open, and applies to the namespaces that have LABEL."""
        rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": list(resources)}
        webhook = {
            "name": "slow.example.com",
            "clientConfig": {
                "url": f"https://127.0.0.1:{self._runner.addresses[0][1]}/",
                "caBundle": base64.b64encode(self._plane.authority.certificate.read_bytes()).decode(),
            },
            "rules": [rule],
            "namespaceSelector": {"matchExpressions": [{"key": LABEL, "operator": "Exists"}]},
            "failurePolicy": "Ignore",
            "timeoutSeconds": 30,
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
        return head | {"metadata": {"name": "slow"}, "webhooks": [webhook]}

    def release(self):
        """Answers the calls that are waiting now."""
        self._released.set()
        self._released = asyncio.Event()

    async def _review(self, incoming):
        try:
            review = await incoming.json()
        except ConnectionError:
            return web.Response(status=400)
        request = review.pop("request")
        self.calls[f"{request['resource']['resource']}/{request.get('subResource', '')}".rstrip("/")] += 1
        with suppress(TimeoutError):
            await asyncio.wait_for(self._released.wait(), self.delays.get(request["namespace"], 0))
        return web.json_response(review | {"response": {"uid": request["uid"], "allowed": True}})
