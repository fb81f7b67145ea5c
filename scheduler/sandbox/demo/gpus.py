"""The demo's scenes on a shared GPU node, which has a profile of its own."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from scheduler.model.resource import PODS
from scheduler.plugins.quotas.kinds import ElasticQuota
from scheduler.sandbox import manifests as m
from scheduler.sandbox.demo.stage import Stage

_GPU = "nvidia.com/gpu"
_SCHEDULER = "berth-gpu"
PROFILE = {
    "schedulerName": _SCHEDULER,
    "plugins": {
        "multiPoint": {
            "enabled": [{"name": name} for name in ("Coscheduling", "CapacityScheduling", "Backfill")],
            "disabled": [{"name": "PrioritySort"}],
        }
    },
    "pluginConfig": [{"name": "Backfill", "args": {"reserveAfterSeconds": 1}}],
}


def _pod(name: str, gpus: int, **options: Any) -> m.Manifest:
    return m.pod(name, requests={_GPU: gpus}, scheduler=_SCHEDULER, **options)


@asynccontextmanager
async def _gpu_node(stage: Stage) -> AsyncIterator[None]:
    node = await stage.admin.create(m.node("gpu-1", resources={_GPU: 8}))
    yield
    await stage.admin.delete(node)


async def quotas(stage: Stage) -> None:
    stage.say("Node gpu-1 has 8 GPUs. Teams vision and speech are each guaranteed 4. Vision borrows the idle half.")
    for team in ("vision", "speech"):
        await stage.admin.create(m.namespace(team))
        quota = m.reference(ElasticQuota.resource, team, namespace=team)
        await stage.admin.create(quota | {"spec": {"min": {_GPU: 4}}})
    async with _gpu_node(stage):
        stage.show(*[await stage.submit(_pod(f"vision-{i}", 2, namespace="vision")) for i in range(4)])
        stage.say("Speech asks for its 4 GPUs, at the same priority, and then for one more.")
        stage.show(
            await stage.submit(_pod("speech-0", 4, namespace="speech")),
            await stage.submit(_pod("speech-1", 1, namespace="speech"), waits_for=f"Insufficient {_GPU}"),
        )
        left = [pod["metadata"]["name"] for pod in await stage.admin.list(PODS, namespace="vision")]
        stage.say(f"Berth took back only what was borrowed. Vision still runs {' and '.join(left)}.")


async def backfill(stage: Stage) -> None:
    stage.say("A pod with an hour to run uses 2 of the 8 GPUs, and a large pod needs them all.")
    async with _gpu_node(stage):
        running = _pod("running", 2, activeDeadlineSeconds=3600)
        large, endless, short = _pod("large", 8), _pod("endless", 1), _pod("short", 1, activeDeadlineSeconds=600)
        stage.show(await stage.submit(running), await stage.submit(large, waits_for="Backfill holds"))
        stage.say("Two small pods arrive. Only one has a deadline that ends before the large pod could start.")
        stage.show(await stage.submit(endless, waits_for="Backfill holds"), await stage.submit(short))
        stage.say("The pods on gpu-1 end.")
        await stage.admin.delete_all([running, short])
        stage.show(await stage.expect(large))
