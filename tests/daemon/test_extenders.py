"""HTTP extenders, asked by a real daemon."""

import asyncio
from collections import defaultdict

import pytest
from aiohttp import web

from scheduler.daemon.loop import MAX_WRITES_IN_FLIGHT
from scheduler.model import resource as kinds
from scheduler.sandbox import manifests as m
from tests.support.daemon import (
    GANG_LABEL,
    SAMPLE_PLUGINS,
    bound,
    metric,
    nominated,
    pending,
    pod_group,
    pod_group_definition,
    profile,
    reaches,
    required,
    until,
)

FPGA = "example.com/fpga"
VERBS = {"filterVerb": "filter", "prioritizeVerb": "prioritize", "weight": 50, "httpTimeout": "120s"}
ALL_VERBS = VERBS | {"preemptVerb": "preempt", "bindVerb": "bind"}


class SampleExtender:
    """An extender that goes by nodes' names. It also mentions a node that nobody asked about."""

    def __init__(self, admin):
        self._admin = admin
        self.requests = defaultdict(list)
        """By pod name: the extender's prefix, the verb and the body."""
        self.filtered = []
        self.answering = asyncio.Event()
        self.answering.set()

    async def handle(self, request):
        _, prefix, verb = request.path.split("/")
        body = await request.json()
        self.requests[body.get("PodName") or body["Pod"]["metadata"]["name"]].append((prefix, verb, body))
        if prefix == "broken":
            return web.Response(status=500)
        return web.json_response(await getattr(self, verb)(body))

    async def filter(self, body):
        self.filtered.append(body["Pod"]["metadata"]["name"])
        await self.answering.wait()
        failed = {name: "node(s) were vetoed" for name in [*_offered(body), "vetoed-elsewhere"] if "vetoed" in name}
        if body["NodeNames"]:
            return {"NodeNames": [name for name in body["NodeNames"] if name not in failed], "FailedNodes": failed}
        items = [node for node in body["Nodes"]["items"] if node["metadata"]["name"] not in failed]
        return {"Nodes": {"items": items}, "FailedNodes": failed}

    async def prioritize(self, body):
        return [{"Host": name, "Score": 10 * ("liked" in name)} for name in [*_offered(body), "liked-elsewhere"]]

    async def preempt(self, body):
        liked = {name: uids for name, uids in _victims(body).items() if "liked" in name}
        return {"NodeNameToMetaVictims": {name: {"Pods": [{"UID": uid} for uid in liked[name]]} for name in liked}}

    async def bind(self, body):
        if body["PodName"] == "refused":
            return {"Error": "out of licences"}
        await self.answering.wait()
        await self._admin.bind(m.pod(body["PodName"]), body["Node"])
        return {}


def _offered(body):
    return sorted(body["NodeNames"] or [node["metadata"]["name"] for node in body["Nodes"]["items"]])


def _victims(body):
    by_node = body["NodeNameToMetaVictims"] or body["NodeNameToVictims"]
    return {name: [pod.get("UID") or pod["metadata"]["uid"] for pod in each["Pods"]] for name, each in by_node.items()}


def essence(prefix, verb, body):
    """A request without what must differ: the pod's identity and scheduler, and the order of nodes."""
    shape = {key: type(value) for key, value in body.items()}
    if verb == "bind":
        return prefix, verb, shape, body["Node"], body["PodNamespace"]
    spec = body["Pod"]["spec"] | {"schedulerName": ""}
    if verb == "preempt":
        by_node = body["NodeNameToMetaVictims"] or body["NodeNameToVictims"]
        parts = {
            name: (each["NumPDBViolations"], [pod.get("spec", list(pod)) for pod in each["Pods"]])
            for name, each in by_node.items()
        }
        return prefix, verb, shape, spec, parts
    whole = {node["metadata"]["uid"]: node["status"]["allocatable"] for node in (body["Nodes"] or {}).get("items", [])}
    return prefix, verb, shape, spec, _offered(body), whole


