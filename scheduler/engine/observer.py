"""The engine's hooks for metrics and logs, and the guard that turns a plugin's exception into a PluginError."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from types import TracebackType

from scheduler.framework import Plugin, Pod
from scheduler.model.kinds import AnyObject

SLOW_SECONDS = 0.1


class PluginError(Exception):
    def __init__(self, plugin: str, point: str, cause: BaseException) -> None:
        super().__init__(f'running {point} plugin "{plugin}": {type(cause).__name__}: {cause}')
        self.plugin = plugin
        self.point = point
        self.__cause__ = cause


class OutOfTime(BaseException):
    """Stops an attempt that has run too long. It is no Exception, so that no plugin catches it or is blamed."""

    point = ""
    """The innermost extension point that was running."""


class Observer:
    """Is told what the engine does. This class ignores it, and the daemon's subclass writes metrics and logs."""

    deadline = math.inf
    """By `perf_counter`: when the attempt under way must stop. Only the daemon sets one."""

    @contextmanager
    def until(self, deadline: float) -> Iterator[None]:
        """Raises OutOfTime, on entry too if the deadline has passed."""
        outer, self.deadline = self.deadline, deadline
        try:
            self.check_time()
            yield
        finally:
            self.deadline = outer

    def check_time(self) -> None:
        if perf_counter() > self.deadline:
            raise OutOfTime

    def set_aside(self, pod: Pod, seconds: float) -> None: ...

    def extension_point(self, point: str, status: str, profile: str, seconds: float) -> None: ...

    def plugin_failed(self, error: PluginError) -> None: ...

    def cache_rebuilt(self, item: AnyObject, error: Exception) -> None: ...

    def plugin_slow(self, plugin: str, point: str, seconds: float) -> None: ...

    def preemption_searched(self, plugin: str, seconds: float, *, exhausted: bool) -> None: ...

    def queued(self, queue: str, event: str) -> None: ...


class Step:
    """Times one extension point. Whatever is raised inside is blamed on the plugin last passed to `running`."""

    __slots__ = ("_began", "_observer", "_plugin", "_point", "_profile", "_switched", "status")

    def __init__(self, observer: Observer, point: str, profile: str = "") -> None:
        """Without a profile, faults are reported but times are not."""
        self._observer = observer
        self._point = point
        self._profile = profile
        self._plugin = ""
        self.status = "Success"

    def __enter__(self) -> "Step":
        self._began = self._switched = perf_counter()
        return self

    def running(self, plugin: Plugin | None) -> None:
        now = perf_counter()
        if now - self._switched > SLOW_SECONDS and self._plugin:
            self._observer.plugin_slow(self._plugin, self._point, now - self._switched)
        self._plugin, self._switched = plugin.name if plugin else "", now
        if plugin and now > self._observer.deadline:
            raise OutOfTime

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        plugin = self._plugin
        self.running(None)
        if isinstance(error, OutOfTime):
            error.point = error.point or self._point
        if self._profile:
            status = "Error" if error else self.status
            self._observer.extension_point(self._point, status, self._profile, self._switched - self._began)
        if plugin and isinstance(error, Exception | SystemExit) and not isinstance(error, PluginError):
            blamed = PluginError(plugin, self._point, error)
            self._observer.plugin_failed(blamed)
            raise blamed
