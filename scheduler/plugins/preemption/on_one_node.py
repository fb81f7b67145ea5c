"""kube-scheduler's search: victims only on the node that the pod takes. Estimates rank nodes; filters confirm."""

from collections import Counter

import numpy as np

from scheduler.framework import Candidate, Finding, Mask, Victim, count_reasons
from scheduler.plugins.preemption.cost import Cost, cost_of
from scheduler.plugins.preemption.estimate import Estimate, estimate_costs
from scheduler.plugins.preemption.state import PreemptionState

_NOT_HELPFUL = "Preemption is not helpful for scheduling"
_NO_VICTIMS = "No preemption victims found for incoming pod"
_OVER_BUDGET = "node(s) had only victims that a disruption budget protects"
_PROTECTED = "node(s) had only victims that a plugin protects"
_NOT_TRIED = "node(s) were not tried"
# Bounds the time that one attempt can take when blockers promise more than the filters keep.
_MAX_FILTER_RUNS = 2000


def search_each_node(state: PreemptionState, *, sample: int) -> tuple[list[Candidate], Counter[str]]:
    """The best candidates, and why the other nodes are none.

    All nodes with an exact estimate are ranked. Of the others, at most `sample` become candidates.
    """
    nodes, placed = state.nodes, state.placed
    reasons = Counter({_NOT_HELPFUL: state.cluster.node_count - int(np.count_nonzero(nodes))})
    for gone, reason in ((state.attempt.evictable, _NO_VICTIMS), (state.evictable, _OVER_BUDGET)):
        has_victims = np.zeros_like(nodes)
        has_victims[placed.row[gone]] = True
        reasons[reason] = int(np.count_nonzero(nodes & ~has_victims))
        nodes = nodes & has_victims
    if not nodes.any():
        return [], reasons

    slack, hopeless = [], []
    for obstacle in state.obstacles:
        slack.append(obstacle.freed(state.leaving) + obstacle.freed_here(state.evictable) - obstacle.excess)
        stays = obstacle.finding.unresolvable | (obstacle.nodes & (slack[-1] < 0))
        hopeless.append(obstacle.finding._replace(nodes=stays & nodes))
    for finding in hopeless:
        nodes = nodes & ~finding.nodes

    search = _Confirmation(state, reasons)
    if nodes.any():
        _try_cheapest(search, estimate_costs(state, nodes, slack), nodes, sample)
    if not search.found:
        # Only for the message, so a sample is enough.
        doubtful = np.flatnonzero(_might_fail_sooner(state, hopeless))[:sample]
        for row in doubtful.tolist():
            search.try_node(row)
        for finding in hopeless:
            finding.nodes[doubtful] = False
    reasons += count_reasons(hopeless)
    return [candidate for _, candidate in search.found[: state.attempt.wanted]], reasons


def _might_fail_sooner(state: PreemptionState, hopeless: list[Finding]) -> Mask:
    """The hopeless nodes on which, with the victims gone, an earlier rule may fail than the bounds can tell."""
    needs_peers = any(not term.repels and not term.weight for term in state.pod.affinity_terms)
    unsure, settled, doubtful = np.zeros((3, len(state.nodes)), dtype=np.bool_)
    for volume in state.cluster.storage.volumes_of(state.pod):
        unsure |= state.cluster.storage.having(volume)  # If a victim brought it, the pod will need a slot for it.
    for obstacle, finding in zip(state.obstacles, hopeless, strict=True):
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
    def __init__(self, state: PreemptionState, reasons: Counter[str]) -> None:
        self._state = state
        self._reasons = reasons
        self._runs = 0
        self.found: list[tuple[Cost, Candidate]] = []

    def has_better_than(self, cost: Cost) -> bool:
        wanted = self._state.attempt.wanted
        return len(self.found) >= wanted and self.found[wanted - 1][0] <= cost

    def _findings(self, row: int) -> list[Finding]:
        self._runs += 1
        return self._state.attempt.findings(self._state.only(row))

    def try_node(self, row: int) -> None:
        """Takes all evictable pods off, then gives back each that the pod can live with, the costliest first."""
        if self._runs >= _MAX_FILTER_RUNS:
            self._reasons[_NOT_TRIED] += 1
            return
        state = self._state
        slots = state.placed.slots_on(state.only(row))
        pods = [state.placed.pod(slot) for slot in slots[state.evictable.take(slots)].tolist()]
        violating, breaking = state.pricing.violating(pods), state.pricing.breaking(pods)
        pods.sort(key=lambda pod: (pod not in violating, pod not in violating and pod not in breaking, pod.importance))
        awaited, victims = state.awaited(row), []
        with state.attempt.trial() as trial:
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
        if state.strict and state.pricing.violating(gone):
            self._reasons[_OVER_BUDGET] += 1
            return
        if not state.attempt.allows(gone):
            self._reasons[_PROTECTED] += 1
            return
        violations = len(violating.intersection(gone))
        candidate = Candidate(state.cluster.node(row).name, victims, awaited, violations)
        self.found.append((cost_of(gone, violations, len(breaking.intersection(gone))), candidate))
        self.found.sort(key=lambda each: each[0])
