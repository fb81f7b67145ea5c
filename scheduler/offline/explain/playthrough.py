"""Plays moves through the engine: some pods go, and then both a waiting unit and their replacements need nodes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from scheduler.cache.trial import Trial
from scheduler.engine.results import Placement, Unplaced
from scheduler.framework import Area, Pod
from scheduler.offline.queued import STAND_IN, Failures, QueuedCluster


class Outcome(NamedTuple):
    members: Sequence[Placement]
    """Empty if the unit was not admitted."""
    new_nodes: dict[str, str]
    """By the UID of each moved pod, the node of its replacement."""
    stranded: Pod | None
    """A moved pod whose replacement found no node."""

    @property
    def works(self) -> bool:
        return bool(self.members) and self.stranded is None


class Playthrough:
    """Every play runs in trials, so the engine is unchanged afterwards. Nobody is preempted in one."""

    def __init__(self, cluster: QueuedCluster, unit: Sequence[Pod]) -> None:
        self._cluster = cluster
        self._engine = engine = cluster.engine
        self._unit = unit
        members, self._ahead = {pod.uid for pod in unit}, list[Pod]()
        for entry in engine.queue.waiting():
            if entry.pod.uid in members:
                break
            if (entry.pod.scheduler_name == STAND_IN) == (unit[0].scheduler_name == STAND_IN):
                self._ahead.append(entry.pod)

    @contextmanager
    def settled(self) -> Iterator[None]:
        """A trial of what happens anyway: terminating pods go, and pods that are ahead in the queue take their room."""
        cache = self._engine.cache
        with Trial(cache) as trial:
            for pod in [pod for pod in cache.placed.table.pods.values() if pod.deleted is not None]:
                trial.remove(pod)
            self._place_those_ahead(trial)
            yield

    def _place_those_ahead(self, trial: Trial) -> None:
        failures, tried = Failures(self._cluster), set[str]()
        for pod in self._ahead:
            if pod.uid in tried or self._engine.is_placed(pod) or failures.like(pod):
                continue
            unit = [each for each in self._engine.unit_of(pod) if not self._engine.is_placed(each)]
            tried.update(each.uid for each in unit)
            for result in self._cluster.schedule(unit, preempting=False):
                if isinstance(result, Placement):
                    trial.place(result.pod, result.node_name, result.reserved)
                elif len(unit) == 1:
                    failures.add(result)

    def unit_first(self, moved: Sequence[Pod]) -> Outcome:
        """In the queue's order, once the pods are gone: only replacements of a higher priority precede the unit."""
        priority = max(pod.priority for pod in self._unit)
        return self._play(moved, [pod for pod in moved if pod.priority > priority], None)

    def replacements_first(self, moved: Sequence[Pod], *, cordoned: Sequence[str] = ()) -> Outcome:
        """A controller may replace a pod at once, so its replacement can be placed before the unit is."""
        cluster = self._engine.cluster
        return self._play(moved, moved, Area("", cluster.nodes & ~cluster.named(cordoned)) if cordoned else None)

    def _play(self, moved: Sequence[Pod], early: Sequence[Pod], area: Area | None) -> Outcome:
        new_nodes: dict[str, str] = {}
        with Trial(self._engine.cache) as trial:
            for pod in moved:
                trial.remove(pod)
            if stranded := self.place_replacements(early, trial, new_nodes, area):
                return Outcome([], new_nodes, stranded)
            self._place_those_ahead(trial)
            results = self._cluster.schedule(self._unit, preempting=False)
            if any(isinstance(result, Unplaced) for result in results):
                return Outcome([], new_nodes, None)
            members = [result for result in results if isinstance(result, Placement)]
            for each in members:
                trial.place(each.pod, each.node_name, each.reserved)
            late = [pod for pod in moved if pod.uid not in new_nodes]
            return Outcome(members, new_nodes, self.place_replacements(late, trial, new_nodes))

    def place_replacements(
        self, moved: Sequence[Pod], trial: Trial, new_nodes: dict[str, str], area: Area | None = None
    ) -> Pod | None:
        """Places a new copy of each pod that has left, and notes its node. Returns the first that finds none."""
        for pod in sorted(moved, key=lambda pod: -pod.priority):
            copy = self._cluster.as_scheduled(_replacement(pod))
            cycle = self._engine.cycle_of(copy)
            with cycle.filters.ignoring_holds() if self._has_used_its_hold() else self._cluster.holds_for(copy):
                result = cycle.schedule(copy, None, None, area)
            if not isinstance(result, Placement):
                return pod
            trial.place(copy, result.node_name, result.reserved)
            new_nodes[pod.uid] = result.node_name
        return None

    def _has_used_its_hold(self) -> bool:
        """Room that is held for the unit is released when the unit is placed, which a trial does not do."""
        placed = {str(pod) for pod in self._unit if self._engine.is_placed(pod)}
        return any(str(pod) in placed for hold in self._engine.cluster.holds for pod in hold.pods)


def _replacement(pod: Pod) -> Pod:
    """A real replacement gets new claims from the pod's templates. This one takes over the old claims instead.

    Their devices were freed when the pod left, so they are allocated anew. An ephemeral volume keeps its topology.
    """
    return replace(
        pod,
        uid=f"{pod.uid}/new",
        node_name="",
        nominated_node="",
        phase="",
        started=None,
        claims=tuple(use._replace(ephemeral=False) for use in pod.claims),
        device_claims=tuple(use._replace(template="") for use in pod.device_claims),
    )
