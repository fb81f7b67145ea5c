"""Carries a preemption out."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import structlog

from scheduler.assembly.plugin_api import eviction_of
from scheduler.daemon.binding import Binder
from scheduler.daemon.context import Context
from scheduler.daemon.read_back import read_back, write_deadline
from scheduler.daemon.tasks import Tasks
from scheduler.daemon.write_slots import WriteSlots
from scheduler.engine.preemption.recheck import Recheck
from scheduler.engine.results import Plan, Unplaced
from scheduler.framework import Pod, Victim
from scheduler.kube.client import STRATEGIC_MERGE_PATCH, ApiError, KubeError, TransportError, Withdrawn
from scheduler.kube.timestamps import timestamp
from scheduler.model.resource import PODS

log = structlog.get_logger()


class Evictor:
    """Evicts a unit's victims one at a time, in the background. It stops when one fails or would no longer help."""

    def __init__(self, context: Context, tasks: Tasks, slots: WriteSlots, binder: Binder) -> None:
        self._context = context
        self._engine = context.engine
        self._tasks = tasks
        self._slots = slots
        self._binder = binder

    def start(self, results: Sequence[Unplaced]) -> None:
        """Takes a whole unit's results, straight after their commit."""
        self._context.metrics.victims.observe(sum(len(result.victims) for result in results))
        self._tasks.start(self._carry_out(results, Recheck(self._engine, results)))

    async def _carry_out(self, results: Sequence[Unplaced], recheck: Recheck) -> None:
        todo = [(result.pod, result.plan, victim) for result in results if result.plan for victim in result.victims]
        refused, current = None, todo[0]
        try:
            for current in todo:
                _, plan, victim = current
                if plan.respect_budgets:
                    await self._request_eviction(victim.pod, params={"dryRun": "All"})
            while todo:
                await self._context.informers.current()
                current = todo[0]
                await self._evict(*current, wanted=partial(self._may_evict, recheck, current[2].pod))
                todo.pop(0)
        except Withdrawn:
            pass
        except KubeError as error:
            preemptor, plan, victim = current
            refused = victim.pod if _is_refusal(error, plan) else None
            self._context.metrics.evictions(plan.plugin, "refused" if refused else "failed").inc()
            note = f"could not evict {victim.pod}: {error}"
            self._context.event(preemptor, "FailedPreemption", "Preempting", note, warning=True)
            log.warning("stopped evicting", preemptor=str(preemptor), victim=str(victim.pod), error=str(error))
        self._engine.evictions_over(results, remaining=[victim.pod for _, _, victim in todo], refused=refused)

    def _may_evict(self, recheck: Recheck, victim: Pod) -> bool:
        return not self._context.informers.behind() and recheck.still_helps(victim)

    async def _evict(self, preemptor: Pod, plan: Plan, victim: Victim, *, wanted: Callable[[], bool]) -> None:
        """`wanted` is asked just before each step that harms the victim. Raises Withdrawn if it says no."""
        pod, node_name = victim.pod, plan.chosen.node_name
        if self._engine.cluster.is_assumed(pod) and not wanted():
            raise Withdrawn(f"{pod} no longer needs to leave")
        if await self._binder.take_back(pod) or not self._engine.is_placed(pod):
            # It never reached its node, or has left already, so nothing needs deleting.
            self._engine.eviction_not_needed(pod)
            return
        if not plan.respect_budgets and not await self._set_disruption_target(pod, preemptor, wanted):
            return
        if not await self._remove(pod, plan, wanted):
            return
        self._context.metrics.evictions(plan.plugin, "evicted").inc()
        note = f"Preempted by pod {preemptor.uid} on node {node_name} ({preemptor}; {victim.rule})"
        self._context.event(pod, "Preempted", "Preempting", note, because_of=preemptor)
        log.info("evicted", pod=str(pod), preemptor=str(preemptor), node=node_name, rule=victim.rule)

    async def _remove(self, pod: Pod, plan: Plan, wanted: Callable[[], bool]) -> bool:
        try:
            if plan.respect_budgets:
                return await self._request_eviction(pod, wanted=wanted)
            return await self._write("DELETE", pod, body={"preconditions": {"uid": pod.uid}}, wanted=wanted)
        except KubeError as error:
            unanswered = isinstance(error, TransportError) or (isinstance(error, ApiError) and error.status >= 500)
            if not unanswered or _is_refusal(error, plan):
                raise
            # Choosing again while this victim may be on its way out could cost a second one.
            stored = await read_back(self._context, pod, written=_is_leaving, not_before=write_deadline(self._context))
            if stored and not _is_leaving(stored):
                raise
            return True

    async def _set_disruption_target(self, pod: Pod, preemptor: Pod, wanted: Callable[[], bool]) -> bool:
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "PreemptionByScheduler",
            "message": f"{preemptor.scheduler_name}: preempting to accommodate a higher priority pod",
            "lastTransitionTime": timestamp(time.time()),
        }
        patch = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
        return await self._write(
            "PATCH", pod, subresource="status", body=patch, content_type=STRATEGIC_MERGE_PATCH, wanted=wanted
        )

    async def _request_eviction(self, pod: Pod, **options: Any) -> bool:
        """The server sets the DisruptionTarget condition itself, and only if it agrees."""
        return await self._write("POST", pod, subresource="eviction", body=eviction_of(pod), **options)

    async def _write(self, method: str, pod: Pod, **options: Any) -> bool:
        """False if the pod is gone, also when another has taken its name.

        Throttling is not waited out: by then the eviction might be needless, and for the Eviction API 429 is a refusal.
        """
        try:
            # With a lane of their own, a namespace's slow Bindings do not shield its pods from eviction.
            with self._slots.write(("evictions", pod.namespace)) as write:
                await write.acquire()
                await self._context.client.request(
                    method,
                    PODS,
                    namespace=pod.namespace,
                    name=pod.name,
                    timeout=self._context.write_timeout,
                    retry_throttled=False,
                    **options,
                )
        except ApiError as error:
            # A failed UID precondition shares its status with other refusals, so look whether the pod is there.
            if error.status == 404 or (
                error.status in (409, 422) and not await read_back(self._context, pod, written=lambda _: False)
            ):
                return False
            raise
        return True


def _is_leaving(pod: Pod) -> bool:
    return pod.deleted is not None


def _is_refusal(error: KubeError, plan: Plan) -> bool:
    """Whether the server will not let this pod go, as opposed to a fault that says nothing about the pod."""
    if not isinstance(error, ApiError):
        return False
    over_budget = any(cause.reason == "DisruptionBudget" for cause in error.causes)
    # For a pod that several budgets cover, the Eviction API answers 500 with no reason or cause, only this text.
    several_budgets = "more than one PodDisruptionBudget" in error.message
    return not error.transient or (plan.respect_budgets and (over_budget or several_budgets))
