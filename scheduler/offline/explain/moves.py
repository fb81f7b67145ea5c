"""Searches for few moves of running pods that admit a whole gang or one pod. A plan counts only once it was played."""

from collections.abc import Iterator, Sequence

import numpy as np

from scheduler.cache.trial import Trial
from scheduler.engine.results import Placement
from scheduler.framework import Area, Pod
from scheduler.offline.explain.blockers import Movers
from scheduler.offline.explain.playthrough import Outcome, Playthrough
from scheduler.offline.explain.report import Admitted, Move, MovePlan, Order
from scheduler.offline.queued import QueuedCluster

# The search is greedy, and these limits keep it to seconds. So it can miss a plan, or a shorter one.
_MOST_MOVES = 128
_MOST_NODES_TRIED = 1000
_NODES_TRIED_FOR_ONE_POD = 24
_AREAS_TRIED = 16
_ROUNDS = 4


class MoveSearch:
    """Gives one member after another a node, and where there is none, clears the node that takes the fewest moves."""

    def __init__(self, cluster: QueuedCluster, unit: Sequence[Pod], movers: Movers) -> None:
        self._cluster = cluster
        self._engine = engine = cluster.engine
        self._cycle = engine.cycle_of(unit[0])
        self._movers = movers
        self._play = Playthrough(cluster, unit)
        self._unit = unit
        self._gang = engine.gangs.gang_of(unit[0], despite_shortage=True)
        self._needed = max(1, self._gang.min_members - len(self._gang.placed)) if self._gang else 1
        self._tries_left = _MOST_NODES_TRIED

    def run(self) -> MovePlan | None:
        """Raises PluginError."""
        if len(self._unit) < self._needed:
            return None
        with self._play.settled():
            if self._play.unit_first([]).works:
                return None
            for bare_pods in (False, True):
                self._movers.start_over(bare_pods=bare_pods)
                if plan := self._search():
                    return plan
        return None

    def _search(self) -> MovePlan | None:
        for _ in range(_ROUNDS):
            found = sorted(filter(None, map(self._moves_for, self._areas())), key=len)
            for moved in found:
                if plan := self._played(moved):
                    return self._played(self._without_needless(moved)) or plan
            if not found:
                break
            # Each replacement had a node when it was tried alone, so try again without the last to be chosen.
            self._movers.rule_out(self._play.unit_first(found[0]).stranded or found[0][-1])
        return None

    def _areas(self) -> Sequence[Area | None]:
        return self._engine.gangs.areas(self._gang, self._unit)[:_AREAS_TRIED] if self._gang else [None]

    def _largest_first(self) -> Iterator[Pod]:
        capacity = self._engine.cluster.capacity

        def size(pod: Pod) -> float:
            return max(amount / max(capacity(name).largest, 1) for name, amount in pod.requests.amounts.items())

        return iter(sorted(self._unit, key=lambda pod: (-size(pod), pod.name)))

    def _moves_for(self, area: Area | None) -> list[Pod]:
        """Empty if the area cannot be cleared."""
        moved, placed, spare = list[Pod](), 0, len(self._unit) - self._needed
        with Trial(self._engine.cache) as trial:
            for pod in self._largest_first():
                result = self._place(pod, area)
                if result is None and (leaving := self._cheapest_node(pod, area)):
                    for each in leaving:
                        trial.evict(each)
                    moved += leaving
                    result = self._place(pod, area)
                if result:
                    trial.place(pod, result.node_name, result.reserved)
                placed, spare = placed + bool(result), spare - (not result)
                if placed == self._needed or spare < 0 or len(moved) > _MOST_MOVES:
                    break
        return moved if placed == self._needed else []

    def _place(self, pod: Pod, area: Area | None) -> Placement | None:
        with self._cluster.holds_for(pod):
            result = self._cycle.schedule(pod, None, None, area)
        return result if isinstance(result, Placement) else None

    def _cheapest_node(self, pod: Pod, area: Area | None) -> list[Pod]:
        """The fewest pods whose leaving lets this one onto some node, and whose replacements then find others."""
        with self._cluster.holds_for(pod):
            findings = self._cycle.filter(pod, area, every_rule=True).findings
        fewest = np.where(self._engine.cluster.nodes, 1.0, np.inf)
        for finding in findings:
            fewest = np.maximum(fewest, self._movers.fewest_by_node(finding))
        best, tried = list[Pod](), 0
        for row in np.argsort(fewest, kind="stable").tolist():
            if fewest[row] >= (len(best) or np.inf) or tried >= _NODES_TRIED_FOR_ONE_POD or self._tries_left <= 0:
                break
            leaving, stranded = self._clear(pod, row)
            while stranded and self._tries_left > 0:
                self._movers.rule_out(stranded)
                leaving, stranded = self._clear(pod, row)
            # A node whose pods have been ruled out meanwhile costs little, and must not use up the tries.
            tried += bool(leaving)
            if leaving and not stranded and (not best or len(leaving) < len(best)):
                best = leaving
        return best

    def _clear(self, pod: Pod, row: int) -> tuple[list[Pod], Pod | None]:
        """The pods that must leave for this node, if any would do, and one of them whose replacement has no node."""
        self._tries_left -= 1
        name, leaving = self._engine.cluster.node(row).name, list[Pod]()
        with Trial(self._engine.cache) as trial:
            with self._cluster.holds_for(pod):
                while findings := self._cycle.filters.on_node(pod, name).findings:
                    if not (more := self._movers.for_node(findings[0], row)) or len(leaving) > _MOST_MOVES:
                        return [], None
                    for each in more:
                        trial.evict(each)
                    leaving += more
            trial.place(pod, name)
            return leaving, self._play.place_replacements(leaving, trial, {})

    def _without_needless(self, moved: list[Pod]) -> list[Pod]:
        """A move for a later member or rule may have made an earlier one needless. Only a short plan is worth it."""
        for pod in moved[: _NODES_TRIED_FOR_ONE_POD * (len(moved) * len(self._unit) <= _MOST_NODES_TRIED)]:
            fewer = [each for each in moved if each is not pod]
            if fewer and self._play.unit_first(fewer).works:
                moved = fewer
        return moved

    def _played(self, moved: list[Pod]) -> MovePlan | None:
        """Prefers a plan that works whoever is scheduled first, and then one that a cordon makes safe."""
        in_order, early = self._play.unit_first(moved), self._play.replacements_first(moved)
        if in_order.works and early.works:
            return _plan(moved, in_order, "any")
        nodes = sorted({*(pod.node_name for pod in moved), *self._nodes_wanted(moved)})
        if (cordoned := self._play.replacements_first(moved, cordoned=nodes)).works:
            return _plan(moved, cordoned, "cordon", nodes)
        return _plan(moved, in_order, "waiting-first") if in_order.works else None

    def _nodes_wanted(self, moved: list[Pod]) -> list[str]:
        with self._cycle.filters.trial_without(moved):
            results = self._cluster.schedule(self._unit, preempting=False)
        return [each.node_name for each in results if isinstance(each, Placement)]


def _plan(moved: Sequence[Pod], outcome: Outcome, order: Order, cordon: Sequence[str] = ()) -> MovePlan:
    moves = [
        Move(pod.namespace, pod.name, pod.node_name, outcome.new_nodes[pod.uid], pod.controller is not None)
        for pod in sorted(moved, key=lambda pod: (pod.node_name, str(pod)))
    ]
    admitted = sorted((Admitted(each.pod.name, each.node_name) for each in outcome.members), key=lambda it: it.name)
    return MovePlan(moves=moves, admitted=admitted, order=order, cordon=list(cordon))
