"""Scenes with ResourceClaims. A watch of their own sees to it that no device is given twice."""

from contextlib import asynccontextmanager

from scheduler.sandbox import devices as d
from tests.support.device_audit import CLAIMS, DeviceAudit
from tests.support.waiting import running


@asynccontextmanager
async def _gpu_nodes(stage, *, nodes, devices):
    """Yields a request for one of the scene's own devices."""
    name, audit = stage.name, DeviceAudit(stage.admin.client, stage.audit.violations)
    driver, listed = f"{name}.example.com", [d.device(f"g{number}") for number in range(devices)]
    request = d.request(device_class=name)
    async with running(audit.run()):
        await stage.create(d.device_class(name, driver=driver), d.template("gpu", request, namespace=name))
        await stage.create(*(d.resource_slice(f"{name}-{index}", listed, driver=driver) for index in range(nodes)))
        await stage.create(*map(stage.node, range(nodes)))
        yield request
        await audit.check([pod for pod in stage.audit.pods(name) if "deletionTimestamp" not in pod["metadata"]])
        for bound in (False, True):
            await stage.remove([pod for pod in stage.audit.pods(name) if ("nodeName" in pod["spec"]) == bound])
        await stage.until(lambda: not any(claim["status"].get("reservedFor") for claim in audit.claims(name).values()))
        # No garbage collector runs here.
        await stage.admin.delete_all(await stage.admin.list(CLAIMS, namespace=name))


async def devices(stage):
    """More pods than devices, some of them on one shared claim."""
    async with _gpu_nodes(stage, nodes=2, devices=3) as request:
        await stage.create(
            d.claim("shared", request, namespace=stage.name), *stage.pods("team", 4, **d.using("shared"))
        )
        await stage.expect(team=4)
        await stage.create(*stage.pods("own", 8, **d.using(templates=["gpu"])))
        await stage.expect(own=5)
        await stage.remove([*stage.placed("team"), *stage.placed("own")[:1]])
        await stage.expect(own=6)


async def device_preemption(stage):
    async with _gpu_nodes(stage, nodes=2, devices=2):
        await stage.create(*stage.pods("low", 5, **d.using(templates=["gpu"])))
        await stage.expect(low=4)
        stage.audit.evictions_needed[stage.name] = 2
        await stage.create(*stage.pods("high", 2, priority_class="high", **d.using(templates=["gpu"])))
        await stage.expect(high=2, low=2)


DEVICE_SCENES = (devices, device_preemption)
