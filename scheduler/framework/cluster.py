"""The read-only view of the cluster that plugins get."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from functools import partial
from typing import TypeVar

from scheduler.cache.cache import Cache
from scheduler.cache.columns import Columns, Mask, Numbers
from scheduler.cache.holds import Hold, is_hold
from scheduler.cache.nodes import Capacity, Topology
from scheduler.cache.pod_index import PodIndex, claim_key, disk_keys, port_keys
from scheduler.cache.pod_queries import PodQuery
from scheduler.cache.pod_table import Group, PodSet
from scheduler.framework.index import GangIndex, Index, ReleaseIndex
from scheduler.framework.placed import PlacedPods
from scheduler.framework.storage import Storage
from scheduler.model.disks import Disk
from scheduler.model.groups import Service
from scheduler.model.meta import Object
from scheduler.model.node import HARD_EFFECTS, Node, Toleration
from scheduler.model.pod import HostPort, Pod
from scheduler.model.selectors import NodeSelector, PodSelector, Selector

T = TypeVar("T", bound=Object)
AnyIndex = TypeVar("AnyIndex", bound=Index)


class Cluster:
    """Answers questions about all nodes at once, as arrays with one entry for each row of the node table.

    Some rows hold no node, and Berth never picks those. While pods are nominated, filters run twice: with a view that
    counts the nominees as placed, and with one that does not.
    """

    def __init__(self, cache: Cache, *, with_nominees: bool = False) -> None:
        self._cache = cache
        self._with_nominees = with_nominees
        self._pods_hidden = False
        self.placed = PlacedPods(cache)

    @property
    def _pod_indexes(self) -> tuple[PodIndex, ...]:
        cache = self._cache
        if self._pods_hidden:
            return ()
        return (cache.placed, cache.nominations.index) if self._with_nominees else (cache.placed,)

    def index(self, kind: type[AnyIndex]) -> AnyIndex:
        """The instance of a class that some enabled plugin lists in its `indexes`."""
        found: AnyIndex = self._cache.indexes.get(kind, with_nominees=self._with_nominees)
        return found

    @property
    def gangs(self) -> list[GangIndex]:
        """Every declared `GangIndex`, whichever profile it came from."""
        return [self.index(each) for each in self._cache.indexes.declared(GangIndex)]

    @property
    def storage(self) -> Storage:
        found: Storage = self._cache.indexes.get(Storage, with_nominees=self._with_nominees)
        return found

    def node_columns(self) -> Columns:
        """An empty set of columns with one entry for each row, for an index to keep."""
        return Columns(self._cache.nodes.rows)

    def now(self) -> float:
        return self._cache.clock()

    def check_time(self) -> None:
        """Ends the attempt, by raising, if it has run too long. Call it in a loop that a pod can make long."""
        self._cache.check_time()

    @property
    def nodes(self) -> Mask:
        """The rows that hold a node."""
        return self._cache.nodes.present

    @property
    def node_count(self) -> int:
        return len(self._cache.nodes.nodes)

    def node(self, row: int) -> Node:
        return self._cache.nodes.nodes[row]

    def find_node(self, name: str) -> Node | None:
        return self._cache.nodes.get(name)

    def row(self, node_name: str) -> int:
        return self._cache.nodes.row_of[node_name]

    def named(self, names: Iterable[str]) -> Mask:
        return self._cache.nodes.named(names)

    def matching(self, selector: Selector | NodeSelector | Mapping[str, str]) -> Mask:
        """The nodes that a selector picks, or that have all the given labels."""
        return self._cache.nodes.matching(selector if isinstance(selector, tuple) else Selector.of(selector))

    def topology(self, label: str) -> Topology:
        return self._cache.nodes.topology(label)

    def cordoned(self) -> Mask:
        return self._cache.nodes.cordoned()

    def declaring(self, features: Iterable[str]) -> Mask:
        """The nodes that list all of these in `status.declaredFeatures`."""
        return self._cache.nodes.declaring(frozenset(features))

    def untolerated(self, tolerations: tuple[Toleration, ...], effects: tuple[str, ...] = HARD_EFFECTS) -> Numbers:
        """How many taints with these effects each node has that the tolerations do not cover."""
        return self._cache.nodes.untolerated(tolerations, effects)

    def image(self, name: str) -> tuple[Numbers, int] | None:
        """An image's size on each node and how many nodes have it, or None if none does."""
        return self._cache.nodes.image(name)

    def allocatable(self, resource: str) -> Numbers:
        """Millicores for cpu, whole units for the rest. Exact: Python ints take over where int64 would overflow."""
        return self._cache.nodes.allocatable(resource)

    def capacity(self, resource: str) -> Capacity:
        return self._cache.nodes.capacity(resource)

    def requested(self, resource: str) -> Numbers:
        requested = self._cache.placed.requested(resource)
        for nominees in self._pod_indexes[1:]:
            requested = requested + nominees.requested(resource)
        return requested

    def scored_requests(self, resource: str) -> Numbers:
        """Requested cpu or memory, with a small default for each container that states none."""
        return self._cache.placed.scored(resource)

    def pods(self, *selectors: PodSelector, terminating: bool = True) -> PodSet:
        """The pods on nodes that match every selector. The answer is kept up to date, so asking again is cheap."""
        query = PodQuery(selectors, terminating)
        return PodSet(self._cache.nodes.rows, [index.queries.answer(query) for index in self._pod_indexes])

    def selects(self, selector: PodSelector, pod: Pod) -> bool:
        return selector.matches(pod.namespace, pod.labels, self._cache.store.namespace_labels(pod.namespace))

    def terms_about(
        self, pod: Pod, *, preferred: bool = True, absent_keys: bool = True
    ) -> dict[tuple[str, bool, int], PodSet]:
        """Pods with an affinity term that selects `pod`, by that term's topology key, `repels` and weight.

        It is quicker without `preferred` terms, and without `absent_keys`: the terms whose key no node has.
        """
        groups: dict[tuple[str, bool, int], list[Group]] = {}
        for index in self._pod_indexes:
            for term, owners in index.terms_about(pod, preferred=preferred, absent_keys=absent_keys):
                groups.setdefault((term.topology_key, term.repels, term.weight), []).append(owners)
        return {key: PodSet(self._cache.nodes.rows, owners) for key, owners in groups.items()}

    def holding_ports(self, ports: Iterable[HostPort]) -> PodSet:
        """The pods with a host port that clashes with one of these."""
        return self._holding(key for port in ports for key in port_keys(port))

    def holding_disks(self, disks: Iterable[Disk]) -> PodSet:
        """The pods with a disk that cannot share a node with one of these."""
        return self._holding(key for disk in disks for key in disk_keys(disk))

    def using_claim(self, namespace: str, name: str) -> PodSet:
        return self._holding([claim_key(namespace, name)])

    def _holding(self, keys: Iterable[Hashable]) -> PodSet:
        groups = [i.holders[key] for key in dict.fromkeys(keys) for i in self._pod_indexes if key in i.holders]
        return PodSet(self._cache.nodes.rows, groups)

    def pods_on(self, node_name: str) -> list[Pod]:
        """A node's pods."""
        row = self._cache.nodes.row_of.get(node_name, -1)
        return [index.table.pods[slot] for index in self._pod_indexes for slot in index.table.on_node[row]]

    def nominees_on(self, node_name: str) -> list[Pod]:
        """Every pod that is nominated to a node, whatever its priority."""
        nominations = self._cache.nominations
        return [nominations.by_uid[uid].pod for uid in nominations.by_node[node_name]]

    @property
    def counted_nominees(self) -> Collection[Pod]:
        """The nominated pods and the held room that this view counts as placed."""
        return self._cache.nominations.index.table.pods.values() if self._with_nominees else ()

    def with_nominees(self, pod: Pod) -> "Cluster":
        """The view in which the filters first ran for a pod, for a `reserve` that must leave the nominees' share."""
        self._cache.focus(pod)
        return Cluster(self._cache, with_nominees=True)

    def find_pod(self, uid: str) -> Pod | None:
        """An unfinished pod as the API server last showed it. Trials do not change the answer."""
        return self._cache.pods.get(uid)

    def nominees(self) -> list[Pod]:
        """Every nominated pod, as it would be on its node."""
        return [nomination.pod for nomination in self._cache.nominations.by_uid.values()]

    def nominated_node(self, pod: Pod) -> str:
        return self._cache.nominated_node(pod.uid)

    @property
    def holds(self) -> Collection[Hold]:
        """All the room that is being held in memory. It is empty while `Waiting` answers as if none were."""
        return () if self._cache.holds.ignored else self._cache.holds.by_key.values()

    def is_hold(self, pod: Pod) -> bool:
        """Whether a pod that counts as a nominee only stands for held room."""
        return is_hold(pod)

    def unavailable(self, kind: type[Object]) -> str:
        """Why an optional kind cannot be read, or an empty string if it can."""
        return self._cache.unavailable.get(kind, "")

    @property
    def scheduler_names(self) -> Collection[str]:
        """The names of Berth's profiles."""
        return self._cache.scheduler_names

    def plugins_of(self, pod: Pod) -> Mapping[str, object]:
        """By name, the plugins of the profile that the pod names. Empty for another scheduler's pod."""
        return self._cache.plugins_by_profile.get(pod.scheduler_name, {})

    @property
    def is_behind(self) -> bool:
        """Whether a watch is down or catching up. Nothing is scheduled meanwhile, and `control` should not write."""
        return self._cache.is_behind()

    def pending_pods(self) -> Collection[Pod]:
        """The pods that name one of those profiles and that the API server does not show as bound yet."""
        return self._cache.pending.values()

    def is_assumed(self, pod: Pod) -> bool:
        """Whether the pod counts as placed while its Binding is still under way."""
        return pod.uid in self._cache.assumed

    def get(self, kind: type[T], name: str, namespace: str = "") -> T | None:
        """An object of a kind that some enabled plugin `watches`."""
        return self._cache.store.get(kind, name, namespace)

    def all(self, kind: type[T]) -> Collection[T]:
        return self._cache.store.all(kind)

    def services_of(self, pod: Pod) -> list[Service]:
        return self._cache.services.of(pod, blanket=False)

    def reserved(self, key: Hashable) -> object | None:
        """What a `reserve` has recorded under this key for a pod that is not bound yet."""
        reservations = self._cache.reservations
        if not (holders := reservations.by_key.get(key)):
            return None
        reservations.seen |= any(uid in self._cache.assumed for uid in holders)
        return next(iter(holders.values()))


