"""Finds out what came of a write to a pod that got no definite answer."""

import asyncio
import time
from collections.abc import Callable

from scheduler.daemon.context import Context
from scheduler.framework import Pod
from scheduler.kube.client import ApiError, KubeError
from scheduler.kube.objects import reader
from scheduler.kube.pacing import Backoff
from scheduler.model.resource import PODS

# A write that the server began just before its time-out may take a moment more to be stored.
_STORAGE_SECONDS = 1.0


async def is_bound(context: Context, pod: Pod, node_name: str, not_before: float = 0) -> bool:
    stored = await read_back(context, pod, written=lambda seen: bool(seen.node_name), not_before=not_before)
    return stored is not None and stored.node_name == node_name


def write_deadline(context: Context, expires: float = 0) -> float:
    """Until when the server may still store a write that was just given up on. A long one says when it `expires`."""
    return max(time.monotonic() + context.write_timeout, expires) + _STORAGE_SECONDS


async def read_back(context: Context, pod: Pod, *, written: Callable[[Pod], bool], not_before: float = 0) -> Pod | None:
    """Returns the pod, or None if it is gone. A copy that is not `written` is believed only after `not_before`."""
    backoff = Backoff(first=0.1, longest=2.0)
    while (seen := context.engine.find_pod(pod.uid)) and not written(seen):
        asked_at = time.monotonic()
        try:
            stored = reader(Pod)(await context.client.request("GET", PODS, namespace=pod.namespace, name=pod.name))
        except (KubeError, ValueError) as error:
            if isinstance(error, ApiError) and error.status == 404:
                return None
        else:
            if stored.uid != pod.uid:
                return None
            if written(stored) or asked_at >= not_before:
                return stored
        await asyncio.sleep(backoff.next_delay())
    return seen
