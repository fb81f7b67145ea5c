"""Fixtures for tests of devices on a real API server."""

import pytest

from scheduler.kube.client import ApiError
from scheduler.model.resource import PODS
from scheduler.sandbox import devices as d
from scheduler.sandbox import manifests as m
from tests.support.device_audit import CLAIMS, DeviceAudit
from tests.support.waiting import running


@pytest.fixture(scope="module")
def controller(plane):
    """The garbage collector deletes the claims that were made for a pod's extended resources."""
    process = plane.start_controller_manager(["resourceclaim-controller", "garbage-collector-controller"])
    yield process
    process.stop()


@pytest.fixture
async def devices(admin, client, controller):
    """The class `gpu` and the priority class `high`. The test fails if a device is given twice."""
    await admin.create_all([d.device_class(), m.priority_class("high", 100)])
    audit = DeviceAudit(client, [])
    async with running(audit.run()):
        yield audit
    await admin.delete_all(await admin.list(PODS))
    for claim in await admin.list(CLAIMS):
        try:
            await admin.patch(claim, {"metadata": {"finalizers": None}})
        except ApiError as error:
            if error.status != 404:
                raise
        await admin.delete(claim)
    assert not audit.violations
