"""kube-scheduler's search: victims only on the node that the pod takes. Estimates rank nodes; filters confirm."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from scheduler.framework import Candidate, Finding, Indexes, Mask, Pod, Victim, count_reasons
from scheduler.plugins.preemption.allowed import AllowedVictims
from scheduler.plugins.preemption.cost import Cost
from scheduler.plugins.preemption.estimate import Estimate, estimate_costs
from scheduler.plugins.preemption.reprieve import rounds
from scheduler.plugins.preemption.state import PreemptionState

_NOT_HELPFUL = "Preemption is not helpful for scheduling"
_NO_VICTIMS = "No preemption victims found for incoming pod"
_OVER_BUDGET = "node(s) had only victims that a disruption budget protects"
_PROTECTED = "node(s) had only victims that a plugin protects"
_GANG_STAYS = "node(s) had only victims whose gang is evicted together and has a member that must stay"
_NOT_TRIED = "node(s) were not tried"
# Bounds the time that one attempt can take when blockers promise more than the filters keep.
_MAX_FILTER_RUNS = 2000


def search_each_node(state: PreemptionState, *, sample: int) -> tuple[list[Candidate], Counter[str]]:
    """The best candidates, and why the other nodes are none.

    All nodes with an exact estimate are ranked. Of the others, at most `sample` become candidates.
    """
    nodes, placed = state.nodes, state.placed
    reasons = Counter({_NOT_HELPFUL: state.cluster.node_count - int(np.count_nonzero(nodes))})
    outranked = state.attempt.evictable
    undivided = state.gangs.without_divided(outranked) if outranked.any() else outranked
    wider = None
    for gone, reason in ((outranked, _NO_VICTIMS), (undivided, _GANG_STAYS), (state.evictable, _OVER_BUDGET)):
        if gone is not wider:
            has_victims, wider = np.zeros_like(nodes), gone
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
    """A node whose estimated victims a plugin does not allow needs a longer search, so those come last."""
    doubtful = []
    for row in _cheapest_first(estimate, estimate.exact):
        if search.has_better_than(Cost(*estimate.costs[:, row])):
            break
        if search.is_allowed(estimate, row):
            search.try_node(row)
        else:
            doubtful.append(row)
    enough = len(search.found) + sample
    for row in [*_cheapest_first(estimate, nodes & ~estimate.exact), *doubtful]:
        if len(search.found) >= enough:
            break
        search.try_node(row)


def _cheapest_first(estimate: Estimate, nodes: Mask) -> Iterator[int]:
    rows = np.flatnonzero(nodes)
    # Most fields are the same for all nodes, and need no sorting.
    keys = [field for field in estimate.costs[::-1].take(rows, axis=1) if (field != field[:1]).any()]
    return map(int, rows.take(np.lexsort(keys)) if keys else rows)


class _Confirmation:
    def __init__(self, state: PreemptionState, reasons: Counter[str]) -> None:
        self._state = state
        self._reasons = reasons
        self._runs = 0
        self.found: list[tuple[Cost, Candidate]] = []

    def has_better_than(self, cost: Cost) -> bool:
        wanted = self._state.attempt.wanted
        return len(self.found) >= wanted and self.found[wanted - 1][0] <= cost

    def is_allowed(self, estimate: Estimate, row: int) -> bool:
        state = self._state
        slots = state.placed.slots_on(state.only(row))
        return state.attempt.allows([state.placed.pod(slot) for slot in slots[estimate.evicted.take(slots)].tolist()])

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
        slots = slots[state.evictable.take(slots)]
        pods = [state.placed.pod(slot) for slot in slots.tolist()]
        violating, awaited = state.pricing.violating(pods), state.awaited(row)
        groups, elsewhere = self._groups(slots, pods, violating), self._elsewhere(slots, pods)

        def with_their_gangs(gone: Iterable[Pod]) -> list[Pod]:
            return [each for pod in gone for each in (pod, *(victim.pod for victim in elsewhere.get(pod, ())))]

        rules = self._reprieve(row, awaited, pods, groups)
        if rules and not state.attempt.allows(with_their_gangs(rules)):
            search = AllowedVictims(state, row, lambda gone: state.attempt.allows(with_their_gangs(gone)))
            allowed = search.run(awaited, groups)
            self._runs += search.runs
            if allowed is None:
                self._reasons[_PROTECTED] += 1
                return
            rules = self._reprieve(row, awaited, allowed, groups)
        if rules is None:
            return
        others = [victim for pod in rules for victim in elsewhere.get(pod, ())]
        victims = [*map(Victim, rules, rules.values()), *others]
        gone = [victim.pod for victim in victims]
        if state.strict and state.pricing.violating(gone):
            self._reasons[_OVER_BUDGET] += 1
            return
        # The pods on other nodes may include a peer that the pod needs.
        if others and self._reprieve(row, awaited, gone, []) is None:
            return
        violations = len(state.pricing.violating(gone) if others else violating.intersection(gone))
        candidate = Candidate(state.cluster.node(row).name, victims, awaited, violations)
        self.found.append((state.pricing.cost(gone, violations), candidate))
        self.found.sort(key=lambda each: each[0])

    def _groups(self, slots: Indexes, pods: list[Pod], violating: set[Pod]) -> list[list[Pod]]:
        """The pods in the order in which they are given back. A member of a gang may come twice."""
        state = self._state
        if not state.gangs:
            return [[pod] for pod in sorted(pods, key=lambda pod: (pod not in violating, pod.importance))]
        rows, protected = np.zeros_like(slots), np.array([pod in violating for pod in pods], dtype=np.bool_)
        return [
            [pods[at] for at in positions[numbers == group].tolist()]
            for positions, numbers in rounds(state.gangs, slots, rows, state.placed.rank.take(slots), protected)
            for group in range(int(numbers.max(initial=-1)) + 1)
        ]

    def _elsewhere(self, slots: Indexes, pods: list[Pod]) -> dict[Pod, list[Victim]]:
        """For one pod of each gang that is evicted together, that gang's members on other nodes."""
        state = self._state
        numbers = state.gangs.numbers.take(slots).tolist()
        one_of_each = {number: at for at, number in enumerate(numbers) if state.gangs.together[number]}
        return {
            pods[at]: [each for each in state.going_with(int(slots[at])) if each.pod.node_name != pods[at].node_name]
            for at in one_of_each.values()
        }

    def _reprieve(
        self, row: int, awaited: list[Pod], pods: list[Pod], groups: list[list[Pod]]
    ) -> dict[Pod, str] | None:
        """Those of `pods` that must go, each with the rule that it breaks. None if even all of them are not enough."""
        gone, rules = set(pods), dict[Pod, str]()
        with self._state.attempt.trial() as trial:
            for pod in awaited + pods:
                trial.remove(pod)
            if findings := self._findings(row):
                self._reasons += count_reasons(findings)
                return None
            for group in filter(gone.issuperset, groups):
                for pod in group:
                    trial.restore(pod)
                if findings := self._findings(row):
                    for pod in group:
                        trial.remove(pod)
                        rules[pod] = findings[0].rule
                else:
                    gone.difference_update(group)
        return {pod: rule for pod, rule in rules.items() if pod in gone}
