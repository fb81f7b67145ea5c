"""kube-scheduler's search: victims only on the node that the pod takes. Columns rank the nodes, the filters decide."""

from collections import Counter

import numpy as np

from scheduler.framework import Candidate, Finding, Mask, Victim, count_reasons
from scheduler.model.pod import importance
from scheduler.plugins.preemption.cost import Cost, cost_of
from scheduler.plugins.preemption.estimate import Estimate, estimate_costs
from scheduler.plugins.preemption.situation import Situation

_NOT_HELPFUL = "Preemption is not helpful for scheduling"
_NO_VICTIMS = "No preemption victims found for incoming pod"
_OVER_BUDGET = "node(s) had only victims that a disruption budget protects"
_NOT_TRIED = "node(s) were not tried"
# Bounds the time that one attempt can take when blockers promise more than the filters keep.
_MAX_FILTER_RUNS = 2000


def search_each_node(situation: Situation, *, sample: int) -> tuple[list[Candidate], Counter[str]]:
    """The best candidates, and why the other nodes are none.

    All nodes with an exact estimate are ranked. Of the others, at most `sample` become candidates.
    """
    nodes, placed = situation.nodes, situation.placed
    reasons = Counter({_NOT_HELPFUL: situation.cluster.node_count - int(np.count_nonzero(nodes))})
    for gone, reason in ((situation.attempt.evictable, _NO_VICTIMS), (situation.evictable, _OVER_BUDGET)):
        has_victims = np.zeros_like(nodes)
        has_victims[placed.row[gone]] = True
        reasons[reason] = int(np.count_nonzero(nodes & ~has_victims))
        nodes = nodes & has_victims
    if not nodes.any():
        return [], reasons

    slack, hopeless = [], []
    for obstacle in situation.obstacles:
        slack.append(obstacle.freed(situation.leaving) + obstacle.freed_here(situation.evictable) - obstacle.excess)
        stays = obstacle.finding.unresolvable | (obstacle.nodes & (slack[-1] < 0))
        hopeless.append(obstacle.finding._replace(nodes=stays & nodes))
    for finding in hopeless:
        nodes = nodes & ~finding.nodes

    search = _Confirmation(situation, reasons)
    if nodes.any():
        _try_cheapest(search, estimate_costs(situation, nodes, slack), nodes, sample)
    if not search.found:
        # Only for the message, so a sample is enough.
        doubtful = np.flatnonzero(_might_fail_sooner(situation, hopeless))[:sample]
        for row in doubtful.tolist():
            search.try_node(row)
        for finding in hopeless:
            finding.nodes[doubtful] = False
    reasons += count_reasons(hopeless)
    return [candidate for _, candidate in search.found[: situation.attempt.wanted]], reasons


def _might_fail_sooner(situation: Situation, hopeless: list[Finding]) -> Mask:
    """The hopeless nodes on which, with the victims gone, an earlier rule may fail than the bounds can tell."""
    needs_peers = any(not term.repels and not term.weight for term in situation.pod.affinity_terms)
    unsure, settled, doubtful = np.zeros((3, len(situation.nodes)), dtype=np.bool_)
    for volume in situation.cluster.storage.volumes_of(situation.pod):
        unsure |= situation.cluster.storage.having(volume)  # If a victim brought it, the pod will need a slot for it.
    for obstacle, finding in zip(situation.obstacles, hopeless, strict=True):
        # The victims may include the pod's peers, and lacking those is reported before any anti-affinity.
        loses_peers = needs_peers and finding.plugin == "InterPodAffinity"
        doubtful |= finding.nodes & ~settled & (unsure | (loses_peers & ~finding.unresolvable))
        settled |= finding.nodes
        unsure |= obstacle.nodes & np.logical_not(obstacle.exact)
    return doubtful


def _try_cheapest(search: "_Confirmation", estimate: Estimate, nodes: Mask, sample: int) -> None:
    for row in _cheapest_first(estimate, estimate.exact):
        if search.has_better_than(Cost(*estimate.costs[:, row])):
            break
        search.try_node(row)
    enough = len(search.found) + sample
    for row in _cheapest_first(estimate, nodes & ~estimate.exact):
        if len(search.found) >= enough:
            break
        search.try_node(row)


def _cheapest_first(estimate: Estimate, nodes: Mask) -> list[int]:
    rows = np.flatnonzero(nodes)
    ordered: list[int] = rows.take(np.lexsort(estimate.costs[::-1, rows])).tolist()
    return ordered


class _Confirmation:
    def __init__(self, situation: Situation, reasons: Counter[str]) -> None:
        self._situation = situation
        self._reasons = reasons
        self._runs = 0
        self.found: list[tuple[Cost, Candidate]] = []

    def has_better_than(self, cost: Cost) -> bool:
        wanted = self._situation.attempt.wanted
        return len(self.found) >= wanted and self.found[wanted - 1][0] <= cost

    def _findings(self, row: int) -> list[Finding]:
        self._runs += 1
        return self._situation.attempt.findings(self._situation.only(row))

    def try_node(self, row: int) -> None:
        """Takes all evictable pods off, then gives back each that the pod can live with, the costliest first."""
        if self._runs >= _MAX_FILTER_RUNS:
            self._reasons[_NOT_TRIED] += 1
            return
        situation = self._situation
        slots = situation.placed.slots_on(situation.only(row))
        pods = [situation.placed.pod(slot) for slot in slots[situation.evictable.take(slots)].tolist()]
        violating, breaking = situation.pricing.violating(pods), situation.pricing.breaking(pods)
        pods.sort(key=lambda pod: (pod not in violating, pod not in violating and pod not in breaking, importance(pod)))
        awaited, victims = situation.awaited(row), []
        with situation.attempt.trial() as trial:
            for pod in awaited + pods:
                trial.remove(pod)
            if findings := self._findings(row):
                self._reasons += count_reasons(findings)
                return
            for pod in pods:
                trial.restore(pod)
                if findings := self._findings(row):
                    trial.remove(pod)
                    victims.append(Victim(pod, findings[0].rule))
        gone = [victim.pod for victim in victims]
        if situation.strict and situation.pricing.violating(gone):
            self._reasons[_OVER_BUDGET] += 1
            return
        violations = len(violating.intersection(gone))
        candidate = Candidate(situation.cluster.node(row).name, victims, awaited, violations)
        self.found.append((cost_of(gone, violations, len(breaking.intersection(gone))), candidate))
        self.found.sort(key=lambda each: each[0])
