"""Quotas by the ElasticQuota of the scheduler-plugins project: a limit, a guarantee and a fair order for namespaces."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, cast

import numpy as np

from scheduler.framework import (
    SKIP,
    Api,
    Attempt,
    Blockers,
    Change,
    Cluster,
    ControllerPlugin,
    DisruptionBudget,
    Event,
    FairSharePlugin,
    FilterPlugin,
    Hint,
    Hold,
    HoldPlugin,
    Mask,
    Permission,
    Plugin,
    Pod,
    PodSelector,
    Proposal,
    Refusal,
    Rejection,
    Skip,
    VictimLimit,
    VictimLimitPlugin,
    Waiting,
    format_amount,
    format_amounts,
)
from scheduler.plugins.preemption import CrossNodePreemption, DefaultPreemption
from scheduler.plugins.quotas.kinds import ElasticQuota, Quota
from scheduler.plugins.quotas.reclaimed import ReclaimedRoom
from scheduler.plugins.quotas.status import StatusWriter
from scheduler.plugins.quotas.usage import Quotas, Usage, requests_any
from scheduler.plugins.quotas.victims import Victims


class CapacityScheduling(
    DefaultPreemption, FilterPlugin[Pod], FairSharePlugin, VictimLimitPlugin, HoldPlugin, ControllerPlugin
):
    """Keeps each namespace within its `max`, lends idle room, and takes it back for a namespace below its `min`.

    It finds victims with DefaultPreemption's search, and has the same args. In a profile that has no other preemption
    plugin, it also preempts by priority.
    """

    watches = (ElasticQuota, DisruptionBudget)  # type: ignore[assignment]
    indexes = (Usage, Quotas)
    wakes_on = (
        DefaultPreemption.wakes_on
        | Change.POD_PLACED
        | Change.POD_CHANGED
        | Change.POD_LEFT
        | Change.NODE_ALLOCATABLE
        | Change.OBJECT
    )

    def __init__(self, args: DefaultPreemption.Args | None = None) -> None:
        super().__init__(args)
        self.permissions = [*self.permissions, Permission("patch", ElasticQuota.resource, "status")]
        self._by_priority = True
        self._reclaimed = ReclaimedRoom()
        self._gang_reclaims: dict[str, bool] = {}
        """By the UID of a waiting gang's first member: whether it could reclaim when its latest search began."""

    def set_profile(self, plugins: Sequence[Plugin]) -> None:
        # Otherwise it would evict the pods that the other plugin spares, for a budget or in a dry run.
        others = (each for each in plugins if each is not self)
        self._by_priority = not any(isinstance(each, DefaultPreemption | CrossNodePreemption) for each in others)

    def share(self, namespace: str, cluster: Cluster) -> float:
        return cluster.index(Quotas).share(namespace)

    def holds(self, waiting: Waiting) -> list[Hold]:
        return self._reclaimed.update(waiting)

    def pre_filter(self, pod: Pod, cluster: Cluster) -> Pod | Refusal | Skip:
        quota = cluster.index(Quotas).of(pod.namespace)
        if quota.problem:
            return Refusal(quota.problem)
        return pod if requests_any([pod], quota.max) else SKIP

    def filter(self, pod: Pod, cluster: Cluster, nodes: Mask) -> Iterator[Rejection]:
        quota, used = cluster.index(Quotas).of(pod.namespace), cluster.index(Usage).of[pod.namespace]
        for resource, most in quota.max.items():
            if (amount := pod.requests.amounts.get(resource)) and used.get(resource, 0) + amount > most:
                yield _past_max(pod, quota, resource, used.get(resource, 0), cluster)

    def _victims(self, attempt: Attempt) -> Victims:
        """A gang is judged before it has victims. Those of its own namespace may yet be spared, so they still count."""
        unit, cluster, known = attempt.unit, attempt.cluster, self._gang_reclaims
        victims = Victims(unit, cluster)
        if any(cluster.placed.slot(pod) is not None for pod in unit):
            victims.reclaims &= known.get(unit[0].uid, True)
        elif len(unit) > 1:
            if unit[0].uid not in known:
                self._gang_reclaims = {pod.uid: known[pod.uid] for pod in cluster.pending_pods() if pod.uid in known}
            self._gang_reclaims[unit[0].uid] = victims.reclaims
        return victims

    def victim_limit(self, pod: Pod, attempt: Attempt) -> VictimLimit:
        if not attempt.cluster.index(Quotas).guaranteed or not pod.may_preempt:
            return VictimLimit()
        victims = self._victims(attempt)
        return VictimLimit(victims.protected(), victims.allows)

    def reclaimable(self, pod: Pod, attempt: Attempt) -> Mask | None:
        """Borrowed pods, and those that are leaving anyway. A pod that has reclaimed waits for its victims."""
        cluster, victims = attempt.cluster, self._victims(attempt)
        if victims.reclaims:
            leaving: Mask = np.isfinite(cluster.placed.due)
            return victims.borrowed() | leaving
        waits = cluster.nominated_node(pod) and pod.namespace in cluster.index(Quotas).guaranteed
        return np.isfinite(cluster.placed.due) if waits else None

    def post_filter(self, pod: Pod, attempt: Attempt) -> Proposal:
        first = None
        for evictable in self._offers(attempt):
            proposal = super().post_filter(pod, cast("Attempt", _WithEvictable(attempt, evictable)))
            if proposal.candidates:
                return proposal
            first = first or proposal
        if first is None or self._by_priority:
            return first or Proposal()
        return replace(first, reason=first.reason.replace("preemption:", "reclaim:", 1))

    def _offers(self, attempt: Attempt) -> Iterator[Mask]:
        """The pods to choose victims from, in turn. Borrowers go before the pod's own namespace loses any."""
        victims = self._victims(attempt)
        pools = [attempt.evictable & victims.borrowed()] if victims.reclaims else []
        if self._by_priority and not (pools and np.array_equal(pools[0], attempt.evictable)):
            pools.append(attempt.evictable)
        elif not pools and attempt.cluster.nominated_node(attempt.unit[0]):
            yield np.zeros_like(attempt.evictable)
        for pool in pools:
            yield pool
            if pool.any() and attempt.cluster.index(Quotas).guaranteed:
                yield from victims.shortlists(pool)

    def wakes(self, event: Event, cluster: Cluster) -> Hint:
        old, new, subject, quotas = event.old, event.new, event.subject, cluster.index(Quotas)
        if isinstance(subject, DisruptionBudget):
            return super().wakes(event, cluster)
        if isinstance(subject, ElasticQuota):
            return not (isinstance(old, ElasticQuota) and isinstance(new, ElasticQuota) and old.spec == new.spec)
        if event.change is Change.OBJECT:
            return False

        def reclaims(pod: Pod) -> bool:
            return pod.may_preempt and quotas.within_min([pod])

        if not isinstance(subject, Pod):
            return reclaims
        namespace, lowest = subject.namespace, cache(lambda: min(cluster.placed.priorities, default=0))

        def may_evict(pod: Pod) -> bool:
            return pod.namespace != namespace and (reclaims(pod) or (pod.may_preempt and pod.priority > lowest()))

        if event.change is Change.POD_PLACED:
            # Once a namespace is above its `min`, its other pods may be victims.
            return any(amount > 0 for amount in quotas.excess(namespace).values()) and may_evict
        if event.change is Change.POD_CHANGED and quotas.of(namespace).name:
            return lambda pod: pod.namespace == namespace or may_evict(pod)
        limited = bool(quotas.of(namespace).name)
        return lambda pod: (limited and pod.namespace == namespace) or reclaims(pod)

    async def control(self, cluster: Cluster, api: Api) -> None:
        await StatusWriter(cluster, api).run()


class _WithEvictable:
    """An Attempt with fewer possible victims."""

    def __init__(self, attempt: Attempt, evictable: Mask) -> None:
        self._attempt = attempt
        self.evictable = evictable

    def __getattr__(self, name: str) -> Any:
        return getattr(self._attempt, name)


def _past_max(pod: Pod, quota: Quota, resource: str, used: int, cluster: Cluster) -> Rejection:
    amount, most = pod.requests.amounts[resource], quota.max[resource]
    asked, in_use, limit = format_amounts(resource, amount, used, most)

    def blockers() -> Blockers:
        return Blockers(
            cluster.pods(PodSelector({}, [pod.namespace])),
            used + amount - most,
            domains=np.zeros(len(cluster.nodes), dtype=np.intp),
            weights=lambda slots: cluster.placed.requests(resource).take(slots),
            exact=True,
        )

    return Rejection(
        cluster.nodes,
        f"node(s) would exceed the max of {format_amount(resource, most)} {resource} "
        f"in ElasticQuota {pod.namespace}/{quota.name}",
        resolvable=amount <= most,
        detail=lambda row: (
            f"would add {asked} {resource} to the {in_use} that {pod.namespace} uses, of at most {limit}"
        ),
        blockers=blockers,
    )
