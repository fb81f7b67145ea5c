"""The two preemption plugins. They share their first step, their ranking and their bounds; the search differs."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from scheduler.framework import (
    Attempt,
    Candidate,
    Change,
    Cluster,
    DisruptionBudget,
    Event,
    Hint,
    Permission,
    PluginArgs,
    Pod,
    PostFilterPlugin,
    Proposal,
    summarize,
)
from scheduler.plugins.preemption.across_nodes import CrossNodeSearch
from scheduler.plugins.preemption.on_one_node import search_each_node
from scheduler.plugins.preemption.state import PreemptionState, UnitMemory


class _Args(PluginArgs):
    respect_disruption_budgets: bool = False
    dry_run: bool = False


class _Found(NamedTuple):
    candidates: Sequence[Candidate] = ()
    reason: str = ""
    exhausted: bool = False


class _Preemption(PostFilterPlugin):
    args: _Args
    watches = (DisruptionBudget,)
    wakes_on = Change.DISRUPTION_BUDGET
    judges_by_shape = True
    shape_ignores = ("labels", "annotations", "claims", "device_claims")
    _label: str
    _guards = False

    def __init__(self, args: _Args | None = None) -> None:
        super().__init__(args)
        self._memory = UnitMemory(())
        strict = self.args.respect_disruption_budgets
        if not self.args.dry_run:
            self.permissions = [
                Permission("create", Pod.resource, "eviction") if strict else Permission("delete", Pod.resource)
            ]

    def post_filter(self, pod: Pod, attempt: Attempt) -> Proposal:
        if not pod.may_preempt:
            return Proposal(reason=f"{self._label}: not eligible due to preemptionPolicy=Never.")
        if attempt.unit is not self._memory.unit or len(attempt.unit) == 1:
            self._memory = UnitMemory(attempt.unit)
        state = PreemptionState(pod, attempt, strict=self.args.respect_disruption_budgets, memory=self._memory)
        waiting = state.fit_by_waiting()
        found = _Found([waiting]) if waiting else self._search(state)
        return Proposal(
            candidates=found.candidates,
            reason=f"{self._label}: {found.reason}",
            respect_budgets=state.strict,
            dry_run=self.args.dry_run,
            guard=self._guards,
            exhausted=found.exhausted,
        )

    @abstractmethod
    def _search(self, state: PreemptionState) -> _Found: ...

    def wakes(self, event: Event, cluster: Cluster) -> Hint:
        old, new = event.old, event.new
        if not self.args.respect_disruption_budgets or not isinstance(old, DisruptionBudget):
            return False
        if not isinstance(new, DisruptionBudget) or old is new or old.spec != new.spec:
            return True
        return new.status.disruptions_allowed > old.status.disruptions_allowed


class DefaultPreemption(_Preemption):
    """Evicts pods of lower priority from the node that the pod will take."""

    class Args(_Args):
        min_candidate_nodes_percentage: int = Field(default=10, ge=0, le=100)
        min_candidate_nodes_absolute: int = Field(default=100, ge=0)

        @model_validator(mode="after")
        def _not_both_zero(self) -> Self:
            if not self.min_candidate_nodes_percentage and not self.min_candidate_nodes_absolute:
                raise ValueError("minCandidateNodesPercentage and minCandidateNodesAbsolute cannot both be 0")
            return self

    args: Args
    _label = "preemption"

    def _search(self, state: PreemptionState) -> _Found:
        nodes = int(np.count_nonzero(state.nodes))
        sample = max(nodes * self.args.min_candidate_nodes_percentage // 100, self.args.min_candidate_nodes_absolute, 1)
        candidates, reasons = search_each_node(state, sample=sample)
        if candidates and state.attempt.rounds:
            # Otherwise it would evict a victim's replacements as fast as another scheduler places them nearby.
            candidates = [each for each in candidates if state.is_enough_on_its_node(each)]
            if not candidates:
                return _Found(reason="evicts no more until the pods that are leaving other nodes have gone.")
        return _Found(candidates, summarize(state.cluster.node_count, reasons))


class CrossNodePreemption(_Preemption):
    """Evicts the cheapest set of pods of lower priority, from any nodes, that lets the pod in."""

    class Args(_Args):
        respect_disruption_budgets: bool = True
        max_victims: int = Field(default=10, ge=1, le=100)
        max_rounds: int = Field(default=2, ge=1)
        max_trials: int = Field(default=200, ge=1)

    args: Args
    _label = "cross-node preemption"
    _guards = True

    def _search(self, state: PreemptionState) -> _Found:
        args = self.args
        if (rounds := state.attempt.rounds) >= args.max_rounds:
            return _Found(reason=f"stopped evicting, because other pods took the room {rounds} time(s) (maxRounds).")
        search = CrossNodeSearch(state, max_victims=args.max_victims, max_trials=args.max_trials)
        candidates = search.run()
        if search.exhausted:
            return _Found(candidates, f"found no victims in {args.max_trials} trials (maxTrials).", exhausted=True)
        within = " within disruption budgets" if state.strict else ""
        return _Found(candidates, f"found no set of up to {args.max_victims} victims{within} that makes room.")
