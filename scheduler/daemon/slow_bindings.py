"""Lets a Binding outlast a slow admission webhook, and keeps a change of leader safe while it does.

A Binding's time-out normally ends before the next leader can begin. One that needs longer is first recorded in the
pod's status, and a new leader leaves each such pod on its node until the Binding can no longer be stored.
"""

import asyncio
import time

import structlog

from scheduler.daemon.conditions import Conditions
from scheduler.daemon.context import Context
from scheduler.daemon.read_back import is_bound
from scheduler.daemon.tasks import Tasks
from scheduler.framework import Pod
from scheduler.kube.client import LONGEST_WRITE_SECONDS
from scheduler.model.pod import ScheduledCondition

log = structlog.get_logger()

REASON = "SlowBinding"
TAKEOVER_SECONDS = LONGEST_WRITE_SECONDS + 1
_MEMORY_SECONDS = 300.0


class SlowBindings:
    def __init__(self, context: Context, conditions: Conditions) -> None:
        self._context = context
        self._conditions = conditions
        self._until: dict[str, float] = {}
        """The namespaces whose Bindings were last seen to need long, and when to forget that."""

    def expected_in(self, namespace: str) -> bool:
        return namespace in self._until and time.monotonic() < self._until[namespace]

    def observe(self, namespace: str, seconds: float) -> bool:
        """Takes the time of one try, whatever came of it, and returns whether the usual time-out is too short."""
        if seconds < self._context.write_timeout * 0.9:
            self._until.pop(namespace, None)
            return False
        if not self.expected_in(namespace):
            log.warning("a Binding timed out, so the namespace's next ones get longer", namespace=namespace)
            self._until = {name: until for name, until in self._until.items() if self.expected_in(name)}
        self._until[namespace] = time.monotonic() + _MEMORY_SECONDS
        return True

    async def record(self, pod: Pod, node_name: str) -> bool:
        """Returns whether the record is stored. Only then may a Binding have the long time-out."""
        message = f"binding to {node_name} takes long, probably because of an admission webhook on pods/binding"
        return await self._conditions.write_now(pod, ScheduledCondition(REASON, message), node_name)

    def take_over(self, tasks: Tasks) -> None:
        """Call it at the start of a term, before anything is scheduled."""
        engine = self._context.engine
        for pod in list(engine.cluster.pending_pods()):
            if engine.entry_of(pod) and pod.nominated_node and pod.unscheduled and pod.unscheduled.reason == REASON:
                log.info("waiting for an earlier leader's Binding", pod=str(pod), node=pod.nominated_node)
                engine.assume_in_flight(pod, pod.nominated_node)
                tasks.start(self._wait_out(pod))

    async def _wait_out(self, pod: Pod) -> None:
        engine = self._context.engine
        await asyncio.sleep(TAKEOVER_SECONDS)
        while await is_bound(self._context, pod, pod.nominated_node):
            if not engine.cluster.is_assumed(pod):
                return
            await asyncio.sleep(TAKEOVER_SECONDS)
        engine.bind_failed(pod, error=False, keep_room=True)
