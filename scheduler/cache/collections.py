"""Small general collections that the indexes are built from."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class MultiMap(Generic[K, V]):
    """Keys to ordered sets of values. A key with no values left takes no memory."""

    def __init__(self) -> None:
        self._values: dict[K, dict[V, None]] = {}

    def add(self, key: K, value: V) -> None:
        self._values.setdefault(key, {})[value] = None

    def discard(self, key: K, value: V) -> None:
        if values := self._values.get(key):
            values.pop(value, None)
            if not values:
                del self._values[key]

    def __getitem__(self, key: K) -> Collection[V]:
        return self._values.get(key, ())

    def __contains__(self, key: K) -> bool:
        return key in self._values

    def __len__(self) -> int:
        return len(self._values)

    def keys(self) -> Collection[K]:
        return self._values.keys()


class Memo(OrderedDict[K, V]):
    """Remembers the values used most recently."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit = limit

    def recall(self, key: K, compute: Callable[[], V]) -> V:
        try:
            self.move_to_end(key)
        except KeyError:
            value = self[key] = compute()
            if len(self) > self._limit:
                self.popitem(last=False)
            return value
        return self[key]


def count(counts: dict[K, int], key: K, change: int) -> int:
    """Adjusts a count and returns it. One that reaches zero is dropped."""
    total = counts.get(key, 0) + change
    if total:
        counts[key] = total
    else:
        counts.pop(key, None)
    return total
