"""Asks a cache everything that a plugin can, and gives the answers by name, so that rows and slots do not matter."""

import numpy as np

from scheduler.framework import Claim, Cluster, PodGroup, PodSelector, Requirement, Selector
from scheduler.model.disks import EBS, MIGRATED_DRIVERS, Disk, VolumeId
from scheduler.model.node import Toleration
from scheduler.model.pod import HostPort
from scheduler.sandbox import manifests as m
from scheduler.testing import make_pod
from tests.support.churn import CLAIMS, VOLUMES

DRIVERS = m.DRIVER, MIGRATED_DRIVERS[EBS]
NODE_SELECTORS = [
    Selector.of({m.ZONE: "a"}),
    Selector((Requirement(m.ZONE, "NotIn", ("b", "c")),)),
    Selector((Requirement("rank", "Gt", ("1",)), Requirement(m.ZONE, "Exists"))),
]
POD_SELECTORS = [
    PodSelector(Selector.of({"app": "x"}), frozenset(["default"])),
    PodSelector(Selector((Requirement("app", "In", ("y", "z")),)), frozenset(["default", "other"])),
    PodSelector(Selector((Requirement("app", "NotIn", ("y",)),)), frozenset(), Selector.of({"team": "a"})),
    PodSelector(Selector((Requirement("app", "Exists"),)), frozenset(["other"])),
]
PROBES = [make_pod("probe", labels={"app": "x"}, priority=2), make_pod("probe", labels={"app": "y"}, namespace="other")]


def readings(cache, *, budgets=True):
    found = dict(_of_nodes(Cluster(cache))) | dict(_of_placed_pods(Cluster(cache), budgets=budgets))
    found |= {("placed", *key): value for key, value in _of_pods(Cluster(cache))}
    for probe in PROBES:
        cache.nominations.focus(probe)
        found |= {(probe.priority, *key): value for key, value in _of_pods(Cluster(cache, with_nominees=True))}
    found["nominations"] = {uid: each.pod.node_name for uid, each in cache.nominations.by_uid.items()}
    return found


def _by_node(cluster):
    rows = np.flatnonzero(cluster.nodes)
    names = [cluster.node(row).name for row in rows.tolist()]

    def by_node(column):
        assert len(column) == len(cluster.nodes)
        return dict(zip(names, column[rows].tolist(), strict=True))

    return by_node


def _of_nodes(cluster):
    by_node, storage = _by_node(cluster), cluster.storage
    for resource in ("cpu", "memory"):
        yield ("allocatable", resource), by_node(cluster.allocatable(resource))
        amounts, divisor, offered, largest = cluster.capacity(resource)
        yield ("capacity", resource), (by_node(amounts), by_node(divisor), by_node(cluster.nodes & offered), largest)
        yield ("scored", resource), by_node(cluster.scored_requests(resource))
    for selector in NODE_SELECTORS:
        yield ("matching", str(selector)), by_node(cluster.matching(selector))
    for key in (m.ZONE, "rank"):
        yield ("domain size", key), by_node(cluster.topology(key).around(cluster.nodes))
    for tolerations in ((), (Toleration(operator="Exists"),)):
        yield ("untolerated", tolerations), by_node(cluster.untolerated(tolerations))
    yield "cordoned", by_node(cluster.cordoned())
    yield "image", (image := cluster.image(m.IMAGE)) and (by_node(image[0]), image[1])
    yield "attach limits", by_node(storage.attach_limits(m.DRIVER))
    yield "running", by_node(storage.running(m.DRIVER))
    yield "services", [sorted(service.name for service in cluster.services_of(probe)) for probe in PROBES]
    for claim in cluster.all(Claim):
        free = by_node(storage.smallest_free_volumes(claim))
        yield ("free", claim.name), {node: n >= 0 and storage.free_volume(n).size for node, n in free.items()}
        yield ("promised", claim.name), [volume.name for volume in storage.promised_to(claim)]
        yield ("capacity", claim.name), by_node(storage.can_provision(claim))


def _of_pods(cluster):
    by_node = _by_node(cluster)

    def listed(pods):
        return sorted(pod.name for pod in pods), by_node(pods.per_node()), {p.name for p in pods.on(cluster.nodes)}

    for resource in ("cpu", "memory", "pods"):
        yield ("requested", resource), by_node(cluster.requested(resource))
    for number, selector in enumerate(POD_SELECTORS):
        yield ("pods", number), listed(cluster.pods(selector, terminating=bool(number % 2)))
    yield ("pods", "both"), listed(cluster.pods(*POD_SELECTORS[1:3], terminating=False))
    for number, probe in enumerate(PROBES):
        yield ("terms", number), {key: listed(pods) for key, pods in cluster.terms_about(probe).items()}
    yield ("port",), listed(cluster.holding_ports([HostPort("TCP", 80)]))
    yield ("disk",), listed(cluster.holding_disks([Disk("EBS volume a", read_only=False)]))
    yield ("claim",), listed(cluster.using_claim("default", CLAIMS[0]))
    yield ("having",), by_node(cluster.storage.having(VolumeId(m.DRIVER, VOLUMES[0])))
    for driver in DRIVERS:
        yield ("attached", driver), by_node(cluster.storage.attached(driver))
        yield ("freeable", driver), by_node(cluster.storage.freeable(driver))


def _of_placed_pods(cluster, *, budgets):
    placed = cluster.placed
    slots = np.flatnonzero(placed.row >= 0).tolist()
    (budget_of, all_budgets), (gang_of, gangs) = placed.budget_column(blanket=True), placed.gang_column()
    columns = placed.priority, placed.started, placed.due, placed.requests("memory")
    columns += (cluster.storage.held_by_pods(m.DRIVER),)

    def describe(slot):
        assert placed.row[slot] == cluster.row(placed.pod(slot).node_name)
        budget, gang = int(budget_of[slot]), int(gang_of[slot])
        covers = all_budgets[budget].name if budget > 0 else budget, gang and gangs[gang].name
        return placed.pod(slot).node_name, *covers, *(column[slot] for column in columns)

    yield "columns", {placed.pod(slot).name: describe(slot) for slot in slots}
    in_order = sorted(slots, key=lambda slot: (placed.pod(slot).node_name, placed.rank[slot]))
    yield "ranks", [placed.pod(slot).name for slot in in_order]
    yield "priorities", set(placed.priorities)
    yield "members", {g.name: {pod.name for pod in placed.members(g)} for g in cluster.all(PodGroup)}
    index = cluster.gangs[0]
    yield "spare", {placed.pod(slot).name: index.spare(n) for slot in slots if (n := index.numbers()[slot])}
    for slot in slots:
        group = placed.gang_of(placed.pod(slot))
        assert bool(group) == bool(number := index.number_of(placed.pod(slot)))
        assert not group or index.spare(number) == placed.allowance(group)
    if budgets:
        yield "allowances", {budget.name: placed.allowance(budget) for budget in all_budgets.values()}
