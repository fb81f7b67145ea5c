"""Takes an assumed pod through PreBind, Bind and PostBind, in the background."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import structlog

from scheduler.daemon.bindings import NO_LONGER_FITS, Bindings
from scheduler.daemon.conditions import Conditions
from scheduler.daemon.context import Context
from scheduler.daemon.plugin_api import PluginApi
from scheduler.daemon.tasks import InFlightLimiter, Tasks, let_cancellation_through
from scheduler.engine.observer import PluginError
from scheduler.engine.queue import Entry
from scheduler.engine.results import Placement
from scheduler.extenders import Extender, ExtenderError
from scheduler.framework import SKIP, BindError, Binding, Plugin, Pod, PreBindPlugin

log = structlog.get_logger()

T = TypeVar("T")

# How long something else that binds for Berth gets to make good on its word, or to finish after going quiet.
_DELEGATE_SECONDS = 10.0
_UNSEEN_SECONDS = 10.0


class Binder:
    def __init__(self, context: Context, tasks: Tasks, load: InFlightLimiter, conditions: Conditions) -> None:
        self._context = context
        self._engine = context.engine
        self._tasks = tasks
        self._conditions = conditions
        self._bindings = Bindings(context, load)
        self._preparing_api = PluginApi(context.client)
        self._binding_api = PluginApi(context.client, self._bindings)
        self._preparing: dict[str, asyncio.Task[None]] = {}
        """The pods whose Binding has not been sent, so that it can still be called off."""
        self._unseen: dict[str, tuple[Placement, float]] = {}
        """The pods that the server bound and the watch has yet to show so, and since when."""

    def start(self, placement: Placement, began: float) -> None:
        pod = placement.pod
        self._conditions.withdraw(pod)
        self._preparing[pod.uid] = self._tasks.start(
            self._carry_out(placement, self._engine.queue.entries[pod.uid], began)
        )

    def call_off(self, pod: Pod) -> bool:
        """Sends a pod back to the queue if it is not too late for that."""
        task = self._preparing.pop(pod.uid, None)
        if task:
            task.cancel()
            self._engine.bind_failed(pod, error=False)
            self._context.informers.changed.set()
        return task is not None

    async def find_lost_bindings(self) -> None:
        """A restored etcd can lose a Binding that it confirmed, and then no watch will ever show it."""
        while True:
            await asyncio.sleep(_UNSEEN_SECONDS)
            for placement, since in list(self._unseen.values()):
                pod = placement.pod
                if time.monotonic() - since < _UNSEEN_SECONDS:
                    break
                landed = await self._bindings.landed(pod, placement.node_name, not_before=0)
                if not landed and pod.uid in self._unseen:
                    del self._unseen[pod.uid]
                    self._engine.bind_failed(pod)
                    self._context.informers.changed.set()

    def pod_seen(self, pod: Pod) -> None:
        if pod.uid not in self._engine.cache.assumed:
            self._unseen.pop(pod.uid, None)
        if pod.uid in self._preparing and pod.uid not in self._engine.queue.entries:
            self.call_off(pod)

    def stop_preparing(self) -> None:
        for uid, task in list(self._preparing.items()):
            task.cancel()
            self._engine.cache.forget(uid)
        self._preparing.clear()

    async def _carry_out(self, placement: Placement, entry: Entry, began: float) -> None:
        context, pod, node_name = self._context, placement.pod, placement.node_name
        profile = self._engine.cycle_of(pod).profile

        def binding(api: PluginApi) -> Binding:
            cluster = self._engine.cluster
            return Binding(pod=pod, node_name=node_name, reserved=placement.reserved, cluster=cluster, api=api)

        try:
            with self._timed("PreBind", profile.name):
                preparation = binding(self._preparing_api)
                for plugin in profile.pre_bind:
                    await self._prepare(plugin, preparation)
            del self._preparing[pod.uid]
            if not self._engine.still_fits(pod):
                raise BindError(NO_LONGER_FITS)
            with self._timed("Bind", profile.name):
                await self._bind(binding(self._binding_api))
        except BindError as error:
            self._preparing.pop(pod.uid, None)
            self._engine.bind_failed(pod)
            context.informers.changed.set()
            context.metrics.attempt("error", profile.name, time.monotonic() - began)
            if pod.uid in self._engine.queue.entries:
                self._conditions.report(pod, str(error), error=True)
            return
        if pod.uid in self._engine.cache.assumed:
            self._unseen[pod.uid] = placement, time.monotonic()
        context.metrics.attempt("scheduled", profile.name, time.monotonic() - began)
        context.metrics.scheduled(entry, self._engine.cache.clock())
        context.event(pod, "Scheduled", "Binding", f"Successfully assigned {pod} to {node_name}")
        log.info("bound", pod=str(pod), node=node_name)
        for follower in profile.post_bind:
            with suppress(BindError), self._timed("PostBind", profile.name):
                await self._call("PostBind", follower, follower.post_bind, preparation)

    async def _prepare(self, plugin: PreBindPlugin, binding: Binding) -> None:
        try:
            await self._call("PreBind", plugin, plugin.pre_bind, binding)
        finally:
            # The attempt was called off, even if the plugin swallowed the cancellation or raised something else.
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError

    async def _bind(self, binding: Binding) -> None:
        """Whatever a plugin or an extender says, only the API server knows whether it bound the pod."""
        pod, problem, patience = binding.pod, "the pod was reported as bound, but is not", _DELEGATE_SECONDS
        extender = next(
            (each for each in self._context.extenders if each.binds and each.wants(pod.resource_names)), None
        )
        try:
            await (self._by_extender(extender, binding) if extender else self._by_plugins(binding))
        except ExtenderError as error:
            problem, patience = str(error), patience if error.outcome_unknown else 0
        except BindError as error:
            problem, patience = str(error), 0
        if pod.uid in self._bindings.posted:
            self._bindings.posted.remove(pod.uid)
        elif not await self._bindings.landed(pod, binding.node_name, not_before=time.monotonic() + patience):
            raise BindError(problem)

    async def _by_extender(self, extender: Extender, binding: Binding) -> None:
        pod, may_write = binding.pod, self._context.client.fence
        if may_write and not may_write():
            raise BindError("this replica no longer leads")
        try:
            await extender.bind(pod.namespace, pod.name, pod.uid, binding.node_name)
        except ExtenderError:
            self._context.metrics.extender_errors(extender.name, "bind").inc()
            raise

    async def _by_plugins(self, binding: Binding) -> None:
        for plugin in self._engine.cycle_of(binding.pod).profile.bind:
            if await self._call("Bind", plugin, plugin.bind, binding) is not SKIP:
                return
        raise BindError("every Bind plugin skipped the pod")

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
    def _timed(self, point: str, profile: str) -> Iterator[None]:
        began, status = time.monotonic(), "Error"
        try:
            yield
            status = "Success"
        finally:
            self._context.metrics.extension_point(point, status, profile, time.monotonic() - began)
