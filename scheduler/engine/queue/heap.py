"""A priority queue whose entries can be withdrawn."""

import heapq
from collections.abc import Iterator
from itertools import count
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Heap(Generic[T]):
    """Items with equal keys are popped in the order in which they were pushed."""

    def __init__(self) -> None:
        self._heap: list[tuple[Any, int, T]] = []
        self._tickets: dict[T, int] = {}
        self._counter = count()

    def __len__(self) -> int:
        return len(self._tickets)

    def push(self, item: T, key: Any) -> None:
        ticket = self._tickets[item] = next(self._counter)
        heapq.heappush(self._heap, (key, ticket, item))
        # A standby never pops, so withdrawn entries would pile up.
        if len(self._heap) > 2 * len(self._tickets) + 64:
            self._heap = [each for each in self._heap if self._tickets.get(each[2]) == each[1]]
            heapq.heapify(self._heap)

    def discard(self, item: T) -> None:
        self._tickets.pop(item, None)

    def first_key(self) -> Any:
        """None when empty."""
        while self._heap and self._tickets.get(self._heap[0][2]) != self._heap[0][1]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def first(self) -> T:
        self.first_key()
        return self._heap[0][2]

    def __iter__(self) -> Iterator[T]:
        """In no particular order."""
        return iter(self._tickets)

    def pop(self) -> T:
        self.first_key()
        item = heapq.heappop(self._heap)[2]
        del self._tickets[item]
        return item
