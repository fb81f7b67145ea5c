"""Applies changes to every index, and tells a listener about them.

A pod is pending, nominated, assumed (Berth chose its node, and the watch has not confirmed that) or bound.
Assumed and bound pods are both "placed", and count alike.
"""

from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any

from scheduler.cache.attachments import Attachments
from scheduler.cache.budgets import Charges, Covers
from scheduler.cache.changes import CHANGE_OF_KIND, Change, Event, node_changes
from scheduler.cache.nodes import NodeTable
from scheduler.cache.nominations import Nomination, Nominations
from scheduler.cache.pod_index import PodIndex
from scheduler.cache.store import Reservations, Store, VolumeHold
from scheduler.cache.volumes import Volumes
from scheduler.model.groups import DisruptionBudget, Namespace, PodGroup, Service
from scheduler.model.kinds import AnyObject
from scheduler.model.meta import Object
from scheduler.model.node import Node
from scheduler.model.pod import Pod
from scheduler.model.storage import Attachment, Claim, ClaimRef, CsiNode, StorageCapacity, StorageClass, Volume

Clock = Callable[[], float]
"""Seconds since the epoch."""


class Cache:
    def __init__(self, clock: Clock, listener: Callable[[Event], None] = lambda event: None) -> None:
        self.clock = clock
        self._notify = listener
        self.nodes = NodeTable()
        self.store = Store()
        self.volumes = Volumes(self.nodes, self.store)
        self.placed = self._pod_index(nominal=False)
        self.nominations = Nominations(self._pod_index(nominal=True))
        self.attachments = Attachments(self.nodes, self.store, self.placed.volumes)
        self.reservations = Reservations(self._reservation_changed)
        self.services: Covers[Service] = Covers(self.placed)
        self.budgets: Covers[DisruptionBudget] = Covers(self.placed)
        self.gangs: Covers[PodGroup] = Covers(self.placed)
        self.charges = Charges(clock)
        self.pods: dict[str, Pod] = {}
        """Every unfinished pod by UID, as the API server last showed it."""
        self.assumed: set[str] = set()
        self._decided: set[str] = set()
        """Pods whose nomination Berth has set or cleared. For these, the watch only repeats old news."""

    def _pod_index(self, *, nominal: bool) -> PodIndex:
        labels = self.store.namespace_labels
        return PodIndex(self.nodes, namespace_labels=labels, volumes_of=self.volumes.used_by, nominal=nominal)

    def known(self, kind: type[AnyObject]) -> Collection[AnyObject]:
        if issubclass(kind, Object):
            return self.store.all(kind)
        return self.pods.values() if kind is Pod else self.nodes.nodes.values()

    def put(self, item: AnyObject) -> None:
        if isinstance(item, Pod):
            self._put_pod(item)
        elif isinstance(item, Node):
            old = self.nodes.get(item.name)
            self.nodes.put(item)
            for change in node_changes(old, item) if old else [Change.NODE_ADDED]:
                self._notify(Event(change, old, item))
        else:
            previous = self.store.get(type(item), item.name, item.namespace)
            self.store.put(item)
            self._object_changed(item, previous, item)

    def remove(self, item: AnyObject) -> None:
        if isinstance(item, Pod):
            self._remove_pod(item.uid)
        elif isinstance(item, Node):
            if old := self.nodes.get(item.name):
                self.nodes.remove(item.name)
                self._notify(Event(Change.NODE_REMOVED, old))
        elif previous := self.store.get(type(item), item.name, item.namespace):
            self.store.remove(item)
            self._object_changed(item, previous, None)

    def _put_pod(self, pod: Pod) -> None:
        uid = pod.uid
        if pod.finished:
            self._remove_pod(uid)
            return
        self.pods[uid] = pod
        if pod.node_name:
            self._place(pod)
            self._settle(uid)
        elif uid in self.assumed:
            self._place(pod.on(self.placed.table.pods[self.placed.table.slot_of[uid]].node_name))
        else:
            # A restored etcd can make a bound pod pending again.
            self._unplace(uid)
            current = self.nominations.by_uid.get(uid)
            if pod.deleted is not None:
                self._set_nomination(uid, None)
            elif uid not in self._decided:
                self._set_nomination(uid, Nomination(pod.on(pod.nominated_node)) if pod.nominated_node else None)
            elif current:
                self._set_nomination(uid, current._replace(pod=pod.on(current.pod.node_name)))

    def _remove_pod(self, uid: str) -> None:
        if self.pods.pop(uid, None):
            self._settle(uid)
            self.placed.table.mark_evicted(uid, None)
            self._unplace(uid)

    def _settle(self, uid: str) -> None:
        """Drops what was only kept for a pod on its way to a node."""
        if uid in self.assumed:
            self.assumed.remove(uid)
            self.reservations.set(uid, {})
        self._decided.discard(uid)
        if uid in self.nominations.by_uid:
            self._set_nomination(uid, None)

    def _place(self, pod: Pod) -> None:
        old = self.placed.get(pod.uid)
        if old and old.node_name != pod.node_name:
            self._unplace(pod.uid)
            old = None
        if old is None:
            self.nodes.hold(pod.node_name)
            self.placed.add(pod)
            self._notify(Event(Change.POD_PLACED, None, pod))
        elif (old.deleted is None) == (pod.deleted is None) and old.shape == pod.shape:
            table = self.placed.table
            table.refresh(table.slot_of[pod.uid], pod, self.nodes.row_of[pod.node_name])
        else:
            self.placed.remove(pod.uid)
            self.placed.add(pod)
            self._notify(Event(Change.POD_CHANGED, old, pod))

    def _unplace(self, uid: str) -> None:
        if uid in self.placed.table.slot_of:
            self.attachments.pod_leaving(uid, self.clock())
            pod = self.placed.remove(uid)
            self.nodes.release(pod.node_name)
            self._notify(Event(Change.POD_LEFT, pod))

    def assume(self, pod: Pod, node_name: str, reserved: Mapping[Hashable, object]) -> None:
        """Counts a pending pod on a node before the API server has it there."""
        self.assumed.add(pod.uid)
        self.reservations.set(pod.uid, reserved)
        self._place(pod.on(node_name))
        self.nominate(pod, "")

    def forget(self, uid: str) -> None:
        """Undoes `assume`. Does nothing if the pod has since been seen bound."""
        if uid in self.assumed:
            self.assumed.remove(uid)
            self.reservations.set(uid, {})
            self._unplace(uid)

    def nominate(self, pod: Pod, node_name: str, *, guarded: bool = False, awaited: tuple[Pod, ...] = ()) -> None:
        """Keeps room on a node for a pending pod. An empty name clears its nomination."""
        self._decided.add(pod.uid)
        self._set_nomination(pod.uid, Nomination(pod.on(node_name), guarded, awaited) if node_name else None)

    def nominated_node(self, uid: str) -> str:
        nomination = self.nominations.by_uid.get(uid)
        return nomination.pod.node_name if nomination else ""

    def _set_nomination(self, uid: str, new: Nomination | None) -> None:
        old = self.nominations.remove(uid)
        if new:
            self.nodes.hold(new.pod.node_name)
            self.nominations.add(new)
        if old:
            self.nodes.release(old.pod.node_name)
        if old and new and (old.pod.node_name, old.pod.shape) == (new.pod.node_name, new.pod.shape):
            return
        placed = self.placed.get(uid)
        # A nominee that took its own room frees none, but it stops holding pods off other nodes.
        if old and (old.guarded or not placed or placed.node_name != old.pod.node_name):
            self._notify(Event(Change.POD_LEFT, old.pod))
        if new:
            self._notify(Event(Change.POD_PLACED, None, new.pod))

    def mark_evicted(self, victim: Pod) -> None:
        """Counts a pod as leaving, and charges its budgets, before the API server shows either."""
        self.placed.table.mark_evicted(victim.uid, self.clock() + victim.grace_period)
        for budget in self.budgets.of(victim):
            self.charges.charge(budget, victim.uid)

    def unmark_evicted(self, victim: Pod) -> None:
        self.placed.table.mark_evicted(victim.uid, None)
        for budget in self.budgets.of(victim):
            self.charges.refund(budget, victim.uid)
            self._notify(Event(Change.DISRUPTION_BUDGET, budget, budget))

    def drop_decisions(self) -> None:
        """Goes back to just what the API server has shown."""
        for uid in self.placed.table.evicted:
            if (victim := self.placed.get(uid)) and victim.deleted is None:
                self.unmark_evicted(victim)
        for uid in list(self.assumed):
            self.forget(uid)
        decided, self._decided = self._decided, set()
        for uid in decided:
            self._put_pod(self.pods[uid])

    def _object_changed(self, subject: Object, old: Any, new: Any) -> None:
        """`old` and `new` are of the subject's kind, or None."""
        match subject:
            case Namespace():
                if (old and old.metadata.labels) == (new and new.metadata.labels):
                    return
                for index in self._pod_indexes:
                    index.queries.namespaces_changed()
            case Claim():
                self.volumes.claim_changed(old, new)
                self._recount([(subject.namespace, subject.name)])
            case Volume():
                self._reservation_changed(VolumeHold(subject.name))
                self.attachments.volume_changed(subject.name)
                self._recount(self.volumes.claims_of(subject.name))
            case StorageClass() if (old and old.provisioner) != (new and new.provisioner):
                self._recount([(c.namespace, c.name) for c in self.store.all(Claim) if c.class_name == subject.name])
            case StorageCapacity():
                self.volumes.capacity_changed(old, new)
            case Attachment():
                self.attachments.changed(old, new, self.clock())
            case CsiNode() if subject.name in self.nodes.row_of:
                self.nodes.columns.touch(self.nodes.row_of[subject.name])
            case Service():
                self.services.changed(old, new)
            case PodGroup():
                self.gangs.changed(old, new)
            case DisruptionBudget():
                self.budgets.changed(old, new)
                if old:
                    self.charges.budget_changed(old, new)
        self._notify(Event(CHANGE_OF_KIND[type(subject)], old, new))

    @property
    def _pod_indexes(self) -> tuple[PodIndex, PodIndex]:
        return self.placed, self.nominations.index

    def _recount(self, claims: Collection[tuple[str, str]]) -> None:
        for index in self._pod_indexes:
            for namespace, name in claims:
                index.claim_changed(namespace, name)

    def _reservation_changed(self, key: Hashable) -> None:
        if isinstance(key, VolumeHold):
            holder = self.reservations.get(key)
            self.volumes.volume_changed(key.volume, holder if isinstance(holder, ClaimRef) else None)
