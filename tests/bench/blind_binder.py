"""Decides nothing: posts one Binding and one Event for each pending pod, to show what the API server allows."""

import asyncio
import gc
import sys
from itertools import count
from pathlib import Path

import uvloop

from scheduler.cli import GC_THRESHOLD
from scheduler.kube.client import Client, load_credentials
from scheduler.kube.events import EventRecorder, Reference
from scheduler.kube.listing import list_all
from scheduler.kube.wire import identify
from scheduler.model.resource import PODS

_WORKERS = 48


async def main(kubeconfig, node_count):
    credentials = await load_credentials(kubeconfig)
    async with Client(credentials) as client, Client(credentials) as event_client:
        recorder, turn = EventRecorder(event_client, instance="blind"), count()
        pods = iter([identify(raw) async for raw in list_all(client, PODS, field_selector="spec.nodeName=")])

        async def bind():
            for pod in pods:
                node = f"node-{next(turn) % node_count}"
                body = {"metadata": {"name": pod.name, "uid": pod.uid}, "target": {"kind": "Node", "name": node}}
                where = {"namespace": pod.namespace, "name": pod.name}
                await client.request("POST", PODS, **where, subresource="binding", body=body, timeout=60)
                recorder.record(
                    controller="blind",
                    regarding=Reference(PODS, pod.namespace, pod.name, pod.uid),
                    type="Normal",
                    reason="Scheduled",
                    action="Binding",
                    note=f"Successfully assigned {pod.namespace}/{pod.name} to {node}",
                )

        await asyncio.gather(recorder.run(), *(bind() for _ in range(_WORKERS)))


if __name__ == "__main__":
    gc.set_threshold(GC_THRESHOLD)
    uvloop.run(main(Path(sys.argv[1]), int(sys.argv[2])))
