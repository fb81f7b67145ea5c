"""Holds the indexes that plugins declare, and passes every change on to them, in trials too.

The cache knows an index only by the methods of `framework.Index`, which lives a layer above it.
"""

from collections.abc import Callable, Iterable
from typing import Any

# Building an index reads the whole cluster, so one that fails to build is not tried again at once.
_RETRY_SECONDS = 10.0


class IndexRegistry:
    """Each index class has one instance for the placed pods and, once asked for, one that counts nominees too.

    An instance that raises may be half updated, so it is dropped, and built again when it is next read.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._declared: list[type] = []
        self._make: Callable[[type, bool], Any] | None = None
        self._report: Callable[[str, Exception], None] = lambda name, error: None
        self._instances: dict[tuple[type, bool], Any] = {}
        self._failed: dict[tuple[type, bool], tuple[float, Exception]] = {}

    def declare(
        self, classes: Iterable[type], make: Callable[[type, bool], Any], report: Callable[[str, Exception], None]
    ) -> None:
        """`make` builds an instance, with or without nominees. `report` is told the name of an index that raised."""
        self._declared, self._make, self._report = list(dict.fromkeys(classes)), make, report
        for each in self._declared:
            self.ask(each, lambda index: None, None)

    def declared(self, base: type) -> list[Any]:
        return [each for each in self._declared if issubclass(each, base)]

    def get(self, wanted: Any, *, with_nominees: bool = False) -> Any:
        """The instance of a declared class, or of the declared class that implements the interface `wanted`."""
        if wanted not in self._declared:
            if not (implementations := self.declared(wanted)):
                raise LookupError(f"no enabled plugin has {wanted.__name__} in its `indexes`")
            wanted = implementations[0]
        key = wanted, with_nominees and wanted.counts_nominees
        if key not in self._instances:
            self._instances[key] = self._build(key)
        return self._instances[key]

    def _build(self, key: tuple[type, bool]) -> Any:
        retry_at, error = self._failed.get(key, (0.0, None))
        if error and self._clock() < retry_at:
            raise error.with_traceback(None)
        assert self._make
        try:
            index = self._make(*key)
        except Exception as error:
            self._failed[key] = self._clock() + _RETRY_SECONDS, error
            raise
        self._failed.pop(key, None)
        return index

    def ask(self, wanted: type, question: Callable[[Any], Any], otherwise: Any) -> Any:
        """Reads an index on the cache's own behalf, where a fault must not interrupt the change being applied."""
        try:
            return question(self.get(wanted))
        except Exception as error:
            self._report(wanted.__name__, error)
            return otherwise

    def tell(self, hook: str, *arguments: Any, nominee: bool = False) -> None:
        """Calls a method of every instance, after the change is made. `nominee` marks a change to a nominated pod."""
        for key, index in list(self._instances.items()):
            if key[1] or not nominee:
                try:
                    getattr(index, hook)(*arguments)
                except Exception as error:
                    del self._instances[key]
                    self._report(key[0].__name__, error)

    def drop_all(self) -> None:
        self._instances.clear()
