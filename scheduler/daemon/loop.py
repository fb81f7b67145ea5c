"""The main loop. Read it from the top to follow one pod from the queue to its Binding."""

import asyncio
import itertools
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

from scheduler.daemon.binding import Binder
from scheduler.daemon.conditions import Conditions
from scheduler.daemon.context import Context
from scheduler.daemon.deferred import DeferredUnits
from scheduler.daemon.evictor import Evictor
from scheduler.daemon.extenders import ExtenderRunner
from scheduler.daemon.plugin_tasks import keep_controlling
from scheduler.daemon.tasks import Tasks, background
from scheduler.daemon.write_slots import WriteSlots
from scheduler.engine.results import Placement, ScheduleResult, Unplaced
from scheduler.engine.slices import LIMIT_SECONDS, TimedAttempt
from scheduler.extenders import Extender
from scheduler.framework import ControllerPlugin, Pod

MAX_WRITES_IN_FLIGHT = 48
RESERVED_WRITES = 16
"""Further slots, which the namespaces that have taken the others cannot have."""
# Deciding for many pods in a row keeps the engine in the CPU's cache, which saves a tenth of the CPU in a burst.
_BATCH_SECONDS = 0.02
_LONG_BATCH_SECONDS = 0.05
_PAUSED_POLL_SECONDS = 0.1
_LAST_CONDITIONS_SECONDS = 0.5

_ExtenderQueue = asyncio.PriorityQueue[tuple[int, int, Sequence[Pod]]]


