"""The demo's scene on dynamic resource allocation."""

from scheduler.kube.access import first_served
from scheduler.plugins.devices.kinds import ResourceClaim
from scheduler.sandbox import devices as d
from scheduler.sandbox import manifests as m
from scheduler.sandbox.demo.stage import Stage

_LARGE = f"device.capacity['{d.DRIVER}'].memory.isGreaterThan(quantity('40Gi'))"


async def claims(stage: Stage) -> None:
    if not await first_served(stage.admin.client, [ResourceClaim.resource]):
        stage.say("This scene needs Kubernetes 1.34 or later.")
        return
    controller = stage.plane.start_controller_manager(["resourceclaim-controller"])
    stage.say(f"A driver lists a 24Gi GPU on a1 and an 80Gi GPU on a2. Two pods each claim one with\n  {_LARGE}")
    slices = [
        d.resource_slice(node, [d.device("gpu-0", memory=size)]) for node, size in (("a1", "24Gi"), ("a2", "80Gi"))
    ]
    installed = await stage.admin.create_all([d.device_class(), d.template("large", d.request("gpu", _LARGE)), *slices])
    uses = d.using(templates=["large"])
    first, second = m.pod("notebook", **uses), m.pod("tune", **uses)
    stage.show(await stage.submit(first, on="a2"), await stage.submit(second, waits_for="cannot allocate all claims"))
    await stage.command("explain", "tune", exit_code=1)
    stage.say("\nA pod of high priority claims one too. kube-scheduler does not preempt for a device.")
    stage.show(await stage.submit(m.pod("train", priority_class="high", **uses), on="a2"))
    stage.say("Berth evicted notebook, and kept the GPU for train while the controller freed the claim.")
    await stage.admin.delete_all(installed)
    controller.stop()
