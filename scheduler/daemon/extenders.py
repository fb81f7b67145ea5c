"""Schedules the pods that HTTP extenders have a say in."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from typing import TypeVar

import numpy as np
import structlog

from scheduler.daemon.context import Context
from scheduler.engine.results import ApprovedVictims, ExtenderResult, Plan, ScheduleResult, Unplaced
from scheduler.engine.slices import TimedAttempt, feasible_nodes
from scheduler.extenders import Extender, ExtenderError, Victims
from scheduler.framework import Pod

log = structlog.get_logger()

T = TypeVar("T")


class ExtenderRunner:
    """Has extenders filter and score a pod's feasible nodes and approve its victims, and passes that to the engine.

    The cluster may change during a call, so the engine always decides afterwards, on the cluster as it is then.
    """

    def __init__(self, context: Context, finish: Callable[[TimedAttempt], Awaitable[list[ScheduleResult]]]) -> None:
        """`finish` runs an attempt that has paused to its end."""
        self._finish = finish
        self._context = context
        self._engine = context.engine
        consulted = (each for each in context.extenders if each.filters or each.prioritizes or each.preempts)
        self._extenders = sorted(consulted, key=lambda extender: extender.ignorable)

    def _interested_in(self, pod: Pod) -> list[Extender]:
        return [extender for extender in self._extenders if extender.wants(pod.resource_names)]

    def needed_by(self, unit: Sequence[Pod]) -> tuple[Extender, ...]:
        """The extenders that must be asked before the unit is scheduled."""
        needed = tuple(each for each in self._extenders if any(each.wants(pod.resource_names) for pod in unit))
        # Extenders cannot help a gang that does not fit. Keeping it in flight would hide it from its later members.
        if needed and self._engine.is_in_gang(unit[0]):
            with closing(TimedAttempt(self._engine, unit)) as attempt:
                results = attempt.run_slice()
            if results and all(isinstance(result, Unplaced) and not result.plan for result in results):
                return ()
        return needed

    async def schedule(self, unit: Sequence[Pod]) -> tuple[Sequence[Pod], list[ScheduleResult], float]:
        """Returns the pods that are still pending, their results and the engine's time. Commit without awaiting."""
        engine = self._engine
        try:
            answers = {
                pod.uid: await self._filter_and_score(pod, alone=len(unit) == 1)
                for pod in engine.current(unit)
                if self._interested_in(pod)
            }
            while left := await self._still_pending(unit):
                attempt = TimedAttempt(engine, left, answers)
                if (results := attempt.run_slice()) is None:
                    results = await self._finish(attempt)
                unapproved = [
                    (result.pod, result.plan, answer)
                    for result in results
                    if isinstance(result, Unplaced) and result.plan and result.victims
                    if (answer := answers.get(result.pod.uid)) and answer.approves_victims
                    if result.plan.plugin not in answer.approved
                ]
                if not unapproved:
                    return attempt.unit, results, attempt.seconds
                for pod, plan, answer in unapproved:
                    answer.approved[plan.plugin] = await self._approve_victims(pod, plan)
        except ExtenderError as error:
            left = engine.current(unit)
            return left, [Unplaced(pod=pod, message=str(error), error=True) for pod in left], 0.0
        return [], [], 0.0

    async def _still_pending(self, unit: Sequence[Pod]) -> list[Pod]:
        await self._context.informers.current()
        return self._engine.current(unit)

    async def _filter_and_score(self, pod: Pod, *, alone: bool) -> ExtenderResult:
        cluster, extenders = self._engine.cluster, self._interested_in(pod)
        if not any(extender.filters or extender.prioritizes for extender in extenders):
            # With no call to wait for, listing the nodes for every member of a gang would be one long step.
            return ExtenderResult(approves_victims=True)
        # Where a gang's member fits depends on the others, so its extenders are asked about every node.
        feasible = feasible_nodes(self._engine, pod) if alone else cluster.nodes
        nodes = {node.name: node.raw for node in map(cluster.node, np.flatnonzero(feasible).tolist())}
        offered = frozenset(nodes) if any(extender.filters for extender in extenders) else None
        failed: dict[str, str] = {}
        scores: dict[str, int] = {}
        for extender in extenders:
            if extender.filters and nodes:
                call = extender.filter(_json(pod), nodes)
                failed |= await self._ask(extender, "filter", call, may_fail=extender.ignorable) or {}
                nodes = {name: raw for name, raw in nodes.items() if name not in failed}
        if len(nodes) > 1:
            calls = [
                self._ask(extender, "prioritize", extender.prioritize(_json(pod), nodes), may_fail=True)
                for extender in extenders
                if extender.prioritizes
            ]
            for answer in await asyncio.gather(*calls):
                for name, score in (answer or {}).items():
                    scores[name] = scores.get(name, 0) + score
        return ExtenderResult(
            offered=offered, failed=failed, scores=scores, approves_victims=any(e.preempts for e in extenders)
        )

    async def _approve_victims(self, pod: Pod, plan: Plan) -> dict[str, ApprovedVictims]:
        candidates = {candidate.node_name: candidate for candidate in plan.candidates}
        victims = {name: {each.pod.uid: each.pod.raw for each in c.victims} for name, c in candidates.items()}
        for extender in self._interested_in(pod):
            if extender.preempts and victims:
                offer = {name: Victims(pods, candidates[name].violations) for name, pods in victims.items()}
                call = extender.preempt(_json(pod), offer)
                if (answer := await self._ask(extender, "preempt", call, may_fail=extender.ignorable)) is not None:
                    victims = {name: self._resolve(uids, name, victims[name]) for name, uids in answer.items()}
        return {
            name: ApprovedVictims(frozenset(each.pod.uid for each in candidates[name].victims), list(pods))
            for name, pods in victims.items()
        }

    def _resolve(self, uids: list[str], node_name: str, offered: dict[str, bytes | None]) -> dict[str, bytes | None]:
        """An extender may add victims, but only from the node in question."""
        known = {pod.uid: pod.raw for pod in self._engine.cluster.pods_on(node_name)} | offered
        return {uid: known[uid] for uid in uids if uid in known}

    async def _ask(self, extender: Extender, verb: str, call: Awaitable[T], *, may_fail: bool) -> T | None:
        try:
            return await call
        except ExtenderError as error:
            self._context.metrics.extender_errors(extender.name, verb).inc()
            if not may_fail:
                raise
            log.warning("going on without an extender", error=str(error))
            return None


def _json(pod: Pod) -> bytes:
    assert pod.raw is not None, "the informers keep the JSON of pending pods when there are extenders"
    return pod.raw
