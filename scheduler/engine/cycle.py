"""The scheduling cycle of one pod: Filter, and then either Score and Reserve, or PostFilter."""

from collections.abc import Hashable, Mapping
from random import Random
from typing import Any

import numpy as np

from scheduler.cache.cache import Cache
from scheduler.engine.filtering import FilterResult, Filters
from scheduler.engine.observer import Observer, Step
from scheduler.engine.preemption.attempt import PreemptionLimits
from scheduler.engine.preemption.guard import NominationGuard
from scheduler.engine.preemption.post_filter import PostFilterResult, PostFilters
from scheduler.engine.profile import Profile
from scheduler.engine.results import ExtenderResult, Placement, Ranking, ScheduleResult, Unplaced, pods_to_leave
from scheduler.engine.scoring import Scores, score_nodes
from scheduler.framework import Area, Indexes, Mask, Pod, Refusal, Rejection, count_reasons, summarize
from scheduler.framework.findings import first_failures

# Each conflict rules out a whole topology domain, so only a rule that goes node by node causes this many.
_MAX_CONFLICTS = 64
_GUARD = "nominated pods"


class ReserveRefused(Exception):
    def __init__(self, plugin: str, reason: str) -> None:
        super().__init__(reason)
        self.plugin = plugin


class Cycle:
    """Decides where one pod goes, with the plugins of one profile.

    It picks the best node that passes the filters and blocks no nominated pod. If there is none, it asks the
    PostFilter plugins for victims. It only returns a result: the engine assumes or nominates the pod afterwards.
    """

    def __init__(
        self, cache: Cache, profile: Profile, guard: NominationGuard, random: Random, observer: Observer
    ) -> None:
        self.guard = guard
        self._random = random
        self.observer = observer
        self.cache = cache
        self.profile = profile
        self.filters = Filters(cache, profile, observer)
        self.cluster = self.filters.cluster
        self.post_filters = PostFilters(cache, self.filters, random, observer)

    def schedule(
        self, pod: Pod, limits: PreemptionLimits | None, extenders: ExtenderResult | None, area: Area | None = None
    ) -> ScheduleResult:
        """PostFilter runs only if `limits` are given. `area` confines a member of a gang. Raises PluginError."""
        if pod.unsupported and (unsupported := self.profile.unsupported(pod)):
            message = f"Berth does not support {', '.join(unsupported)}, so it will not bind this pod"
            return Unplaced(pod=pod, message=message, area=area)
        if self.profile.missing_data:
            return Unplaced(pod=pod, message="; ".join(self.profile.waiting_for), rejectors=frozenset(["refresh"]))
        self.cache.reservations.seen = False
        if not self.cluster.node_count:
            return Unplaced(pod=pod, message="no nodes available to schedule pods")
        filtered = self.filter(pod, area)
        feasible = bool(self.cache.holds.counted) and bool(filtered.passing.any())
        stale = self._apply_extender_filters(filtered, extenders) if extenders else False
        if placement := self._select_node(pod, filtered, extenders, area):
            return placement

        findings, count = list(first_failures(filtered.findings)), self.cluster.node_count
        message = summarize(count, count_reasons(findings))
        if filtered.refusal:
            message = f"0/{count} nodes are available: {filtered.refusal}."
        preemption = PostFilterResult(stale=stale)
        if holds := {} if feasible else self._holds_in_the_way(pod, area):
            # Nobody is evicted for a pod that only has to wait until the room is released.
            preemption.messages += holds.values()
            preemption.rejectors.update(name for name, _ in holds)
        elif limits and self.profile.post_filters and not stale:
            resolvable = self.cluster.nodes
            for finding in findings:
                resolvable = resolvable & ~finding.unresolvable
            preemption = self._post_filter(pod, resolvable, limits, extenders)
        if self.cache.reservations.seen:
            # A filter's hints cannot know that a reservation which it saw has ended, so any change wakes the pod.
            preemption.rejectors.add("reservations")
        return Unplaced(
            pod=pod,
            message=" ".join([message, *self.held_for(pod), *preemption.messages]),
            stale=preemption.stale,
            rejectors=frozenset(preemption.rejectors.union(finding.plugin for finding in findings)),
            findings=findings,
            holds=[(name, description) for (name, _), description in holds.items()],
            post_filter_message="" if holds else " ".join(preemption.messages),
            retry_at=preemption.plan.expires if preemption.plan else None,
            plan=preemption.plan,
            area=area,
        )

    def filter(self, pod: Pod, area: Area | None, *, every_rule: bool = False) -> FilterResult:
        nodes = self.cluster.nodes
        tried = nodes & area.nodes if area and not every_rule else nodes
        filtered = self.filters.run(pod, tried, every_rule=every_rule, timed=True)
        if area and (plugin := self.profile.gang_plugin(pod)):
            outside = Rejection(~area.nodes, f"node(s) were outside the gang's {area.name}", resolvable=False)
            filtered.reject(plugin.name, outside, nodes)
        return filtered

    def _holds_in_the_way(self, pod: Pod, area: Area | None) -> dict[Any, str]:
        """By key, the description of each hold that keeps the pod off a node that it would otherwise fit on."""
        if not (counted := dict(self.cache.holds.counted)):
            return {}
        with self.filters.ignoring_holds():
            passing = self.filters.run(pod, self.cluster.nodes & area.nodes if area else self.cluster.nodes).passing
        if not passing.any():
            return {}
        near = {
            key: hold for key, hold in counted.items() if any(passing[self.cluster.row(p.node_name)] for p in hold.pods)
        }
        return {key: hold.description for key, hold in (near or counted).items()}

    def held_for(self, pod: Pod) -> list[str]:
        """The descriptions of the holds that keep room for this pod. The cache must be focused on it."""
        holds = (hold for key, hold in self.cache.holds.by_key.items() if key not in self.cache.holds.counted)
        name = pod.namespace, pod.name
        return [hold.description for hold in holds if any((each.namespace, each.name) == name for each in hold.pods)]

    def _apply_extender_filters(self, filtered: FilterResult, extenders: ExtenderResult) -> bool:
        """Returns whether their answer is stale, because a node that they were not offered has become feasible."""
        if extenders.offered is None:
            return False
        by_reason: dict[str, list[str]] = {}
        for name, reason in extenders.failed.items():
            by_reason.setdefault(reason, []).append(name)
        for reason, names in by_reason.items():
            filtered.rule_out("extender", self.cluster.named(names), reason)
        unseen = filtered.passing & ~self.cluster.named(extenders.offered)
        filtered.rule_out("extender", unseen, "node(s) became feasible after the extender was asked")
        return bool(unseen.any())

    def _select_node(
        self, pod: Pod, filtered: FilterResult, extenders: ExtenderResult | None, area: Area | None
    ) -> Placement | None:
        """The best feasible node on which the pod blocks no nominated pod and Reserve agrees, and what it reserved."""
        plugin = reason = ""
        for _ in range(_MAX_CONFLICTS):
            row, ranking = self._best_node(pod, filtered, extenders)
            if row is None:
                return None
            name = self.cluster.node(row).name
            if conflict := self.guard.conflict(pod, name):
                plugin, nodes, reason = _GUARD, conflict.nodes, conflict.reason
            else:
                try:
                    return Placement(pod, name, self.reserve(pod, row), area, ranking)
                except ReserveRefused as refused:
                    plugin, nodes, reason = refused.plugin, self.cluster.named([name]), str(refused)
            filtered.rule_out(plugin, nodes, reason)
        filtered.rule_out(plugin, filtered.passing, reason)
        return None

    def _best_node(
        self, pod: Pod, filtered: FilterResult, extenders: ExtenderResult | None
    ) -> tuple[int | None, Ranking | None]:
        nominated = self.cache.nominated_node(pod.uid)
        if nominated and filtered.passing[row := self.cluster.row(nominated)]:
            return row, None
        rows = np.flatnonzero(filtered.passing)
        if len(rows) < 2:
            return (int(rows[self._random.randrange(len(rows))]) if len(rows) else None), None
        total = self.score(pod, rows).total
        if extenders and extenders.scores:
            total += [extenders.scores.get(self.cluster.node(row).name, 0) for row in rows.tolist()]
        best = total.max()
        tied = (total == best).nonzero()[0]
        winner = tied[self._random.randrange(len(tied))]
        total[winner] = -np.inf
        second = total.argmax()
        runner_up = self.cluster.node(rows.item(second)).name
        return rows.item(winner), Ranking(round(float(best), 2), runner_up, round(total.item(second), 2))

    def score(self, pod: Pod, rows: Indexes) -> Scores:
        return score_nodes(pod, rows, self.cluster, self.profile, self.observer)

    def reserve(self, pod: Pod, row: int) -> Mapping[Hashable, object]:
        """Raises ReserveRefused."""
        reserved: dict[Hashable, object] = {}
        with Step(self.observer, "Reserve", self.profile.name) as step:
            for plugin in self.profile.reserve:
                step.running(plugin)
                if isinstance(answer := plugin.reserve(pod, self.cluster, row), Refusal):
                    refused = ReserveRefused(plugin.name, answer.reason)
                    break
                reserved.update(answer)
            else:
                return reserved
        raise refused

    def _post_filter(
        self, pod: Pod, resolvable: Mask, limits: PreemptionLimits, extenders: ExtenderResult | None
    ) -> PostFilterResult:
        """Passes over a node on which the pod would block a nominated pod, since evicting for it would be in vain."""
        rejectors: set[str] = set()
        for _ in range(_MAX_CONFLICTS):
            result = self.post_filters.run(pod, resolvable, limits, extenders)
            result.rejectors |= rejectors
            if not result.plan:
                return result
            chosen = result.plan.chosen
            if (conflict := self.guard.conflict(pod, chosen.node_name, without=pods_to_leave(chosen))) is None:
                return result
            resolvable, rejectors = resolvable & ~conflict.nodes, result.rejectors | {_GUARD}
        return PostFilterResult(rejectors=rejectors)
