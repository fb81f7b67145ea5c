"""Groups of background tasks."""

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
