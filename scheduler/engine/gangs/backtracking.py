"""Depth-first search over the members' nodes, for a gang that the greedy tries could not place."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from scheduler.engine.cycle import Cycle
from scheduler.engine.gangs.bounds import Bounds, Demand, Partition
from scheduler.engine.gangs.draft import Draft, Sliced
from scheduler.engine.gangs.members import Members, attracting_terms, depends_on_peers
from scheduler.engine.results import Placement
from scheduler.framework import Change, Mask, Pod

_Excluded = Mapping[int, frozenset[str]]
"""By kind, the nodes on which a further member has been tried in vain."""


class _Options(NamedTuple):
    kind: int
    pods: Sequence[Pod]
    """The kind's members that have no node yet."""
    now: Mask
    ever: Mask
    """Also the nodes that another member's arrival may open."""


class Backtracking:
    """Takes the kind with the fewest nodes left, and tries its next member on each of them, the best first.

    If none leads anywhere, the kind does without those nodes: its members wait for a peer, or are left out.
    """

    def __init__(self, cycle: Cycle, draft: Draft, members: Members, pods: Sequence[Pod], needed: int) -> None:
        self._cycle = cycle
        self._draft = draft
        self._needed = needed
        self._kinds = {members.kind[kind[0].uid]: kind for kind in members.by_kind(pods)}
        self._choosing = len(pods) > needed
        self._order_matters = {number for number in self._kinds if self._may_spoil_a_later_one(number)}
        self._path: list[tuple[int, str]] = []
        self._seen: set[tuple[tuple[int, str], ...]] = set()
        self._last_cycle = 0
        self.gave_up = False

    def _may_spoil_a_later_one(self, number: int) -> bool:
        """Whether a node may work for this kind only after another member has been placed, though it passes now.

        That is so where it counts for a spread constraint, or for a term by which another may be the first of its kind.
        """
        pod, selects = self._kinds[number][0], self._cycle.cluster.selects
        for other_number, (other, *_) in self._kinds.items():
            if any(each.required and each.selector.matches(pod.labels) for each in other.spread):
                return True
            terms = attracting_terms(other) if other_number != number else []
            if terms and all(selects(term.pods, pod) and selects(term.pods, other) for term in terms):
                return True
        return False

    def run(self, cycles: int) -> Sliced[bool]:
        """Whether the draft, which must be empty, now holds enough members."""
        self._last_cycle = self._draft.cycles + cycles
        return (yield from self._extend({}))

    def _extend(self, excluded: _Excluded) -> Sliced[bool]:
        draft = self._draft
        if len(draft) >= self._needed:
            return True
        if self._order_matters:
            if (state := tuple(sorted(self._path))) in self._seen:
                return False
            self._seen.add(state)
        tried: dict[int, frozenset[str]] = {}
        """The same as `excluded`, but only until another member is placed."""
        while not self.gave_up:
            yield from draft.pause_if_due()
            self.gave_up = draft.cycles >= self._last_cycle
            if not (chosen := self._choose(excluded, tried)):
                break
            result = draft.add(chosen.pods[0], preempting=draft.scope.limits is not None, among=chosen.now)
            if isinstance(result, Placement):
                self._path.append((chosen.kind, result.node_name))
                if (yield from self._extend(excluded)):
                    return True
                self._path.pop()
                draft.pop()
                names = {result.node_name}
            else:
                names = {self._cycle.cluster.node(row).name for row in np.flatnonzero(chosen.now).tolist()}
            tried[chosen.kind] = tried.get(chosen.kind, frozenset()) | names
            if chosen.kind not in self._order_matters:
                excluded = {**excluded, chosen.kind: excluded.get(chosen.kind, frozenset()) | names}
        return False

    def _choose(self, excluded: _Excluded, tried: _Excluded) -> _Options | None:
        """The kind to place next. None if too few of the remaining members could find a node."""
        cycle, draft = self._cycle, self._draft
        options = []
        for number, kind in self._kinds.items():
            if left := [pod for pod in kind if pod not in draft]:
                now, ever = self._nodes_for(left[0], excluded.get(number, ()))
                options.append(_Options(number, left, now & ~cycle.cluster.named(tried.get(number, ())), ever))
        if len(draft) + sum(len(each.pods) for each in options if each.ever.any()) < self._needed:
            return None
        if not draft.scope.limits:
            demands = [Demand.of(each.pods, each.ever) for each in options]
            if len(draft) + Bounds(cycle, demands, Partition.of([cycle.cluster.nodes])).most[0] < self._needed:
                return None
        return min(
            (each for each in options if each.now.any()),
            key=lambda each: (-each.pods[0].priority * self._choosing, np.count_nonzero(each.now) - len(each.pods)),
            default=None,
        )

    def _nodes_for(self, pod: Pod, excluded: frozenset[str] | tuple[()]) -> tuple[Mask, Mask]:
        cycle, draft, hopeful = self._cycle, self._draft, depends_on_peers(pod)
        draft.cycles += 1
        now = ever = draft.current(draft.scope.area.nodes) & cycle.cluster.nodes & ~cycle.cluster.named(excluded)
        for finding in cycle.filters.run(pod, now, every_rule=True).findings:
            draft.rejectors.add(finding.plugin)
            rejected = finding.unresolvable if draft.scope.limits else finding.nodes
            now = now & ~rejected
            if not (hopeful and Change.POD_PLACED in cycle.profile.plugins[finding.plugin].wakes_on):
                ever = ever & ~rejected
        return now, ever
