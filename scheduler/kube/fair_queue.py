"""A work queue in which one namespace's slow or failing writes cannot occupy every worker."""

import asyncio
from collections import deque
from typing import Generic, TypeVar

T = TypeVar("T")


class FairQueue(Generic[T]):
    """Hands out up to `workers` items at a time. Namespaces take turns, and each keeps its own order.

    A namespace gets another worker only while it has fewer than are idle, so the first gets half of them, the next
    half of the rest, and so on. Call `done` for every item that `get` returned.
    """

    def __init__(self, workers: int) -> None:
        self._idle = workers
        self._waiting: dict[str, deque[T]] = {}
        self._busy: dict[str, int] = {}
        self._admitted: asyncio.Queue[tuple[str, T]] = asyncio.Queue()

    def put(self, namespace: str, item: T) -> None:
        if namespace in self._waiting:
            self._waiting[namespace].append(item)
        else:
            self._waiting[namespace] = deque([item])
            self._admit()

    async def get(self) -> tuple[str, T]:
        return await self._admitted.get()

    def done(self, namespace: str) -> None:
        self._idle += 1
        if others := self._busy.pop(namespace) - 1:
            self._busy[namespace] = others
        self._admit()
        self._admitted.task_done()

    async def join(self) -> None:
        await self._admitted.join()

    def _admit(self) -> None:
        while self._idle:
            for namespace in self._waiting:
                if self._busy.get(namespace, 0) < self._idle:
                    break
            else:
                return
            items = self._waiting.pop(namespace)
            self._admitted.put_nowait((namespace, items.popleft()))
            self._busy[namespace] = self._busy.get(namespace, 0) + 1
            self._idle -= 1
            if items:
                self._waiting[namespace] = items
