"""The daemon's memory with pods and nodes as a real cluster has them.

Storing that many objects in etcd takes longer than all other cases together, so the proxy makes the pods and nodes up.
"""

import asyncio
from datetime import UTC, datetime
from hashlib import sha256
from random import Random
from uuid import UUID

import msgspec
import psutil
from aiohttp import web

from scheduler.sandbox import manifests as m
from scheduler.sandbox.berth import Berth
from scheduler.sandbox.control_plane import ControlPlane
from tests.bench.clusters import until_quiet
from tests.bench.contenders import peak_mebibytes
from tests.bench.workloads import running_pod
from tests.support.daemon import metric, spread
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

_REPLICAS = 30


def _digest(text):
    return sha256(text.encode()).hexdigest()


def _identity(name, version):
    created = datetime.fromtimestamp(1_700_000_000, UTC)
    return {"uid": str(UUID(_digest(name)[:32])), "resourceVersion": str(version), "creationTimestamp": created}


def node(i):
    labels = {f"feature.node.kubernetes.io/cpu-cpuid.FEATURE{n}": "true" for n in range(37)}
    labels["node.kubernetes.io/instance-id"] = _digest(str(i))[:19]
    images = [f"registry.example.com/team/image-{(i + 7 * n) % 2000}" for n in range(50)]
    listed = [
        {"names": [f"{each}@sha256:{_digest(each)}", f"{each}:v1"], "sizeBytes": 10**8 + len(each)} for each in images
    ]
    annotations = {
        "projectcalico.org/IPv4Address": f"10.0.{i // 256}.{i % 256}/16",
        "node.alpha.kubernetes.io/ttl": "0",
    }
    fields = {"zone": f"zone-{i % 3}", "labels": labels, "annotations": annotations, "status": {"images": listed}}
    made = m.node(f"node-{i}", cpu=64, memory="256Gi", **fields)
    made["metadata"] |= _identity(f"node-{i}", 10**7 + i)
    return made


def pod(i, nodes, version):
    """A StatefulSet's pod, with Helm's labels and Calico's annotations."""
    owner, index = f"database-{i // _REPLICAS}", str(i % _REPLICAS)
    name, address = f"{owner}-{index}", f"10.{1 + i // 65536}.{i // 256 % 256}.{i % 256}/32"
    made = running_pod(i, node_count=nodes)
    made["metadata"] |= _identity(name, version) | {
        "name": name,
        "namespace": f"team-{i // 300}",
        "labels": {
            "app.kubernetes.io/component": "primary",
            "app.kubernetes.io/instance": owner,
            "app.kubernetes.io/managed-by": "Helm",
            "app.kubernetes.io/name": "database",
            "apps.kubernetes.io/pod-index": index,
            "controller-revision-hash": f"{owner}-{_digest(owner)[:10]}",
            "helm.sh/chart": "database-16.4.5",
            "statefulset.kubernetes.io/pod-name": name,
        },
        "annotations": {
            "cni.projectcalico.org/containerID": _digest(name),
            "cni.projectcalico.org/podIP": address,
            "cni.projectcalico.org/podIPs": address,
        },
        "ownerReferences": [
            {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": owner, "controller": True}
            | {"uid": _identity(owner, 0)["uid"]}
        ],
    }
    made["spec"]["containers"] = [m.container(cpu=f"{100 + i // _REPLICAS % 900}m", memory="1Gi", image=f"{owner}:v1")]
    return made


class _MadeUp(Proxy):
    """Lists the pods and nodes. The pods' watch shows each of them updated once, in no order, and then one pending."""

    def __init__(self, plane, nodes, pods):
        super().__init__(plane, record=False)
        self._nodes, self._pods = nodes, pods
        self._updates = Random(0).sample(range(pods), pods)
        self.listed = asyncio.Event()

    async def _serve(self, incoming):
        query, of_pods = incoming.query, incoming.path == "/api/v1/pods"
        if incoming.path != "/api/v1/nodes" and not (of_pods and "phase!=" in query.get("fieldSelector", "")):
            return await super()._serve(incoming)
        if "watch" in query:
            return await self._watch(incoming, of_pods)
        total, first = self._pods if of_pods else self._nodes, int(query.get("continue", 0))
        end = min(total, first + int(query["limit"]))
        items = [pod(i, self._nodes, 10**7 + i) if of_pods else node(i) for i in range(first, end)]
        metadata = {"resourceVersion": str(2 * 10**7), "continue": str(end) if end < total else ""}
        return web.Response(body=msgspec.json.encode({"metadata": metadata, "items": items}))

    async def _watch(self, incoming, of_pods):
        response = web.StreamResponse()
        await response.prepare(incoming)
        if of_pods:
            await self.listed.wait()
            while self._updates:
                updated = pod(self._updates.pop(), self._nodes, 3 * 10**7 - len(self._updates))
                await response.write(msgspec.json.encode({"type": "MODIFIED", "object": updated}) + b"\n")
            rules = spread({"app.kubernetes.io/instance": "database-0"})
            last = m.pod("last", cpu=64, topologySpreadConstraints=rules, metadata=_identity("last", 4 * 10**7))
            await response.write(msgspec.json.encode({"type": "ADDED", "object": last}) + b"\n")
        await asyncio.sleep(int(incoming.query["timeoutSeconds"]))
        return response


async def peak_memory(scaled):
    nodes, pods = scaled(5000), scaled(150_000)
    async with ControlPlane() as plane, _MadeUp(plane, nodes, pods) as server:
        daemon = Berth(server.kubeconfig, plane.directory)
        try:

            async def is_ready():
                return (await daemon.get("/readyz"))[0] == 200

            await eventually(is_ready, timeout=300, interval=0.5)
            server.listed.set()
            await eventually(lambda: metric(daemon, "scheduler_schedule_attempts_total"), timeout=300, interval=1)
            await until_quiet(daemon)
            yield f"peak with {pods:,} pods on {nodes:,} nodes, MiB", round(peak_mebibytes(daemon)), 512
            yield "at rest, MiB", psutil.Process(daemon.pid).memory_info().rss // 2**20, None
        finally:
            daemon.stop()
