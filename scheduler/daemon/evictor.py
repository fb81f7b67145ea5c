"""Evicts a preemptor's victims, one at a time, and stops at the first doubt."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import structlog

from scheduler.daemon.binder import Binder
from scheduler.daemon.context import Context
from scheduler.daemon.read_back import last_landing, read_back
from scheduler.daemon.tasks import InFlightLimiter, Tasks
from scheduler.engine.preemption.recheck import Recheck
from scheduler.engine.results import Plan, Unplaced
from scheduler.framework import Pod, Victim
from scheduler.kube.client import STRATEGIC_MERGE_PATCH, ApiError, KubeError, TransportError, Withdrawn
from scheduler.kube.timestamps import timestamp
from scheduler.model.resource import PODS

log = structlog.get_logger()


class Evictor:
    def __init__(self, context: Context, tasks: Tasks, load: InFlightLimiter, binder: Binder) -> None:
        self._context = context
        self._engine = context.engine
        self._tasks = tasks
        self._load = load
        self._binder = binder

    def start(self, verdicts: Sequence[Unplaced]) -> None:
        """Takes a whole unit's verdicts, straight after their commit."""
        self._context.metrics.victims.observe(sum(len(verdict.victims) for verdict in verdicts))
        self._tasks.start(self._carry_out(verdicts, Recheck(self._engine, verdicts)))

    async def _carry_out(self, verdicts: Sequence[Unplaced], recheck: Recheck) -> None:
        todo = [
            (verdict.pod, verdict.plan, victim) for verdict in verdicts if verdict.plan for victim in verdict.victims
        ]
        refused, current = None, todo[0]
        try:
            with self._load:
                for current in todo:
                    _, plan, victim = current
                    if plan.respect_budgets:
                        await self._request_eviction(victim.pod, params={"dryRun": "All"})
                while todo and recheck.still_helps(todo[0][2].pod):
                    current = todo[0]
                    await self._evict(*current, wanted=partial(recheck.still_helps, current[2].pod))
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
        self._engine.evictions_over(verdicts, remaining=[victim.pod for _, _, victim in todo], refused=refused)
        self._context.informers.changed.set()

    async def _evict(self, preemptor: Pod, plan: Plan, victim: Victim, *, wanted: Callable[[], bool]) -> None:
        pod, node_name = victim.pod, plan.chosen.node_name
        if self._binder.call_off(pod) or self._engine.cache.placed.get(pod.uid) is None:
            # It never reached its node, or has left already, so nothing needs deleting.
            self._engine.cache.unmark_evicted(pod)
            return
        if not plan.respect_budgets and not await self._mark(pod, preemptor):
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
            stored = await read_back(self._context, pod, written=_is_leaving, not_before=last_landing(self._context))
            if stored and not _is_leaving(stored):
                raise
            return True

    async def _mark(self, pod: Pod, preemptor: Pod) -> bool:
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "PreemptionByScheduler",
            "message": f"{preemptor.scheduler_name}: preempting to accommodate a higher priority pod",
            "lastTransitionTime": timestamp(time.time()),
        }
        patch = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
        return await self._write("PATCH", pod, subresource="status", body=patch, content_type=STRATEGIC_MERGE_PATCH)

    async def _request_eviction(self, pod: Pod, **options: Any) -> bool:
        """The server sets the DisruptionTarget condition itself, and only if it agrees."""
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        return await self._write("POST", pod, subresource="eviction", body=eviction, **options)

    async def _write(self, method: str, pod: Pod, **options: Any) -> bool:
        """False if the pod is gone, also when another has taken its name.

        Throttling is not waited out: by then the eviction might be needless, and for the Eviction API 429 is a refusal.
        """
        try:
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
            if says_gone(error, pod):
                return False
            raise
        return True


def says_gone(error: ApiError, pod: Pod) -> bool:
    """A failed UID guard quotes the UID that was sent. Other refusals only quote the pod's name."""
    return error.status == 404 or (error.status in (409, 422) and pod.uid in error.message)


def _is_leaving(pod: Pod) -> bool:
    return pod.deleted is not None


def _is_refusal(error: KubeError, plan: Plan) -> bool:
    """Whether the server will not let this pod go, as opposed to a fault that says nothing about the pod."""
    if not isinstance(error, ApiError):
        return False
    about_budgets = "disruption budget" in error.message or "DisruptionBudget" in f"{error.message} {error.causes}"
    return not error.transient or (plan.respect_budgets and about_budgets)
