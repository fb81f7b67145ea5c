"""Waiting for what a callback reports, without polling."""

import asyncio

_PATIENCE_SECONDS = 120


class Progress:
    def __init__(self):
        self._made = asyncio.Event()

    def made(self):
        self._made.set()

    async def until(self, condition, what):
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                while not condition():
                    self._made.clear()
                    await self._made.wait()
        except TimeoutError:
            raise TimeoutError(f"waited {_PATIENCE_SECONDS} s for {what}") from None
