"""Drains each workload with each contender, from process start to the last binding and to the last Event."""

import asyncio
import json
import time
from statistics import median
from typing import NamedTuple

from scheduler.kube.listing import list_all
from scheduler.model.resource import EVENTS
from tests.bench.clusters import cpu_seconds, fresh_plane, snapshot, until_quiet
from tests.bench.contenders import contender, peak_mebibytes, watch_pending
from tests.bench.figures import take_turns, with_range
from tests.bench.workloads import WORKLOADS
from tests.support.waiting import running

_SILENT_SECONDS = 2.0


class Run(NamedTuple):
    rate: float
    """Pods a second, until the last Event is stored."""
    cpu_ms: float
    """A pod, with start-up and every Event."""
    mebibytes: float
    binding_rate: float
    """Pods a second, until the last binding."""
    events: float
    """The share of the pods that have their Scheduled Event in the end."""


async def _until_events_end(admin):
    """When etcd reached each revision. Polling costs the control plane far less than a watch on Events would."""
    first_seen, most, grew_at = {}, 0, time.monotonic()
    while time.monotonic() - grew_at < _SILENT_SECONDS:
        listed = json.loads(await admin.client.request("GET", EVENTS, params={"limit": "1"}, timeout=60))["metadata"]
        first_seen.setdefault(int(listed["resourceVersion"]), time.monotonic())
        if listed.get("remainingItemCount", 0) > most:
            most, grew_at = listed["remainingItemCount"], time.monotonic()
        await asyncio.sleep(0.1)
    return first_seen


async def drain(saved, name, workload):
    async with fresh_plane(saved) as plane, plane.admin() as admin, watch_pending(admin) as pending:
        count, began = len(pending.pods), time.monotonic()
        with contender(name, plane, plugins=workload.plugins) as process:
            async with running(workload.meanwhile(admin)):
                bound = await pending.until_bound(count, process)
                first_seen = await _until_events_end(admin)
            await until_quiet(process)
            cpu, memory = cpu_seconds(process), peak_mebibytes(process)
        stopped = time.monotonic()
        events = [json.loads(bytes(raw)) async for raw in list_all(admin.client, EVENTS)]
    scheduled = [int(each["metadata"]["resourceVersion"]) for each in events if each["reason"] == "Scheduled"]
    last = max(scheduled)
    ended = min((at for revision, at in first_seen.items() if revision >= last), default=stopped)
    return Run(count / (ended - began), 1000 * cpu / count, memory, count / (bound - began), len(scheduled) / count)


async def measure(name, *, runs, only):
    workload = WORKLOADS[name]
    saved = await snapshot(workload.layers)
    contenders = [each for each in workload.contenders if not only or each in only]
    return await take_turns(contenders, lambda each: drain(saved, each, workload), runs)


def typical(runs):
    return Run(*map(median, zip(*runs, strict=True)))


HEADING = (
    "Workload",
    "Contender",
    "Pods/s to the last Event",
    "CPU a pod, ms",
    "Peak MiB",
    "Pods/s to the last binding",
    "Events",
    "Against kube-scheduler",
)


def rows(name, results):
    for each, runs in results.items():
        middle, against = typical(runs), ""
        if each == "Berth" and "kube-scheduler" in results:
            rate, cpu, memory = (a / b for a, b in zip(middle[:3], typical(results["kube-scheduler"])[:3], strict=True))
            against = f"{rate:.2f}x rate, {cpu:.2f}x CPU, {memory:.2f}x memory"
        figures = map(with_range, zip(*runs, strict=True), (".0f", ".2f", ".0f", ".0f"))
        yield name, each, *figures, f"{min(run.events for run in runs):.0%}", against
