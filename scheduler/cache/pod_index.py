"""Everything known about a set of pods on nodes. The cache has two: the placed pods and the nominated ones."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import partial

from scheduler.cache.columns import Numbers, ResourceColumns
from scheduler.cache.indexes import IndexRegistry
from scheduler.cache.nodes import NodeTable
from scheduler.cache.pod_queries import NamespaceLabels, PodQueries
from scheduler.cache.pod_table import Group, PodTable
from scheduler.cache.selector_index import SelectorIndex
from scheduler.model.disks import Disk
from scheduler.model.pod import ANY_IP, HostPort, Pod
from scheduler.model.rules import AffinityTerm


def port_keys(port: HostPort) -> tuple[Hashable, ...]:
    """Where the holders of ports that clash with this one are filed."""
    if port.ip == ANY_IP:
        return (("port", port.protocol, port.port),)
    return ("port", *port), ("port", port.protocol, port.port, ANY_IP)


def disk_keys(disk: Disk) -> tuple[Hashable, ...]:
    """Where the holders of disks that clash with this one are filed."""
    return (("disk", disk.name, False),) if disk.read_only else (("disk", disk.name, False), ("disk", disk.name, True))


def claim_key(namespace: str, name: str) -> Hashable:
    return "claim", namespace, name


def _holdings(pod: Pod) -> set[Hashable]:
    keys: set[Hashable] = {claim_key(pod.namespace, claim.name) for claim in pod.claims}
    keys.update(("disk", *disk) for disk in pod.disks)
    for port in pod.host_ports:
        keys.update((("port", port.protocol, port.port), ("port", *port)))
    return keys


@dataclass(eq=False, slots=True)
class _OwnedTerm:
    term: AffinityTerm
    owners: Group


class PodIndex:
    """Keeps a table of pods, their requests by node, and the lookups by label, port, claim and affinity term."""

    def __init__(
        self, nodes: NodeTable, namespace_labels: NamespaceLabels, indexes: IndexRegistry, *, nominal: bool = False
    ) -> None:
        self._nodes = nodes
        self._namespace_labels = namespace_labels
        self._tell = partial(indexes.tell, nominee=nominal)
        self.table = PodTable(nodes.rows, nominal=nominal)
        self.queries = PodQueries(self.table, namespace_labels)
        self.holders: dict[Hashable, Group] = {}
        self._requested = ResourceColumns(nodes.rows)
        self._scored = ResourceColumns(nodes.rows)
        self._terms: dict[AffinityTerm, _OwnedTerm] = {}
        # By topology key, so that the terms whose key no node has can be passed over.
        self._required: dict[str, SelectorIndex[_OwnedTerm]] = {}
        self._preferred: dict[str, SelectorIndex[_OwnedTerm]] = {}

    def get(self, uid: str) -> Pod | None:
        return self.table.pods.get(self.table.slot_of.get(uid, -1))

    def add(self, pod: Pod) -> None:
        """The caller holds the row of the pod's node."""
        row = self._nodes.row_of[pod.node_name]
        slot = self.table.add(pod, row)
        self._charge(pod, row, 1)
        self.queries.add(pod, slot, row)
        if pod.host_ports or pod.claims or pod.disks:
            for key in _holdings(pod):
                if key not in self.holders:
                    self.holders[key] = Group(self.table)
                self.holders[key].add(slot, row)
        for term in pod.affinity_terms:
            (self._terms.get(term) or self._add_term(term)).owners.add(slot, row)
        self._tell("pod_added", pod, row)

    def _add_term(self, term: AffinityTerm) -> _OwnedTerm:
        owned = self._terms[term] = _OwnedTerm(term, Group(self.table))
        by_key = self._preferred if term.weight else self._required
        if term.topology_key not in by_key:
            by_key[term.topology_key] = SelectorIndex()
        namespaces = None if term.pods.namespace_selector else term.pods.namespaces
        by_key[term.topology_key].add(owned, term.pods.labels, namespaces)
        return owned

    def _drop_term(self, term: AffinityTerm) -> None:
        by_key = self._preferred if term.weight else self._required
        by_key[term.topology_key].discard(self._terms.pop(term))
        if not by_key[term.topology_key]:
            del by_key[term.topology_key]

    def remove(self, uid: str) -> Pod:
        slot = self.table.slot_of[uid]
        pod = self.table.pods[slot]
        row = self._nodes.row_of[pod.node_name]
        self._charge(pod, row, -1)
        self.queries.remove(pod, slot, row)
        for key in _holdings(pod):
            self.holders[key].remove(slot, row)
            if not self.holders[key].slots:
                del self.holders[key]
        for term in pod.affinity_terms:
            owners = self._terms[term].owners
            owners.remove(slot, row)
            if not owners.slots:
                self._drop_term(term)
        self.table.remove(slot, row)
        self._tell("pod_removed", pod, row)
        return pod

    def refresh(self, pod: Pod) -> None:
        """Takes a newer copy of a pod whose labels, requests and rules are the same."""
        slot, row = self.table.slot_of[pod.uid], self._nodes.row_of[pod.node_name]
        old = self.table.pods[slot]
        self.table.refresh(slot, pod, row)
        self.queries.refresh(old, pod, slot)
        self._tell("pod_changed", old, pod, row)

    def _charge(self, pod: Pod, row: int, sign: int) -> None:
        self._requested.add(row, pod.requests.amounts, sign)
        self._scored.add(row, pod.requests.scored_placed, sign)

    def requested(self, resource: str) -> Numbers:
        return self._requested.get(resource)

    def scored(self, resource: str) -> Numbers:
        return self._scored.get(resource)

    def terms_about(self, pod: Pod, *, preferred: bool, absent_keys: bool) -> Iterator[tuple[AffinityTerm, Group]]:
        """The affinity terms of these pods that select `pod`, each with its owners. See `Cluster.terms_about`."""
        for by_key in (self._required, self._preferred) if preferred else (self._required,):
            if by_key:
                namespace_labels = self._namespace_labels(pod.namespace)
                for key in by_key if absent_keys else sorted(by_key.keys() & self._nodes.label_keys):
                    for owned in by_key[key].candidates(pod.namespace, pod.labels):
                        if owned.term.pods.matches(pod.namespace, pod.labels, namespace_labels):
                            yield owned.term, owned.owners
