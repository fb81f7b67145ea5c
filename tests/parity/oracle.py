"""The real kube-scheduler, made to judge pods without changing anything.

It runs behind a proxy that passes on none of its writes. What it tried to write, and the scores in its log, are its
verdict. The proxy also shows how far each of its watches has come.
"""

import re
from collections import defaultdict
from functools import partial

from tests.parity.outcome import Outcome
from tests.parity.progress import Progress

_ARGS = (
    "--vmodule=schedule_one=10,binder=4",
    # One attempt a pod, with its evictions before its status. Neither gate changes a decision.
    "--feature-gates=SchedulerAsyncPreemption=false,SchedulerPopFromBackoffQ=false",
)
_SETTINGS = {"percentageOfNodesToScore": 100, "podInitialBackoffSeconds": 86400, "podMaxBackoffSeconds": 86400}
_SCORE = re.compile(r'"Plugin scored node for pod".*? pod="(\S+)" plugin="(\w+)" node="(\S+)" score=(\d+)')
_TOTAL = re.compile(r'"Calculated node\'s final score for pod".*? pod="(\S+)" node="(\S+)" score=(\d+)')
# A pod with claims never reaches its Binding, since PreBind may not write to them.
_RESERVED = re.compile(
    r'(?:"AssumePodVolumes"|"Plugin failed".* plugin="DynamicResources").*? pod="(\S+)" node="(\S+)"'
)
_POD_PATH = re.compile(r"/api/v1/namespaces/([^/]+)/pods/([^/]+)")


class Oracle:
    def __init__(self, plane, proxy, profiles, resources):
        self._plane = plane
        self._proxy = proxy
        self._profiles = profiles
        self._resources = resources
        self._progress = Progress()
        self._sent = defaultdict(int)
        self._writes = []
        self._process = None
        for resource in resources:
            proxy.on("WATCH", f"/{resource.plural}$").rewrite(partial(self._passing, resource))
        proxy.on("PATCH|DELETE", where=self._record).answer(200)
        # A Binding that seemed to work would keep its room until the pod showed up on the node.
        proxy.on("POST|PUT", where=self._record).answer(403)

    def _passing(self, resource, item):
        self._sent[resource] = max(self._sent[resource], int(item["metadata"]["resourceVersion"]))
        self._progress.made()

    def _record(self, request):
        if "/events" not in request.path:
            self._writes.append(request)
            self._progress.made()
        return True

    async def start(self, versions):
        """A new process lists everything before it schedules, so it has seen `versions` and all before them."""
        self.stop()
        connection = {"kubeconfig": str(self._proxy.kubeconfig), "contentType": "application/json", "qps": -1}
        config = {**_SETTINGS, "parallelism": 1, "clientConnection": connection, "profiles": self._profiles}
        self._process = self._plane.start_kube_scheduler(config, args=_ARGS)
        self._log = self._process.log_file.open()

        async def watching():
            return all(self._proxy.watches(f"/{resource.plural}$") for resource in self._resources)

        await self._process.wait_until(watching)
        self._sent.update(versions)

    def stop(self):
        if self._process:
            self._process.stop()
            self._proxy.cut_watches()
            self._log.close()
            self._process.log_file.unlink()
            self._process = None

    async def was_sent(self, versions):
        """Returns once each watch has carried that version. kube-scheduler does not tell when it has applied it."""
        await self._progress.until(
            lambda: all(self._sent[resource] >= version for resource, version in versions.items()),
            "kube-scheduler's watches",
        )

    async def verdict(self, pod):
        """Every attempt ends by patching the pod's status, since even its Binding is turned down."""
        own = "{namespace}/{name}".format(**pod["metadata"])
        await self._progress.until(lambda: any(_reports_on(own, each) for each in self._writes), f"a verdict on {own}")
        writes, self._writes, log = self._writes, [], self._log.read()
        status = next(each for each in writes if _reports_on(own, each)).json()["status"]
        chosen = [node for name, node in _RESERVED.findall(log) if name == own]
        chosen += [each.json()["target"]["name"] for each in writes if each.path.endswith("/binding")]
        if chosen:
            totals = {node: int(score) for name, node, score in _TOTAL.findall(log) if name == own}
            scores = {(plugin, node): int(n) for name, plugin, node, n in _SCORE.findall(log) if name == own and int(n)}
            return Outcome(feasible=frozenset(totals or chosen), totals=totals, scores=scores)
        victims = {_pod_of(each) for each in writes if each.method == "DELETE"}
        message = status["conditions"][0]["message"]
        # A patch leaves out what stays the same.
        nominated = status.get("nominatedNodeName", pod["status"].get("nominatedNodeName"))
        return Outcome(message=message, nominated=nominated or "", victims=frozenset(victims))


def _pod_of(request):
    found = _POD_PATH.match(request.path)
    return found and "/".join(found.groups())


def _reports_on(pod, request):
    return request.method == "PATCH" and _pod_of(request) == pod and b"PodScheduled" in request.body
