"""Limits how many writes are in flight, so that one namespace's slow or failing writes hold up no other's."""

import asyncio
import time
from collections import deque
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

BACKLOG_SECONDS = 0.5
"""A lane is backlogged once one of its writes has been unfinished for this long, and until it is empty again."""
MAX_BACKLOG = 256
_SLOW_SECONDS = 2.0
_POLL_SECONDS = 0.1


@dataclass(slots=True, eq=False)
class _Lane:
    key: Hashable
    unfinished: dict["Write", float] = field(default_factory=dict)
    """When each write began, oldest first. It may hold a slot, wait for one, or be between two tries."""
    waiting: deque[asyncio.Future[None]] = field(default_factory=deque)
    held: int = 0
    backlogged: bool = False
    slow: bool = False
    """Whether its last request took long."""


class WriteSlots:
    """Shares slots between lanes, such as one namespace's Bindings. A free slot goes to the lane that holds fewest.

    Any lane may take the first `limit` slots. Of the `reserve` beyond them, a lane gets one only while it holds fewer
    than are left, and a slow lane leaves the last half alone.

    The caller should start no more work while `limit` writes are unfinished. Backlogged lanes do not count for that,
    and are limited one by one instead: see `room_in`.
    """

    def __init__(self, limit: int, *, reserve: int) -> None:
        self._limit = limit
        self._reserve = reserve
        self._lanes: dict[Hashable, _Lane] = {}
        self._contending: dict[_Lane, None] = {}
        """The lanes that wait for a slot, the one that was served longest ago first."""
        self._held = 0
        self._prompt = 0
        """How many writes are unfinished in the lanes that are not backlogged."""
        self._has_room = asyncio.Event()
        self._has_room.set()

    def write(self, lane: Hashable, *, slow: bool = False) -> "Write":
        """`slow` says that it is expected to take long. A lane forgets that whenever it is empty."""
        return Write(self, lane, slow=slow)

    async def wait_for_room(self) -> None:
        while not self._has_room.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._has_room.wait()
                    return
            overdue = time.monotonic() - BACKLOG_SECONDS
            for lane in self._lanes.values():
                if not lane.backlogged and next(iter(lane.unfinished.values())) < overdue:
                    lane.backlogged = True
                    self._count(-len(lane.unfinished))

    def room_in(self, key: Hashable) -> int | None:
        """How many more writes a backlogged lane may be given. None if it is not backlogged."""
        lane = self._lanes.get(key)
        return max(0, MAX_BACKLOG - len(lane.unfinished)) if lane and lane.backlogged else None

    def unfinished_in(self, key: Hashable) -> int:
        lane = self._lanes.get(key)
        return len(lane.unfinished) if lane else 0

    def _count(self, change: int) -> None:
        self._prompt += change
        if self._prompt >= self._limit:
            self._has_room.clear()
        # Resuming late lets the loop schedule several pods in a row, while its data is in the CPU cache.
        elif self._prompt <= self._limit // 2:
            self._has_room.set()

    def _begin(self, write: "Write", key: Hashable) -> _Lane:
        lane = self._lanes.get(key) or self._lanes.setdefault(key, _Lane(key))
        lane.unfinished[write] = time.monotonic()
        if not lane.backlogged:
            self._count(1)
        return lane

    def _end(self, write: "Write", lane: _Lane) -> None:
        del lane.unfinished[write]
        if not lane.unfinished:
            del self._lanes[lane.key]
        if not lane.backlogged:
            self._count(-1)

    def _may_take(self, lane: _Lane) -> bool:
        reserve = self._reserve // 2 if lane.slow else self._reserve
        return self._held < self._limit or lane.held < self._limit + reserve - self._held

    async def _acquire(self, lane: _Lane) -> None:
        if not lane.waiting and self._may_take(lane):
            lane.held += 1
            self._held += 1
            return
        turn = asyncio.get_running_loop().create_future()
        lane.waiting.append(turn)
        self._contending[lane] = None
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self._release(lane)
            raise

    def _release(self, lane: _Lane) -> None:
        lane.held -= 1
        self._held -= 1
        while self._contending and (able := [each for each in self._contending if self._may_take(each)]):
            lane = min(able, key=lambda each: each.held)
            del self._contending[lane]
            if not (turn := lane.waiting.popleft()).cancelled():
                lane.held += 1
                self._held += 1
                turn.set_result(None)
            if lane.waiting:
                self._contending[lane] = None


class Write:
    """One write with all its tries, as a context manager. It holds a slot from `acquire` until `release` or its end."""

    __slots__ = ("_acquired_at", "_key", "_lane", "_slots", "_slow")

    def __init__(self, slots: WriteSlots, key: Hashable, *, slow: bool) -> None:
        self._slots = slots
        self._slow = slow
        self._key = key
        self._acquired_at: float | None = None

    def __enter__(self) -> Self:
        self._lane = self._slots._begin(self, self._key)
        self._lane.slow |= self._slow
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
        self._slots._end(self, self._lane)

    async def acquire(self) -> None:
        if self._acquired_at is None:
            await self._slots._acquire(self._lane)
            self._acquired_at = time.monotonic()

    def release(self) -> None:
        if self._acquired_at is not None:
            self._lane.slow, self._acquired_at = time.monotonic() - self._acquired_at > _SLOW_SECONDS, None
            self._slots._release(self._lane)
