"""Which of the pods that are ready goes next."""

from collections.abc import Callable, Iterator

from scheduler.engine.queue.entry import Entry
from scheduler.engine.queue.heap import Heap

Share = Callable[[str], float]
# The sort key begins with the priority and with whether the pod's gang is partly placed. The share comes after those.
_BEFORE_SHARE = 2


def rank(entry: Entry, share: Share | None) -> tuple[float, ...]:
    key = entry.key
    return (*key[:_BEFORE_SHARE], share(entry.pod.namespace), *key[_BEFORE_SHARE:]) if share else key


class Ordered:
    """Entries by their sort keys. A namespace's share changes with every binding, so it is read when one is taken."""

    def __init__(self, share: Share | None) -> None:
        self._share = share
        self._heaps: dict[str, Heap[Entry]] = {}

    def _name(self, entry: Entry) -> str:
        return entry.pod.namespace if self._share else ""

    def __bool__(self) -> bool:
        return bool(self._heaps)

    def __iter__(self) -> Iterator[Entry]:
        return (entry for heap in self._heaps.values() for entry in heap)

    def add(self, entry: Entry) -> None:
        if (name := self._name(entry)) not in self._heaps:
            self._heaps[name] = Heap()
        self._heaps[name].push(entry, entry.key)

    def discard(self, entry: Entry) -> None:
        if (heap := self._heaps.get(name := self._name(entry))) is not None:
            heap.discard(entry)
            if not heap:
                del self._heaps[name]

    def first(self) -> Entry:
        heads = [heap.first() for heap in self._heaps.values()]
        return heads[0] if len(heads) == 1 else min(heads, key=lambda entry: rank(entry, self._share))
