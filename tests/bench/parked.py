"""What 5,000 unschedulable pods cost Berth, with and without nodes and pods coming and going."""

import asyncio
import signal
import time
from itertools import count
from statistics import median

from scheduler.model.resource import PODS
from scheduler.sandbox.manifests import reference
from tests.bench import workloads
from tests.bench.clusters import cpu_seconds, fresh_plane, snapshot, until_quiet
from tests.bench.contenders import contender, watch_pending
from tests.bench.figures import take_turns, with_range
from tests.support.daemon import metric
from tests.support.waiting import eventually, running

HEADING = ("Parked pods", "CPU when quiet", "CPU under churn", "New pods/s under churn", "Share of the first row")
_NEW_PODS = 3000


def too_big_alike():
    return (workloads.pod(f"parked-{i}", cpu=5) for i in range(5000))


def too_big_distinct():
    return (workloads.pod(f"parked-{i}", cpu=f"{5000 + i}m") for i in range(5000))


_PARKED = {"none": (), "5,000 alike": (too_big_alike,), "5,000, no two alike": (too_big_distinct,)}


async def churn(admin, first):
    """Each second, ten pods and one node arrive and as many leave."""
    began = time.monotonic()
    for i in count(first):
        await asyncio.sleep(began + (i - first) / 10 - time.monotonic())
        await admin.create(workloads.pod(f"churn-{i}", node=f"node-{i % workloads.NODES}"))
        await admin.delete(reference(PODS, f"churn-{i - 5}"))
        if i % 10 == 0:
            await admin.create(workloads.node(workloads.NODES + i // 10))
            await admin.delete(workloads.node(workloads.NODES - 1 + i // 10))


async def _core_share(process, seconds):
    before = cpu_seconds(process)
    await asyncio.sleep(seconds)
    return (cpu_seconds(process) - before) / seconds


async def _measure(name):
    saved = await snapshot((workloads.nodes, *_PARKED[name]))
    async with fresh_plane(saved) as plane, plane.admin() as admin, watch_pending(admin) as pending:
        with contender("Berth", plane) as process:
            await process.ready()

            async def all_parked():
                return await metric(process, "scheduler_pending_pods", queue="unschedulable") == len(pending.pods)

            await eventually(all_parked, timeout=300, interval=0.5)
            await until_quiet(process, plane.apiserver)
            quiet = await _core_share(process, 3)
            async with running(churn(admin, 0)):
                busy = await _core_share(process, 20)
            # Frozen while the new pods are created, or their creation would set the pace.
            process.send_signal(signal.SIGSTOP)
            await admin.load(workloads.pod(f"pod-{i}") for i in range(_NEW_PODS))
            async with running(churn(admin, 10_000)):
                began = time.monotonic()
                process.send_signal(signal.SIGCONT)
                ended = await pending.until_bound(_NEW_PODS, process)
    return quiet, busy, _NEW_PODS / (ended - began)


async def rows(runs):
    results = await take_turns(_PARKED, _measure, runs)
    baseline = median(rate for _, _, rate in results["none"])
    for name, found in results.items():
        quiet, busy, rates = zip(*found, strict=True)
        shares = with_range(quiet, ".1%"), with_range(busy, ".1%")
        yield name, *shares, with_range(rates, ".0f"), f"{median(rates) / baseline:.0%}"
