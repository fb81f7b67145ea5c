"""What must hold whatever goes wrong, checked at every change from a watch of its own and without Berth's cache."""

import asyncio
import json
from collections import Counter, defaultdict
from typing import NamedTuple

from scheduler.kube.informer import Informer
from scheduler.model import resource as kinds
from scheduler.sandbox import manifests as m
from tests.support.waiting import eventually

_SUFFIXES = {"m": 1, "Ki": 1000 * 2**10, "Mi": 1000 * 2**20, "Gi": 1000 * 2**30}


class _Seen(NamedTuple):
    uid: str
    namespace: str
    name: str
    resource_version: str
    body: dict


def decode_seen(raw):
    body = json.loads(bytes(raw))
    meta = body["metadata"]
    return _Seen(meta["uid"], meta.get("namespace", ""), meta["name"], meta["resourceVersion"], body)


def _thousandths(quantity):
    digits = quantity.rstrip("mKMGi")
    return int(digits) * _SUFFIXES.get(quantity[len(digits) :], 1000)


def condition(pod, kind):
    return next((each for each in pod["status"].get("conditions", []) if each["type"] == kind), {})


def _claims(pod):
    volumes = pod["spec"].get("volumes", [])
    return [each["persistentVolumeClaim"]["claimName"] for each in volumes if "persistentVolumeClaim" in each]


