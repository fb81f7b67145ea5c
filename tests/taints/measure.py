"""Measures the controller's CPU time and memory on a large cluster: `python -m tests.taints.measure`.

The controller runs alone in a child process, so the figures hold nothing of the scheduler or of the load.
"""

import argparse
import asyncio
import json
import resource
import sys
import time
from pathlib import Path

import psutil
import uvloop

from scheduler.kube.client import Client, load_credentials
from scheduler.model.resource import NODES
from scheduler.sandbox import manifests
from scheduler.sandbox.admin import concurrently
from scheduler.sandbox.control_plane import ControlPlane
from tests.support.waiting import eventually, running
from tests.taints.harness import Harness, configuration, rule

PROBLEMS = ("KernelDeadlock", "ReadonlyFilesystem", "FrequentKubeletRestart", "ContainerRuntimeUnhealthy")
CONDITIONS = (*PROBLEMS, "MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable")
MIB = 2**20


def status(*, sick=False, beat="2030-01-01T00:00:00Z"):
    times = {"lastHeartbeatTime": beat, "lastTransitionTime": "2030-01-01T00:00:00Z"}
    return {
        "conditions": [
            {"type": name, "status": str(sick and name == PROBLEMS[0]), "reason": f"No{name}", "message": name, **times}
            for name in CONDITIONS
        ]
    }


def node(name, *, sick=False):
    images = [{"names": [f"example.com/app-{i}@sha256:{i:064}", f"example.com/app-{i}:v1"]} for i in range(25)]
    labels = {f"example.com/label-{index}": "value" for index in range(15)}
    return manifests.node(name, labels=labels, status=status(sick=sick) | {"images": images})


async def serve(kubeconfig):
    """The child: prints its usage each time that the number of tainted nodes reaches one of the parent's marks."""
    stalls, last = [0.0], [time.process_time()]

    async def time_turns():
        while True:
            await asyncio.sleep(0.01)
            stalls[0] = max(stalls[0], time.process_time() - last[0])
            last[0] = time.process_time()

    def report():
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        usage = {"cpu": time.process_time(), "rss": psutil.Process().memory_info().rss, "peak": peak}
        print(json.dumps(usage | {"stall": stalls[0]}), flush=True)
        stalls[0] = 0.0

    async with Client(await load_credentials(kubeconfig)) as client, running(time_turns()):
        harness = Harness(configuration(*map(rule, PROBLEMS)), client)
        report()
        async with harness.term():
            for mark in 1, 2:
                await eventually(lambda mark=mark: harness.metric("tainted_nodes") == mark, timeout=900, interval=0.5)
                report()


async def measure(count):
    names = [f"node-{index}" for index in range(count)]
    async with ControlPlane() as plane, plane.admin() as admin:
        await admin.load(node(name, sick=name == names[0]) for name in names)
        size = len(await admin.client.request("GET", NODES, name=names[1]))
        command = sys.executable, "-m", __spec__.name, f"--child={plane.kubeconfig}"
        child = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)

        async def usage():
            while not (line := await child.stdout.readline()).startswith(b"{"):
                assert line, "the controller's process ended"
            return json.loads(line)

        async def beat(name, *, sick=False):
            await admin.patch_status(manifests.reference(NODES, name), status(sick=sick, beat="2030-01-01T00:05:00Z"))

        try:
            idle, listed = await usage(), await usage()
            started = time.monotonic()
            await concurrently(beat, names[1:])
            await beat(names[1], sick=True)  # The watch is in order, so its taint marks the end.
            beaten = await usage()
            rate = count / (time.monotonic() - started)
        finally:
            child.kill()
            await child.wait()
    print(f"{count} nodes of {size / 1024:.1f} KiB; heartbeats at {rate:.0f} a second")
    print(f"start and first list: {listed['cpu'] - idle['cpu']:.2f} s of CPU")
    print(f"one heartbeat: {(beaten['cpu'] - listed['cpu']) / count * 1000:.2f} ms of CPU")
    print(f"most CPU between two turns of a timer: {listed['stall']:.3f} s listing, {beaten['stall']:.3f} s after")
    print(
        f"memory added: {(beaten['rss'] - idle['rss']) / MIB:.0f} MiB, peak {(beaten['peak'] - idle['rss']) / MIB:.0f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--child", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    uvloop.run(serve(arguments.child) if arguments.child else measure(arguments.nodes))
