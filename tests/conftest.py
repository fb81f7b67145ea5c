"""Fixtures for every test: control planes, and an environment that cannot reach any other cluster."""

import asyncio
import gc
import os
from contextlib import AsyncExitStack

import pytest
from hypothesis import HealthCheck, settings

from scheduler.cli import GC_THRESHOLD
from scheduler.kube.client import Client, load_credentials
from scheduler.sandbox.control_plane import ControlPlane
from scheduler.sandbox.kubelet import Kubelet
from tests.support.daemon import Daemons
from tests.support.proxy import Proxy
from tests.support.waiting import running
from tests.support.wiping import WipingAdmin

gc.set_threshold(GC_THRESHOLD)
settings.register_profile(
    "berth", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("berth")


@pytest.fixture(scope="session", autouse=True)
def no_ambient_cluster(tmp_path_factory):
    """Neither this process nor its children see the developer's cluster or Berth settings."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("KUBERNETES_", "BERTH_")):
                patch.delenv(name)
        patch.setenv("KUBECONFIG", str(tmp_path_factory.mktemp("ambient") / "no-kubeconfig"))
        yield


@pytest.fixture(scope="session")
def plane():
    """The control plane that this process's tests share. Use it with `admin`, and stop what you start on it."""
    control_plane = ControlPlane()
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(control_plane.__aenter__())
        yield control_plane
        runner.run(control_plane.__aexit__())


@pytest.fixture
async def admin(plane):
    """An `Admin` of the shared control plane. What the test made is wiped afterwards."""
    async with Client(await load_credentials(plane.kubeconfig)) as client:
        wiping = WipingAdmin(client)
        yield wiping
        await wiping.wipe()


@pytest.fixture
async def client(plane, admin):
    """A second client of the shared control plane, free to be fenced."""
    async with Client(await load_credentials(plane.kubeconfig)) as client:
        yield client


@pytest.fixture
async def connect(admin):
    """`await connect(kubeconfig, **options)` opens a `Client` that lasts until the test ends."""
    async with AsyncExitStack() as stack:

        async def open_client(kubeconfig, **options):
            return await stack.enter_async_context(Client(await load_credentials(kubeconfig), **options))

        yield open_client


@pytest.fixture
async def proxy(plane, admin):
    """A fault-injecting proxy in front of the shared control plane."""
    async with Proxy(plane) as proxy:
        yield proxy


@pytest.fixture
async def kubelet(admin):
    """A stand-in kubelet, running on the shared control plane."""
    kubelet = Kubelet(admin.client)
    async with running(kubelet.run()):
        yield kubelet


@pytest.fixture
async def private_plane():
    """`await private_plane(**options)` starts a control plane that the test may break."""
    async with AsyncExitStack() as stack:
        yield lambda **options: stack.enter_async_context(ControlPlane(**options))


@pytest.fixture
def berth(plane, admin, tmp_path):
    """`await berth(**options)` starts `berth run`, by default on the shared control plane, until the test ends."""
    daemons = Daemons(plane.kubeconfig, tmp_path)
    yield daemons
    daemons.stop()