class Audit:
    """Collects `violations` while `run` runs. Nodes must not shrink, and every claim counts as one attached volume."""

    def __init__(self, client):
        self.violations = []
        self.evictions = Counter()
        """By namespace. Only graceful deletions of pods marked DisruptionTarget count."""
        self.evictions_needed = Counter()
        """By namespace. Set it before the preemptor is created."""
        self.bindings = 0
        watched = (kinds.PODS, kinds.NODES, kinds.VOLUMES, kinds.CLAIMS, kinds.CSI_NODES)
        self._objects = {kind: {} for kind in watched}
        self._on_node = defaultdict(dict)
        self._from_watch = False
        self._informers = [
            Informer(
                client,
                kind,
                decode=decode_seen,
                on_update=lambda seen, kind=kind: self._changed(kind, seen, gone=False),
                on_delete=lambda seen, kind=kind: self._changed(kind, seen, gone=True),
                known=held.values,
                observer=self,
            )
            for kind, held in self._objects.items()
        ]
        self._listing_pods = True

    async def run(self):
        async with asyncio.TaskGroup() as tasks:
            for informer in self._informers:
                tasks.create_task(informer.run())

    async def catch_up(self):
        await asyncio.gather(*(informer.request_list().wait() for informer in self._informers))

    def pods(self, namespace="default"):
        kind = {"apiVersion": "v1", "kind": "Pod"}  # Lists leave it out.
        return [kind | seen.body for seen in self._objects[kinds.PODS].values() if seen.namespace == namespace]

    async def passes(self, *, waiting=0, evicted=0, timeout=120):
        """Waits until just `waiting` pods have no node, each saying why, and then demands a clean record."""
        self.evictions_needed["default"] = evicted

        def at_rest():
            unbound = [pod for pod in self.pods() if not pod["spec"].get("nodeName")]
            conditions = {pod["metadata"]["name"]: condition(pod, "PodScheduled") for pod in unbound[:5]}
            if not self.violations:
                assert len(unbound) == waiting, f"{len(unbound)} pods are waiting, such as {conditions}"
                assert all(condition(pod, "PodScheduled").get("reason") == "Unschedulable" for pod in unbound)
            return True

        for _ in range(2):  # Before, so that no pod is overlooked, and after, so that no late write is.
            await self.catch_up()
            await eventually(at_rest, timeout=timeout)
        await self.check_volumes()
        assert not self.violations
        assert self.evictions["default"] == evicted

    def _changed(self, kind, seen, *, gone):
        # A list shows arrivals before departures, so only its end is a state that the cluster was really in.
        from_watch, self._from_watch = self._from_watch, False
        held = self._objects[kind]
        old = held.pop(seen.uid, None)
        if not gone:
            held[seen.uid] = seen
        if kind is kinds.PODS:
            self._listing_pods = not from_watch
            self._pod_changed(old and old.body, seen.body, gone=gone)
        elif kind in (kinds.NODES, kinds.CSI_NODES) and not gone:
            self._check_node(seen.name)

    def _pod_changed(self, old, pod, *, gone):
        meta, node = pod["metadata"], pod["spec"].get("nodeName")
        if not node:
            return
        if gone or pod["status"].get("phase") in ("Succeeded", "Failed"):
            self._on_node[node].pop(meta["uid"], None)
            if not self._on_node[node]:
                del self._on_node[node]
            return
        self._on_node[node][meta["uid"]] = pod
        if condition(pod, "PodScheduled").get("status") == "False":
            self._violated(f"{meta['name']} is bound, but marked as not scheduled")
        if not (old and old["spec"].get("nodeName")):
            self.bindings += 1
            self._check_node(node)
        newly_leaving = meta.get("deletionGracePeriodSeconds") and not (old and "deletionTimestamp" in old["metadata"])
        if newly_leaving and condition(pod, "DisruptionTarget"):
            self.evictions[meta["namespace"]] += 1
            if self.evictions[meta["namespace"]] > self.evictions_needed[meta["namespace"]]:
                self._violated(f"{meta['name']} was evicted needlessly")

    def _check_node(self, name):
        if self._listing_pods:
            return
        pods = list(self._on_node.get(name, {}).values())
        containers = [each for pod in pods for each in pod["spec"]["containers"]]
        ports = Counter(
            (port["hostPort"], port["protocol"], port.get("hostIP"))
            for each in containers
            for port in each.get("ports", [])
            if port.get("hostPort")
        )
        for port, count in ports.items():
            if count > 1:
                self._violated(f"port {port[0]} of {name} was given {count} times")
        if node := self._named(kinds.NODES, name):
            used = Counter(pods=1000 * len(pods))
            for each in containers:
                used.update({key: _thousandths(text) for key, text in each["resources"].get("requests", {}).items()})
            for key, amount in used.items():
                if amount > _thousandths(node["status"]["allocatable"].get(key, "0")):
                    self._violated(f"{name} is overfull: {amount / 1000:g} {key} are requested")
        if csi_node := self._named(kinds.CSI_NODES, name):
            (driver,) = (each for each in csi_node["spec"]["drivers"] if each["name"] == m.DRIVER)
            attached = {(pod["metadata"]["namespace"], claim) for pod in pods for claim in _claims(pod)}
            if len(attached) > driver["allocatable"]["count"]:
                self._violated(f"{name} has {len(attached)} volumes attached")

    async def check_volumes(self, namespace="default"):
        """Each placed pod's claims are bound, to volumes of their own that its node can reach."""
        placed = [pod for pod in self.pods(namespace) if pod["spec"].get("nodeName")]
        await self.catch_up()  # Each kind has its own watch, so the claims may be behind the pods.
        claims = {seen.name: seen.body for seen in self._objects[kinds.CLAIMS].values() if seen.namespace == namespace}
        given = Counter(each["spec"]["volumeName"] for each in claims.values() if each["spec"].get("volumeName"))
        for name, count in given.items():
            if count > 1:
                self._violated(f"volume {name} was given to {count} claims")
        for pod in placed:
            for name in _claims(pod):
                self._check_reach(claims[name], pod["spec"]["nodeName"])

    def _check_reach(self, claim, node_name):
        volume, node = self._named(kinds.VOLUMES, claim["spec"].get("volumeName")), self._named(kinds.NODES, node_name)
        if volume is None:
            self._violated(f"a pod is on {node_name}, but its claim {claim['metadata']['name']} has no volume")
        elif node and (affinity := volume["spec"].get("nodeAffinity")):
            (term,) = affinity["required"]["nodeSelectorTerms"]
            if not all(node["metadata"]["labels"].get(e["key"]) in e["values"] for e in term["matchExpressions"]):
                self._violated(f"{node_name} cannot reach volume {volume['metadata']['name']}")

    def _named(self, kind, name):
        return next((seen.body for seen in self._objects[kind].values() if seen.name == name), None)

    def _violated(self, text):
        if text not in self.violations:
            self.violations.append(text)

    # What an informer tells its observer.

    def event(self, resource, kind):
        self._from_watch = True

    def listed(self, resource, seconds):
        if resource is kinds.PODS:
            self._listing_pods = False
            for name in list(self._on_node):
                self._check_node(name)

    def watch_restarted(self, resource):
        pass

    def undecodable(self, resource):
        self._violated(f"cannot read one of the {resource}")
