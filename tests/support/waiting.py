"""Waiting on conditions instead of sleeping."""

import asyncio
import inspect
import time
from contextlib import asynccontextmanager, suppress


async def eventually(check, *, timeout=30.0, interval=0.02):
    """Call `check` (sync or async) until it returns something true, and return that.

    A failed `assert` inside it counts as "not yet", and is what you see on a time-out. End such a check with
    `return True`.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = check()
            if inspect.isawaitable(result):
                result = await result
            if result:
                return result
            raise AssertionError(f"still {result!r} after {timeout} s")
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(interval)


@asynccontextmanager
async def running(coroutine):
    """Run a coroutine in the background for the length of the block. If it failed, so does the block."""
    task = asyncio.create_task(coroutine)
    try:
        yield task
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
