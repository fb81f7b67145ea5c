"""What Coscheduling and GangScheduling share. Each reads its own kind of PodGroup, and a gang's life is the same."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

from scheduler.framework import (
    Change,
    Cluster,
    ControllerPlugin,
    Event,
    GangPlugin,
    Hint,
    Hold,
    HoldPlugin,
    Object,
    Pod,
    Waiting,
)
from scheduler.plugins.gangs.finished import FinishedPod
from scheduler.plugins.gangs.members import Members
from scheduler.plugins.gangs.recovery import Recovery


class PodGroupPlugin(GangPlugin, HoldPlugin, ControllerPlugin):
    """A gang plugin whose gangs are described by an object, and followed by a subclass of `Members`."""

    members: ClassVar[type[Members[Any]]]
    gauges = {"berth_partial_gangs": "Gangs that are partly placed after their time-out."}
    wakes_on = (
        Change.POD_GROUP
        | Change.OBJECT
        | Change.POD_PLACED
        | Change.POD_LEFT
        | Change.POD_CHANGED
        | Change.NODE_REMOVED
        | Change.NODE_LABELS
        | Change.NODE_TAINTS
        | Change.NODE_ALLOCATABLE
    )
    _recovery: Recovery | None = None

    def gang_name(self, pod: Pod) -> str | None:
        return self.members.gang_name(pod) or None

    @abstractmethod
    def rules_of(self, group: Any) -> object:
        """What scheduling reads of a PodGroup, so that a write of its status wakes nobody."""

    def wakes(self, event: Event, cluster: Cluster) -> Hint:
        subject, name = event.subject, ""
        if isinstance(subject, FinishedPod):
            name = subject.gang_name if isinstance(subject, self.members.finished_kind) else ""
        elif isinstance(subject, Object):
            if isinstance(subject, self.members.kind) and not (
                event.old and event.new and self.rules_of(event.old) == self.rules_of(event.new)
            ):
                name = subject.name
        elif isinstance(subject, Pod) and event.change is Change.POD_PLACED:
            name = self.members.gang_name(subject)
        else:
            return True
        key = subject.namespace, name
        return bool(name) and (lambda pod: (pod.namespace, self.members.gang_name(pod)) == key)

    def holds(self, waiting: Waiting) -> Iterable[Hold]:
        members = waiting.cluster.index(self.members)
        if members.needs_settling:
            members.settle(waiting)
        if self._recovery is None:
            self._recovery = Recovery(self.name)
        return self._recovery.update(members, waiting)
