"""Posts a Binding and finds out for certain what came of it. Until then the pod keeps its room."""

import asyncio
from functools import partial

from scheduler.daemon.context import Context
from scheduler.daemon.read_back import last_landing, read_back
from scheduler.daemon.tasks import InFlightLimiter
from scheduler.framework import BindError
from scheduler.kube.client import ApiError, KubeError, Withdrawn
from scheduler.kube.pacing import Backoff
from scheduler.model.pod import Pod
from scheduler.model.resource import PODS

NO_LONGER_FITS = "the node changed, or another pod took the room, before the pod was bound"

_TRIES_BEFORE_TELLING = 3


class Bindings:
    def __init__(self, context: Context, load: InFlightLimiter) -> None:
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
                        wanted=partial(context.engine.still_fits, pod),
                    )
                break
            except Withdrawn:
                problem, status, refused = NO_LONGER_FITS, None, True
            except KubeError as error:
                problem, status = str(error), error.status if isinstance(error, ApiError) else None
                refused = isinstance(error, ApiError) and not error.transient
            if not refused and status not in (401, 429):
                context.metrics.unknown_bindings.inc()
                may_land_until = last_landing(context)
            if not refused:
                tries += 1
                if tries == _TRIES_BEFORE_TELLING:
                    note = f"still trying to bind to {node_name}: {problem}"
                    context.event(pod, "FailedScheduling", "Binding", note, warning=True)
                await asyncio.sleep(backoff.next_delay())
                if pod.uid in self._cache.assumed:
                    continue
            # A refused repeat says nothing about the tries before it, and a conflict may be our own binding.
            unsure = may_land_until is not None or status == 409
            if not (unsure and await self.landed(pod, node_name, not_before=may_land_until or 0)):
                raise BindError(problem)
            break
        self.posted.add(pod.uid)

    async def landed(self, pod: Pod, node_name: str, *, not_before: float) -> bool:
        """Whether the pod is on the node. "Still pending" is believed only after `not_before`."""
        stored = await read_back(self._context, pod, written=lambda seen: bool(seen.node_name), not_before=not_before)
        return stored is not None and stored.node_name == node_name
