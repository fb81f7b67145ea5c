"""Groups of background tasks, and the limit on how many of them write at once."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any


@asynccontextmanager
async def background() -> AsyncIterator["Tasks"]:
    """Tasks that are cancelled when the block ends. If one of them fails, so does the block."""
    async with asyncio.TaskGroup() as group:
        tasks = Tasks(group)
        try:
            yield tasks
        finally:
            tasks.cancel()


def let_cancellation_through(error: BaseException) -> None:
    """Raises `error` if this task is being cancelled. Otherwise a CancelledError is a plugin's fault like any other."""
    task = asyncio.current_task()
    if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
        raise error


class Tasks:
    def __init__(self, group: asyncio.TaskGroup) -> None:
        self._group = group
        self._running: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._group.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()

    async def finish(self, timeout: float) -> bool:
        """Waits for the tasks, and says whether all have ended."""
        return not self._running or not (await asyncio.wait(self._running, timeout=timeout))[1]


class InFlightLimiter:
    """Limits how many binds and evictions run at once. The scheduling loop pauses until `has_room` is set."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._slots = asyncio.Semaphore(limit)
        self._demand = 0
        """How many tasks hold a slot or wait for one."""
        self.has_room = asyncio.Event()
        self.has_room.set()

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        self._demand += 1
        if self._demand >= self._limit:
            self.has_room.clear()
        try:
            async with self._slots:
                yield
        finally:
            self._demand -= 1
            # Resuming late lets the loop schedule several pods in a row, while its data is in the CPU cache.
            if self._demand <= self._limit * 3 // 4:
                self.has_room.set()
