"""A second event loop, in a thread of its own, for the lease and the probes: a long step must not delay them.

The interpreter switches threads every 5 ms, so this loop runs even while the scheduler computes.
"""

import asyncio
import concurrent.futures
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any, Generic, TypeVar

import uvloop

T = TypeVar("T")


def run_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
    """Runs `work` on another thread's loop. Cancelling the result cancels the work."""
    return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


class SideLoop:
    def __init__(self, loop: asyncio.AbstractEventLoop, stack: AsyncExitStack) -> None:
        self._loop = loop
        self._stack = stack

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        return await run_on(self._loop, work)

    async def enter(self, manager: AbstractAsyncContextManager[T]) -> T:
        """Enters a context on the side loop. It is left when that loop ends."""
        return await self.run(self._stack.enter_async_context(manager))


@asynccontextmanager
async def side_loop() -> AsyncIterator[SideLoop]:
    started = concurrent.futures.Future[asyncio.AbstractEventLoop]()
    over, stack = asyncio.Event(), AsyncExitStack()

    async def serve() -> None:
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(report)
        started.set_result(loop)
        await over.wait()

    report = asyncio.get_running_loop().get_exception_handler()
    threading.Thread(target=lambda: uvloop.run(serve()), name="lease and probes", daemon=True).start()
    loop = await asyncio.wrap_future(started)
    try:
        yield SideLoop(loop, stack)
    finally:
        await run_on(loop, stack.aclose())
        loop.call_soon_threadsafe(over.set)


class Latest(Generic[T]):
    """A value that only the main loop may compute, for use on the side loop. Create it on the main loop."""

    def __init__(self, compute: Callable[[], Coroutine[Any, Any, T]], first: T) -> None:
        self._main = asyncio.get_running_loop()
        self._compute = compute
        self._value = first
        self._asked: asyncio.Future[None] | None = None

    async def get(self, patience: float) -> T:
        """A fresh value, or the one before if the main loop takes over `patience` seconds."""
        if self._asked is None or self._asked.done():
            self._asked = run_on(self._main, self._update())
        for done in (await asyncio.wait([self._asked], timeout=patience))[0]:
            done.result()
        return self._value

    async def _update(self) -> None:
        self._value = await self._compute()
