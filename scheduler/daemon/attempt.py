"""Takes one assumed pod through PreBind, Bind and PostBind, and finds out for certain whether it was bound."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

import structlog

from scheduler.daemon.conditions import Conditions
from scheduler.daemon.context import Context
from scheduler.daemon.plugin_api import DaemonApi
from scheduler.daemon.read_back import is_bound, write_deadline
from scheduler.daemon.slow_bindings import SlowBindings
from scheduler.daemon.tasks import let_cancellation_through
from scheduler.daemon.write_slots import Write, WriteSlots
from scheduler.engine.observer import PluginError
from scheduler.engine.results import Placement
from scheduler.extenders import Extender, ExtenderError
from scheduler.framework import SKIP, BindError, Binding, Plugin, Pod, PreBindPlugin
from scheduler.kube.client import LONGEST_WRITE_SECONDS, ApiError, KubeError, Withdrawn
from scheduler.kube.pacing import Backoff
from scheduler.model.resource import PODS

log = structlog.get_logger()

T = TypeVar("T")

NO_LONGER_FITS = "the node changed, or another pod took the room, before the pod was bound"
UNDO_SECONDS = 10.0
_TRIES_BEFORE_EVENT = 3
# How long a plugin's or an extender's own Binding may take to appear, after it reported success or gave no answer.
_DELEGATE_SECONDS = 10.0


class Attempt:
    """The steps of binding one pod. It can be cancelled until the Bind step begins."""

    def __init__(self, context: Context, placement: Placement, conditions: Conditions, slow: SlowBindings) -> None:
        self.pod = pod = placement.pod
        self.node_name = placement.node_name
        self.ranking = placement.ranking
        self.preparing = True
        """Whether it is in PreBind, or waits for its gang."""
        self.cancelled = False
        self.cancelled_because = ""
        """Empty unless the cancellation is a failure that the pod's condition should show."""
        self.deleted = False
        """Whether the pod is gone, and stays in the cache only until this attempt ends."""
        self._context = context
        self._slow = slow
        self._profile = context.engine.profiles[pod.scheduler_name]
        self._api = partial(DaemonApi, context, version_after_nomination=conditions.version_after_nomination)
        self._binding = Binding(
            pod=pod,
            node_name=placement.node_name,
            reserved=placement.reserved,
            cluster=context.engine.cluster,
            api=self._api(),
        )
        self._confirmed = self._sending = False
        self._scope: asyncio.Timeout | None = None
        self._begun: list[PreBindPlugin] = []

    async def run(self, slots: WriteSlots, wait_for_gang: Callable[["Attempt"], Awaitable[None]] | None) -> None:
        """Returns when the pod is bound. Raises BindError when it certainly is not, also after `cancel`."""
        informers = self._context.informers
        try:
            self._stop_if_cancelled()
            async with asyncio.timeout(None) as self._scope:
                await self._pre_bind()
                if wait_for_gang:
                    await informers.current()
                    await wait_for_gang(self)
                self.preparing = False
                lane = self._context.binding_lane(self.pod)
                with slots.write(lane, slow=self._slow.expected_in(self.pod.namespace)) as write:
                    await write.acquire()
                    await informers.current()
                    self._stop_if_cancelled()
                    self._sending = True
                    await self._bind(write)
        except (BindError, TimeoutError) as error:
            self.preparing = self._sending = False
            self._stop_if_cancelled()
            raise BindError(str(error)) from None
        finally:
            self._scope = None

    def cancel(self, because: str = "") -> bool:
        """Returns False if the Binding may have been sent."""
        if self._sending:
            return False
        if not self.cancelled:
            self.cancelled, self.cancelled_because = True, because
            if self._scope:
                self._scope.reschedule(0)
        return True

    def _stop_if_cancelled(self) -> None:
        if self.cancelled:
            raise BindError(self.cancelled_because or "it was deleted or preempted")

    async def _pre_bind(self) -> None:
        """Holds no slot, since a pod may wait here for minutes, as for a volume."""
        with self._timed("PreBind"):
            for plugin in self._profile.pre_bind:
                await self._context.informers.current()
                self._begun.append(plugin)
                try:
                    await self._call("PreBind", plugin, plugin.pre_bind, self._binding)
                finally:
                    # The attempt was cancelled, even if the plugin swallowed that or raised something else.
                    if (task := asyncio.current_task()) and task.cancelling():
                        raise asyncio.CancelledError

    @property
    def has_work_to_undo(self) -> bool:
        return any(type(plugin).undo_pre_bind is not PreBindPlugin.undo_pre_bind for plugin in self._begun)

    async def undo_pre_bind(self) -> None:
        """Asks the plugins last to first. One that fails or takes too long does not keep the others from it."""
        if not self.has_work_to_undo:
            return
        for plugin in reversed(self._begun):
            try:
                async with asyncio.timeout(UNDO_SECONDS):
                    await self._context.informers.current()
                    # Someone else's Binding put the pod there, so it needs what PreBind prepared.
                    if (seen := self._context.engine.find_pod(self.pod.uid)) and seen.node_name == self.node_name:
                        return
                    await self._call("UndoPreBind", plugin, plugin.undo_pre_bind, self._binding)
            except (BindError, TimeoutError) as error:
                why = str(error) or f"it took over {UNDO_SECONDS:g} s"
                log.warning("cannot undo a PreBind", pod=str(self.pod), plugin=plugin.name, error=why)

    async def _bind(self, write: Write) -> None:
        """Whatever a plugin or an extender reports, only the API server knows whether the pod is bound."""
        context, pod = self._context, self.pod
        extender = next((each for each in context.extenders if each.binds and each.wants(pod.resource_names)), None)
        problem, patience = "the pod was reported as bound, but is not", _DELEGATE_SECONDS
        with self._timed("Bind"):
            if not context.engine.still_fits(pod):
                raise BindError(NO_LONGER_FITS)
            try:
                await (self._bind_by_extender(extender) if extender else self._bind_by_plugins(write))
            except ExtenderError as error:
                problem, patience = str(error), patience if error.outcome_unknown else 0
            except BindError as error:
                problem, patience = str(error), 0
            write.release()
            if not self._confirmed and not await is_bound(context, pod, self.node_name, time.monotonic() + patience):
                raise BindError(problem)

    async def _bind_by_extender(self, extender: Extender) -> None:
        pod, may_write = self.pod, self._context.client.fence
        if may_write and not may_write():
            raise BindError("this replica no longer leads")
        try:
            await extender.bind(pod.namespace, pod.name, pod.uid, self.node_name)
        except ExtenderError:
            self._context.metrics.extender_errors(extender.name, "bind").inc()
            raise

    async def _bind_by_plugins(self, write: Write) -> None:
        binding = replace(self._binding, api=self._api(bind=partial(self._post, write)))
        for plugin in self._profile.bind:
            if await self._call("Bind", plugin, plugin.bind, binding) is not SKIP:
                return
        raise BindError("every Bind plugin skipped the pod")

    async def _post(self, write: Write, pod: Pod, node_name: str) -> None:
        """This is `Api.bind`. It returns when the pod is bound, and raises BindError when it certainly is not."""
        context, backoff, tries = self._context, Backoff(first=0.1, longest=5.0), 0
        timeout, timed_out, sent_at, stored_by = context.write_timeout, False, 0.0, 0.0

        def wanted() -> bool:
            nonlocal sent_at
            sent_at = time.monotonic()
            return not context.informers.behind() and context.engine.still_fits(pod)

        while True:
            await write.acquire()
            await context.informers.current()
            slow = timed_out or self._slow.expected_in(pod.namespace)
            if slow and timeout < LONGEST_WRITE_SECONDS and await self._slow.record(pod, node_name):
                timeout = LONGEST_WRITE_SECONDS
            try:
                await self._send(pod, node_name, timeout, wanted)
                self._slow.observe(pod.namespace, time.monotonic() - sent_at)
                break
            except Withdrawn:
                if context.informers.behind():
                    continue
                problem, status, refused = NO_LONGER_FITS, None, True
            except KubeError as error:
                problem, status = str(error), error.status if isinstance(error, ApiError) else None
                refused = isinstance(error, ApiError) and not error.transient
            finally:
                # No slot is held between tries, so failures block no other pod.
                write.release()
            if not refused:
                if status not in (401, 429):
                    context.metrics.unknown_bindings.inc()
                    stored_by = write_deadline(context, sent_at + timeout)
                    timed_out |= self._slow.observe(pod.namespace, time.monotonic() - sent_at)
                tries += 1
                if tries == _TRIES_BEFORE_EVENT:
                    note = f"still trying to bind to {node_name}: {problem}"
                    context.event(pod, "FailedScheduling", "Binding", note, warning=True)
                await asyncio.sleep(backoff.next_delay())
                if context.engine.cluster.is_assumed(pod):
                    continue
            # A refused repeat says nothing about the tries before it, and a conflict may be our own binding.
            if not ((stored_by or status == 409) and await is_bound(context, pod, node_name, stored_by)):
                raise BindError(problem)
            break
        self._confirmed |= pod.uid == self.pod.uid

    def _send(self, pod: Pod, node_name: str, timeout: float, wanted: Callable[[], bool]) -> Awaitable[bytes]:
        return self._context.client.request(
            "POST",
            PODS,
            namespace=pod.namespace,
            name=pod.name,
            subresource="binding",
            body={"metadata": {"name": pod.name, "uid": pod.uid}, "target": {"kind": "Node", "name": node_name}},
            timeout=timeout,
            wanted=wanted,
        )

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
