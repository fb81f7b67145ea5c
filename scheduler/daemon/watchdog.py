"""Measures how long the event loop is kept from running, and decides from the side loop when it is stuck."""

import asyncio
import sys
import threading
import time
import traceback
from collections.abc import Awaitable, Callable

import structlog

from scheduler.daemon.metrics import Metrics

log = structlog.get_logger()

STUCK_SECONDS = 30
_LONG_SECONDS = 5
_BEAT_SECONDS = 0.1


class Watchdog:
    """Create it on the main loop. Run `beat` there, and `watch` on the side loop."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._thread = threading.get_ident()
        self._last_beat = time.monotonic()
        self._silent_seconds = 0

    def problems(self) -> list[str]:
        stuck = self._silent_seconds >= STUCK_SECONDS
        return [f"the scheduling cycle has been stuck for {self._silent_seconds} s"] if stuck else []

    async def beat(self) -> None:
        while True:
            await asyncio.sleep(_BEAT_SECONDS)
            now = time.monotonic()
            self._metrics.loop_delay.observe(max(now - self._last_beat - _BEAT_SECONDS, 0))
            self._last_beat = now

    async def watch(self, while_stuck: Callable[[], Awaitable[None]]) -> None:
        """Counts its own turns and not the time, so that a process that was frozen as a whole is not stuck."""
        while True:
            before = self._last_beat
            await asyncio.sleep(1)
            self._silent_seconds = self._silent_seconds + 1 if self._last_beat == before else 0
            if self._silent_seconds == STUCK_SECONDS:
                log.error("the event loop is stuck", at=self._where())
            elif self._silent_seconds == _LONG_SECONDS:
                log.warning("one step is holding up all scheduling", at=self._where())
            if self.problems():
                await while_stuck()

    def _where(self) -> list[str]:
        frames = traceback.extract_stack(sys._current_frames()[self._thread], limit=4)
        return [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
