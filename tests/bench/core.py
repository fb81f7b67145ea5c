"""The engine alone, without HTTP: time a decision and memory, as each dimension of the input grows tenfold."""

import asyncio
import gc
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from random import Random
from statistics import median

import psutil

from scheduler.assembly import build_profiles
from scheduler.cli import GC_THRESHOLD
from scheduler.config import load_config
from scheduler.engine.engine import Engine
from scheduler.testing.objects import decode
from tests.bench import workloads
from tests.bench.figures import take_turns

HEADING = ("Nodes", "Running pods", "Label values", "Selectors", "Plain pod, µs", "Mixed pod, µs", "Memory, MiB")
_SIZES = (
    (500, 1_500, 150, 200),
    (5_000, 15_000, 1_500, 200),
    (50_000, 150_000, 15_000, 200),
    (5_000, 150_000, 1_500, 200),
    (5_000, 15_000, 15_000, 200),
    (5_000, 15_000, 1_500, 2_000),
)
_DECISIONS = 2000


def _decoded(manifest):
    manifest["metadata"]["uid"] = manifest["metadata"]["name"]
    if manifest["kind"] == "Pod":
        manifest["spec"]["schedulerName"] = "berth"
    return decode(manifest)


def _microseconds_each(engine, pods):
    began = time.process_time()
    for pod in pods:
        engine.put(pod)
        unit = engine.next_unit()
        results = engine.schedule(unit)
        engine.commit(unit, results)
        engine.put(pod.on(results[0].node_name))
    return 1e6 * (time.process_time() - began) / len(pods)


def measure(node_count, pod_count, label_values, selectors):
    gc.set_threshold(GC_THRESHOLD)
    engine = Engine(build_profiles(load_config(None)), clock=time.time, random=Random(0))
    plain = [_decoded(workloads.pod(f"plain-{i}")) for i in range(_DECISIONS)]
    mixed = [_decoded(workloads.mixed_pod(i, group_size=_DECISIONS // selectors)) for i in range(_DECISIONS)]
    before = psutil.Process().memory_info().rss
    for i in range(node_count):
        engine.put(_decoded(workloads.node(i)))
    for i in range(pod_count):
        engine.put(_decoded(workloads.running_pod(i, node_count=node_count, apps=label_values)))
    times = _microseconds_each(engine, plain), _microseconds_each(engine, mixed)
    return *times, (psutil.Process().memory_info().rss - before) / 2**20


async def _in_own_process(size):
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as own_process:
        return await asyncio.wrap_future(own_process.submit(measure, *size))


async def rows(runs):
    for size, found in (await take_turns(_SIZES, _in_own_process, runs)).items():
        yield *(f"{each:,}" for each in size), *(f"{median(column):.0f}" for column in zip(*found, strict=True))
