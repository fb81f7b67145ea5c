"""How long to wait: a token bucket for requests, and backoff for retries."""

import asyncio
import random
import time


class RateLimit:
    """A token bucket of `burst` tokens, refilled at `qps` a second. Clients may share one. First come, first served."""

    def __init__(self, qps: float, burst: int) -> None:
        self._qps = qps
        self._burst = burst
        self._tokens = float(burst)
        self._counted_at = time.monotonic()

    def reserve(self, now: float) -> float:
        """Take a token, on credit if there is none, and say how many seconds to wait before using it."""
        self._tokens = min(self._burst, self._tokens + (now - self._counted_at) * self._qps) - 1
        self._counted_at = now
        return max(0.0, -self._tokens / self._qps)

    async def wait(self) -> None:
        if delay := self.reserve(time.monotonic()):
            try:
                await asyncio.sleep(delay)
            except asyncio.CancelledError:
                self._tokens += 1
                raise


class Backoff:
    """Delays that double from `first` to `longest`, each cut by up to half so that clients do not retry in step."""

    def __init__(self, *, first: float, longest: float) -> None:
        self._first = first
        self._longest = longest
        self._ceiling = first

    def next_delay(self) -> float:
        delay = self._ceiling * random.uniform(0.5, 1)
        self._ceiling = min(self._ceiling * 2, self._longest)
        return delay

    def reset(self) -> None:
        self._ceiling = self._first
