"""Which of a gang's finished members belong to its present run, and so count towards its minimum.

A run starts when no member runs and one arrives from a controller that no earlier member had. Pods with no controller
count as having the same one.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from scheduler.framework import Pod
from scheduler.plugins.gangs.finished import FinishedPod


class Totals(NamedTuple):
    succeeded: int = 0
    failed: int = 0


class Successes(NamedTuple):
    """What a leader records of one controller's members, since the pods may be deleted before the next leader lists."""

    succeeded: int = 0
    deleted: int = 0
    """How many of those pods no longer exist."""


@dataclass(slots=True)
class _Controller:
    """The members that one controller has created."""

    arrived: float = math.inf
    ended: float = -math.inf
    waiting: int = 0
    bound: int = 0
    succeeded: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)
    deleted: int = 0
    """Members of a Job that succeeded and were then deleted. Other controllers create such a pod again."""
    is_job: bool = False

    @property
    def is_active(self) -> bool:
        return bool(self.waiting or self.bound)

    @property
    def has_pods(self) -> bool:
        return bool(self.is_active or self.succeeded or self.failed)


def controller_of(pod: Pod | FinishedPod) -> str:
    return (pod.controller.uid or pod.controller.name) if pod.controller else ""


class Run:
    """Once it is `settled`, it sees members in the order of their arrival, and starts a run as the rule says.

    Before that, as when the cluster is being listed, the order means nothing. The run is then worked out from the pods'
    timestamps, and from what an earlier leader recorded.
    """

    def __init__(self, *, settled: bool) -> None:
        self.settled = settled
        self.minimum = 1
        self._controllers: dict[str, _Controller] = {}
        self._current: set[str] = set()
        self._recorded: Mapping[str, Successes] = {}
        self._totals: Totals | None = Totals()
        self._has_history = False

    @property
    def totals(self) -> Totals:
        if self._totals is None:
            if not self.settled:
                self._current = self._reconstruct() if self._has_history else set()
            failed = (len(self._controllers[name].failed) for name in self._current)
            self._totals = Totals(sum(map(self._succeeded, self._current)), sum(failed))
        return self._totals

    def knows(self, pod: Pod) -> bool:
        return controller_of(pod) in self._controllers

    def _succeeded(self, name: str) -> int:
        return len(self._controllers[name].succeeded) + self._deleted(name)

    def _deleted(self, name: str) -> int:
        controller, recorded = self._controllers[name], self._recorded.get(name, Successes())
        return max(controller.deleted, recorded.deleted, recorded.succeeded - len(controller.succeeded))

    def arrive(self, pod: Pod, *, idle: bool) -> None:
        """Notes a member that is new or has just been bound. `idle` says that no member runs."""
        name = controller_of(pod)
        if name not in self._controllers:
            if self.settled and idle:
                self._start()
            self._controllers[name] = _Controller()
        controller = self._controllers[name]
        controller.arrived = min(controller.arrived, pod.created)
        if not self.settled:
            self._totals = None
        elif name not in self._current:
            self._join(name)

    def _start(self) -> None:
        # The last run's controllers stay known even with no pods, since their finished ones may not have arrived yet.
        self._controllers = {name: c for name, c in self._controllers.items() if c.has_pods or name in self._current}
        self._current, self._totals = set(), None
        self._join_active()

    def _join_active(self) -> None:
        for name, controller in self._controllers.items():
            if controller.is_active and name not in self._current:
                self._join(name)

    def _join(self, name: str) -> None:
        """What the controller's members did in an earlier run does not count in this one."""
        controller = self._controllers[name]
        controller.succeeded, controller.failed, controller.deleted = set(), set(), 0
        self._current.add(name)

    def count(self, pod: Pod, *, waiting: int = 0, bound: int = 0) -> None:
        controller = self._controllers[controller_of(pod)]
        controller.waiting += waiting
        controller.bound += bound
        if not self.settled:
            self._totals = None

    def add_finished(self, pod: FinishedPod) -> None:
        if (name := controller_of(pod)) not in self._controllers:
            # Berth never saw this controller's pods unfinished, so only timestamps can say which run they were in.
            self._controllers[name], self.settled = _Controller(), False
        controller, owner = self._controllers[name], pod.controller
        (controller.succeeded if pod.succeeded else controller.failed).add(pod.uid)
        controller.is_job = owner is not None and (owner.api_version, owner.kind) == ("batch/v1", "Job")
        controller.arrived, controller.ended = min(controller.arrived, pod.created), max(controller.ended, pod.ended)
        self._totals, self._has_history = None, True

    def remove_finished(self, pod: FinishedPod, *, deleted: bool) -> None:
        if controller := self._controllers.get(controller_of(pod)):
            controller.deleted += deleted and controller.is_job and pod.uid in controller.succeeded
            controller.succeeded.discard(pod.uid)
            controller.failed.discard(pod.uid)
            self._totals = None

    def record(self) -> dict[str, Successes]:
        """The run's controllers, each with the successes that must outlive its pods."""
        return {
            name: Successes(self._succeeded(name), self._deleted(name))
            if self._controllers[name].is_job
            else Successes()
            for name in sorted(self._current)
        }

    def restore(self, recorded: Mapping[str, Successes]) -> None:
        """Takes the latest `record` of the leader. Only for a run that has never been settled."""
        self._controllers = {name: c for name, c in self._controllers.items() if c.has_pods or name in recorded}
        for name, (succeeded, _) in recorded.items():
            self._controllers.setdefault(name, _Controller()).is_job |= succeeded > 0
        self._recorded, self._totals = recorded, None
        self._has_history |= bool(recorded)

    def settle(self) -> None:
        self._current = self._reconstruct()
        for name in self._recorded:
            self._controllers[name].deleted = self._deleted(name)
        self._recorded, self._totals, self.settled = {}, None, True
        self._join_active()

    def _reconstruct(self) -> set[str]:
        known = self._controllers
        run = set(self._recorded)
        began = min((known[name].arrived for name in run if known[name].has_pods), default=-math.inf)
        ended = max((known[name].ended for name in run), default=-math.inf)
        is_running = any(known[name].bound for name in run)
        succeeded = sum(map(self._succeeded, run))
        for name in sorted(known.keys() - run, key=lambda name: (known[name].arrived, known[name].is_active, name)):
            controller = known[name]
            if controller.arrived <= began and not controller.is_active:
                continue
            # Timestamps are whole seconds. In a tie, a run that has not had its minimum of successes goes on.
            has_started = controller.bound or controller.succeeded or controller.failed
            tied = controller.arrived == ended and has_started and succeeded < self.minimum
            if not (is_running or controller.arrived < ended or tied):
                run, succeeded = set(), 0
            run.add(name)
            ended, is_running = max(ended, controller.ended), is_running or bool(controller.bound)
            succeeded += self._succeeded(name)
        return run
