"""The cluster as Berth believes it to be: what the API server has shown, and Berth's own decisions on top."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import Any

from scheduler.cache.budgets import PendingDisruptions, PodSelectorIndex
from scheduler.cache.events import Event, node_changes
from scheduler.cache.holds import Hold, Holds
from scheduler.cache.indexes import IndexRegistry
from scheduler.cache.nodes import NodeTable
from scheduler.cache.nominations import Nomination, Nominations
from scheduler.cache.pod_index import PodIndex
from scheduler.cache.releases import Releases
from scheduler.cache.shapes import ShapeReader, Shapes
from scheduler.cache.store import Reservations, Store
from scheduler.model.change import Change
from scheduler.model.groups import DisruptionBudget, Namespace, Service
from scheduler.model.kinds import AnyObject, Kind
from scheduler.model.meta import Object
from scheduler.model.node import Node
from scheduler.model.pod import Pod, share_equal_fields
from scheduler.model.pod_json import placeholder_pod

_MAX_REBUILDS = 10

Clock = Callable[[], float]
"""Seconds since the epoch."""


class Cache:
    """Applies each change to the tables and to the plugins' indexes, and then tells a listener about it.

    A pod is pending, nominated, assumed (Berth chose its node, and the watch has not confirmed that) or bound.
    Assumed and bound pods are both called placed, and count alike. Plugins read all this through `framework.Cluster`.
    """

    def __init__(self, clock: Clock, listener: Callable[[Event], None] = lambda event: None) -> None:
        self.clock = clock
        self._notify = listener
        self.scheduler_names: Collection[str] = ()
        self.plugins_by_profile: Mapping[str, Mapping[str, Any]] = {}
        self.check_time: Callable[[], None] = lambda: None
        self.is_behind: Callable[[], bool] = lambda: False
        """Whether the API server is known to have changes that have not arrived."""
        self.unavailable: dict[type, str] = {}
        """Why each optional kind cannot be read, if it cannot."""
        self.indexes = IndexRegistry(clock)
        self.releases = Releases(self.indexes, clock)
        self.reservations = Reservations(lambda key: self.indexes.tell("reservation_changed", key))
        self.disruptions = PendingDisruptions(clock)
        self.assumed: dict[str, str] = {}
        """The node of each assumed pod, by UID."""
        self._decided: set[str] = set()
        """Pods whose nomination Berth has set or cleared. What the watch says of their nomination is out of date."""
        self._clear_tables()

    def _clear_tables(self) -> None:
        self.nodes = NodeTable()
        self.store = Store()
        self.placed = PodIndex(self.nodes, self.store.namespace_labels, self.indexes)
        self.nominations = Nominations(PodIndex(self.nodes, self.store.namespace_labels, self.indexes, nominal=True))
        self.holds = Holds(self.nodes, self.nominations.index)
        self.services: PodSelectorIndex[Service] = PodSelectorIndex(self.placed)
        self.budgets: PodSelectorIndex[DisruptionBudget] = PodSelectorIndex(self.placed)
        self._shapes = Shapes()
        self.pods: dict[str, Pod] = {}
        """Every unfinished pod by UID, as the API server last showed it."""
        self.pending: dict[str, Pod] = {}
        """Those of them that wait for one of `scheduler_names` to bind them."""

    def known(self, kind: Kind) -> Collection[AnyObject]:
        if issubclass(kind, Object):
            return self.store.all(kind)
        return self.pods.values() if kind is Pod else self.nodes.nodes.values()

    def shape_of(self, pod: Pod, plugins: Iterable[ShapeReader]) -> Hashable:
        """`Pod.shape` without what all of these plugins ignore. If they judge by shape, equal keys get equal answers.

        A pod's key changes when a selector that matches it comes or goes, so its peers are not judged by its result.
        """
        return self._shapes.of(pod, plugins)

    def put(self, item: AnyObject) -> None:
        if isinstance(item, Pod):
            self._put_pod(item)
        elif isinstance(item, Node):
            old = self.nodes.get(item.name)
            self.nodes.put(item)
            self.indexes.tell("node_changed", old, item, self.nodes.row_of[item.name])
            for change in node_changes(old, item) if old else [Change.NODE_ADDED]:
                self._notify(Event(change, old, item))
        elif item.is_kept:
            self._object_changed(item, self.store.latest(item), item)
        else:
            self.remove(item)

    def remove(self, item: AnyObject) -> None:
        if isinstance(item, Pod):
            self._remove_pod(item.uid)
        elif isinstance(item, Node):
            if old := self.nodes.get(item.name):
                row = self.nodes.row_of[item.name]
                self.nodes.remove(item.name)
                self.indexes.tell("node_changed", old, None, row)
                self._notify(Event(Change.NODE_REMOVED, old))
        elif previous := self.store.latest(item):
            self._object_changed(item, previous, None)

    def _put_pod(self, pod: Pod) -> None:
        uid = pod.uid
        if pod.finished:
            self._remove_pod(uid)
            return
        if old := self.pods.get(uid):
            share_equal_fields(pod, old)
        self._shapes.pod_changed(old, pod)
        self.pods[uid] = pod
        is_pending = not pod.node_name and pod.deleted is None and pod.scheduler_name in self.scheduler_names
        self._set_pending(uid, pod if is_pending else None)
        if pod.node_name:
            self._place(pod)
            self._settle(pod)
        elif uid in self.assumed:
            self._place(pod.on(self.assumed[uid]))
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

    def _set_pending(self, uid: str, new: Pod | None) -> None:
        old = self.pending.get(uid)
        if new:
            self.pending[uid] = new
        elif old:
            del self.pending[uid]
        if old is not new:
            self.indexes.tell("pending_changed", old, new)

    def _remove_pod(self, uid: str) -> None:
        if pod := self.pods.pop(uid, None):
            self._shapes.pod_changed(pod, None)
            self._set_pending(uid, None)
            self._settle(pod)
            self.placed.table.evicted.pop(uid, None)
            self._unplace(uid)

    def _settle(self, pod: Pod) -> None:
        """Drops what was only kept for a pod on its way to a node."""
        uid = pod.uid
        if self.assumed.pop(uid, None) and self.reservations.of(uid):
            self.reservations.set(uid, {})
            self._notify(Event(Change.RESERVATION, pod))
        self._decided.discard(uid)
        if uid in self.nominations.by_uid:
            self._set_nomination(uid, None)

    def _place(self, pod: Pod) -> None:
        old = self.placed.get(pod.uid)
        if old and old.node_name != pod.node_name:
            self._unplace(pod.uid)
            old = None
        if old is None:
            if pod.uid in self.nominations.index.table.slot_of:
                self.nominations.index.remove(pod.uid)  # No index may hold the pod twice, even for a moment.
            self.nodes.hold(pod.node_name)
            self.placed.add(pod)
            self._notify(Event(Change.POD_PLACED, None, pod))
        elif (old.deleted is None) == (pod.deleted is None) and (old.shape, old.images) == (pod.shape, pod.images):
            self.placed.refresh(pod)
        else:
            self.placed.remove(pod.uid)
            self.placed.add(pod)
            self._notify(Event(Change.POD_CHANGED, old, pod))

    def _unplace(self, uid: str) -> None:
        if uid in self.placed.table.slot_of:
            pod = self.placed.remove(uid)
            self.releases.pod_left(pod)
            self.nodes.release(pod.node_name)
            self._notify(Event(Change.POD_LEFT, pod))

    def assume(self, pod: Pod, node_name: str, reserved: Mapping[Hashable, object]) -> None:
        """Counts a pending pod on a node before the API server has it there."""
        self.assumed[pod.uid] = node_name
        self.reservations.set(pod.uid, reserved)
        self._place(pod.on(node_name))
        self.nominate(pod, "")

    def forget(self, uid: str) -> None:
        """Undoes `assume`. Does nothing if the pod has since been seen bound."""
        if self.assumed.pop(uid, None):
            self.reservations.set(uid, {})
            self._unplace(uid)

    def nominate(self, pod: Pod, node_name: str, *, guarded: bool = False, awaited: tuple[Pod, ...] = ()) -> None:
        """Keeps room on a node for a pending pod. An empty name clears its nomination."""
        self._decided.add(pod.uid)
        self._set_nomination(pod.uid, Nomination(pod.on(node_name), guarded, awaited) if node_name else None)

    def hold(self, key: Hashable, hold: Hold | None) -> None:
        """Holds room under a key, or with None releases it."""
        old = self.holds.set(key, hold)
        for pod in hold.pods if hold else ():
            self._shapes.pod_changed(None, pod)
        for pod in old.pods if old else ():
            self._shapes.pod_changed(pod, None)
            self._notify(Event(Change.POD_LEFT, pod))

    def focus(self, pod: Pod) -> None:
        """Makes the nominees' tables hold what this pod must leave room for."""
        self.nominations.focus(pod)
        if self.holds.by_key:
            nominated_node = self.nominated_node(pod.uid) or pod.nominated_node
            self.holds.focus(pod, assumed=pod.uid in self.assumed, nominated_node=nominated_node)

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
        self._set_evicted(victim.uid, self.clock() + victim.grace_period)
        for budget in self.budgets.of(victim):
            self.disruptions.charge(budget, victim.uid)

    def unmark_evicted(self, victim: Pod) -> None:
        self._set_evicted(victim.uid, None)
        for budget in self.budgets.of(victim):
            self.disruptions.refund(budget, victim.uid)
            self._notify(Event(Change.DISRUPTION_BUDGET, budget, budget))

    def _set_evicted(self, uid: str, due: float | None) -> None:
        if due is None:
            self.placed.table.evicted.pop(uid, None)
        else:
            self.placed.table.evicted[uid] = due
        if pod := self.placed.get(uid):
            self.placed.refresh(pod)

    def drop_decisions(self) -> None:
        """Goes back to just what the API server has shown."""
        for uid in list(self.placed.table.evicted):
            if (victim := self.placed.get(uid)) and victim.deleted is None:
                self.unmark_evicted(victim)
        for uid in list(self.assumed):
            self.forget(uid)
        decided, self._decided = self._decided, set()
        for uid in decided:
            self._put_pod(self.pods[uid])

    def replace_object(self, old: Object | None, new: Object | None) -> None:
        """Changes the store and the plugins' indexes only, so that a trial can take it back."""
        self.store.replace(old, new)
        self.indexes.tell("object_changed", old, new)

    def _object_changed(self, subject: Object, old: Any, new: Any) -> None:
        """`old` and `new` are of the subject's kind, or None."""
        self.replace_object(old, new)
        self.releases.object_changed(old, new)
        if type(subject) is Namespace:
            if (old and old.metadata.labels) == (new and new.metadata.labels):
                return
            self.placed.queries.namespaces_changed()
            self.nominations.index.queries.namespaces_changed()
        elif type(subject) is Service:
            self.services.changed(old, new)
        elif type(subject) is DisruptionBudget:
            self.budgets.changed(old, new)
            if old:
                self.disruptions.budget_changed(old, new)
        self._notify(Event(subject.change_flag, old, new))

    def rebuild(self, item: AnyObject, *, removed: bool) -> None:
        """Makes every table again from the objects, after applying a change to `item` raised. It tells no listener.

        A placeholder stands in for an object that fails again. If that does not help, the process must end.
        """
        everything: list[AnyObject] = [*self.nodes.nodes.values(), *self.store, *self.pods.values(), item]
        objects = {_identity(each): each for each in everything}
        if removed:
            del objects[_identity(item)]
        nominations, evicted, notify = dict(self.nominations.by_uid), self.placed.table.evicted, self._notify
        self._notify = lambda event: None
        try:
            if not any(self._refill(objects, evicted) for _ in range(_MAX_REBUILDS)):
                raise SystemExit("the cache cannot be rebuilt, so nothing can be scheduled safely")
            if isinstance(item, Pod) and item.uid not in self.pods:
                evicted.pop(item.uid, None)
                self._settle(item)
            for uid, nomination in nominations.items():
                if uid in self._decided and self.pods[uid].deleted is None:
                    self._set_nomination(uid, nomination._replace(pod=self.pods[uid].on(nomination.pod.node_name)))
        finally:
            self._notify = notify

    def _refill(self, objects: dict[Hashable, AnyObject], evicted: dict[str, float]) -> bool:
        """Returns False if an object failed, after replacing it in `objects`."""
        self._clear_tables()
        self.indexes.drop_all()
        self.placed.table.evicted = evicted
        for key, item in objects.items():
            try:
                self.put(item)
            except Exception as error:
                if isinstance(item, Object):
                    del objects[key]
                else:
                    objects[key] = (
                        item.placeholder() if isinstance(item, Node) else placeholder_pod(item, item, str(error))
                    )
                return False
        return True


def _identity(item: AnyObject) -> Hashable:
    return item.uid if isinstance(item, Pod) else (type(item), item.namespace, item.name)
