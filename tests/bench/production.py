"""Nodes and pods as large as a real cluster has them, and the status updates that its kubelets send."""

import asyncio
import time
from hashlib import sha256
from itertools import count
from uuid import UUID

from scheduler.model.resource import PODS
from scheduler.plugins.controllers import StatefulSet
from scheduler.sandbox import manifests as m

REPLICAS = 30
_PODS_IN_A_NAMESPACE = 300
_UPDATES_A_SECOND = 100
_TOKEN_PATH = "/var/run/secrets/kubernetes.io/serviceaccount"


def digest(text):
    return sha256(text.encode()).hexdigest()


def uid(name):
    return str(UUID(digest(name)[:32]))


def node(i):
    """It has 40 labels and 50 images."""
    labels = {f"feature.node.kubernetes.io/cpu-cpuid.FEATURE{n}": "true" for n in range(37)}
    labels["node.kubernetes.io/instance-id"] = digest(str(i))[:19]
    images = [f"registry.example.com/team/image-{(i + 7 * n) % 2000}" for n in range(50)]
    listed = [{"names": [f"{it}@sha256:{digest(it)}", f"{it}:v1"], "sizeBytes": 10**8 + len(it)} for it in images]
    address = {"projectcalico.org/IPv4Address": f"10.0.{i // 256}.{i % 256}/16", "node.alpha.kubernetes.io/ttl": "0"}
    fields = {"zone": f"zone-{i % 3}", "labels": labels, "annotations": address, "status": {"images": listed}}
    return m.node(f"node-{i}", cpu=64, memory="256Gi", **fields)


def namespaces(pods):
    return map(m.namespace, dict.fromkeys(_identity(i)["namespace"] for i in range(pods)))


def _identity(i):
    return {"name": f"database-{i // REPLICAS}-{i % REPLICAS}", "namespace": f"team-{i // _PODS_IN_A_NAMESPACE}"}


_PROBE = {"httpGet": {"path": "/healthz", "port": 8080}, "periodSeconds": 10}
_CONTAINER = {
    "env": [{"name": f"DATABASE_SETTING_{n}", "value": f"the-value-of-setting-{n}"} for n in range(20)],
    "ports": [{"name": "http", "containerPort": 8080}],
    "livenessProbe": _PROBE,
    "readinessProbe": _PROBE,
    "securityContext": {"runAsNonRoot": True, "allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    "volumeMounts": [{"name": "config", "mountPath": "/etc/database"}, {"name": "token", "mountPath": _TOKEN_PATH}],
}
_TOKEN = {"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}}
_TOLERATIONS = [
    {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    for key in ("not-ready", "unreachable")
]


def pod(i, **fields):
    """A StatefulSet's pod, with Helm's labels."""
    identity, owner = _identity(i), f"database-{i // REPLICAS}"
    labels = {
        "app.kubernetes.io/component": "primary",
        "app.kubernetes.io/instance": owner,
        "app.kubernetes.io/managed-by": "Helm",
        "app.kubernetes.io/name": "database",
        "apps.kubernetes.io/pod-index": str(i % REPLICAS),
        "controller-revision-hash": f"{owner}-{digest(owner)[:10]}",
        "helm.sh/chart": "database-16.4.5",
        "statefulset.kubernetes.io/pod-name": identity["name"],
    }
    controller = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": owner, "uid": uid(owner), "controller": True}
    requests = {"cpu": f"{100 + i // REPLICAS % 900}m", "memory": "1Gi"}
    return m.pod(
        **identity,
        labels=labels,
        metadata={"ownerReferences": [controller]},
        containers=[m.container(**requests, image=f"registry.example.com/team/{owner}:v1", **_CONTAINER)],
        volumes=[{"name": "config", "configMap": {"name": owner}}, _TOKEN],
        tolerations=_TOLERATIONS,
        hostname=identity["name"],
        subdomain=owner,
        serviceAccountName="database",
        **fields,
    )


def stateful_sets(pods):
    """The pods' owners. Without them, neither scheduler would apply the default topology spread."""
    for first in map(pod, range(0, pods, REPLICAS)):
        metadata = first["metadata"]
        labels = {key: value for key, value in metadata["labels"].items() if key.startswith("app.kubernetes.io/")}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [m.container()]}}
        spec = {"replicas": REPLICAS, "selector": {"matchLabels": labels}, "template": template}
        name = metadata["ownerReferences"][0]["name"]
        yield m.reference(StatefulSet.resource, name, namespace=metadata["namespace"]) | {"spec": spec}


def running_status(i):
    since = f"2025-01-01T{i // 3600 % 24:02}:{i // 60 % 60:02}:{i % 60:02}Z"
    conditions = ("PodScheduled", "Initialized", "ContainersReady", "Ready")
    container = {"name": "main", "image": m.IMAGE, "imageID": m.IMAGE, "ready": True, "restartCount": 0}
    return {
        "phase": "Running",
        "startTime": since,
        "conditions": [{"type": each, "status": "True", "lastTransitionTime": since} for each in conditions],
        "containerStatuses": [container | {"state": {"running": {"startedAt": since}}}],
    }


def running_pod(i, nodes):
    """It has Calico's annotations too."""
    address = f"10.{1 + i // 65536}.{i // 256 % 256}.{i % 256}"
    annotations = {
        "cni.projectcalico.org/containerID": digest(str(i)),
        "cni.projectcalico.org/podIP": f"{address}/32",
        "cni.projectcalico.org/podIPs": f"{address}/32",
    }
    return pod(i, node=f"node-{i % nodes}", annotations=annotations, status=running_status(i) | {"podIP": address})


async def update_statuses(admin, pods):
    """Restarts the container of one running pod after another, at a steady rate that a slow answer does not lower."""
    began = time.monotonic()
    async with asyncio.TaskGroup() as updates:
        for n in count():
            await asyncio.sleep(began + n / _UPDATES_A_SECOND - time.monotonic())
            i = n * (REPLICAS + 7) % pods
            restarts = [{"op": "replace", "path": "/status/containerStatuses/0/restartCount", "value": n + 1}]
            updates.create_task(admin.patch(m.reference(PODS, **_identity(i)), restarts, subresource="status"))
