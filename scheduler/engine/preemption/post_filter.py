"""Runs the PostFilter plugins for a pod that fits nowhere."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from random import Random
from time import perf_counter

import numpy as np

from scheduler.cache.cache import Cache
from scheduler.cache.trial import Trial
from scheduler.engine.filtering import Filters
from scheduler.engine.observer import Observer, Step
from scheduler.engine.preemption.attempt import FailedAttempt, PreemptionLimits
from scheduler.engine.results import ApprovedVictims, ExtenderResult, Plan, pods_to_leave
from scheduler.framework import STUCK_AFTER, Candidate, Mask, Pod, PostFilterPlugin, Proposal, Victim, VictimLimitPlugin

_CANDIDATES_FOR_EXTENDERS = 20


@dataclass(slots=True)
class PostFilterResult:
    plan: Plan | None = None
    messages: list[str] = field(default_factory=list)
    """What to add to the pod's message."""
    rejectors: set[str] = field(default_factory=set)
    stale: bool = False


class PostFilters:
    """Asks one PostFilter plugin after another how a pod could get room, until one has a plan.

    No plugin is trusted. A candidate is taken only if its victims may be evicted, and the pod passes the filters in a
    trial without them.
    """

    def __init__(self, cache: Cache, filters: Filters, random: Random, observer: Observer) -> None:
        self._cache = cache
        self._filters = filters
        self._random = random
        self._observer = observer

    def run(
        self, pod: Pod, resolvable: Mask, limits: PreemptionLimits, extenders: ExtenderResult | None
    ) -> PostFilterResult:
        filters, result = self._filters, PostFilterResult()
        with (
            Step(self._observer, "PostFilter", filters.profile.name) as step,
            filters.trial_without((), preemptors=[pod]) as (_, detaching),
        ):
            attempt = FailedAttempt(pod, self._cache, filters, self._random, limits, detaching=bool(detaching))
            attempt.wanted = _CANDIDATES_FOR_EXTENDERS if extenders and extenders.approves_victims else 1
            step.status = "Unschedulable"
            result.rejectors.update(self._limit_victims(pod, attempt, step))
            outdated = bool(attempt.victim_limits)
            for plugin in filters.profile.post_filters:
                step.running(plugin)
                if (reclaimable := plugin.reclaimable(pod, attempt)) is not None or outdated:
                    attempt.find_victims(reclaimable)
                    outdated = reclaimable is not None
                result.rejectors.add(plugin.name)
                attempt.rounds, attempt.resolvable = limits.rounds.get(plugin.name, 0), resolvable
                approved = extenders.approved.get(plugin.name) if extenders else None
                self._run_plugin(plugin, pod, attempt, approved, detaching, result)
                if result.plan or result.stale:
                    step.status = "Success"
                    break
        result.rejectors |= attempt.rejectors
        return result

    def _limit_victims(self, pod: Pod, attempt: FailedAttempt, step: Step) -> list[str]:
        """Returns the names of the plugins that it asked."""
        plugins = self._filters.profile.at(VictimLimitPlugin)
        for plugin in plugins:
            step.running(plugin)
            attempt.victim_limits.append(plugin.victim_limit(pod, attempt))
        return [plugin.name for plugin in plugins]

    def reclaimable(self, pods: Sequence[Pod], limits: PreemptionLimits) -> Mask | None:
        """By slot: what some plugin may evict for one of these pods whatever its priority. None if no plugin says."""
        found: Mask | None = None
        with Step(self._observer, "PostFilter") as step:
            for pod in pods:
                attempt = FailedAttempt(pod, self._cache, self._filters, self._random, limits, detaching=False)
                for plugin in self._filters.profile.post_filters:
                    step.running(plugin)
                    if (slots := plugin.reclaimable(pod, attempt)) is not None:
                        found = np.logical_or(slots, False if found is None else found)
        return found

    def still_allows(self, pod: Pod, plan: Plan, limits: PreemptionLimits) -> bool:
        """Whether a plan from before the cluster changed may still evict its victims and wait for the other pods."""
        cache, victims = self._cache, [victim.pod for victim in plan.chosen.victims]
        for then in pods_to_leave(plan.chosen):
            if not (now := cache.placed.get(then.uid)) or (now.node_name, now.labels) != (then.node_name, then.labels):
                return False
        if plan.respect_budgets and self.beyond_budgets(victims):
            return False
        attempt = FailedAttempt(pod, cache, self._filters, self._random, limits, detaching=False)
        with Step(self._observer, "PostFilter") as step:
            if victims:
                self._limit_victims(pod, attempt, step)
            plugin = next(each for each in self._filters.profile.post_filters if each.name == plan.plugin)
            step.running(plugin)
            if (reclaimable := plugin.reclaimable(pod, attempt)) is not None or attempt.victim_limits:
                attempt.find_victims(reclaimable)
            for index in attempt.cluster.gangs:
                for number, taken in Counter(filter(None, map(index.number_of, victims))).items():
                    if index.evicted_together(number) and taken < len(index.members(number)):
                        return False
            return self._is_permitted(plan.chosen, attempt, attempt.evictable, attempt.leaving)

    def limits_allow(self, unit: Sequence[Pod], victims: Sequence[Pod]) -> bool:
        """Whether the `VictimLimitPlugin`s would allow these victims now, if none of them had been evicted yet."""
        limits = PreemptionLimits(below_priority=min(pod.priority for pod in unit), spared=(), rounds={}, unit=unit)
        with Step(self._observer, "PostFilter") as step, Trial(self._cache) as trial:
            for victim in victims:
                trial.undo_eviction(victim)
            attempt = FailedAttempt(unit[0], self._cache, self._filters, self._random, limits, detaching=False)
            self._limit_victims(unit[0], attempt, step)
            slot_of = self._cache.placed.table.slot_of
            present = [victim for victim in victims if victim.uid in slot_of]
            slots = [slot_of[victim.uid] for victim in present]
            masks = (limit.protected for limit in attempt.victim_limits if limit.protected is not None)
            return not any(mask[slots].any() for mask in masks) and attempt.allows(present)

    def beyond_budgets(self, victims: Sequence[Pod]) -> int:
        """How many of the victims go beyond a disruption budget."""
        taken, beyond = Counter[str](), set[str]()
        for victim in victims:
            for budget in self._cache.budgets.of(victim):
                taken[budget.uid] += victim.name not in budget.status.disrupted_pods
                if taken[budget.uid] > self._cache.disruptions.allowance(budget):
                    beyond.add(victim.uid)
        return len(beyond)

    def _run_plugin(
        self,
        plugin: PostFilterPlugin,
        pod: Pod,
        attempt: FailedAttempt,
        approved: Mapping[str, ApprovedVictims] | None,
        detaching_since: Iterable[float],
        result: PostFilterResult,
    ) -> None:
        if approved is not None:
            if not approved:
                result.messages.append(f"{plugin.name}: an extender accepted none of the candidates.")
                result.rejectors.add("extender")
                return
            attempt.resolvable = attempt.resolvable & attempt.cluster.named(approved)
        evictable, leaving = attempt.evictable, attempt.leaving
        began = perf_counter()
        proposal = plugin.post_filter(pod, attempt)
        if not isinstance(proposal, Proposal):
            raise TypeError(f"post_filter must return a Proposal, not {type(proposal).__name__}")
        self._observer.preemption_searched(plugin.name, perf_counter() - began, exhausted=proposal.exhausted)
        proposed = proposal.candidates if approved is None else list(self._as_approved(proposal.candidates, approved))
        valid = (_each_victim_once(each) for each in proposed if self._is_valid(pod, each, attempt, evictable, leaving))
        if candidates := list(islice(valid, attempt.wanted)):
            chosen, table = candidates[0], self._cache.placed.table
            guard = proposal.guard or any(each.node_name != chosen.node_name for each in chosen.awaited)
            due = [*detaching_since, *(float(table.due[table.slot_of[each.uid]]) for each in chosen.awaited)]
            expires = min(due) + STUCK_AFTER if due else None
            result.plan = Plan(plugin.name, candidates, proposal.respect_budgets, proposal.dry_run, guard, expires)
            result.messages = [result.plan.as_dry_run()] if proposal.dry_run else []
        elif approved is not None and not proposed:
            result.stale = True
        elif proposed:
            result.messages.append(
                f"{plugin.name}: its candidates would not let the pod in, or had victims that must stay."
            )
        elif proposal.reason:
            result.messages.append(str(proposal.reason))

    def _as_approved(
        self, candidates: Iterable[Candidate], approved: Mapping[str, ApprovedVictims]
    ) -> Iterator[Candidate]:
        """Gives each candidate the extenders' victims. Drops it if its own are not those that they were shown."""
        for candidate in candidates:
            own = {victim.pod.uid: victim for victim in candidate.victims}
            answer = approved.get(candidate.node_name)
            if not own:
                yield candidate
            elif answer and answer.asked == own.keys():
                pods = filter(None, map(self._cache.placed.get, answer.approved))
                yield replace(
                    candidate, victims=[own.get(p.uid) or Victim(p, "an extender asked for it") for p in pods]
                )

    def _is_valid(self, pod: Pod, candidate: Candidate, attempt: FailedAttempt, evictable: Mask, leaving: Mask) -> bool:
        if not self._is_permitted(candidate, attempt, evictable, leaving):
            return False
        if not (attempt.cluster.named([candidate.node_name]) & attempt.resolvable).any():
            return False
        return self._filters.fits(pod, candidate.node_name, without=pods_to_leave(candidate))

    def _is_permitted(self, candidate: Candidate, attempt: FailedAttempt, evictable: Mask, leaving: Mask) -> bool:
        """Whether every victim may be evicted, and every awaited pod is leaving."""
        victims, slot_of = [victim.pod for victim in candidate.victims], self._cache.placed.table.slot_of
        for pods, permitted in ((victims, evictable), (candidate.awaited, leaving)):
            if not all(each.uid in slot_of and permitted[slot_of[each.uid]] for each in pods):
                return False
        return attempt.allows(victims)


def _each_victim_once(candidate: Candidate) -> Candidate:
    return replace(candidate, victims=list({victim.pod.uid: victim for victim in candidate.victims}.values()))
