"""The cases that run the real daemon, with leader election on, against a real API server."""

import asyncio
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import count

from aiohttp import web

from scheduler.daemon.loop import MAX_WRITES_IN_FLIGHT
from scheduler.model.resource import PODS
from scheduler.sandbox import manifests as m
from scheduler.sandbox.berth import Berth
from scheduler.sandbox.control_plane import ControlPlane
from tests.bench.clusters import cpu_seconds
from tests.bench.contenders import watch_pending
from tests.bench.hostile.objects import exists_terms, indexed_pod, preferring
from tests.support import webhook
from tests.support.daemon import GANG_LABEL, bound, pod_group, pod_group_definition, profile
from tests.support.proxy import Proxy
from tests.support.waiting import eventually, running

GPU, RACK = "nvidia.com/gpu", "example.com/rack"
_PATIENCE = 300
_LEAST_SECONDS = 10
_SCORE_PLUGIN = """
from scheduler.framework import NodeScore


class ShortNames(NodeScore):
    def rate(self, pod, node):
        return 100 - len(node.name)
"""


@asynccontextmanager
async def _cluster(*layers):
    async with ControlPlane() as plane, plane.admin() as admin:
        await admin.create_all([pod_group_definition(), m.priority_class("high", 1000)])
        for layer in layers:
            await admin.load(layer)
        yield plane, admin
        plane.kill_apiserver()


@contextmanager
def _berth(plane, *plugins, kubeconfig=None, args=(), **config):
    config |= {"leaderElection": {"leaderElect": True}, "profiles": [profile("Coscheduling", *plugins)]}
    daemon = Berth(kubeconfig or plane.kubeconfig, plane.directory, config=config, args=args)
    try:
        yield daemon
    finally:
        daemon.stop()


