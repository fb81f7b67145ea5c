"""What the cache tells the queue about each change that it has applied."""

from collections.abc import Iterator
from typing import NamedTuple

from scheduler.model.change import Change
from scheduler.model.kinds import AnyObject
from scheduler.model.node import Node
from scheduler.model.pod import Pod

_LABELS = {
    Change.NODE_LABELS: "NodeUpdateNodeLabel",
    Change.NODE_ANNOTATIONS: "NodeUpdateNodeAnnotation",
    Change.NODE_TAINTS: "NodeUpdateNodeTaint",
    Change.NODE_ALLOCATABLE: "NodeUpdateNodeAllocatable",
    Change.NODE_FEATURES: "NodeUpdateNodeDeclaredFeature",
    Change.POD_PLACED: "AssignedPodAdd",
    Change.RESERVATION: "AssignedPodAdd",
    Change.POD_CHANGED: "AssignedPodUpdate",
    Change.POD_LEFT: "AssignedPodDelete",
}


class Event(NamedTuple):
    """One change, which the cluster already shows. `old` is None for an addition, and `new` for a removal."""

    change: Change
    old: AnyObject | None = None
    new: AnyObject | None = None

    @property
    def subject(self) -> AnyObject | None:
        """The object as it is now, or as it last was."""
        return self.new or self.old

    @property
    def label(self) -> str:
        """kube-scheduler's name for it, as in its metrics."""
        if self.change in _LABELS:
            return _LABELS[self.change]
        action = "Update" if self.old and self.new else "Add" if self.new else "Delete"
        return self.subject.resource.kind + action if self.subject else "Refresh"

    @property
    def pods(self) -> list[Pod]:
        """The pod before and after, where the change is to a pod."""
        return [each for each in (self.old, self.new) if isinstance(each, Pod)]

    @property
    def node_name(self) -> str:
        """The node that the change is to or on, or an empty string."""
        subject = self.subject
        return subject.name if isinstance(subject, Node) else getattr(subject, "node_name", "")


def node_changes(old: Node, new: Node) -> Iterator[Change]:
    if old.labels != new.labels:
        yield Change.NODE_LABELS
    if old.annotations != new.annotations:
        yield Change.NODE_ANNOTATIONS
    if old.taints != new.taints or old.unschedulable != new.unschedulable:
        yield Change.NODE_TAINTS
    if old.allocatable != new.allocatable:
        yield Change.NODE_ALLOCATABLE
    if old.declared_features != new.declared_features:
        yield Change.NODE_FEATURES
