"""The daemon's memory with pods and nodes as a real cluster has them.

Storing that many objects in etcd takes longer than all other cases together, so the proxy makes the pods and nodes up.
"""

import asyncio
import time
from random import Random

import msgspec
import psutil
from aiohttp import web

from scheduler.sandbox import manifests as m
from scheduler.sandbox.berth import Berth
from scheduler.sandbox.control_plane import ControlPlane
from tests.bench import production
from tests.bench.contenders import peak_mebibytes, until_ready
from tests.support.daemon import metric, spread
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

_UNTIL_TRIMMED = 11
"""The daemon gives freed memory back every 10 s."""


def _fields_of(value):
    """The names of an object's fields, as `managedFields` lists them."""
    if isinstance(value, list):
        return {f'k:{{"name":"{each["name"]}"}}': _fields_of(each) for each in value if "name" in each}
    return {f"f:{key}": _fields_of(each) for key, each in value.items()} if isinstance(value, dict) else {}


_FIELDS = _fields_of(production.running_pod(0, 1))
_MANAGED = [{"manager": each, "fieldsV1": _FIELDS} for each in ("kube-controller-manager", "kubelet")]
_MANAGED_JSON = msgspec.Raw(msgspec.json.encode(_MANAGED))


def _stored(manifest, version):
    """With what the API server adds."""
    metadata = manifest["metadata"]
    metadata |= {"uid": production.uid(metadata["name"]), "resourceVersion": str(version)}
    metadata |= {"creationTimestamp": "2025-01-01T00:00:00Z", "managedFields": _MANAGED_JSON}
    return manifest


class _MadeUp(Proxy):
    """Lists the pods and nodes. The pods' watch updates each once, in no order, and then expires."""

    def __init__(self, plane, nodes, pods):
        super().__init__(plane, record=False)
        self._nodes, self._pods = nodes, pods
        self._version = 10**7
        self._updates = Random(0).sample(range(pods), pods)
        self.listed = asyncio.Event()

    async def _serve(self, incoming):
        query, of_pods = incoming.query, incoming.path == "/api/v1/pods"
        # A list of one asks which version the pods have reached.
        unfinished = "phase!=" in query.get("fieldSelector", "") or query.get("limit") == "1"
        if incoming.path != "/api/v1/nodes" and not (of_pods and unfinished):
            return await super()._serve(incoming)
        if "watch" in query:
            return await self._watch(incoming, of_pods)
        total, first = self._pods if of_pods else self._nodes, int(query.get("continue", 0))
        end = min(total, first + int(query["limit"]))
        items = [self._pod(i) if of_pods else _stored(production.node(i), i + 1) for i in range(first, end)]
        metadata = {"resourceVersion": str(self._version + self._pods), "continue": str(end) if end < total else ""}
        return web.Response(body=msgspec.json.encode({"metadata": metadata, "items": items}))

    def _pod(self, i):
        return _stored(production.running_pod(i, self._nodes), self._version + i)

    async def _watch(self, incoming, of_pods):
        async def send(kind, item):
            await response.write(msgspec.json.encode({"type": kind, "object": item}) + b"\n")

        response = web.StreamResponse()
        await response.prepare(incoming)
        seconds = int(incoming.query["timeoutSeconds"])
        if of_pods and self._updates:
            # Well before the daemon would give the connection up. Its next watch goes on from there.
            ends = time.monotonic() + seconds / 2
            await self.listed.wait()
            self._version = 2 * 10**7
            while self._updates and time.monotonic() < ends:
                await send("MODIFIED", self._pod(self._updates.pop()))
            if not self._updates:
                await send("ERROR", {"kind": "Status", "code": 410, "reason": "Expired"})
            return response
        if of_pods:
            rules = spread({"app.kubernetes.io/instance": "database-0"})
            await send("ADDED", _stored(m.pod("last", cpu=64, topologySpreadConstraints=rules), 3 * 10**7))
        await asyncio.sleep(seconds)
        return response


async def peak_memory(scaled):
    nodes, pods = scaled(5000), scaled(150_000)
    async with ControlPlane() as plane, _MadeUp(plane, nodes, pods) as server:
        daemon = Berth(server.kubeconfig, plane.directory)
        try:
            await until_ready(daemon)
            server.listed.set()
            await eventually(lambda: metric(daemon, "scheduler_schedule_attempts_total"), timeout=900, interval=1)
            await asyncio.sleep(_UNTIL_TRIMMED)
            yield f"peak with {pods:,} pods on {nodes:,} nodes, MiB", round(peak_mebibytes(daemon)), 512
            yield "at rest, MiB", psutil.Process(daemon.pid).memory_info().rss // 2**20, None
        finally:
            daemon.stop()
