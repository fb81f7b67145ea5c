"""Back-pressure for one lane of write slots: its pods get no nodes while too many of its Bindings are unfinished."""

import asyncio
import heapq
import itertools
from collections.abc import Hashable, Sequence

from scheduler.daemon.context import Context
from scheduler.daemon.tasks import Tasks
from scheduler.daemon.write_slots import MAX_BACKLOG, WriteSlots
from scheduler.framework import Pod

_POLL_SECONDS = 0.05


class DeferredUnits:
    """Keeps such units out of the queue, and puts them back, highest priority first, as their lane has room."""

    def __init__(self, context: Context, slots: WriteSlots, tasks: Tasks) -> None:
        self._context = context
        self._slots = slots
        self._tasks = tasks
        self._units: dict[Hashable, list[tuple[int, int, Sequence[Pod]]]] = {}
        self._arrivals = itertools.count()

    def defer(self, unit: Sequence[Pod]) -> bool:
        """Returns False if the unit may be scheduled now."""
        lane = self._context.binding_lane(unit[0])
        if self._slots.room_in(lane) != 0:
            return False
        if lane not in self._units:
            self._units[lane] = []
            self._tasks.start(self._put_back(lane))
        heapq.heappush(self._units[lane], (-unit[0].priority, next(self._arrivals), unit))
        return True

    async def _put_back(self, lane: Hashable) -> None:
        units = self._units[lane]
        while units:
            await asyncio.sleep(_POLL_SECONDS)
            room = self._slots.room_in(lane)
            for _ in range(min(len(units), MAX_BACKLOG if room is None else room)):
                self._context.engine.put_back(heapq.heappop(units)[2])
        del self._units[lane]
