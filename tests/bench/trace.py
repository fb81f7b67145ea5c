"""`python -m tests.bench.trace FOLDER`: replays a GPU trace on the engine, in memory and on a simulated clock.

The folder holds a node list and a pod list in the format of Alibaba's cluster-trace-gpu-v2023. See
docs/gpu-clusters.md for the method.
"""

import argparse
import csv
import heapq
from itertools import cycle
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

import yaml

from scheduler.testing import Harness, make_node, make_pod
from tests.support.commands import CONFIG
from tests.support.sharing import GPU, example_profile

HOUR = 3600
TICK_SECONDS = 60
QUEUE_SHARE = 0.02
"""How many more 1-GPU pods wait than there are free GPUs, as a share of all GPUs."""


class Machine(NamedTuple):
    name: str
    cpu: int
    memory: int
    gpus: int


class Task(NamedTuple):
    cpu: int
    memory: int
    gpus: int
    """A fraction of a GPU counts as one."""
    seconds: int

    def pod(self, name, **options):
        requests = {GPU: self.gpus} if self.gpus else {}
        return make_pod(name, cpu=f"{self.cpu}m", memory=f"{self.memory}Mi", requests=requests, **options)


class Wait(NamedTuple):
    seconds: int
    started: bool


def read_rows(folder, pattern, convert):
    paths = sorted(folder.glob(pattern))
    if len(paths) != 1:
        raise SystemExit(f"{folder}: needs exactly one file named {pattern}, and has {len(paths)}")
    with paths[0].open(newline="", encoding="utf-8-sig") as file:
        rows = csv.DictReader(file, restval="")
        try:
            found = [convert(row) for row in rows]
        except KeyError as error:
            raise SystemExit(f"{paths[0]}: has no column {error}") from None
        except (ValueError, csv.Error) as error:
            raise SystemExit(f"{paths[0]}:{rows.line_num}: {error}") from None
    if not any(each.gpus for each in found):
        raise SystemExit(f"{paths[0]}: has no row with a GPU")
    return found


def read_trace(folder):
    def machine(row):
        return Machine(row["sn"], int(row["cpu_milli"]), int(row["memory_mib"]), int(row["gpu"]))

    def task(row):
        seconds = int(row["deletion_time"]) - int(row["scheduled_time"] or row["creation_time"])
        return Task(int(row["cpu_milli"]), int(row["memory_mib"]), int(row["num_gpu"]), max(seconds, 1))

    return read_rows(folder, "*node_list*.csv", machine), read_rows(folder, "*pod_list*.csv", task)


def cluster_of(machines, profile, seed):
    harness = Harness(config=yaml.safe_dump(CONFIG | {"profiles": [profile]}), seed=seed)
    for name, cpu, memory, gpus in machines:
        harness.add(make_node(name, cpu=f"{cpu}m", memory=f"{memory}Mi", resources={GPU: gpus}))
    return harness


def pack(machines, tasks, profile, seed):
    """Pods arrive in order until they have asked for every GPU. Nothing ends, and a refused pod is not tried again.

    Returns the share of GPUs allocated, and how many pods with several GPUs were refused, out of how many.
    """
    harness, capacity = cluster_of(machines, profile, seed), sum(each.gpus for each in machines)
    asked = allocated = refused = several = 0
    for number, task in enumerate(tasks):
        if asked >= capacity:
            break
        asked, several = asked + task.gpus, several + (task.gpus > 1)
        harness.add(pod := task.pod(f"pod-{number}"))
        if harness.run():
            allocated += task.gpus
        else:
            refused += task.gpus > 1
            harness.remove(pod)
    return allocated / capacity, refused, several


