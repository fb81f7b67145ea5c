"""PostFilter: asks each plugin how a pod could get room, and believes none of them without a trial."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from random import Random
from time import perf_counter

from scheduler.cache.cache import Cache
from scheduler.engine.filtering import Filters
from scheduler.engine.observer import Observer, Step
from scheduler.engine.preemption.attempt import FailedAttempt
from scheduler.engine.profile import Profile
from scheduler.engine.results import ApprovedVictims, ExtenderResult, Plan, pods_to_leave
from scheduler.framework import STUCK_AFTER, Candidate, Mask, Pod, PostFilterPlugin, Proposal, Victim

# How many candidates an extender gets to choose from.
_CANDIDATES_TO_VET = 20


@dataclass(frozen=True, slots=True, kw_only=True)
class PreemptionLimits:
    """Limits on whom a pod may have evicted."""

    below_priority: int
    spared: Collection[str] = ()
    """UIDs."""
    rounds: Mapping[str, int] = field(default_factory=dict)
    """How often each plugin has evicted for it already."""


@dataclass(slots=True)
class PostFilterResult:
    plan: Plan | None = None
    reasons: list[str] = field(default_factory=list)
    rejectors: set[str] = field(default_factory=set)
    retry_at: float | None = None
    stale: bool = False


class PostFilters:
    def __init__(self, cache: Cache, profile: Profile, filters: Filters, random: Random, observer: Observer) -> None:
        self._cache = cache
        self._profile = profile
        self._filters = filters
        self._random = random
        self._observer = observer

    def run(
        self, pod: Pod, resolvable: Mask, limits: PreemptionLimits, advice: ExtenderResult | None
    ) -> PostFilterResult:
        cache, remedy = self._cache, PostFilterResult()
        with (
            Step(self._observer, "PostFilter", self._profile.name) as step,
            self._filters.trial_without((), preemptors=[pod]) as (_, detaching),
        ):
            attempt = FailedAttempt(
                pod,
                cache,
                self._filters,
                random=self._random,
                below_priority=limits.below_priority,
                spared=limits.spared,
                detaching=bool(detaching),
            )
            attempt.wanted = _CANDIDATES_TO_VET if advice and advice.vets_victims else 1
            step.status = "Unschedulable"
            for plugin in self._profile.post_filters:
                step.running(plugin)
                remedy.rejectors.add(plugin.name)
                attempt.rounds, attempt.resolvable = limits.rounds.get(plugin.name, 0), resolvable
                self._ask(plugin, pod, attempt, advice.vetted.get(plugin.name) if advice else None, remedy)
                if remedy.plan or remedy.stale:
                    step.status = "Success"
                    break
        remedy.rejectors |= attempt.rejectors
        if remedy.plan:
            # The plan is void once something that it waits for counts as stuck.
            due = cache.placed.table.due
            deadlines = [float(due[cache.placed.table.slot_of[each.uid]]) for each in remedy.plan.chosen.awaited]
            if deadlines := [*deadlines, *detaching]:
                remedy.retry_at = min(deadlines) + STUCK_AFTER
        return remedy

    def _ask(
        self,
        plugin: PostFilterPlugin,
        pod: Pod,
        attempt: FailedAttempt,
        vetted: Mapping[str, ApprovedVictims] | None,
        remedy: PostFilterResult,
    ) -> None:
        if vetted is not None:
            if not vetted:
                remedy.reasons.append(f"{plugin.name}: an extender accepted none of the candidates.")
                remedy.rejectors.add("extender")
                return
            attempt.resolvable = attempt.resolvable & attempt.cluster.named(vetted)
        # Read here, since the plugin may first ask for them inside a trial.
        evictable, leaving = attempt.evictable, attempt.leaving
        began = perf_counter()
        proposal = plugin.post_filter(pod, attempt)
        if not isinstance(proposal, Proposal):
            raise TypeError(f"post_filter must return a Proposal, not {type(proposal).__name__}")
        self._observer.preemption_searched(plugin.name, perf_counter() - began, exhausted=proposal.exhausted)
        proposed = proposal.candidates if vetted is None else list(self._as_vetted(proposal.candidates, vetted))
        sound = (_each_victim_once(each) for each in proposed if self._is_sound(pod, each, attempt, evictable, leaving))
        if candidates := list(islice(sound, attempt.wanted)):
            chosen = candidates[0]
            far = any(each.node_name != chosen.node_name for each in chosen.awaited)
            remedy.plan = Plan(
                plugin.name, candidates, proposal.respect_budgets, proposal.dry_run, proposal.guard or far
            )
        elif vetted is not None and not proposed:
            remedy.stale = True
        elif proposed:
            remedy.reasons.append(
                f"{plugin.name}: its candidates would not let the pod in, or had victims that must stay."
            )
        elif proposal.reason:
            remedy.reasons.append(str(proposal.reason))

    def _as_vetted(self, candidates: Sequence[Candidate], vetted: Mapping[str, ApprovedVictims]) -> Iterator[Candidate]:
        """Gives each candidate the extender's victims, unless the cluster has changed its own since they were shown."""
        for candidate in candidates:
            own = {victim.pod.uid: victim for victim in candidate.victims}
            answer = vetted.get(candidate.node_name)
            if not own:
                yield candidate
            elif answer and answer.asked == own.keys():
                pods = filter(None, map(self._cache.placed.get, answer.approved))
                yield replace(
                    candidate, victims=[own.get(p.uid) or Victim(p, "an extender asked for it") for p in pods]
                )

    def _is_sound(self, pod: Pod, candidate: Candidate, attempt: FailedAttempt, evictable: Mask, leaving: Mask) -> bool:
        """Whether every victim may be evicted, every awaited pod is leaving, and the pod then fits."""
        victims, slot_of = [victim.pod for victim in candidate.victims], self._cache.placed.table.slot_of
        for pods, permitted in ((victims, evictable), (candidate.awaited, leaving)):
            if not all(each.uid in slot_of and permitted[slot_of[each.uid]] for each in pods):
                return False
        if not (attempt.cluster.named([candidate.node_name]) & attempt.resolvable).any():
            return False
        return self._filters.fits(pod, candidate.node_name, without=pods_to_leave(candidate))


def _each_victim_once(candidate: Candidate) -> Candidate:
    return replace(candidate, victims=list({victim.pod.uid: victim for victim in candidate.victims}.values()))
