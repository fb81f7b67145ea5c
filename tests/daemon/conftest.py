"""Fixtures for tests of real `berth run` processes."""

import itertools

import pytest

from scheduler.model import resource as kinds
from scheduler.sandbox import manifests as m
from tests.support.audit import Audit
from tests.support.daemon import Daemons, bound
from tests.support.waiting import running

_probes = itertools.count()


@pytest.fixture
async def audit(client):
    audit = Audit(client)
    async with running(audit.run()):
        await audit.catch_up()
        yield audit


@pytest.fixture
async def priorities(admin):
    await admin.create_all([m.priority_class("high", 100), m.priority_class("highest", 200)])


@pytest.fixture(scope="module")
def module_daemons(plane, tmp_path_factory):
    """For daemons that serve a whole module, whose tests then must not use the same profile names."""
    daemons = Daemons(plane.kubeconfig, tmp_path_factory.mktemp("daemons"))
    yield daemons
    daemons.stop()


@pytest.fixture
def given(admin):
    """`await given(*manifests)` creates them, and waits until a running daemon knows every node and pod."""

    async def create(*manifests, scheduler="berth"):
        await admin.create_all(manifests)
        mark = {"probe": str(next(_probes))}
        await admin.patch((await admin.list(kinds.NODES))[0], {"metadata": {"labels": mark}})
        anywhere = [{"operator": "Exists"}]
        probe = await admin.create(m.pod("probe", scheduler=scheduler, nodeSelector=mark, tolerations=anywhere))
        await bound(admin, probe)
        await admin.delete(probe)

    return create


@pytest.fixture
def started():
    """`started(process)` stops the process when the test ends."""
    processes = []
    yield lambda process: processes.append(process) or process
    for process in processes:
        process.stop()
