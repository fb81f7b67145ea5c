"""Drains each workload with each contender, from process start to the last binding."""

import time
from statistics import median
from typing import NamedTuple

from scheduler.kube.listing import list_all
from scheduler.model.resource import EVENTS
from tests.bench.clusters import cpu_seconds, fresh_plane, snapshot, until_quiet
from tests.bench.contenders import contender, peak_mebibytes, watch_pending
from tests.bench.figures import take_turns, with_range
from tests.bench.workloads import WORKLOADS


class Run(NamedTuple):
    rate: float
    cpu_ms: float
    """A pod. It includes the Events written after the last binding."""
    mebibytes: float
    timely_events: float
    """The share of the pods that had their Scheduled Event at the last binding."""
    events: float
    """The share that had it in the end."""


async def _scheduled_events(admin):
    return sum([1 async for _ in list_all(admin.client, EVENTS, field_selector="reason=Scheduled")])


async def drain(saved, name, plugins):
    async with fresh_plane(saved) as plane, plane.admin() as admin, watch_pending(admin) as pending:
        count, began = len(pending.pods), time.monotonic()
        with contender(name, plane, plugins=plugins) as process:
            ended = await pending.until_bound(count, process)
            timely = await _scheduled_events(admin)
            await until_quiet(process, plane.apiserver, limit=60)
            cpu, memory = cpu_seconds(process), peak_mebibytes(process)
        events = await _scheduled_events(admin)
    return Run(count / (ended - began), 1000 * cpu / count, memory, timely / count, events / count)


async def measure(name, *, runs, only):
    workload = WORKLOADS[name]
    saved = await snapshot(workload.layers)
    contenders = [each for each in workload.contenders if not only or each in only]
    return await take_turns(contenders, lambda each: drain(saved, each, workload.plugins), runs)


def typical(runs):
    return Run(*map(median, zip(*runs, strict=True)))


HEADING = ("Workload", "Contender", "Pods/s", "CPU a pod, ms", "Peak MiB", "Events", "Against kube-scheduler")


def rows(name, results):
    for each, runs in results.items():
        middle, against = typical(runs), ""
        if each == "Berth" and "kube-scheduler" in results:
            rate, cpu, memory = (a / b for a, b in zip(middle[:3], typical(results["kube-scheduler"])[:3], strict=True))
            against = f"{rate:.2f}x rate, {cpu:.2f}x CPU, {memory:.2f}x memory"
        figures = map(with_range, zip(*runs, strict=True), (".0f", ".2f", ".0f"))
        yield name, each, *figures, f"{middle.timely_events:.0%}, {min(run.events for run in runs):.0%}", against
