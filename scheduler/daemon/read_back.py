"""Finds out what came of a write to a pod that got no definite answer."""

import asyncio
import time
from collections.abc import Callable

from scheduler.daemon.context import Context
from scheduler.kube.client import ApiError, KubeError
from scheduler.kube.pacing import Backoff
from scheduler.kube.wire import at_any_depth
from scheduler.model.pod import Pod
from scheduler.model.pod_json import decode_pod, opaque_pod
from scheduler.model.resource import PODS

# A write that the server began just before its time-out may take a moment more to be stored.
_STORAGE_SECONDS = 1.0
_decode = at_any_depth(decode_pod)


def last_landing(context: Context) -> float:
    """Until when a write that was just given up on may still be stored."""
    return time.monotonic() + context.write_timeout + _STORAGE_SECONDS


async def read_back(context: Context, pod: Pod, *, written: Callable[[Pod], bool], not_before: float) -> Pod | None:
    """The pod, or None if it is gone, once the watch or the server knows.

    A copy that is not `written` is believed only after `not_before`.
    """
    backoff = Backoff(first=0.1, longest=2.0)
    while (seen := context.engine.cache.pods.get(pod.uid)) and not written(seen):
        asked_at = time.monotonic()
        try:
            stored = _read(await context.client.request("GET", PODS, namespace=pod.namespace, name=pod.name))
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


def _read(answer: bytes) -> Pod:
    try:
        return _decode(answer)
    except ValueError as error:
        return opaque_pod(answer, str(error))