@pytest.fixture
async def extender(admin):
    extender = SampleExtender(admin)
    runner = web.ServerRunner(web.Server(extender.handle), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    extender.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    yield extender
    await runner.cleanup()


async def test_an_extender_sees_what_kube_scheduler_would_send(plane, admin, berth, extender, priorities, started):
    nodes = ("liked", "plain", "vetoed")
    await admin.create_all([*(m.node(name, cpu=2) for name in nodes), m.node("cordoned", unschedulable=True)])
    extenders = [
        {"urlPrefix": f"{extender.url}/whole", **ALL_VERBS},
        {"urlPrefix": f"{extender.url}/broken", "filterVerb": "filter", "ignorable": True},
        {"urlPrefix": f"{extender.url}/names", **VERBS, "preemptVerb": "preempt", "nodeCacheCapable": True},
    ]
    started(plane.start_kube_scheduler({"extenders": extenders}))
    daemon = await berth(config={"extenders": extenders})

    async def victim_is_leaving():
        return "deletionTimestamp" in (await admin.get(m.pod("low-liked")))["metadata"]

    seen = {}
    for scheduler in ("default-scheduler", "berth"):
        low = await admin.create_all(m.pod(f"low-{name}", cpu=1, node=name) for name in nodes)
        # It takes no CPU, since kube-scheduler may try the next pod before it has forgotten this one.
        pod = await admin.create(m.pod(f"{scheduler}-a", scheduler=scheduler))
        assert await bound(admin, pod) == "liked"
        await admin.delete(pod)
        pod = await admin.create(m.pod(f"{scheduler}-b", cpu=2, scheduler=scheduler, priority_class="high"))
        await nominated(admin, pod, "liked")
        await until(victim_is_leaving)
        await admin.delete_all([pod, *low])
        preempting = [each for each in extender.requests[f"{scheduler}-b"] if each[1] == "preempt"][:2]
        seen[scheduler] = sorted(
            (essence(*each) for each in extender.requests[f"{scheduler}-a"] + preempting), key=lambda e: e[:2]
        )

    assert seen["berth"] == seen["default-scheduler"]
    assert {verb for _, verb, *_ in seen["berth"]} == {"filter", "prioritize", "preempt", "bind"}
    assert await metric(daemon, "berth_extender_errors_total", verb="filter") >= 1

    only_vetoed = await admin.create(m.pod("picky", nodeSelector={m.HOSTNAME: "vetoed"}))
    await pending(admin, only_vetoed, "1 node(s) were vetoed")
    assert (await pending(admin, await admin.create(m.pod("refused")), "out of licences"))["reason"] == "SchedulerError"


async def test_an_extender_approves_victims_across_nodes_and_its_failure_evicts_nobody(
    admin, berth, extender, audit, priorities
):
    x = {"app": "x"}
    for zone in ("liked", "plain"):
        await admin.create_all(m.node(f"{zone}-{i}", zone=zone, resources={FPGA: 1}) for i in range(2))
        await admin.create_all(m.pod(f"x-{zone}-{i}", labels=x, node=f"{zone}-{i}") for i in range(2))
    await admin.create(m.pod("x-extra", labels=x, node="liked-0"))
    extenders = [
        {"urlPrefix": f"{extender.url}/names", "preemptVerb": "preempt", "nodeCacheCapable": True},
        {"urlPrefix": f"{extender.url}/broken", "preemptVerb": "preempt", "managedResources": [{"name": FPGA}]},
    ]
    await berth(config={"extenders": extenders, "profiles": [profile("CrossNodePreemption")]})
    alone = {"affinity": required("podAntiAffinity", x, m.ZONE), "priority_class": "high"}

    failing = await admin.create(m.pod("failing", requests={FPGA: 1}, **alone))
    assert (await pending(admin, failing, "HTTP 500"))["reason"] == "SchedulerError"
    await admin.delete(failing)
    await audit.passes()

    audit.evictions_needed["default"] = 3
    pod = await admin.create(m.pod("urgent", **alone))
    await until(lambda: audit.evictions["default"] == 3)
    await admin.delete_all(pod for pod in await admin.list(kinds.PODS) if "deletionTimestamp" in pod["metadata"])
    assert (await bound(admin, pod)).startswith("liked")
    await audit.passes(evicted=3)


async def test_a_slow_extender_delays_only_its_pods_whose_nodes_are_then_filtered_again(
    admin, berth, extender, audit, priorities
):
    await admin.create_all(
        [pod_group_definition(), *(m.node(n, cpu=1, resources={FPGA: 9}) for n in ("liked", "plain"))]
    )
    await admin.create(pod_group("pair", 2))
    extenders = [{"urlPrefix": f"{extender.url}/whole", **VERBS, "managedResources": [{"name": FPGA}]}]
    daemon = await berth(config={"extenders": extenders, "profiles": [profile("Coscheduling")]})
    extender.answering.clear()
    fpga = {"requests": {FPGA: 1}}
    first = await admin.create(m.pod("first", cpu=1, **fpga))
    await until(lambda: extender.filtered)

    # Behind it wait an ordinary pod, a gang whose members come one by one, and last a pod that outranks them.
    await admin.create(m.pod("second", **fpga))
    for name in ("member-1", "member-2"):
        await admin.create(m.pod(name, labels={GANG_LABEL: "pair"}, **fpga))
        await bound(admin, await admin.create(m.pod(f"after-{name}")))
    await admin.create(m.pod("urgent", priority_class="high", **fpga))
    await bound(admin, await admin.create(m.pod("quick", cpu=1, nodeSelector={m.HOSTNAME: "liked"})))
    assert list(extender.requests) == ["first"]
    extender.answering.set()

    assert await bound(admin, first) == "plain"
    await audit.passes()
    assert extender.filtered[:3] == ["first", "urgent", "second"]
    await reaches(daemon, "scheduler_schedule_attempts_total", 8, result="scheduled")


@pytest.mark.parametrize("binder", ["extender", "plugin"])
async def test_every_kind_of_bind_is_limited_even_when_many_pods_leave_pre_bind_at_once(admin, berth, extender, binder):
    count = MAX_WRITES_IN_FLIGHT + 20
    config = {"profiles": [profile("Approval")], "extenders": [{"urlPrefix": f"{extender.url}/b", "bindVerb": "bind"}]}
    if binder == "plugin":
        config = {"profiles": [profile("Approval", "HttpBinder")]}
        config["profiles"][0]["plugins"]["multiPoint"]["disabled"] = [{"name": "DefaultBinder"}]
    node = await admin.create(m.node("n1"))
    daemon = await berth(config=config, args=SAMPLE_PLUGINS)
    extender.answering.clear()
    annotations = {"needs-approval": "", "bind-at": f"{extender.url}/b/bind"}
    await admin.create_all(m.pod(f"p{i}", annotations=annotations) for i in range(count))
    await reaches(daemon, "berth_assumed_pods", count)

    await admin.patch(node, {"metadata": {"labels": {"approved": "yes"}}})
    await reaches(
        daemon, "scheduler_framework_extension_point_duration_seconds_count", count, extension_point="PreBind"
    )
    await until(lambda: len(extender.requests) >= MAX_WRITES_IN_FLIGHT)
    await metric(daemon, "berth_assumed_pods")  # One more round trip, in which any further call would arrive.
    assert len(extender.requests) == MAX_WRITES_IN_FLIGHT
    extender.answering.set()
    await reaches(daemon, "scheduler_schedule_attempts_total", count, result="scheduled")
