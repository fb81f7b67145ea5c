"""Real `berth run` processes for tests, and questions about the pods that they schedule."""

from prometheus_client.parser import text_string_to_metric_families

from scheduler.sandbox.berth import Berth
from tests.support.waiting import eventually


class Daemons:
    """`await berth(...)` starts one and waits until it is ready. It takes the options of `Berth`."""

    def __init__(self, kubeconfig, directory):
        self._kubeconfig = kubeconfig
        self._directory = directory
        self._started = []

    def start(self, *, kubeconfig=None, **options):
        self._started.append(Berth(kubeconfig or self._kubeconfig, self._directory, **options))
        return self._started[-1]

    async def __call__(self, **options):
        daemon = self.start(**options)
        await daemon.ready()
        return daemon

    def stop(self):
        for daemon in self._started:
            daemon.stop()
            print(daemon.output()[-6000:])


async def metric(daemon, name, **labels):
    """The sum of the samples that have this name and these labels."""
    status, text = await daemon.get("/metrics")
    assert status == 200, text
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())


async def bound(admin, pod, **waiting):
    """Waits until the pod is bound, and returns its node's name."""

    async def check():
        stored = await admin.get(pod)
        assert stored["spec"].get("nodeName"), f"not bound: {stored['status']}"
        return stored["spec"]["nodeName"]

    return await eventually(check, **waiting)


async def pending(admin, pod, text="", **waiting):
    """Waits until the pod is marked as not scheduled with `text` in the message, and returns that condition."""

    async def check():
        stored = await admin.get(pod)
        assert not stored["spec"].get("nodeName"), f"bound to {stored['spec']['nodeName']}"
        found = [each for each in stored["status"].get("conditions", []) if each["type"] == "PodScheduled"]
        assert found, "no PodScheduled condition"
        assert text in found[0].get("message", "")
        return found[0]

    return await eventually(check, **waiting)
