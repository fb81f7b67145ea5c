"""Starts each contender, and watches pods get bound."""

import asyncio
import sys
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import psutil

from scheduler.kube.informer import Informer
from scheduler.kube.wire import identify
from scheduler.model.resource import PODS
from scheduler.sandbox.berth import Berth
from scheduler.sandbox.process import Process
from tests.bench.workloads import NODES, SCHEDULER
from tests.support.waiting import eventually, running


@contextmanager
def contender(name, plane, *, plugins=None, leader_election=False, args=()):
    """`plugins` and `leader_election` are for Berth, and `args` for kube-scheduler."""
    profile = {"schedulerName": SCHEDULER}
    if name == "Berth":
        config = {
            "profiles": [profile | {"plugins": plugins or {}}],
            "leaderElection": {"leaderElect": leader_election},
        }
        process = Berth(plane.kubeconfig, plane.directory, config=config)
    elif name == "kube-scheduler":
        config = {"profiles": [profile], "clientConnection": {"qps": 5000, "burst": 5000}}
        process = plane.start_kube_scheduler(config, args=args)
    else:
        command = [sys.executable, "-m", "tests.bench.blind_binder", plane.kubeconfig, str(NODES)]
        process = Process(command, log_file=plane.directory / "blind-binder.log")
    try:
        yield process
    finally:
        process.stop()


async def until_ready(berth):
    """Like `Berth.ready`, with the patience for a list of 150,000 pods."""

    async def is_ready():
        return (await berth.get("/readyz"))[0] == 200

    await berth.wait_until(is_ready, timeout=900)


def peak_mebibytes(process):
    """Linux keeps the peak. Elsewhere this is the present size."""
    status = Path(f"/proc/{process.pid}/status")
    if status.exists():
        return next(int(line.split()[1]) for line in status.read_text().splitlines() if "VmHWM" in line) / 1024
    return psutil.Process(process.pid).memory_info().rss / 2**20


class Pending:
    """The pods without a node, and when each of the others got one."""

    def __init__(self):
        self.pods = {}
        self.bound_at = {}

    def add(self, pod):
        self.pods[pod.name] = pod

    def bind(self, pod):
        self.pods.pop(pod.name, None)
        self.bound_at[pod.name] = time.monotonic()

    async def until_bound(self, count, process):
        def done():
            if not process.running:
                raise RuntimeError(f"{process.name} exited:\n{process.output()[-2000:]}")
            return len(self.bound_at) >= count

        await eventually(done, timeout=1800, interval=0.1)
        return max(self.bound_at.values())


@asynccontextmanager
async def watch_pending(admin):
    pending = Pending()
    informer = Informer(
        admin.client,
        PODS,
        decode=identify,
        on_update=pending.add,
        on_delete=pending.bind,
        known=pending.pods.values,
        field_selector="spec.nodeName=",
        watch_seconds=3600,
    )
    async with running(informer.run()):
        await asyncio.wait_for(informer.synced.wait(), 300)
        yield pending
