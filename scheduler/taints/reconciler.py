"""Writes the taints that the tracker decides on, whenever a node changes or a delay runs out."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec
import structlog

from scheduler.config.condition_taints import ConditionTaints
from scheduler.kube.client import ApiError, Client, Fenced, KubeError
from scheduler.taints.nodes import Node, TaintUpdate, write_taints
from scheduler.taints.report import TaintReporter
from scheduler.taints.tracker import NodeState, TaintDecisions, TaintTracker

log = structlog.get_logger()

_WRITERS = 4
# Each pass reads the cache, and deciding visits every node, so a stream of changes shares one.
_SECONDS_BETWEEN_PASSES = 0.2


class Reconciler:
    """Learns the content of nodes from kopf, and which nodes exist from the scheduler's cache.

    kopf does not say when a list is complete, and misses deletions between two lists. So nothing is decided until
    kopf has reported every node in the cache, and a node that leaves the cache is forgotten.
    """

    def __init__(self, config: ConditionTaints, *, client: Client, report: TaintReporter) -> None:
        self._config = config
        self._client = client
        self._report = report
        self._tracker = TaintTracker(config)
        self._reported: set[str] = set()  # UIDs from kopf, including those of nodes that cannot be read
        self._decide_at = 0.0
        self._held_back: set[NodeState] = set()

    def node_event(self, event_type: str | None, body: Mapping[str, Any]) -> None:
        """Take in an event from kopf, whose type is None for the items of a list."""
        uid = body["metadata"]["uid"]
        if event_type == "DELETED":
            self._forget(uid)
            return
        self._reported.add(uid)
        try:
            if self._tracker.observe(msgspec.convert(body, Node), time.monotonic(), listed=event_type is None):
                self._decide_at = 0.0
        except msgspec.ValidationError as error:
            log.warning("cannot read a node's conditions", uid=uid, error=str(error))

    def _forget(self, uid: str) -> None:
        self._reported.discard(uid)
        self._tracker.nodes.pop(uid, None)

    async def run(self, node_uids: Callable[[], Iterable[str]]) -> None:
        existing: set[str] = set()
        while True:
            before, existing = existing, set(node_uids())
            for uid in before - existing:
                self._forget(uid)
            if existing != before:
                self._decide_at = 0.0
            if time.monotonic() >= self._decide_at and existing <= self._reported:
                decisions = self._tracker.decide(existing, time.monotonic())
                self._decide_at = 0.0 if decisions.writes else decisions.next_at
                self._publish(decisions)
                await self._write_all(iter(decisions.writes))
            await asyncio.sleep(_SECONDS_BETWEEN_PASSES)

    def _publish(self, decisions: TaintDecisions) -> None:
        self._report.counts(tainted=decisions.tainted, held_back=len(decisions.held_back))
        for state in decisions.held_back:
            if state not in self._held_back:
                self._report.held_back(state.node, state.delays.wanted(state.owned, time.monotonic()) - state.owned)
        self._held_back = set(decisions.held_back)

    async def _write_all(self, states: Iterator[NodeState]) -> None:
        async def write_some() -> None:
            for state in states:
                if state.node.metadata.uid in self._tracker.nodes:
                    await self._write(state)

        async with asyncio.TaskGroup() as writers:
            for _ in range(_WRITERS):
                writers.create_task(write_some())

    async def _write(self, state: NodeState) -> None:
        if state.unconfirmed is not None and state.unconfirmed.after == state.owned:
            self._report.changed(state.node, state.unconfirmed)  # Its answer was lost, but the watch shows it.
            state.unconfirmed = None
            return
        update = TaintUpdate(state.owned, state.allowed(time.monotonic()))
        # After a lost answer, even a patch that alters nothing is sent: its guard proves what the node has.
        if update.before == update.after and state.unconfirmed is None:
            return
        if self._config.dry_run:
            state.owned = update.after
        elif not await self._patch(state, update):
            state.retry_at = time.monotonic() + state.backoff.next_delay()
            return
        state.unconfirmed = None
        self._report.changed(state.node, update)

    async def _patch(self, state: NodeState, update: TaintUpdate) -> bool:
        try:
            stored = await write_taints(
                self._client, state.node, update.after, prefix=self._config.prefix, expected_conditions=state.conditions
            )
        except Fenced:
            return False
        except KubeError as error:
            self._report.write_failed(state.node, error)
            if not isinstance(error, ApiError) or error.status >= 500:
                state.unconfirmed = state.unconfirmed or update
            return False
        self._tracker.store(state, stored)
        return True
