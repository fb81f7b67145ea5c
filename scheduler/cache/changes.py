"""The changes to a cluster that might let a waiting pod in."""

from collections.abc import Iterator
from enum import Flag, auto
from typing import NamedTuple

from scheduler.model import groups, storage
from scheduler.model.kinds import RESOURCES, AnyObject
from scheduler.model.node import Node
from scheduler.model.pod import Pod


class Change(Flag):
    NODE_ADDED = auto()
    NODE_REMOVED = auto()
    NODE_LABELS = auto()
    NODE_ANNOTATIONS = auto()
    NODE_TAINTS = auto()
    """Its taints, or whether it is cordoned."""
    NODE_ALLOCATABLE = auto()
    POD_PLACED = auto()
    """A pod was bound, assumed or nominated to a node."""
    POD_CHANGED = auto()
    """A placed pod's labels, annotations or requests changed, or it began to terminate."""
    POD_LEFT = auto()
    """A pod, or its nomination, left a node."""
    NAMESPACE = auto()
    WORKLOAD = auto()
    """A Service, ReplicationController, ReplicaSet or StatefulSet."""
    DISRUPTION_BUDGET = auto()
    """A budget changed, or an eviction that it was charged for is off: then `old` is `new`."""
    POD_GROUP = auto()
    VOLUME = auto()
    CLAIM = auto()
    STORAGE_CLASS = auto()
    CSI_NODE = auto()
    CSI_DRIVER = auto()
    STORAGE_CAPACITY = auto()
    ATTACHMENT = auto()
    OUTSIDE = auto()
    """A plugin's `refresh` brought new data."""


ANY_CHANGE = ~Change(0)

CHANGE_OF_KIND: dict[type, Change] = {
    groups.Namespace: Change.NAMESPACE,
    groups.Service: Change.WORKLOAD,
    groups.ReplicationController: Change.WORKLOAD,
    groups.ReplicaSet: Change.WORKLOAD,
    groups.StatefulSet: Change.WORKLOAD,
    groups.DisruptionBudget: Change.DISRUPTION_BUDGET,
    groups.PodGroup: Change.POD_GROUP,
    storage.Volume: Change.VOLUME,
    storage.Claim: Change.CLAIM,
    storage.StorageClass: Change.STORAGE_CLASS,
    storage.CsiNode: Change.CSI_NODE,
    storage.CsiDriver: Change.CSI_DRIVER,
    storage.StorageCapacity: Change.STORAGE_CAPACITY,
    storage.Attachment: Change.ATTACHMENT,
}

_LABELS = {
    Change.NODE_LABELS: "NodeUpdateNodeLabel",
    Change.NODE_ANNOTATIONS: "NodeUpdateNodeAnnotation",
    Change.NODE_TAINTS: "NodeUpdateNodeTaint",
    Change.NODE_ALLOCATABLE: "NodeUpdateNodeAllocatable",
    Change.POD_PLACED: "AssignedPodAdd",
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
        return RESOURCES[type(self.subject)].kind + action if self.subject else "Refresh"

    @property
    def pods(self) -> list[Pod]:
        """The pod before and after, where the change is to a pod."""
        return [each for each in (self.old, self.new) if isinstance(each, Pod)]

    @property
    def node_name(self) -> str:
        """The node that the change is to or on, or an empty string."""
        match subject := self.subject:
            case Pod():
                return subject.node_name
            case Node() | storage.CsiNode():
                return subject.name
            case storage.Attachment():
                return subject.spec.node_name
        return ""


def node_changes(old: Node, new: Node) -> Iterator[Change]:
    if old.labels != new.labels:
        yield Change.NODE_LABELS
    if old.annotations != new.annotations:
        yield Change.NODE_ANNOTATIONS
    if old.taints != new.taints or old.unschedulable != new.unschedulable:
        yield Change.NODE_TAINTS
    if old.allocatable != new.allocatable:
        yield Change.NODE_ALLOCATABLE
