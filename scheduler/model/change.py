"""The kinds of change to a cluster that might let a waiting pod in."""

from enum import Flag, auto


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
    OBJECT = auto()
    """An object of a kind that has no flag of its own, such as a custom resource."""
    RESERVATION = auto()
    """A pod was bound, which ended its reservations."""
    NODE_FEATURES = auto()
    """The features that its kubelet declares."""


ANY_CHANGE = ~Change(0)