class SchedulingLoop:
    """Takes pods from the engine's queue, has the engine decide, and hands each result to a background task.

    A pod with a node goes to the binder. A pod without one gets its PodScheduled condition, and its victims go to the
    evictor. The loop waits for none of these, unless too many writes are in flight. It lasts while this replica leads.
    """

    def __init__(self, context: Context, *, writes: Tasks, scheduling: Tasks, paused: Callable[[], bool]) -> None:
        self._context = context
        self._engine = context.engine
        self._scheduling = scheduling
        self._paused = paused
        self._slots = WriteSlots(MAX_WRITES_IN_FLIGHT, reserve=RESERVED_WRITES)
        self._deferred = DeferredUnits(context, self._slots, scheduling)
        self._extenders = ExtenderRunner(context, self._finish)
        self._slice_turn = asyncio.Lock()
        self._last_slice_seconds = 0.0
        self._extender_queues: dict[tuple[Extender, ...], _ExtenderQueue] = {}
        self._arrivals = itertools.count()
        self.conditions = Conditions(context)
        self.binder = Binder(context, writes, self._slots, self.conditions)
        self._evictor = Evictor(context, writes, self._slots, self.binder)

    async def run(self) -> None:
        woken = asyncio.Event()
        self._engine.on_wake = woken.set
        for keeper in self._engine.hold_keepers:
            keeper.time_limit = LIMIT_SECONDS[0]
        while True:
            await self._wait_until_allowed()
            began = time.monotonic()
            if self._schedule_batch():
                # One turn of the event loop would let the informers fall ever further behind a series of long steps.
                took = time.monotonic() - began
                await asyncio.sleep(took / 4 if took > _LONG_BATCH_SECONDS else 0)
                continue
            woken.clear()
            seconds = self._engine.seconds_until_due()
            with suppress(TimeoutError):
                async with asyncio.timeout(None if seconds is None else max(seconds, 0.001)):
                    await woken.wait()

    async def _wait_until_allowed(self) -> None:
        await self._slots.wait_for_room()
        while self._paused():
            await asyncio.sleep(_PAUSED_POLL_SECONDS)

    def _schedule_batch(self) -> bool:
        """Schedules pods for a moment, without letting the cache change. Returns False if none is left."""
        ends = time.monotonic() + _BATCH_SECONDS
        while (began := time.monotonic()) < ends:
            if not (unit := self._engine.next_unit()):
                return False
            if self._deferred.defer(unit):
                continue
            if extenders := self._extenders.needed_by(unit):
                self._queue_for(extenders).put_nowait((-unit[0].priority, next(self._arrivals), unit))
            else:
                attempt = TimedAttempt(self._engine, unit)
                if (results := attempt.run_slice()) is None:
                    self._scheduling.start(self._finish_and_carry_out(attempt, began))
                else:
                    self._carry_out(unit, results, began, attempt.seconds)
        return True

    async def _finish_and_carry_out(self, attempt: TimedAttempt, began: float) -> None:
        results = await self._finish(attempt)
        self._carry_out(attempt.unit, results, began, attempt.seconds)

    async def _finish(self, attempt: TimedAttempt) -> list[ScheduleResult]:
        """Runs a paused search to its end. All such searches take turns, and together get half of the time."""
        with closing(attempt):
            while True:
                async with self._slice_turn:
                    await asyncio.sleep(self._last_slice_seconds)
                    await self._wait_until_allowed()
                    before = attempt.seconds
                    results = attempt.run_slice()
                    self._last_slice_seconds = attempt.seconds - before
                if results is not None:
                    return results

    def _carry_out(self, unit: Sequence[Pod], results: Sequence[ScheduleResult], began: float, seconds: float) -> None:
        self._context.metrics.algorithm_seconds.observe(seconds)
        self._engine.commit(unit, results, seconds)
        if placed := [result for result in results if isinstance(result, Placement)]:
            self.binder.start(placed, began)
        unplaced = [result for result in results if isinstance(result, Unplaced)]
        for result in unplaced:
            label = "error" if result.error else "unschedulable"
            self._context.metrics.attempt(label, result.pod.scheduler_name, time.monotonic() - began)
            if not result.stale:
                self.conditions.report(result.pod, result.message, error=result.error)
        if any(result.victims for result in unplaced):
            self._evictor.start(unplaced)

    def _queue_for(self, extenders: tuple[Extender, ...]) -> _ExtenderQueue:
        """Units that need the same extenders go one at a time, as extenders expect, and hold up no other pod."""
        if extenders not in self._extender_queues:
            self._extender_queues[extenders] = _ExtenderQueue()
            self._scheduling.start(self._schedule_with_extenders(self._extender_queues[extenders]))
        return self._extender_queues[extenders]

    async def _schedule_with_extenders(self, queue: _ExtenderQueue) -> None:
        while True:
            _, _, unit = await queue.get()
            await self._wait_until_allowed()
            began = time.monotonic()
            unit, results, seconds = await self._extenders.schedule(unit)
            self._carry_out(unit, results, began, seconds)
            await asyncio.sleep(0)  # Nothing above yields for a pod that fits nowhere.

    def pod_seen(self, pod: Pod) -> None:
        """Called after the watch has shown a pod, or its deletion, to the engine."""
        self.conditions.pod_seen(pod)
        self.binder.pod_seen(pod)


async def lead(context: Context, *, stop: asyncio.Event, paused: Callable[[], bool]) -> bool:
    """Runs the loop until `stop` is set or it is cancelled. Returns whether every write that it began has ended."""
    context.engine.start_over()
    async with background() as reporting, background() as writes, background() as scheduling:
        loop = SchedulingLoop(context, writes=writes, scheduling=scheduling, paused=paused)
        context.informers.on_pod, context.informers.keeps_deleted = loop.pod_seen, loop.binder.keeps_deleted
        try:
            loop.binder.slow.take_over(reporting)
            reporting.start(loop.conditions.run())
            reporting.start(loop.binder.nominator.run())
            reporting.start(loop.binder.find_lost_bindings())
            for plugin in context.engine.plugins.values():
                if isinstance(plugin, ControllerPlugin):
                    reporting.start(keep_controlling(context, plugin))
            scheduling.start(loop.run())
            await stop.wait()
            scheduling.cancel()
            # This lets the last batch's binds send their requests, unless something makes them wait.
            await asyncio.sleep(0)
            loop.binder.cancel_all()
            finished = await writes.finish(context.write_timeout + 1)
            with suppress(TimeoutError):
                await asyncio.wait_for(loop.conditions.written(), _LAST_CONDITIONS_SECONDS)
        finally:
            context.informers.on_pod, context.informers.keeps_deleted = lambda pod: None, lambda pod: False
    return finished
