"""One term as the leader: the loop that judges pods, and the background work that follows from its verdicts."""

import asyncio
import itertools
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import structlog

from scheduler.daemon.binder import Binder
from scheduler.daemon.conditions import Conditions
from scheduler.daemon.context import Context
from scheduler.daemon.evictor import Evictor
from scheduler.daemon.extenders import ExtenderRunner
from scheduler.daemon.gang_status import GangStatus
from scheduler.daemon.tasks import InFlightLimiter, Tasks, background
from scheduler.engine.results import Placement, ScheduleResult, Unplaced
from scheduler.extenders import Extender
from scheduler.framework import Pod

log = structlog.get_logger()

WRITES_UNDER_WAY = 48
_TURN_SECONDS = 0.005
_PAUSED_POLL_SECONDS = 0.1
_LAST_CONDITIONS_SECONDS = 0.5

_Lane = asyncio.PriorityQueue[tuple[int, int, Sequence[Pod]]]
"""Units that need the same extenders. They go one at a time, as extenders expect, by priority and then in order."""


async def lead(context: Context, *, stop: asyncio.Event, paused: Callable[[], bool]) -> bool:
    """Schedules until `stop` is set or it is cancelled. Returns whether every write that it began has ended."""
    context.engine.start_over()
    async with background() as reporting, background() as writes, background() as judging:
        term = SchedulingLoop(context, writes=writes, judging=judging, paused=paused)
        context.informers.on_pod = term.pod_seen
        try:
            reporting.start(term.conditions.run())
            reporting.start(term.binder.find_lost_bindings())
            if any(cycle.profile.gangs for cycle in context.engine.cycles.values()):
                reporting.start(term.gang_status.run())
            judging.start(term.cycle())
            await stop.wait()
            judging.cancel()
            # Binds that were started in this very turn get as far as their request, if nothing makes them wait.
            await asyncio.sleep(0)
            term.binder.stop_preparing()
            finished = await writes.finish(context.write_timeout + 1)
            with suppress(TimeoutError):
                await asyncio.wait_for(term.conditions.written(), _LAST_CONDITIONS_SECONDS)
        finally:
            context.informers.on_pod = lambda pod: None
    return finished


class SchedulingLoop:
    def __init__(self, context: Context, *, writes: Tasks, judging: Tasks, paused: Callable[[], bool]) -> None:
        self._context = context
        self._engine = context.engine
        self._judging = judging
        self._paused = paused
        self._load = InFlightLimiter(WRITES_UNDER_WAY)
        self._advisers = ExtenderRunner(context)
        self._lanes: dict[tuple[Extender, ...], _Lane] = {}
        self._arrivals = itertools.count()
        self.conditions = Conditions(context)
        self.gang_status = GangStatus(context)
        self.binder = Binder(context, writes, self._load, self.conditions)
        self._evictor = Evictor(context, writes, self._load, self.binder)

    def pod_seen(self, pod: Pod) -> None:
        self.conditions.pod_seen(pod)
        self.binder.pod_seen(pod)
        if self._engine.cache.gangs.by_number:
            self.gang_status.pod_seen(pod)

    async def _may_judge(self) -> None:
        await self._load.room.wait()
        while self._paused():
            await asyncio.sleep(_PAUSED_POLL_SECONDS)

    async def cycle(self) -> None:
        changed = self._context.informers.changed
        while True:
            await self._may_judge()
            changed.clear()
            if self._turn():
                await asyncio.sleep(0)
                continue
            due = self._engine.queue.next_due()
            with suppress(TimeoutError):
                async with asyncio.timeout(None if due is None else max(due - self._engine.cache.clock(), 0.001)):
                    await changed.wait()

    def _turn(self) -> bool:
        """Judges pods for a few milliseconds. False if it ran out of them."""
        ends = time.monotonic() + _TURN_SECONDS
        while (began := time.monotonic()) < ends:
            if not (unit := self._engine.next_unit()):
                return False
            if extenders := self._advisers.needed_by(unit):
                self._lane(extenders).put_nowait((-unit[0].priority, next(self._arrivals), unit))
            else:
                self._act(unit, self._engine.schedule(unit), began)
        return True

    def _lane(self, extenders: tuple[Extender, ...]) -> _Lane:
        if extenders not in self._lanes:
            self._lanes[extenders] = _Lane()
            self._judging.start(self._judge_with_advice(self._lanes[extenders]))
        return self._lanes[extenders]

    async def _judge_with_advice(self, lane: _Lane) -> None:
        while True:
            _, _, unit = await lane.get()
            await self._may_judge()
            began = time.monotonic()
            self._act(*await self._advisers.schedule(unit), began)
            self._context.informers.changed.set()
            await asyncio.sleep(0)  # A pod that fits nowhere is judged without ever waiting.

    def _act(self, unit: Sequence[Pod], verdicts: Sequence[ScheduleResult], began: float) -> None:
        self._engine.commit(unit, verdicts)
        unplaced: list[Unplaced] = []
        for verdict in verdicts:
            if isinstance(verdict, Placement):
                self.binder.start(verdict, began)
                continue
            unplaced.append(verdict)
            result = "error" if verdict.error else "unschedulable"
            self._context.metrics.attempt(result, verdict.pod.scheduler_name, time.monotonic() - began)
            if not verdict.stale:
                self.conditions.report(verdict.pod, verdict.message, error=verdict.error)
        if any(verdict.victims for verdict in unplaced):
            self._evictor.start(unplaced)
