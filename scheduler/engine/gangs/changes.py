"""Tells work that spans several turns of the event loop what has changed in the cluster meanwhile."""

from weakref import WeakSet

from scheduler.framework import Event


class ChangeLog:
    """The events since it was last read."""

    def __init__(self) -> None:
        self.events: list[Event] = []

    def read(self) -> list[Event]:
        events, self.events = self.events, []
        return events


class Changes:
    """Passes each event on to every log that is still in use."""

    def __init__(self) -> None:
        self._logs: WeakSet[ChangeLog] = WeakSet()

    def follow(self) -> ChangeLog:
        self._logs.add(log := ChangeLog())
        return log

    def record(self, event: Event) -> None:
        if self._logs:
            for log in self._logs:
                log.events.append(event)
