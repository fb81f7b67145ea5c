import asyncio
import json
import os
import signal
import socket
import sys

import psutil
import pytest

from scheduler.kube.client import TransportError
from scheduler.model.resource import PODS, REPLICA_SETS
from scheduler.sandbox import binaries, control_plane
from scheduler.sandbox import manifests as m
from scheduler.sandbox.control_plane import ControlPlane
from scheduler.sandbox.errors import SandboxError
from scheduler.sandbox.process import free_port
from tests.support.waiting import eventually


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def test_it_gets_past_taken_ports_restarts_and_cleans_up(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        taken = squatter.getsockname()[1]
        ports = iter([taken, None, None, None, taken])  # etcd's first client port, then the API server's first
        monkeypatch.setattr(control_plane, "free_port", lambda: next(ports, None) or free_port())

        async with ControlPlane() as plane, plane.admin() as admin:
            pod = await admin.create(m.pod("p"))
            plane.kill_apiserver()
            with pytest.raises(TransportError):
                await admin.get(pod)
            await plane.restart_apiserver()
            assert await admin.get(pod) == pod

    assert not any(alive(process.pid) for process in (plane.etcd, plane.apiserver))
    assert not plane.directory.exists()


async def test_controllers_and_kube_scheduler_run_on_request(plane, admin):
    template = {"metadata": {"labels": {"app": "a"}}, "spec": m.pod("", scheduler="reference")["spec"]}
    spec = {"replicas": 1, "selector": {"matchLabels": {"app": "a"}}, "template": template}
    await admin.create_all([m.node("n"), m.reference(REPLICA_SETS, "a") | {"spec": spec}])

    controllers = plane.start_controller_manager(["replicaset-controller"])
    scheduler = plane.start_kube_scheduler({"profiles": [{"schedulerName": "reference"}]})
    try:
        await eventually(lambda: admin.list(PODS, field_selector="spec.nodeName=n"), timeout=90)
    finally:
        controllers.stop()
        scheduler.stop()


async def test_a_failed_start_shows_the_log_and_leaves_nothing():
    plane = ControlPlane(apiserver_args=["--no-such-flag"])

    with pytest.raises(SandboxError, match=r"(?s)kube-apiserver exited.*no-such-flag"):
        await plane.__aenter__()

    assert not alive(plane.etcd.pid)
    assert not plane.directory.exists()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
async def test_no_process_outlives_its_owner(ending, tmp_path):
    program = """
import asyncio, signal
from scheduler.sandbox.control_plane import ControlPlane

async def main():
    plane = ControlPlane()
    starting = asyncio.create_task(plane.__aenter__())
    while not hasattr(plane, "apiserver"):
        await asyncio.sleep(0.01)
    print([plane.etcd.pid, plane.apiserver.pid], flush=True)
    await starting

signal.signal(signal.SIGINT, signal.default_int_handler)
asyncio.run(main())
"""
    owner = await asyncio.create_subprocess_exec(
        sys.executable, "-c", program, stdout=asyncio.subprocess.PIPE, env=os.environ | {"TMPDIR": str(tmp_path)}
    )
    pids = json.loads(await owner.stdout.readline())

    owner.send_signal(ending)
    await owner.wait()

    await eventually(lambda: not any(map(alive, pids)))
    assert ending == signal.SIGKILL or not list(tmp_path.iterdir())


async def test_concurrent_callers_share_one_installation_and_a_broken_one_is_redone(monkeypatch, tmp_path):
    downloads = []

    async def download_failing_once(spec, prefix):
        downloads.append(spec)
        (prefix / "bin").mkdir(parents=True)
        await asyncio.sleep(0)
        if len(downloads) == 1:
            raise SandboxError("cut off")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(binaries, "_download", download_failing_once)
    with pytest.raises(SandboxError):
        await binaries.install("etcd")

    [directory] = set(await asyncio.gather(*(binaries.install("etcd") for _ in range(3))))

    assert directory.is_relative_to(tmp_path)
    assert downloads == ["etcd", "etcd"]


async def test_an_unavailable_version_is_named():
    with pytest.raises(SandboxError, match=r"cannot install kubernetes-server==0\.0\.1 for \w+"):
        await binaries.kubernetes_server("0.0.1")
