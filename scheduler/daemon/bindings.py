"""Posts a Binding and finds out for certain what came of it. Until then the pod keeps its room."""

import asyncio
import time
from functools import partial

import msgspec

from scheduler.daemon.context import Context
from scheduler.daemon.tasks import Load
from scheduler.framework import BindError
from scheduler.kube.client import ApiError, KubeError
from scheduler.kube.pacing import Backoff
from scheduler.kube.wire import at_any_depth
from scheduler.model.pod import Pod
from scheduler.model.pod_json import opaque_pod
from scheduler.model.resource import PODS

NO_LONGER_FITS = "the node changed, or another pod took the room, before the pod was bound"

_TRIES_BEFORE_TELLING = 3
# A write that the server began just before its time-out may take a moment more to be stored.
_STORAGE_SECONDS = 1.0
_identify = at_any_depth(partial(opaque_pod, problem="not needed"))


class Bindings:
    def __init__(self, context: Context, load: Load) -> None:
        self._context = context
        self._cache = context.engine.cache
        self._load = load
        self.posted: set[str] = set()
        """Pods that the server said it bound. The binder takes each out again."""

    async def post(self, pod: Pod, node_name: str) -> None:
        """Returns when the pod is bound to the node, and raises BindError when it certainly is not."""
        context, backoff, tries = self._context, Backoff(first=0.1, longest=5.0), 0
        body = {"metadata": {"name": pod.name, "uid": pod.uid}, "target": {"kind": "Node", "name": node_name}}
        may_land_until: float | None = None
        while True:
            try:
                with self._load:
                    await context.client.request(
                        "POST",
                        PODS,
                        namespace=pod.namespace,
                        name=pod.name,
                        subresource="binding",
                        body=body,
                        timeout=context.write_timeout,
                    )
                break
            except KubeError as error:
                problem, status = str(error), error.status if isinstance(error, ApiError) else None
                refused = isinstance(error, ApiError) and not error.transient
            if not refused and status not in (401, 429):
                context.metrics.unknown_bindings.inc()
                may_land_until = time.monotonic() + context.write_timeout + _STORAGE_SECONDS
            if not refused:
                tries += 1
                if tries == _TRIES_BEFORE_TELLING:
                    note = f"still trying to bind to {node_name}: {problem}"
                    context.event(pod, "FailedScheduling", "Binding", note, warning=True)
                await asyncio.sleep(backoff.next_delay())
                if pod.uid in self._cache.assumed:
                    if context.engine.still_fits(pod):
                        continue
                    problem = NO_LONGER_FITS
            # A refused repeat says nothing about the tries before it, and a conflict may be our own binding.
            unsure = may_land_until is not None or status == 409
            if not (unsure and await self.landed(pod, node_name, not_before=may_land_until or 0)):
                raise BindError(problem)
            break
        self.posted.add(pod.uid)

    async def landed(self, pod: Pod, node_name: str, *, not_before: float) -> bool:
        """Asks until the watch or the server knows. "Still pending" is believed only after `not_before`."""
        backoff = Backoff(first=0.1, longest=2.0)
        while pod.uid in self._cache.assumed:
            asked_at = time.monotonic()
            try:
                answer = await self._context.client.request("GET", PODS, namespace=pod.namespace, name=pod.name)
                stored = _identify(answer)
            except (KubeError, msgspec.DecodeError) as error:
                if isinstance(error, ApiError) and error.status == 404:
                    return False
            else:
                if stored.uid != pod.uid or stored.node_name or asked_at >= not_before:
                    return (stored.uid, stored.node_name) == (pod.uid, node_name)
            await asyncio.sleep(backoff.next_delay())
        seen = self._cache.pods.get(pod.uid)
        return seen is not None and seen.node_name == node_name
