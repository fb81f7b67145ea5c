"""Owns carrying the ledger's plans out: it wakes for a change or a delay, writes, and settles what a write did."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import suppress

from scheduler.config.condition_taints import ConditionTaints
from scheduler.kube.client import ApiError, Client, Fenced, KubeError
from scheduler.taints.ledger import Entry, Ledger, Plan
from scheduler.taints.nodes import Change, Node, write_taints
from scheduler.taints.report import Report

_WRITERS = 4
# A plan visits every node, so a stream of changes shares one.
_SECONDS_BETWEEN_PLANS = 0.2


class Reconciler:
    """Is told of nodes by `watch_nodes`, and acts while `run` runs."""

    def __init__(self, config: ConditionTaints, *, client: Client, report: Report) -> None:
        self._config = config
        self._client = client
        self._report = report
        self._ledger = Ledger(config)
        self._knows_all_nodes = False
        self._changed = asyncio.Event()
        self._writing = asyncio.Lock()
        self._held_back: set[Entry] = set()

    async def list_starts(self) -> None:
        """Nodes may have flipped or gone unseen, so all is learnt anew, and every delay starts again."""
        self._knows_all_nodes = False
        async with self._writing:  # The list must show what is being written.
            self._ledger = Ledger(self._config)

    def list_ended(self) -> None:
        self._knows_all_nodes = True
        self._changed.set()

    def node_seen(self, node: Node) -> None:
        if self._ledger.observe(node, time.monotonic()):
            self._changed.set()

    def node_deleted(self, uid: str) -> None:
        self._ledger.entries.pop(uid, None)
        self._changed.set()

    async def run(self) -> None:
        while True:
            self._changed.clear()
            plan = Plan()
            if self._knows_all_nodes:
                plan = self._ledger.plan(time.monotonic())
                self._publish(plan)
            if plan.writes:
                await self._write_all(iter(plan.writes))
            else:
                with suppress(TimeoutError):
                    async with asyncio.timeout(None if plan.next_at == math.inf else plan.next_at - time.monotonic()):
                        await self._changed.wait()
            await asyncio.sleep(_SECONDS_BETWEEN_PLANS)

    def _publish(self, plan: Plan) -> None:
        self._report.counts(tainted=plan.tainted, held_back=len(plan.held_back))
        for entry in plan.held_back:
            if entry not in self._held_back:
                self._report.held_back(entry.node, entry.delays.wanted(entry.owned, time.monotonic()))
        self._held_back = set(plan.held_back)

    async def _write_all(self, entries: Iterator[Entry]) -> None:
        async def write_some() -> None:
            for entry in entries:
                if self._knows_all_nodes and entry.node.metadata.uid in self._ledger.entries:
                    await self._write(entry)

        async with self._writing, asyncio.TaskGroup() as writers:
            for _ in range(_WRITERS):
                writers.create_task(write_some())

    async def _write(self, entry: Entry) -> None:
        if entry.unconfirmed is not None and entry.unconfirmed.after == entry.owned:
            self._report.changed(entry.node, entry.unconfirmed)  # Its answer was lost, but the watch shows it.
            entry.unconfirmed = None
            return
        change = Change(entry.owned, entry.delays.wanted(entry.owned, time.monotonic()))
        # After a lost answer, even a patch that changes nothing is sent: its guard proves what the node has.
        if change.before == change.after and entry.unconfirmed is None:
            return
        if self._config.dry_run:
            entry.owned = change.after
        elif not await self._patch(entry, change):
            entry.put_off(time.monotonic())
            return
        entry.unconfirmed = None
        self._report.changed(entry.node, change)

    async def _patch(self, entry: Entry, change: Change) -> bool:
        try:
            stored = await write_taints(
                self._client, entry.node, change.after, prefix=self._config.prefix, because=entry.readings
            )
        except Fenced:
            return False
        except KubeError as error:
            self._report.write_failed(entry.node, error)
            if not isinstance(error, ApiError) or error.status >= 500:
                entry.unconfirmed = entry.unconfirmed or change
            return False
        self._ledger.store(entry, stored)
        return True
