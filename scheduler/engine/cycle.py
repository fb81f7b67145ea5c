"""One pod's scheduling cycle, in order: filter, then either score and reserve, or PostFilter. It changes nothing."""

from collections.abc import Hashable, Mapping
from random import Random

import numpy as np

from scheduler.cache.cache import Cache
from scheduler.engine.filtering import FilterResult, Filters
from scheduler.engine.observer import Observer, Step
from scheduler.engine.preemption.guard import NominationGuard
from scheduler.engine.preemption.post_filter import PostFilterResult, PostFilters, PreemptionLimits
from scheduler.engine.profile import Profile
from scheduler.engine.results import ExtenderResult, Placement, Plan, ScheduleResult, Unplaced, pods_to_leave
from scheduler.engine.scoring import Scores, score_nodes
from scheduler.framework import Area, Candidate, Indexes, Mask, Pod, Rejection, count_reasons, summarize
from scheduler.framework.findings import first_failures

_NOT_OFFERED = "node(s) became feasible after the extender was asked"
# Each objection rules out a whole domain, so this many only come from a rule that goes node by node.
_MAX_OBJECTIONS = 64
_GUARD = "nominated pods"


class Cycle:
    def __init__(
        self, cache: Cache, profile: Profile, guard: NominationGuard, random: Random, observer: Observer
    ) -> None:
        self._cache = cache
        self._guard = guard
        self._random = random
        self._observer = observer
        self.profile = profile
        self.filters = Filters(cache, profile, observer)
        self.cluster = self.filters.cluster
        self._post_filters = PostFilters(cache, profile, self.filters, random, observer)

    def schedule(
        self,
        pod: Pod,
        *,
        limits: PreemptionLimits | None,
        advice: ExtenderResult | None = None,
        area: Area | None = None,
    ) -> ScheduleResult:
        """Without a limits to evict, PostFilter does not run. Raises PluginError."""
        if pod.unsupported:
            return Unplaced(
                pod=pod, message=f"Berth does not support {', '.join(pod.unsupported)}, so it will not bind this pod"
            )
        if self.profile.missing_data:
            return Unplaced(pod=pod, message="; ".join(self.profile.waiting_for), rejectors=frozenset(["refresh"]))
        self._cache.reservations.seen = False
        if not self.cluster.node_count:
            return Unplaced(pod=pod, message="no nodes available to schedule pods")
        filtered = self._screen(pod, advice, area)
        row = self._choose(pod, filtered, advice)
        if row is None:
            return self._refuse(pod, filtered, limits, advice)
        return Placement(pod, self.cluster.node(row).name, self.reserve(pod, row))

    def _screen(self, pod: Pod, advice: ExtenderResult | None, area: Area | None) -> FilterResult:
        nodes = self.cluster.nodes
        filtered = self.filters.run(pod, nodes & area.nodes if area else nodes, timed=True)
        if area and self.profile.gangs:
            outside = Rejection(~area.nodes, f"node(s) were outside the gang's {area.name}", resolvable=False)
            filtered.reject(self.profile.gangs.name, outside, nodes)
        if advice and advice.offered is not None:
            by_reason: dict[str, list[str]] = {}
            for name, reason in advice.failed.items():
                by_reason.setdefault(reason, []).append(name)
            for reason, names in by_reason.items():
                filtered.reject(
                    "extender", Rejection(self.cluster.named(names), reason, resolvable=False), filtered.passing
                )
            unseen = Rejection(~self.cluster.named(advice.offered), _NOT_OFFERED, resolvable=False)
            filtered.reject("extender", unseen, filtered.passing)
        return filtered

    def score(self, pod: Pod, rows: Indexes) -> Scores:
        return score_nodes(pod, rows, self.cluster, self.profile, self._observer)

    def _choose(self, pod: Pod, filtered: FilterResult, advice: ExtenderResult | None) -> int | None:
        """The best row that no waiting preemptor objects to."""
        for _ in range(_MAX_OBJECTIONS):
            row = self._best(pod, filtered, advice)
            if row is None or not self._cache.nominations.guarded:
                return row
            if (objection := self._guard.objection(pod, self.cluster.node(row).name)) is None:
                return row
            filtered.reject(_GUARD, objection, filtered.passing)
        assert objection
        filtered.reject(_GUARD, Rejection(filtered.passing, objection.reason, resolvable=False), filtered.passing)
        return None

    def _best(self, pod: Pod, filtered: FilterResult, advice: ExtenderResult | None) -> int | None:
        nominated = self._cache.nominated_node(pod.uid)
        if nominated and filtered.passing[row := self.cluster.row(nominated)]:
            return row
        rows = np.flatnonzero(filtered.passing)
        if len(rows) > 1:
            total = self.score(pod, rows).total
            if advice and advice.scores:
                total += [advice.scores.get(self.cluster.node(row).name, 0) for row in rows.tolist()]
            rows = rows[total == total.max()]
        return int(rows[self._random.randrange(len(rows))]) if len(rows) else None

    def reserve(self, pod: Pod, row: int) -> Mapping[Hashable, object]:
        reserved: dict[Hashable, object] = {}
        with Step(self._observer, "Reserve", self.profile.name) as step:
            for plugin in self.profile.reserve:
                step.running(plugin)
                reserved.update(plugin.reserve(pod, self.cluster, row))
        return reserved

    def _refuse(
        self, pod: Pod, filtered: FilterResult, limits: PreemptionLimits | None, advice: ExtenderResult | None
    ) -> Unplaced:
        findings, count = list(first_failures(filtered.findings)), self.cluster.node_count
        reasons = count_reasons(findings)
        message = (
            f"0/{count} nodes are available: {filtered.refusal}." if filtered.refusal else summarize(count, reasons)
        )
        remedy = PostFilterResult(stale=_NOT_OFFERED in reasons)
        if limits and self.profile.post_filters and not remedy.stale:
            resolvable = self.cluster.nodes
            for finding in findings:
                resolvable = resolvable & ~finding.unresolvable
            remedy = self._remedy(pod, resolvable, limits, advice)
        if remedy.plan and remedy.plan.dry_run:
            message += f" {describe_dry_run(remedy.plan)}"
        elif remedy.reasons and not remedy.plan:
            message += f" {' '.join(remedy.reasons)}"
        if self._cache.reservations.seen:
            # A filter's hints cannot know that the reservation which it saw has ended, so any change wakes the pod.
            remedy.rejectors.add("reservations")
        return Unplaced(
            pod=pod,
            message=message,
            stale=remedy.stale,
            rejectors=frozenset(remedy.rejectors.union(finding.plugin for finding in findings)),
            retry_at=remedy.retry_at,
            plan=remedy.plan,
        )

    def _remedy(
        self, pod: Pod, resolvable: Mask, limits: PreemptionLimits, advice: ExtenderResult | None
    ) -> PostFilterResult:
        """Evicts nobody for a node that a waiting preemptor would then keep the pod off."""
        rejectors: set[str] = set()
        for _ in range(_MAX_OBJECTIONS):
            remedy = self._post_filters.run(pod, resolvable, limits, advice)
            remedy.rejectors |= rejectors
            if not remedy.plan or (objection := self._objection_to(pod, remedy.plan.chosen)) is None:
                return remedy
            resolvable, rejectors = resolvable & ~objection.nodes, remedy.rejectors | {_GUARD}
        return PostFilterResult(rejectors=rejectors)

    def _objection_to(self, pod: Pod, candidate: Candidate) -> Rejection | None:
        if not self._cache.nominations.guarded:
            return None
        with self.filters.trial_without(pods_to_leave(candidate)):
            return self._guard.objection(pod, candidate.node_name)


def describe_dry_run(plan: Plan) -> str:
    victims = ", ".join(sorted(str(victim.pod) for victim in plan.chosen.victims)) or "nobody"
    return f"{plan.plugin} (dry run): would evict {victims} to make room on {plan.chosen.node_name}."
