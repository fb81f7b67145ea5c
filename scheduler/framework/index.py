"""Indexes: state that a plugin derives from the cluster, and that the cache keeps current for it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable
from typing import TYPE_CHECKING, ClassVar

from scheduler.cache.columns import Numbers
from scheduler.model.meta import Object
from scheduler.model.node import Node
from scheduler.model.pod import Pod

if TYPE_CHECKING:
    from scheduler.framework.cluster import Cluster


class Index:
    """A plugin lists the class in its `indexes`, and reads the instance with `cluster.index(TheClass)`.

    The cache makes the instance, shares it between profiles, and calls the methods below after each change. It does
    so also for the hypothetical changes of preemption and gang placement, and for their undoing. So the methods must
    have no effect outside the index, and `pod_removed` must exactly undo `pod_added`.
    """

    counts_nominees: ClassVar[bool] = True
    """Whether filters that run with nominated pods counted as placed get a second instance, which has those too."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster

    def pod_added(self, pod: Pod, row: int) -> None:
        """A pod is bound or assumed on the node in this row. The node itself may not be known yet."""

    def pod_removed(self, pod: Pod, row: int) -> None:
        """Gets the same copy of the pod that `pod_added` got."""

    def pod_changed(self, old: Pod, new: Pod, row: int) -> None:
        """A placed pod's status changed, or Berth began or stopped evicting it."""
        self.pod_removed(old, row)
        self.pod_added(new, row)

    def pending_changed(self, old: Pod | None, new: Pod | None) -> None:
        """A pod entered `cluster.pending_pods()`, changed or left. An assumed pod is still there. Never in a trial."""

    def node_changed(self, old: Node | None, new: Node | None, row: int) -> None:
        """`old` is None for a new node, and `new` for a deleted one."""

    def object_changed(self, old: Object | None, new: Object | None) -> None:
        """The same for an object of any kind that some enabled plugin `watches`."""

    def reservation_changed(self, key: Hashable) -> None:
        """`cluster.reserved(key)` may have another answer."""


class ReleaseIndex(Index, ABC):
    """An index over objects that hold room until a controller notices that their pods have gone.

    Preemption counts such an object as released together with its last pod. While the controller is at work, the
    preemptor waits for it, for up to `STUCK_AFTER` seconds, and evicts nobody else.
    """

    kind: ClassVar[type[Object]]

    @abstractmethod
    def held_by(self, pod: Pod) -> Iterable[Object]:
        """The objects of `kind` that a pod uses, or used until just now."""

    @abstractmethod
    def released(self, item: Object) -> Object | None:
        """What the controller will leave: a changed copy, None if it deletes the item, or the item if it is in use."""

    @abstractmethod
    def concerns(self, pod: Pod) -> bool:
        """Whether a release could help this pending pod."""


class GangIndex(Index, ABC):
    """Tells preemption which placed pods form a gang, so that it prefers victims that their gang can spare."""

    counts_nominees = False

    @abstractmethod
    def number_of(self, pod: Pod) -> int:
        """A small number for the pod's gang, or 0 if it is in none. It must not change during a trial."""

    @abstractmethod
    def numbers(self) -> Numbers:
        """The same for each slot of `cluster.placed`."""

    @abstractmethod
    def spare(self, number: int) -> int:
        """How many more members the gang can lose and still have its minimum."""

    @abstractmethod
    def members(self, number: int) -> Collection[Pod]:
        """The gang's placed pods that are not terminating or being evicted."""

    def evicted_together(self, number: int) -> bool:
        """Whether evicting one member means evicting them all."""
        return False
