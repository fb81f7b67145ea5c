"""What the tests on a real API server share."""

from scheduler.sandbox import devices as d
from scheduler.sandbox import manifests as m
from tests.support.daemon import bound, until
from tests.support.device_audit import CLAIMS


def gpu_node(name, devices, *, node=None, **spec):
    return m.node(name, **node or {}), d.resource_slice(name, devices, **spec)


async def ask(admin, name, *requests, devices=None, **pod):
    """Creates a claim and a pod of this name, and returns the pod."""
    await admin.create(d.claim(name, *requests, **devices or {}))
    return await admin.create(m.pod(name, **d.using(name), **pod))


async def status_of(admin, claim):
    return (await admin.get(m.reference(CLAIMS, claim)))["status"]


async def results_of(admin, pod):
    """Waits until a pod made by `ask` is bound, and returns its claim's results."""
    await bound(admin, pod)
    return (await status_of(admin, pod["metadata"]["name"]))["allocation"]["devices"]["results"]


async def freed(admin, claim):
    async def check():
        found = await admin.get(m.reference(CLAIMS, claim))
        assert (found["status"], found["metadata"].get("finalizers")) == ({}, None)
        return True

    await until(check)


def allocated_to(node, *devices):
    """A claim's status as a scheduler writes it."""
    results = [{"request": "gpu", "driver": d.DRIVER, "pool": node, "device": each} for each in devices]
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return {"allocation": {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [term]}}}