def declare_indexes(cache: Cache, classes: Iterable[type[Index]], report: Callable[[str, Exception], None]) -> None:
    """Hands the plugins' index classes to the cache. `report` is told the name of one that raises."""
    cache.indexes.declare(classes, partial(_build_index, cache), report)
    cache.releases.classes = {each.kind: each for each in cache.indexes.declared(ReleaseIndex)}


def _build_index(cache: Cache, kind: type[Index], with_nominees: bool) -> Index:
    """Tells a new instance of the whole cluster, as if the pods had arrived last."""
    view = Cluster(cache, with_nominees=with_nominees)
    pods = [pod for each in view._pod_indexes for pod in each.table.pods.values()]
    # An index that looks a node's pods up would otherwise count them then, and again in `pod_added`.
    view._pods_hidden = True
    index = kind(view)
    for row, node in cache.nodes.nodes.items():
        index.node_changed(None, node, row)
    for item in cache.store:
        index.object_changed(None, item)
    for key in cache.reservations.by_key:
        index.reservation_changed(key)
    for pod in cache.pending.values():
        index.pending_changed(None, pod)
    view._pods_hidden = False
    for pod in pods:
        try:
            index.pod_added(pod, cache.nodes.row_of[pod.node_name])
        except Exception as error:
            raise ValueError(f"{kind.__name__} failed on pod {pod}: {type(error).__name__}: {error}") from error
    return index
