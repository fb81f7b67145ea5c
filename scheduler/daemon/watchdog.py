"""Measures how long the event loop is kept from running, and says where it is when it is stuck."""

import asyncio
import sys
import threading
import time
import traceback

import structlog

from scheduler.daemon.metrics import Metrics

log = structlog.get_logger()

_BEAT_SECONDS = 0.1
_STUCK_SECONDS = 5.0


async def watch_the_loop(metrics: Metrics) -> None:
    last_beat, loop_thread, over = time.monotonic(), threading.get_ident(), threading.Event()

    def look() -> None:
        reported = 0.0
        while not over.wait(1.0):
            if time.monotonic() - last_beat > _STUCK_SECONDS and reported != last_beat:
                reported = last_beat
                frames = traceback.extract_stack(sys._current_frames()[loop_thread], limit=4)
                log.error("the event loop is stuck", at=[f"{f.filename}:{f.lineno} {f.name}" for f in frames])

    threading.Thread(target=look, name="watchdog", daemon=True).start()
    try:
        while True:
            await asyncio.sleep(_BEAT_SECONDS)
            now = time.monotonic()
            metrics.loop_delay.observe(max(now - last_beat - _BEAT_SECONDS, 0))
            last_beat = now
    finally:
        over.set()