@asynccontextmanager
async def _serving(handler):
    """Yields the URL of a loopback server."""
    runner = web.ServerRunner(web.Server(handler, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def _wait_for(check, seconds):
    """A time-out is no error here: the figures show what is missing."""
    with suppress(AssertionError):
        await eventually(check, timeout=seconds, interval=0.2)


async def _beside_small_pods(admin, daemon, prefix, wanted, *, meanwhile=None, within=None):
    """Creates a small pod every second, and ends one, until `wanted` pods with this prefix are bound.

    Costly work should arrive through `meanwhile`, or the daemon could be past it before the first small pod.
    """
    created = {}

    async def create_small_pods():
        for i in count():
            await asyncio.sleep(began + i - time.monotonic())
            await admin.create(m.pod(f"small-{i}", cpu="10m"))
            created[f"small-{i}"] = time.monotonic()
            if f"small-{i - 1}" in pending.bound_at:
                await admin.delete(m.reference(PODS, f"small-{i - 1}"))

    def times():
        return [at for name, at in pending.bound_at.items() if name.startswith(prefix)]

    async with watch_pending(admin) as pending:
        with daemon as process:
            await process.ready()
            began = time.monotonic()
            async with running(create_small_pods()):
                await asyncio.gather(asyncio.sleep(_LEAST_SECONDS), *([meanwhile] if meanwhile else []))
                await _wait_for(lambda: len(times()) >= wanted, began + _PATIENCE - time.monotonic())
            await _wait_for(lambda: created.keys() <= pending.bound_at.keys(), 10)
            now, log, cpu = time.monotonic(), process.output(), cpu_seconds(process)
    longest = max(pending.bound_at.get(name, now) - at for name, at in created.items())
    yield f"longest wait of {len(created)} small pods, s", max(0.0, longest), 5
    yield "leases lost", log.count("lost the lease"), 0
    yield f"of {wanted:,} costly pods, not bound", max(0, wanted - len(times())), 0
    yield "until the last of them, s", max(0.0, max(times(), default=now) - began), within
    yield "Berth's CPU, with start-up, s", cpu, None


def _nodes(number, *, per_rack=20):
    for i in range(number):
        yield m.node(f"node-{i}", cpu=64, resources={GPU: 8}, labels={RACK: f"rack-{i // per_rack}"})


def _member(gang, i, **fields):
    # With no kubelet to finish a graceful deletion, a victim must go at once.
    return m.pod(f"{gang}-{i}", labels={GANG_LABEL: gang}, terminationGracePeriodSeconds=0, **fields)


async def gang_preempts(scaled):
    nodes, size = scaled(1000), scaled(512)
    groups = (pod_group(f"low-{n}", 8) for n in range(nodes))
    low = (_member(f"low-{n}", i, requests={GPU: 1}, node=f"node-{n}") for n in range(nodes) for i in range(8))
    big = (_member("big", i, requests={GPU: 8}, priority_class="high") for i in range(size))
    async with _cluster(_nodes(nodes), groups, low, big) as (plane, admin):
        admit = admin.create(pod_group("big", size))
        async for row in _beside_small_pods(admin, _berth(plane), "big-", size, meanwhile=admit):
            yield row


async def large_gang(scaled):
    size = scaled(4000)
    members = (_member("big", i, requests={GPU: 8}) for i in range(size))
    async with _cluster(_nodes(scaled(5000)), members) as (plane, admin):
        (plugin := plane.directory / "short_names.py").write_text(_SCORE_PLUGIN)
        daemon = _berth(plane, "ShortNames", args=["--plugin", str(plugin)])
        admit = admin.create(pod_group("big", size))
        async for row in _beside_small_pods(admin, daemon, "big-", size, meanwhile=admit):
            yield row


async def many_terms(scaled):
    nodes = scaled(500)
    jobs = (indexed_pod(i, node=f"node-{i % nodes}") for i in range(scaled(15_000)))
    costly = m.pod("costly", affinity=preferring(exists_terms(500)))
    async with _cluster(_nodes(nodes), jobs) as (plane, admin):
        async for row in _beside_small_pods(admin, _berth(plane), "costly", 1, meanwhile=admin.create(costly)):
            yield row


async def waiting_gangs(scaled):
    """Every rack is one node short of a gang, until one is freed at the end."""
    nodes, gangs = 20 * scaled(50), [f"gang-{n}" for n in range(scaled(60))]
    groups = [pod_group(name, 16) for name in gangs]
    for group in groups:
        group["metadata"]["annotations"] = {"berth/topology-key": RACK}
    holders = [m.pod(f"holder-{n}", requests={GPU: 8}, node=f"node-{n}") for n in range(nodes) if n % 20 < 5]
    members = (_member(name, i, requests={GPU: 8}) for name in gangs for i in range(16))
    async with _cluster(_nodes(nodes), groups, holders, members) as (plane, admin):

        async def free_one_rack():
            await asyncio.sleep(max(_LEAST_SECONDS, scaled(40)))
            await admin.delete(holders[-1])

        async for row in _beside_small_pods(admin, _berth(plane), "gang-", 16, meanwhile=free_one_rack()):
            yield row


async def slow_webhook(scaled):
    """It holds each Binding for 10 s, which is a webhook's default time-out."""
    size = scaled(300)
    namespace = m.namespace("slow", labels={webhook.LABEL: ""})
    async with _cluster(_nodes(20), [namespace]) as (plane, admin), webhook.SlowWebhook(plane) as slow:
        slow.delays["slow"] = 10
        await admin.create(slow.configuration("pods/binding"))
        await admin.load(m.pod(f"slow-{i}", namespace="slow") for i in range(size))
        async for row in _beside_small_pods(admin, _berth(plane), "slow-", size, within=150):
            yield row


async def extender_binds(scaled):
    size, at_once, most = scaled(600), 0, 0

    async def bind(request):
        nonlocal at_once, most
        body = await request.json()
        at_once += 1
        most = max(most, at_once)
        await asyncio.sleep(0.5)
        await admin.bind(m.pod(body["PodName"]), body["Node"])
        at_once -= 1
        return web.json_response({})

    pods = (m.pod(f"pod-{i}") for i in range(size))
    async with _cluster(_nodes(20), pods) as (plane, admin), _serving(bind) as url, watch_pending(admin) as pending:
        with _berth(plane, extenders=[{"urlPrefix": url, "bindVerb": "bind"}]):
            await _wait_for(lambda: not pending.pods, _PATIENCE)
    yield "binds at once", most, MAX_WRITES_IN_FLIGHT
    yield f"of {size} pods, not bound", len(pending.pods), 0


async def relist(scaled):
    """A pod waits for a full node. While the pods are listed again, another node arrives that is just as full."""
    first = [m.node("n1", cpu=4), m.pod("first", cpu=3, node="n1"), m.pod("warm-up")]
    async with _cluster(first) as (plane, admin), Proxy(plane) as proxy:
        with _berth(plane, kubeconfig=proxy.kubeconfig):
            await bound(admin, first[-1])
            await admin.create(m.pod("waiting", cpu=3))

            def of_unfinished(request):
                return "phase!=" in request.query.get("fieldSelector", "")

            await eventually(lambda: proxy.seen("PATCH", "/waiting/status$"))
            proxy.on("WATCH", "/pods$", times=1, where=of_unfinished).answer(410)
            listing = proxy.on("GET", "/pods$", where=of_unfinished).hold()
            proxy.cut_watches("/pods$")
            await eventually(lambda: listing.hits)
            await admin.create(m.pod("second", cpu=3, node="n2"))
            await admin.create(m.node("n2", cpu=4))
            await asyncio.sleep(3)
            listing.release()
            await bound(admin, await admin.create(m.pod("afterwards")))
    yield "Bindings decided on half a list", len(proxy.seen("POST", "/waiting/binding$")), 0
