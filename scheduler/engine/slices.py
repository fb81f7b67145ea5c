"""Bounds how long one unit may keep the daemon from all others."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from time import perf_counter

import numpy as np

from scheduler.engine.engine import Engine
from scheduler.engine.observer import OutOfTime, PluginError
from scheduler.engine.results import ExtenderResult, ScheduleResult, Unplaced
from scheduler.framework import Mask, Pod

SLICE_SECONDS = 0.25
"""A gang's search pauses after this long, and goes on in a later slice."""
LIMIT_SECONDS = (1.0, 2.0, 3.0)
"""How long work may go on without a pause, by how often in a row the unit has been set aside."""


def feasible_nodes(engine: Engine, pod: Pod) -> Mask:
    """No node if a filter fails or time runs out. The attempt that follows reports why."""
    with suppress(PluginError, OutOfTime), engine.observer.until(perf_counter() + _limit(engine, pod)):
        return engine.feasible_nodes(pod)
    return np.zeros_like(engine.cluster.nodes)


def _limit(engine: Engine, pod: Pod) -> float:
    entry = engine.entry_of(pod)
    return LIMIT_SECONDS[min(entry.set_aside if entry else 0, len(LIMIT_SECONDS) - 1)]


class TimedAttempt:
    """One attempt at a unit, made a slice at a time. Work that neither ends nor pauses in time is set aside."""

    def __init__(
        self, engine: Engine, unit: Sequence[Pod], extenders: Mapping[str, ExtenderResult] | None = None
    ) -> None:
        self._engine = engine
        self._pause_at = math.inf
        self._steps = engine.schedule_in_slices(unit, extenders or {}, self._should_pause)
        self.unit = unit
        """The pods that the results are for. Some may be deleted or bound by others between two slices."""
        self.seconds = 0.0

    def run_slice(self) -> list[ScheduleResult] | None:
        """The results, which must be committed before the next await, or None if another slice is needed."""
        engine, began = self._engine, perf_counter()
        if self.seconds and not engine.is_unchanged(self.unit):
            self.close()
            self.unit = engine.current(self.unit)
            return [Unplaced(pod=pod, message="its gang changed during the search", stale=True) for pod in self.unit]
        # A search that has paused has shown that it can, and its check at the end must not throw all its work away.
        limit = LIMIT_SECONDS[-1] if self.seconds else _limit(engine, self.unit[0])
        self._pause_at = math.inf
        try:
            with engine.observer.until(perf_counter() + limit):
                next(self._steps)
        except StopIteration as done:
            results: list[ScheduleResult] = done.value
            return results
        except OutOfTime as stopped:
            engine.observer.set_aside(self.unit[0], perf_counter() - began)
            message = (
                f"Berth set this pod aside, because scheduling it held up all other pods for over {limit:g} s and had "
                f"only reached {stopped.point}. It is tried again after a backoff that grows each time."
            )
            return [Unplaced(pod=pod, message=message, error=True, set_aside=True) for pod in self.unit]
        finally:
            self.seconds += perf_counter() - began
        if entry := engine.entry_of(self.unit[0]):
            # Otherwise many long searches would each get a first slice before any of them counted as costly.
            engine.queue.record_time([entry], perf_counter() - began, failed=False)
        return None

    def _should_pause(self) -> bool:
        """A slice's time counts from the first call, so that a search gets on however long it takes to resume."""
        now = perf_counter()
        if self._pause_at == math.inf:
            self._pause_at = now + SLICE_SECONDS
        return now > self._pause_at

    def close(self) -> None:
        """Abandons an unfinished search."""
        self._steps.close()