def churn(machines, tasks, profile, seed, *, hours, longest):
    """Pods end after their run time, and new ones arrive, in the trace's order and over again, to keep a queue.

    Only 1-GPU pods count towards the queue's length, or large pods that starve would end the load that starves them.
    Nothing is measured for the first `longest` seconds. Returns the mean share of GPUs in use, and the waits by a
    pod's GPUs. A pod that is still pending at the end counts with its wait so far.
    """
    harness, capacity = cluster_of(machines, profile, seed), sum(each.gpus for each in machines)
    clock, arrivals = harness.cluster.now, enumerate(cycle(tasks))
    origin, pending, running, waits, use, in_use = clock(), {}, [], {}, [], 0

    def record_wait(task, arrived, now):
        if arrived >= longest:
            waits.setdefault(task.gpus, []).append(Wait(now - arrived, started=now < end))

    end = longest + int(hours * HOUR)
    for now in range(0, end, TICK_SECONDS):
        harness.advance(max(origin + now - clock(), 0))
        while running and running[0][0] <= now:
            *_, pod, task = heapq.heappop(running)
            harness.remove(pod)
            in_use -= task.gpus
        wanted = capacity * (1 + QUEUE_SHARE) - in_use - sum(task.gpus == 1 for _, task, _ in pending.values())
        while wanted > 0:
            number, task = next(arrivals)
            harness.add(pod := task.pod(f"pod-{number}"))
            pending[pod.name] = pod, task, now
            wanted -= task.gpus == 1
        for name in harness.run():
            pod, task, arrived = pending.pop(name)
            record_wait(task, arrived, now)
            heapq.heappush(running, (now + min(task.seconds, longest), name, pod, task))
            in_use += task.gpus
        harness.attempts.clear()
        if now >= longest:
            use.append(in_use / capacity)
    for _, task, arrived in pending.values():
        record_wait(task, arrived, end)
    if harness.errors:
        raise harness.errors[0]
    return mean(use), waits


def without_backfill():
    profile = example_profile()
    multi_point = profile["plugins"]["multiPoint"]
    enabled = [each for each in multi_point["enabled"] if each["name"] != "Backfill"]
    return profile | {"plugins": profile["plugins"] | {"multiPoint": multi_point | {"enabled": enabled}}}


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def print_heading(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def report_packing(machines, tasks, options):
    print_heading("Profile", "Seed", "GPUs allocated", "Multi-GPU pods refused")
    for name, profile in {"The default": {}, "The example": example_profile()}.items():
        for seed in options.seeds:
            allocated, refused, several = pack(machines, tasks, profile, seed)
            print_row(name, str(seed), f"{allocated:.2%}", f"{refused} of {several}")


def report_waits(machines, tasks, options):
    def cells(waits):
        minutes = [each.seconds / 60 for each in waits]
        spread = f"{median(minutes):.0f} / {max(minutes):.0f}" if waits else "none"
        return f"{sum(each.started for each in waits):,} of {len(waits):,}", spread

    if not any(task.gpus == 1 for task in tasks):
        raise SystemExit(f"{options.folder}: has no pod with one GPU, so it cannot keep a queue of them")
    wait = "Wait in minutes: median / longest"
    print_heading("Holders", "Seed", "GPU use", "1-GPU pods started", wait, "8-GPU pods started", wait)
    settings = {"hours": options.hours, "longest": options.longest * HOUR}
    for seed in options.seeds:
        for holders in options.holders:
            args = {"maxHolders": holders, "stalledAfterSeconds": options.stalled * HOUR}
            profile = example_profile(Backfill=args) if holders else without_backfill()
            use, waits = churn(machines[:: options.every], tasks, profile, seed, **settings)
            print_row(str(holders), str(seed), f"{use:.1%}", *cells(waits.get(1, ())), *cells(waits.get(8, ())))


def main(arguments=None):
    parts = {"packing": report_packing, "waits": report_waits}
    parser = argparse.ArgumentParser(prog="python -m tests.bench.trace", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds *node_list*.csv and *pod_list*.csv")
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    waits = parser.add_argument_group("waits")
    waits.add_argument("--holders", type=int, nargs="+", default=[0, 1, 4], help="maxHolders, or 0 for no Backfill")
    waits.add_argument("--stalled", type=int, default=4, help="stalledAfterSeconds, in hours")
    waits.add_argument("--every", type=int, default=10, help="use every this many of the nodes")
    waits.add_argument("--hours", type=float, default=24, help="of simulated time to measure")
    waits.add_argument("--longest", type=int, default=4, help="hours to which longer run times are cut")
    options = parser.parse_args(arguments)
    trace = read_trace(options.folder)
    for name, report in parts.items():
        if options.only in (None, name):
            report(*trace, options)


if __name__ == "__main__":
    main()
