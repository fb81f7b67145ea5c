"""Among 150,000 running pods: preemption across nodes, and the slowest answer to a probe during a relist."""

import asyncio
import time

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from scheduler.model.resource import PODS
from scheduler.sandbox import manifests as m
from scheduler.sandbox.process import free_port
from tests.bench import workloads
from tests.bench.clusters import fresh_plane, snapshot, until_quiet
from tests.bench.contenders import contender
from tests.bench.workloads import NODES, ZONES, pod
from tests.support.daemon import bound, metric, pending, required, spread
from tests.support.waiting import eventually, running

HEADING = ("Among 150,000 pods", "Berth", "Berth's attempt, ms", "kube-scheduler's failing attempt, ms")
_ATTEMPTS = "scheduler_scheduling_attempt_duration_seconds"
_PORT = 9000


def _obstacles():
    """Two pods of each app in each zone, on different nodes. For spread, the last zone has none and no free port."""
    for i in range(2 * ZONES):
        where = {"node": f"node-{i}", "terminationGracePeriodSeconds": 0}
        yield pod(f"repelled-{i}", labels={"app": "repelled"}, **where)
        yield pod(f"stubborn-{i}", labels={"app": "stubborn"}, priority_class="high" if i < ZONES else None, **where)
        if i % ZONES != ZONES - 1:
            yield pod(f"crowding-{i}", labels={"app": "crowding"}, **where)
    for i in range(ZONES - 1, NODES, ZONES):
        yield pod(f"filler-{i}", node=f"node-{i}", host_ports=[_PORT], priority_class="high")


def _preemptor(**rules):
    return pod("preemptor", priority_class="high", **rules)


_CROWDING = {"app": "crowding"}
_SCENES = {
    "zone anti-affinity": (_preemptor(affinity=required("podAntiAffinity", {"app": "repelled"}, m.ZONE)), True),
    "zone spread": (
        _preemptor(labels=_CROWDING, host_ports=[_PORT], topologySpreadConstraints=spread(_CROWDING)),
        True,
    ),
    "blocked by an equal priority": (
        _preemptor(affinity=required("podAntiAffinity", {"app": "stubborn"}, m.ZONE)),
        False,
    ),
}


async def _failed_attempts(url):
    """Their total seconds and their number."""
    connector = aiohttp.TCPConnector(ssl=False)
    async with aiohttp.ClientSession(connector=connector) as session, session.get(url) as response:
        families = text_string_to_metric_families(await response.text())
    samples = [s for family in families for s in family.samples if s.labels.get("result") == "unschedulable"]
    return [sum(s.value for s in samples if s.name == f"{_ATTEMPTS}_{part}") for part in ("sum", "count")]


async def _warm_up(admin, process):
    trivial = await admin.create(pod("warm-up"))
    await bound(admin, trivial, timeout=600, interval=0.5)
    await admin.delete(trivial)
    await until_quiet(process)


async def _kube_scheduler_times(plane, admin):
    port, times = free_port(), {}
    args = [f"--secure-port={port}", "--bind-address=127.0.0.1", "--authorization-always-allow-paths=/metrics"]
    url = f"https://127.0.0.1:{port}/metrics"
    with contender("kube-scheduler", plane, args=args) as process:
        await _warm_up(admin, process)
        for name, (preemptor, _) in _SCENES.items():
            seconds, count = await _failed_attempts(url)
            await pending(admin, await admin.create(preemptor), timeout=120, interval=0.2)
            await admin.delete(preemptor)
            await until_quiet(process)
            total, number = await _failed_attempts(url)
            times[name] = (total - seconds) / (number - count)
    return times


async def _berth_row(admin, process, preemptor, solvable):
    """The time is that of all its failed attempts at the pod together."""
    url = f"{process.url}/metrics"
    (before, _), evicted = await _failed_attempts(url), await metric(process, "berth_evictions_total", result="evicted")
    await (bound if solvable else pending)(admin, await admin.create(preemptor), timeout=120, interval=0.2)
    await admin.delete(preemptor)
    await until_quiet(process)
    victims = await metric(process, "berth_evictions_total", result="evicted") - evicted
    outcome = f"bound, {victims:.0f} victims" if solvable else f"refused, {victims:.0f} victims"
    if await metric(process, "berth_preemption_budget_exhausted_total"):
        outcome += ", budget reached"
    return outcome, (await _failed_attempts(url))[0] - before


async def _slowest_probe(plane, process):
    """The slowest answer to a probe that is sent every 10 ms, while a restarted API server makes Berth list again."""
    delays = []

    async def probe():
        while True:
            began = time.monotonic()
            await process.get("/livez", timeout=60)
            delays.append(time.monotonic() - began)
            await asyncio.sleep(0.01)

    async def lists():
        return await metric(process, "berth_informer_list_duration_seconds_count", resource=PODS.plural)

    async def listed_again():
        return await lists() > before

    async def trying_to_list():
        return f"cannot list {PODS}:" in (await process.get("/readyz"))[1]

    before = await lists()
    async with running(probe()):
        plane.kill_apiserver()
        # If Berth's first retry reached the new server, its watch could resume without a list.
        await eventually(trying_to_list, interval=0.2)
        await plane.restart_apiserver()
        await eventually(listed_again, timeout=600, interval=1)
    return max(delays)


async def rows(_runs):
    """One run, since it uses its victims up and its control plane is slow to start."""
    async with fresh_plane(await snapshot((workloads.nodes, workloads.running))) as plane, plane.admin() as admin:
        await admin.load(_obstacles())
        theirs = await _kube_scheduler_times(plane, admin)
        plugins = {"postFilter": {"enabled": [{"name": "CrossNodePreemption"}]}}
        with contender("Berth", plane, plugins=plugins) as process:
            await _warm_up(admin, process)
            for name, scene in _SCENES.items():
                outcome, seconds = await _berth_row(admin, process, *scene)
                yield name, outcome, f"{1000 * seconds:.0f}", f"{1000 * theirs[name]:.0f}"
            yield "a relist", f"slowest probe {1000 * await _slowest_probe(plane, process):.0f} ms", "", ""
