"""Asks extenders about a unit, between the engine's first look at it and its verdict."""

import asyncio
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from typing import TypeVar

import numpy as np
import structlog

from scheduler.daemon.context import Context
from scheduler.engine.observer import PluginError
from scheduler.engine.results import ApprovedVictims, ExtenderResult, Plan, ScheduleResult, Unplaced
from scheduler.extenders import Extender, ExtenderError, Victims
from scheduler.framework import Pod

log = structlog.get_logger()

T = TypeVar("T")


class ExtenderRunner:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._engine = context.engine
        consulted = (each for each in context.extenders if each.filters or each.prioritizes or each.preempts)
        self._extenders = sorted(consulted, key=lambda extender: extender.ignorable)

    def _of(self, pod: Pod) -> list[Extender]:
        return [extender for extender in self._extenders if extender.wants(pod.resource_names)]

    def needed_by(self, unit: Sequence[Pod]) -> tuple[Extender, ...]:
        """The extenders that must be asked before the unit gets its verdict."""
        needed = tuple(each for each in self._extenders if any(each.wants(pod.resource_names) for pod in unit))
        # Extenders only take nodes away. And while part of a gang waited for it, the rest would find nobody to join.
        if needed and self._engine.gangs.key(unit[0]):
            verdicts = self._engine.schedule(unit)
            if all(isinstance(verdict, Unplaced) and not verdict.plan for verdict in verdicts):
                return ()
        return needed

    async def schedule(self, unit: Sequence[Pod]) -> tuple[list[Pod], list[ScheduleResult]]:
        """What is left of the unit, with verdicts on the cluster as it is now. Commit them without awaiting."""
        engine = self._engine
        try:
            advice = {
                pod.uid: await self._advise(pod, alone=len(unit) == 1) for pod in engine.current(unit) if self._of(pod)
            }
            while left := engine.current(unit):
                verdicts = engine.schedule(left, advice)
                unvetted = [
                    (verdict.pod, verdict.plan, given)
                    for verdict in verdicts
                    if isinstance(verdict, Unplaced) and verdict.plan and verdict.victims
                    if (given := advice.get(verdict.pod.uid)) and given.vets_victims
                    if verdict.plan.plugin not in given.vetted
                ]
                if not unvetted:
                    return left, verdicts
                for pod, plan, given in unvetted:
                    given.vetted[plan.plugin] = await self._vet(pod, plan)
        except ExtenderError as error:
            left = engine.current(unit)
            return left, [Unplaced(pod=pod, message=str(error), error=True) for pod in left]
        return [], []

    async def _advise(self, pod: Pod, *, alone: bool) -> ExtenderResult:
        cluster, extenders = self._engine.cluster, self._of(pod)
        # Where a gang's member fits depends on the others, so its extenders are asked about every node.
        feasible = np.zeros_like(cluster.nodes) if alone else cluster.nodes
        if alone:
            with suppress(PluginError):
                feasible = self._engine.cycle_of(pod).filters.run(pod, cluster.nodes).passing
        nodes = {node.name: node.raw for node in map(cluster.node, np.flatnonzero(feasible).tolist())}
        offered = frozenset(nodes) if any(extender.filters for extender in extenders) else None
        failed: dict[str, str] = {}
        scores: dict[str, int] = {}
        for extender in extenders:
            if extender.filters and nodes:
                result = await self._ask(
                    extender, "filter", extender.filter(_json(pod), nodes), may_fail=extender.ignorable
                )
                if result:
                    failed |= result.failed
                    nodes = {name: raw for name, raw in nodes.items() if name in result.passed}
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
            offered=offered, failed=failed, scores=scores, vets_victims=any(e.preempts for e in extenders)
        )

    async def _vet(self, pod: Pod, plan: Plan) -> dict[str, ApprovedVictims]:
        candidates = {candidate.node_name: candidate for candidate in plan.candidates}
        victims = {name: {each.pod.uid: each.pod.raw for each in c.victims} for name, c in candidates.items()}
        for extender in self._of(pod):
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
    assert pod.raw is not None, "the feed keeps the JSON of pending pods when there are extenders"
    return pod.raw
