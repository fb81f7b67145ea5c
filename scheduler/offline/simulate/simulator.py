"""Runs one simulation."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from scheduler.config import Config, InputError
from scheduler.engine.profile import Profile, watched_kinds
from scheduler.engine.queue import State
from scheduler.engine.results import Placement, Unplaced
from scheduler.framework import Pod
from scheduler.model.kinds import AnyObject
from scheduler.offline.engine import OfflineEngine
from scheduler.offline.manifests import Manifest
from scheduler.offline.serving import gang_notes, is_node_bound, profile_for, unbound_claims
from scheduler.offline.simulate.devices import add_device_use, ownerless_claim_notes
from scheduler.offline.simulate.report import Eviction, LeftOut, NodeResult, Outage, PodResult, Simulation, Usage
from scheduler.offline.simulate.what_if import Changed, PodName

Progress = Callable[[str, int, int | None], None]
"""Told the stage, how much of it is done, and out of how much if that is known."""

_DAY = 86_400
_NO_NODES = (
    "There are no nodes. Add a file of them (`kubectl get nodes -o yaml > nodes.yaml`, then -f nodes.yaml), "
    "or pass --from-cluster."
)


class Shortfall(NamedTuple):
    pods: int
    """How many pods more nodes might still help."""
    largest_unit: int
    """The most of them that must start together."""
    shortages: frozenset[str]
    """The messages of the gangs that lack free room in total, such as their minResources."""


class Simulator:
    """Runs the engine until no pod is ready, and does what the cluster's controllers would do in response.

    It recreates victims that have a controller, and detaches their volumes at once.
    """

    def __init__(
        self,
        objects: Sequence[Manifest],
        config: Config,
        profiles: Sequence[Profile],
        changed: Changed,
    ) -> None:
        self._changed = changed
        self._profiles = profiles
        self._offline = OfflineEngine(profiles, config, now=int(time.time()))
        self._engine = self._offline.engine
        self._cluster = self._engine.cluster
        self._results: dict[str, PodResult] = {}
        self._pods: dict[str, Pod] = {}
        self._victims: list[Eviction] = []
        pending: list[Pod] = []
        self._notes: list[str] = []
        for item in self._decoded(objects):
            if isinstance(item, Pod) and not (item.node_name or item.finished):
                pending.append(item)
            else:
                self._engine.put(item)
        self._lost = [
            pod
            for pod in self._engine.cache.pods.values()
            if not self._cluster.find_node(pod.node_name) and not is_node_bound(pod)
        ]
        for pod in pending:
            if (pod.namespace, pod.name) in changed.terminating:
                self._engine.put(self._left_behind(pod))
        self._notes += gang_notes(pending, profiles) + self._node_notes() + ownerless_claim_notes(self._engine, pending)
        self._offline.release_unused()
        # On a new node, DaemonSets' pods get in before the others.
        for pod in sorted(pending, key=lambda pod: (not is_node_bound(pod), pod.created or math.inf)):
            self._enqueue(pod, changed.previous_nodes.get((pod.namespace, pod.name)))

    def _left_behind(self, pod: Pod) -> Pod:
        """The pod that this one replaces, long past its grace period. It counts for affinity and keeps named claims."""
        return replace(
            pod,
            name=f"{pod.name}-terminating",
            uid=f"{pod.uid}-terminating",
            node_name=self._changed.previous_nodes[pod.namespace, pod.name],
            deleted=self._offline.now - _DAY,
            claims=tuple(use for use in pod.claims if not use.ephemeral),
            device_claims=tuple(use for use in pod.device_claims if not use.template),
        )

    def _decoded(self, manifests: Sequence[Manifest]) -> Iterator[AnyObject]:
        kinds = watched_kinds(self._profiles)
        for manifest in manifests:
            try:
                yield from manifest.decoded(kinds)
            except InputError as error:
                if not manifest.stored:
                    raise
                self._notes.append(f"{error.problems[0].cause}. It is left out, as the scheduler would leave it out.")

    def _node_notes(self) -> list[str]:
        if not self._cluster.node_count:
            return [_NO_NODES]
        fix = "Add their nodes to the input, or place them again with --drain NODE or --reschedule."
        return [f"{len(self._lost)} pod(s) name a node that is not there and are left out. {fix}"] if self._lost else []

    def _enqueue(self, pod: Pod, previous_node: str | None) -> None:
        self._pods[pod.uid] = pod
        self._results.setdefault(pod.uid, PodResult(pod.namespace, pod.name, previous_node=previous_node))
        self._engine.put(replace(pod, scheduler_name=profile_for(pod, self._profiles).name))

    def run(self, progress: Progress) -> Simulation:
        tried: set[str] = set()
        for outcomes in self._offline.run():
            for outcome in outcomes:
                tried.add(outcome.pod.uid)
                if isinstance(outcome, Placement):
                    result = self._results[outcome.pod.uid]
                    result.node, result.message = outcome.node_name, ""
                else:
                    self._unplaced(outcome)
            progress("Scheduling", len(tried), len(self._results))
        for entry in self._engine.queue.entries.values():
            if entry.state is State.GATED and (gate := self._engine.queue_plugins.gate_of(entry.pod)):
                self._results[entry.pod.uid].message = gate.reason
        waiting = (entry.pod for entry in self._engine.queue.entries.values() if entry.state is not State.IN_FLIGHT)
        if unbound := [why for pod in waiting for why in unbound_claims(pod, self._cluster)]:
            others = f" {len(unbound) - 1} more claim(s) are unbound." if unbound[1:] else ""
            self._notes.append(f"{unbound[0]} Add the StorageClass or the PersistentVolume to the input.{others}")
        return self._report()

    def shortfall(self) -> Shortfall:
        """Call it after the run."""
        waiting = {uid: pod for uid, pod in self._pods.items() if not (self._runs(uid) or is_node_bound(pod))}
        total, largest, shortages, gangs = len(waiting), 1, set[str](), self._engine.gangs
        while waiting:
            if (entry := self._engine.entry_of(waiting.popitem()[1])) is None:
                continue
            gang = gangs.gang_of(entry.pod, despite_shortage=True)
            if gang and gang.shortage:
                shortages.add(gang.shortage)
            unit = gangs.unit_of(entry.pod, despite_shortage=True)
            largest = max(largest, len(unit))
            for member in unit:
                waiting.pop(member.uid, None)
        return Shortfall(total, largest, frozenset(shortages))

    def _runs(self, uid: str) -> bool:
        node = self._results[uid].node
        return node is not None and node not in self._changed.unreachable

    def _outage(self) -> Outage:
        def names(pods: Iterable[PodName]) -> list[str]:
            return sorted("/".join(pod) for pod in pods)

        changed = self._changed
        there = (self._pods[uid] for uid, each in self._results.items() if each.node in changed.unreachable)
        placed = ((pod.namespace, pod.name) for pod in there if not is_node_bound(pod))
        return Outage(names(changed.staying), names(changed.force_deleted), names(placed))

    def _unplaced(self, outcome: Unplaced) -> None:
        self._results[outcome.pod.uid].message = outcome.message
        if outcome.victims:
            # A replacement has its victim's UID, and would keep the victim's claims reserved.
            self._offline.release_unused()
        for pod, _ in outcome.victims:
            replaced = pod.controller is not None and pod.controller.kind != "Node"
            self._victims.append(
                Eviction(pod.namespace, pod.name, pod.node_name, pod.priority, str(outcome.pod), replaced)
            )
            if result := self._results.get(pod.uid):
                result.node, result.message = None, f"preempted by {outcome.pod}"
            if replaced:
                self._enqueue(replace(pod, node_name="", nominated_node="", started=None), pod.node_name)

    def _report(self) -> Simulation:
        cluster = self._cluster
        rows = sorted(cluster.nodes.nonzero()[0].tolist(), key=lambda row: cluster.node(row).name)
        asked = {name for pod in self._engine.cache.pods.values() for name in pod.requests.amounts}
        needed = {name for pod in self._pods.values() if not is_node_bound(pod) for name in pod.requests.amounts}
        names = list(dict.fromkeys(["cpu", "memory", "pods", *sorted(asked | needed)]))
        columns = {name: (cluster.requested(name).tolist(), cluster.allocatable(name).tolist()) for name in names}
        nodes = [
            NodeResult(
                name=cluster.node(row).name,
                idle=all(map(is_node_bound, cluster.pods_on(cluster.node(row).name))),
                resources={name: Usage(int(used[row]), int(room[row])) for name, (used, room) in columns.items()},
                unreachable=cluster.node(row).name in self._changed.unreachable,
            )
            for row in rows
        ]
        rows = [row for row, node in zip(rows, nodes, strict=True) if not node.unreachable]
        totals = {
            name: Usage(sum(int(used[row]) for row in rows), sum(int(room[row]) for row in rows))
            for name, (used, room) in columns.items()
        }
        pods = sorted(self._results.values(), key=lambda result: (result.namespace, result.name))
        lost = [
            LeftOut("Pod", pod.namespace, pod.name, f"its node {pod.node_name} is not in the input")
            for pod in self._lost
        ]
        report = Simulation(
            fits=False,
            pods=pods,
            victims=self._victims,
            resources=totals,
            nodes=nodes,
            notes=self._notes,
            extended_resources=sorted(name for name in needed if "/" in name),
            incomplete=lost,
            outage=self._outage() if self._changed.unreachable else None,
        )
        add_device_use(report, self._engine)
        report.fits = bool(nodes) and not report.not_running
        return report
