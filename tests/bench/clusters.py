"""Fresh control planes with given objects. Each set is created once, and later planes start from a copy of its etcd."""

import asyncio
import hashlib
import json
import shutil
import sys
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import psutil

from scheduler.sandbox import binaries
from scheduler.sandbox.control_plane import ControlPlane

_QUIET_CPU_SECONDS = 0.1


def progress(text):
    print(text, file=sys.stderr, flush=True)


def cpu_seconds(process):
    times = psutil.Process(process.pid).cpu_times()
    return times.user + times.system


async def until_quiet(*processes, limit=120):
    """Waits until the processes together use under a tenth of a core."""
    for _ in range(limit * 2):
        before = sum(map(cpu_seconds, processes))
        await asyncio.sleep(0.5)
        if sum(map(cpu_seconds, processes)) - before < _QUIET_CPU_SECONDS / 2:
            return


async def snapshot(layers):
    digest = hashlib.sha256(binaries.DEFAULT_VERSION.encode())
    for layer in layers:
        for manifest in layer():
            digest.update(json.dumps(manifest).encode())
    path = binaries.cache_directory() / "bench" / f"{layers[-1].__name__}-{digest.hexdigest()[:12]}"
    if not path.exists():
        unfinished = path.with_suffix(".unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        if len(layers) > 1:
            shutil.copytree(await snapshot(layers[:-1]), unfinished)
        progress(f"creating the objects of {layers[-1].__name__}, once, in {path}")
        async with ControlPlane(data_dir=unfinished) as plane, plane.admin() as admin:
            await admin.load(layers[-1]())
        unfinished.rename(path)
    return path


@asynccontextmanager
async def fresh_plane(saved):
    with tempfile.TemporaryDirectory(prefix="berth-bench-") as scratch:
        data_dir = shutil.copytree(saved, Path(scratch) / "etcd")
        async with ControlPlane(data_dir=data_dir) as plane:
            await until_quiet(plane.apiserver, plane.etcd)
            yield plane
            plane.kill_apiserver()
            plane.etcd.stop()
