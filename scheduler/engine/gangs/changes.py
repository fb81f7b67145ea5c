"""Tells work that spans several turns of the event loop what has changed in the cluster meanwhile."""

from collections.abc import Callable
from weakref import WeakSet

from scheduler.framework import Event


class ChangeLog:
    """The events since it was made for which `matters` held when they happened."""

    def __init__(self, matters: Callable[[Event], bool]) -> None:
        self.matters = matters
        self.events: list[Event] = []


class Changes:
    """Passes each event on to every log that is still in use."""

    def __init__(self) -> None:
        self._logs: WeakSet[ChangeLog] = WeakSet()

    def follow(self, matters: Callable[[Event], bool] = lambda event: True) -> ChangeLog:
        self._logs.add(log := ChangeLog(matters))
        return log

    def record(self, event: Event) -> None:
        if self._logs:
            for log in self._logs:
                if log.matters(event):
                    log.events.append(event)
