"""From a pod's creation to its binding, at a steady 20 pods a second."""

import asyncio
import time
from functools import partial
from statistics import median, quantiles

from tests.bench import workloads
from tests.bench.clusters import fresh_plane, snapshot, until_quiet
from tests.bench.contenders import contender, watch_pending
from tests.bench.figures import take_turns, with_range

HEADING = ("Contender", "Median, ms", "p99, ms")
_PODS, _PER_SECOND = 500, 20


async def _measure(saved, name):
    async with fresh_plane(saved) as plane, plane.admin() as admin, watch_pending(admin) as pending:
        with contender(name, plane) as process:
            await admin.create(workloads.pod("warm-up"))
            await pending.until_bound(1, process)
            await until_quiet(process)
            sent, began = {}, time.monotonic()
            for i in range(_PODS):
                await asyncio.sleep(began + i / _PER_SECOND - time.monotonic())
                sent[f"pod-{i}"] = time.monotonic()
                await admin.create(workloads.pod(f"pod-{i}"))
            await pending.until_bound(_PODS + 1, process)
    delays = [1000 * (pending.bound_at[pod] - at) for pod, at in sent.items()]
    return median(delays), quantiles(delays, n=100)[-1]


async def rows(runs):
    saved = await snapshot((workloads.nodes,))
    results = await take_turns(("Berth", "kube-scheduler"), partial(_measure, saved), runs)
    for name, found in results.items():
        yield name, *(with_range(column, ".1f") for column in zip(*found, strict=True))
