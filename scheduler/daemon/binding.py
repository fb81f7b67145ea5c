"""Runs an attempt to bind each assumed pod, and tells the engine how it ended. The pod keeps its room until then."""

import asyncio
import time
from collections.abc import Hashable, Sequence
from functools import partial
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from scheduler.daemon.attempt import Attempt
from scheduler.daemon.conditions import Conditions
from scheduler.daemon.context import Context
from scheduler.daemon.nominator import Nominator
from scheduler.daemon.quorum import Quorum
from scheduler.daemon.read_back import is_bound
from scheduler.daemon.slow_bindings import SlowBindings
from scheduler.daemon.tasks import Tasks
from scheduler.daemon.write_slots import WriteSlots
from scheduler.engine.queue import Entry
from scheduler.engine.results import Placement
from scheduler.framework import BindError, Pod

log = structlog.get_logger()

_UNSEEN_SECONDS = 10.0


class _Running(NamedTuple):
    attempt: Attempt
    quorum: Quorum | None
    task: asyncio.Task[None]


class Binder:
    """Runs one background task for each assumed pod."""

    def __init__(self, context: Context, tasks: Tasks, slots: WriteSlots, conditions: Conditions) -> None:
        self._context = context
        self._engine = context.engine
        self._tasks = tasks
        self._slots = slots
        self._conditions = conditions
        self.slow = SlowBindings(context, conditions)
        self.nominator = Nominator(context.plugin_writes, conditions)
        self._running: dict[str, _Running] = {}
        self._quorums: dict[Hashable, Quorum] = {}
        self._unseen: dict[str, tuple[Attempt, float]] = {}
        """The pods that the server bound and the watch has yet to show so, and since when."""

    def start(self, placements: Sequence[Placement], began: float) -> None:
        """Takes a whole unit's placements, straight after their commit."""
        entries = [self._engine.queue.entries[each.pod.uid] for each in placements]
        quorum = self._quorum_of(entries) if entries[0].gang else None
        for placement, entry in zip(placements, entries, strict=True):
            self._conditions.withdraw(placement.pod)
            attempt = Attempt(self._context, placement, self._conditions, self.slow)
            if quorum:
                quorum.join(attempt)
            self.nominator.add(attempt, time.monotonic())
            task = self._tasks.start(self._run(attempt, quorum, entry, began))
            self._running[placement.pod.uid] = _Running(attempt, quorum, task)

    def _quorum_of(self, members: Sequence[Entry]) -> Quorum | None:
        gang = members[0].gang
        if gang not in self._quorums and (needed := self._engine.members_needed([each.pod for each in members])) > 1:
            self._quorums[gang] = Quorum(self._engine, needed, on_end=partial(self._quorums.pop, gang))
        return self._quorums.get(gang)

    async def _run(self, attempt: Attempt, quorum: Quorum | None, entry: Entry, began: float) -> None:
        context, engine, pod = self._context, self._engine, attempt.pod
        try:
            await attempt.run(self._slots, quorum.wait if quorum else None)
        except BindError as error:
            failed = not attempt.cancelled or bool(attempt.cancelled_because)
            if quorum:
                quorum.leave(attempt, str(error))
            await attempt.undo_pre_bind()
            if quorum:
                await quorum.undone(attempt)
            engine.bind_failed(pod, error=failed)
            self._conditions.end_nomination(pod)
            if failed:
                context.metrics.attempt("error", pod.scheduler_name, time.monotonic() - began)
                if engine.entry_of(pod):
                    self._conditions.report(pod, str(error), error=True)
            return
        finally:
            self._running.pop(pod.uid, None)
            if attempt.deleted:
                engine.remove(pod)
        self._conditions.withdraw(pod)
        if engine.cluster.is_assumed(pod):
            self._unseen[pod.uid] = attempt, time.monotonic()
        context.metrics.attempt("scheduled", pod.scheduler_name, time.monotonic() - began)
        context.metrics.scheduled(entry, engine.cluster.now())
        context.event(pod, "Scheduled", "Binding", f"Successfully assigned {pod} to {attempt.node_name}")
        log.info(
            "bound", pod=str(pod), node=attempt.node_name, **(attempt.ranking._asdict() if attempt.ranking else {})
        )
        await attempt.post_bind()

    async def take_back(self, pod: Pod) -> bool:
        """Sends a pod back to the queue, and returns once its room is free. Returns False if it is too late."""
        running = self._running.get(pod.uid)
        if not (running and running.attempt.cancel()):
            return False
        await asyncio.wait([running.task])
        return True

    def cancel_all(self) -> None:
        """Spares the members of a gang whose Bindings have begun, which would otherwise start in part."""
        for attempt, quorum, _ in self._running.values():
            if not (quorum and quorum.admits(attempt)):
                attempt.cancel()

    def keeps_deleted(self, pod: Pod) -> bool:
        """Has a deleted pod keep its room and reservations until its PreBind is undone."""
        running = self._running.get(pod.uid)
        if not (running and running.attempt.has_work_to_undo):
            return False
        running.attempt.deleted = True
        self._engine.put(replace(pod, deleted=pod.deleted or self._engine.cluster.now(), phase="Pending"))
        return True

    def pod_seen(self, pod: Pod) -> None:
        if not self._engine.cluster.is_assumed(pod):
            self._unseen.pop(pod.uid, None)
        if pod.uid in self._running and not self._engine.entry_of(pod):
            self._running[pod.uid].attempt.cancel()

    async def find_lost_bindings(self) -> None:
        """A restored etcd can lose a Binding that it confirmed, and then no watch will ever show it."""
        while True:
            await asyncio.sleep(_UNSEEN_SECONDS)
            for attempt, since in list(self._unseen.values()):
                if time.monotonic() - since < _UNSEEN_SECONDS:
                    break
                pod = attempt.pod
                if not await is_bound(self._context, pod, attempt.node_name) and pod.uid in self._unseen:
                    del self._unseen[pod.uid]
                    await attempt.undo_pre_bind()
                    self._engine.bind_failed(pod)
