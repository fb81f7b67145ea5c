"""Takes an assumed pod through PreBind, Bind and PostBind, and finds out for certain whether it was bound.

The pod keeps its room until that is known. The evictor uses this module's read-back too.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

import structlog
from msgspec.structs import replace as replace_fields

from scheduler.daemon.conditions import Conditions
from scheduler.daemon.context import Context
from scheduler.daemon.tasks import InFlightLimiter, Tasks, let_cancellation_through
from scheduler.engine.observer import PluginError
from scheduler.engine.queue import Entry
from scheduler.engine.results import Placement
from scheduler.extenders import Extender, ExtenderError
from scheduler.framework import SKIP, BindError, Binding, Plugin, Pod, PreBindPlugin
from scheduler.kube.client import ApiError, KubeError, Withdrawn
from scheduler.kube.objects import reader
from scheduler.kube.pacing import Backoff
from scheduler.model.resource import PODS

log = structlog.get_logger()

T = TypeVar("T")

_NO_LONGER_FITS = "the node changed, or another pod took the room, before the pod was bound"
_TRIES_BEFORE_EVENT = 3
# How long a plugin's or an extender's own Binding may take to appear, after it reported success or gave no answer.
_DELEGATE_SECONDS = 10.0
_UNSEEN_SECONDS = 10.0
UNDO_SECONDS = 10.0
# A write that the server began just before its time-out may take a moment more to be stored.
_STORAGE_SECONDS = 1.0


class Binder:
    """Runs one background task for each assumed pod, and can cancel it until the Bind step begins."""

    def __init__(self, context: Context, tasks: Tasks, limiter: InFlightLimiter, conditions: Conditions) -> None:
        self._context = context
        self._engine = context.engine
        self._tasks = tasks
        self._limiter = limiter
        self._conditions = conditions
        self._running: dict[str, tuple[_Attempt, asyncio.Task[None]]] = {}
        self._unseen: dict[str, tuple[_Attempt, float]] = {}
        """The pods that the server bound and the watch has yet to show so, and since when."""

    def start(self, placement: Placement, began: float) -> None:
        pod, entry = placement.pod, self._engine.entry_of(placement.pod)
        assert entry, "an assumed pod stays in the queue"
        self._conditions.withdraw(pod)
        attempt = _Attempt(self._context, placement, self._limiter)
        self._running[pod.uid] = attempt, self._tasks.start(self._run(attempt, entry, began))

    async def _run(self, attempt: "_Attempt", entry: Entry, began: float) -> None:
        context, engine, pod = self._context, self._engine, attempt.pod
        try:
            try:
                await attempt.run()
            except BindError as error:
                await self._give_back(attempt, error=not attempt.cancelled)
                if not attempt.cancelled:
                    context.metrics.attempt("error", pod.scheduler_name, time.monotonic() - began)
                    if engine.entry_of(pod):
                        self._conditions.report(pod, str(error), error=True)
                return
        finally:
            self._running.pop(pod.uid, None)
            if attempt.deleted:
                engine.remove(pod)
        if engine.cluster.is_assumed(pod):
            self._unseen[pod.uid] = attempt, time.monotonic()
        context.metrics.attempt("scheduled", pod.scheduler_name, time.monotonic() - began)
        context.metrics.scheduled(entry, engine.cluster.now())
        context.event(pod, "Scheduled", "Binding", f"Successfully assigned {pod} to {attempt.node_name}")
        log.info("bound", pod=str(pod), node=attempt.node_name)
        await attempt.post_bind()

    async def _give_back(self, attempt: "_Attempt", *, error: bool) -> None:
        await attempt.undo_pre_bind()
        self._engine.bind_failed(attempt.pod, error=error)

    async def take_back(self, pod: Pod) -> bool:
        """Sends a pod back to the queue, and returns once its room is free. Returns False if it is too late."""
        attempt, task = self._running.get(pod.uid, (None, None))
        if not (attempt and task and attempt.cancel()):
            return False
        await asyncio.wait([task])
        return True

    def cancel_all(self) -> None:
        for attempt, _ in self._running.values():
            attempt.cancel()

    def keeps_deleted(self, pod: Pod) -> bool:
        """Has a deleted pod keep its room and reservations until its PreBind is undone."""
        attempt, _ = self._running.get(pod.uid, (None, None))
        if not (attempt and attempt.has_work_to_undo):
            return False
        attempt.deleted = True
        self._engine.put(replace_fields(pod, deleted=pod.deleted or self._engine.cluster.now(), phase="Pending"))
        return True

    def pod_seen(self, pod: Pod) -> None:
        if not self._engine.cluster.is_assumed(pod):
            self._unseen.pop(pod.uid, None)
        if pod.uid in self._running and not self._engine.entry_of(pod):
            self._running[pod.uid][0].cancel()

    async def find_lost_bindings(self) -> None:
        """A restored etcd can lose a Binding that it confirmed, and then no watch will ever show it."""
        while True:
            await asyncio.sleep(_UNSEEN_SECONDS)
            for attempt, since in list(self._unseen.values()):
                if time.monotonic() - since < _UNSEEN_SECONDS:
                    break
                pod = attempt.pod
                if not await _is_bound(self._context, pod, attempt.node_name) and pod.uid in self._unseen:
                    del self._unseen[pod.uid]
                    await self._give_back(attempt, error=True)


class _Attempt:
    """The steps of binding one pod."""

    def __init__(self, context: Context, placement: Placement, limiter: InFlightLimiter) -> None:
        self._context = context
        self.pod = pod = placement.pod
        self._profile = context.engine.profiles[pod.scheduler_name]
        self._limiter = limiter
        self._slot = AsyncExitStack()
        self._binding = Binding(
            pod=pod,
            node_name=placement.node_name,
            reserved=placement.reserved,
            cluster=context.engine.cluster,
            api=context.api(),
        )
        self.node_name = placement.node_name
        self.cancelled = self.deleted = False
        self._confirmed = self._sending = False
        self._scope: asyncio.Timeout | None = None
        self._begun: list[PreBindPlugin] = []

    async def run(self) -> None:
        """Returns when the pod is bound. Raises BindError when it certainly is not, also after `cancel`."""
        async with self._slot:
            try:
                async with asyncio.timeout(None) as self._scope:
                    self._stop_if_cancelled()
                    await self._pre_bind()
                    await self._slot.enter_async_context(self._limiter.slot())
            except TimeoutError:
                pass
            finally:
                self._scope = None
            self._stop_if_cancelled()
            self._sending = True
            try:
                await self._bind()
            except BindError:
                self._sending = False
                raise

    def cancel(self) -> bool:
        """Returns False if the Binding may have been sent."""
        if self._sending:
            return False
        if self._scope and not self.cancelled:
            self._scope.reschedule(0)
        self.cancelled = True
        return True

    def _stop_if_cancelled(self) -> None:
        if self.cancelled:
            raise BindError("the attempt was cancelled")

    @property
    def has_work_to_undo(self) -> bool:
        return any(type(plugin).undo_pre_bind is not PreBindPlugin.undo_pre_bind for plugin in self._begun)

    async def _pre_bind(self) -> None:
        """Holds no slot, since a pod may wait here for minutes, as for a volume."""
        with self._timed("PreBind"):
            for plugin in self._profile.pre_bind:
                self._begun.append(plugin)
                try:
                    await self._call("PreBind", plugin, plugin.pre_bind, self._binding)
                finally:
                    # The attempt was cancelled, even if the plugin swallowed that or raised something else.
                    if (task := asyncio.current_task()) and task.cancelling():
                        raise asyncio.CancelledError

    async def undo_pre_bind(self) -> None:
        """Asks the plugins last to first. One that fails or takes too long does not keep the others from it."""
        if not self.has_work_to_undo:
            return
        for plugin in reversed(self._begun):
            try:
                async with asyncio.timeout(UNDO_SECONDS):
                    await self._context.informers.current()
                    # An earlier leader's Binding put the pod there, so it needs what PreBind prepared.
                    if (seen := self._context.engine.find_pod(self.pod.uid)) and seen.node_name == self.node_name:
                        return
                    await self._call("UndoPreBind", plugin, plugin.undo_pre_bind, self._binding)
            except (BindError, TimeoutError) as error:
                why = str(error) or f"it took over {UNDO_SECONDS:g} s"
                log.warning("cannot undo a PreBind", pod=str(self.pod), plugin=plugin.name, error=why)

    async def _bind(self) -> None:
        """Whatever a plugin or an extender reports, only the API server knows whether the pod is bound."""
        context, pod = self._context, self.pod
        extender = next((each for each in context.extenders if each.binds and each.wants(pod.resource_names)), None)
        problem, patience = "the pod was reported as bound, but is not", _DELEGATE_SECONDS
        with self._timed("Bind"):
            async with self._slot:
                if not context.engine.still_fits(pod):
                    raise BindError(_NO_LONGER_FITS)
                try:
                    await (self._bind_by_extender(extender) if extender else self._bind_by_plugins())
                except ExtenderError as error:
                    problem, patience = str(error), patience if error.outcome_unknown else 0
                except BindError as error:
                    problem, patience = str(error), 0
            deadline = time.monotonic() + patience
            if not self._confirmed and not await _is_bound(context, pod, self._binding.node_name, deadline):
                raise BindError(problem)

    async def _bind_by_extender(self, extender: Extender) -> None:
        pod, may_write = self.pod, self._context.client.fence
        if may_write and not may_write():
            raise BindError("this replica no longer leads")
        try:
            await extender.bind(pod.namespace, pod.name, pod.uid, self._binding.node_name)
        except ExtenderError:
            self._context.metrics.extender_errors(extender.name, "bind").inc()
            raise

    async def _bind_by_plugins(self) -> None:
        binding = replace(self._binding, api=self._context.api(self._post))
        for plugin in self._profile.bind:
            if await self._call("Bind", plugin, plugin.bind, binding) is not SKIP:
                return
        raise BindError("every Bind plugin skipped the pod")

    async def _post(self, pod: Pod, node_name: str) -> None:
        """This is `Api.bind`. It returns when the pod is bound, and raises BindError when it certainly is not."""
        context, backoff, tries = self._context, Backoff(first=0.1, longest=5.0), 0
        body = {"metadata": {"name": pod.name, "uid": pod.uid}, "target": {"kind": "Node", "name": node_name}}
        stored_by: float | None = None
        while True:
            try:
                # The first try uses the Bind step's slot. None is held between tries, so failures block no other pod.
                async with self._limiter.slot() if tries else self._slot:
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
                problem, status, refused = _NO_LONGER_FITS, None, True
            except KubeError as error:
                problem, status = str(error), error.status if isinstance(error, ApiError) else None
                refused = isinstance(error, ApiError) and not error.transient
            if not refused:
                if status not in (401, 429):
                    context.metrics.unknown_bindings.inc()
                    stored_by = write_deadline(context)
                tries += 1
                if tries == _TRIES_BEFORE_EVENT:
                    note = f"still trying to bind to {node_name}: {problem}"
                    context.event(pod, "FailedScheduling", "Binding", note, warning=True)
                await asyncio.sleep(backoff.next_delay())
                if context.engine.cluster.is_assumed(pod):
                    continue
            # A refused repeat says nothing about the tries before it, and a conflict may be our own binding.
            unsure = stored_by is not None or status == 409
            if not (unsure and await _is_bound(context, pod, node_name, stored_by or 0)):
                raise BindError(problem)
            break
        self._confirmed |= pod.uid == self.pod.uid

    async def post_bind(self) -> None:
        for plugin in self._profile.post_bind:
            with suppress(BindError), self._timed("PostBind"):
                await self._call("PostBind", plugin, plugin.post_bind, self._binding)

    async def _call(self, point: str, plugin: Plugin, method: Callable[[Binding], Awaitable[T]], binding: Binding) -> T:
        try:
            return await method(binding)
        except BindError as error:
            raise BindError(f'running {point} plugin "{plugin.name}": {error}') from None
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            let_cancellation_through(error)
            blamed = PluginError(plugin.name, point, error)
            self._context.metrics.plugin_failed(blamed)
            raise BindError(str(blamed)) from None

    @contextmanager
    def _timed(self, point: str) -> Iterator[None]:
        began, status = time.monotonic(), "Error"
        try:
            yield
            status = "Success"
        finally:
            self._context.metrics.extension_point(point, status, self._profile.name, time.monotonic() - began)


async def _is_bound(context: Context, pod: Pod, node_name: str, not_before: float = 0) -> bool:
    stored = await read_back(context, pod, written=lambda seen: bool(seen.node_name), not_before=not_before)
    return stored is not None and stored.node_name == node_name


def write_deadline(context: Context) -> float:
    """Until when the server may still store a write that was just given up on."""
    return time.monotonic() + context.write_timeout + _STORAGE_SECONDS


async def read_back(context: Context, pod: Pod, *, written: Callable[[Pod], bool], not_before: float = 0) -> Pod | None:
    """Finds out what came of a write that got no definite answer. Returns the pod, or None if it is gone.

    A copy that is not `written` is believed only after `not_before`.
    """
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
