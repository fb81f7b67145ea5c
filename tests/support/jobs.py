"""Jobs in memory: an API server's pods and PodGroups, a Job controller, and a Berth that can be restarted."""

import asyncio
import itertools
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import datetime

from scheduler.framework import Pod, PodGroup, RequestError
from scheduler.model.groups import POD_GROUP_LABEL
from scheduler.model.kinds import from_manifest
from scheduler.plugins.coscheduling.members import FinishedMember
from scheduler.sandbox import manifests as m
from scheduler.testing import Harness
from tests.support.scenes import config, engine_of, timestamp
from tests.support.waiting import running


def owner(name, kind="Job"):
    """The `metadata` of a pod that this controller has created."""
    version = "batch/v1" if kind == "Job" else "apps/v1"
    return {"ownerReferences": [{"apiVersion": version, "kind": kind, "name": name, "uid": name, "controller": True}]}


def phase(pod):
    return pod["status"]["phase"]


def is_active(pod):
    return phase(pod) in ("Pending", "Running") and "deletionTimestamp" not in pod["metadata"]


@dataclass
class Job:
    name: str
    group: str
    parallelism: int
    completions: int
    fields: dict
    succeeded: int = 0
    numbers: itertools.count = field(default_factory=itertools.count)


class JobCluster:
    """It is also the `Api` of Coscheduling's controllers. Victims stay terminating until they are deleted."""

    def __init__(self, nodes, **args):
        self._nodes, self._config = nodes, config(Coscheduling=args)
        self.pods, self.groups, self.jobs = {}, {}, {}
        self.events, self.evicted, self.status_writes = [], [], 0
        self.protected = set()
        """The pods whose eviction a disruption budget forbids."""
        self.on_evict = lambda pod: None
        self._versions = itertools.count(1)
        self._late = []
        self.harness = Harness(config=self._config)
        self.harness.add(*nodes)

    @property
    def now(self):
        return self.harness.cluster.now()

    def restart(self, order=list):
        """`order` arranges the objects as the lists deliver them."""
        now, self.harness, self._late = self.now, Harness(config=self._config), []
        self.harness.advance(now - self.now)
        self.harness.add(*order([*self._nodes, *self.groups.values(), *self.pods.values()]))

    @asynccontextmanager
    async def leading(self):
        async with running(engine_of(self.harness).plugins["Coscheduling"].control(self.harness.cluster, self)):
            yield

    async def settle(self, seconds=0):
        """Lets the controllers finish their work. The test must set their PASS_SECONDS to 0."""
        self.harness.advance(seconds)
        engine_of(self.harness).update_holds()
        seen = None
        while seen != (seen := (self.status_writes, len(self.evicted))):
            for _ in range(12):
                await asyncio.sleep(0)

    def add_group(self, group):
        name = group["metadata"]["name"]
        group["metadata"] |= {"uid": f"{name}-{next(self._versions)}", "creationTimestamp": timestamp(int(self.now))}
        self.groups[name] = group | {"status": {}}
        self._publish(self.groups[name])

    def add_job(self, name, size, *, group=None, completions=None, **fields):
        """Its pods join the PodGroup of its own name, or `group`, which may be empty for none."""
        self.jobs[name] = Job(name, name if group is None else group, size, completions or size, fields)
        self.reconcile(name)

    def pods_of(self, job):
        return [pod for pod in self.pods.values() if pod["metadata"]["ownerReferences"][0]["name"] == job]

    def placed(self, job):
        return [pod["metadata"]["name"] for pod in self.pods_of(job) if is_active(pod) and "nodeName" in pod["spec"]]

    def waiting(self, job):
        return [
            pod["metadata"]["name"] for pod in self.pods_of(job) if is_active(pod) and "nodeName" not in pod["spec"]
        ]

    def reconcile(self, name):
        """Creates the pods that a Job lacks."""
        job = self.jobs[name]
        wanted = min(job.parallelism, job.completions - job.succeeded)
        for _ in range(wanted - sum(map(is_active, self.pods_of(name)))):
            pod_name = f"{name}-{next(job.numbers)}"
            metadata = owner(name) | {"uid": pod_name, "creationTimestamp": timestamp(int(self.now))}
            labels, status = {POD_GROUP_LABEL: job.group}, {"phase": "Pending"}
            self.pods[pod_name] = m.pod(pod_name, labels=labels, metadata=metadata, status=status, **job.fields)
            self._publish(self.pods[pod_name])

    def schedule(self):
        """Returns the names of the pods that were bound. They start at once."""
        tried, evicted = len(self.harness.attempts), len(self.harness.evicted)
        placed = self.harness.run(victims_linger=True)
        assert not self.harness.errors
        for name in self.harness.evicted[evicted:]:
            self.pods[name]["metadata"]["deletionTimestamp"] = timestamp(int(self.now) + 30)
        for name, outcome in dict(self.harness.attempts[tried:]).items():
            pod = self.pods[name]
            if outcome.node:
                pod["spec"]["nodeName"] = outcome.node
                pod["status"] = {"phase": "Running", "startTime": timestamp(int(self.now))}
            else:
                why = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": outcome.message}
                pod["status"] |= {"conditions": [why], "nominatedNodeName": outcome.nominated_node or ""}
            self._publish(pod)
        return sorted(placed)

    def end(self, *names, phase="Succeeded", late=None):
        """`late` is the kind, Pod or FinishedMember, whose watch shows it only at `catch_up`."""
        for name in names:
            pod, state = self.pods[name], {"terminated": {"finishedAt": timestamp(int(self.now))}}
            pod["status"] |= {"phase": phase, "containerStatuses": [{"state": state}]}
            self.jobs[pod["metadata"]["ownerReferences"][0]["name"]].succeeded += phase == "Succeeded"
            self._publish(pod, late=late)

    def catch_up(self):
        while self._late:
            engine_of(self.harness).put(self._late.pop(0))

    def terminate(self, name, grace=30):
        self.pods[name]["metadata"]["deletionTimestamp"] = timestamp(int(self.now) + grace)
        self._publish(self.pods[name])

    def delete(self, *names):
        self.catch_up()
        self.harness.remove(*map(self.pods.pop, names))

    def _publish(self, item, late=None):
        item["metadata"]["resourceVersion"] = str(next(self._versions))
        for each in from_manifest(item, (Pod, FinishedMember, PodGroup)):
            if type(each) is late:
                self._late.append(each)
            else:
                engine_of(self.harness).put(each)

    def status(self, group):
        """The stored phase, and the counts of running, succeeded and failed members."""
        status = self.groups[group]["status"]
        return status.get("phase"), *(status.get(count, 0) for count in ("running", "succeeded", "failed"))

    async def patch_status(self, group, changes, *, if_unchanged):
        self.status_writes += 1
        stored = self.groups[group.name]
        fields = {key: value.isoformat() if isinstance(value, datetime) else value for key, value in changes.items()}
        stored["status"] = {key: value for key, value in (stored["status"] | fields).items() if value is not None}
        self._publish(stored)
        return stored

    async def list(self, resource, namespace, *, label_selector=""):
        if resource == PodGroup.resource:
            return [*self.groups.values()]
        key, value = label_selector.split("=")
        return [pod for pod in self.pods.values() if pod["metadata"]["labels"][key] == value]

    async def evict(self, pod):
        if pod.name in self.protected:
            raise RequestError("it would violate a disruption budget", status=429)
        self.on_evict(pod)
        self.evicted.append(pod.name)
        self.terminate(pod.name)

    def event(self, item, reason, note, **_):
        self.events.append((item.name, reason))
