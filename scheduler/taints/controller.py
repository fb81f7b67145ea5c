"""The entry point of condition taints, which the daemon runs while it is the leader."""

import asyncio
import importlib
import time
from collections.abc import Callable, Iterable

from prometheus_client import CollectorRegistry

from scheduler.config.condition_taints import ConditionTaints
from scheduler.kube.client import Client
from scheduler.kube.events import EventRecorder
from scheduler.kube.pacing import Backoff
from scheduler.taints.reconciler import Reconciler
from scheduler.taints.report import TaintReporter

_HEALTHY_AFTER_SECONDS = 60.0


class TaintController:
    """Runs a `NodeWatch` and a `Reconciler` together, and replaces both after any failure.

    Make one for the process, since it registers metrics, and call `run` for each term of leadership. `node_uids`
    gives the nodes in the scheduler's cache, which must have been listed before `run`.
    """

    def __init__(
        self,
        config: ConditionTaints,
        *,
        client: Client,
        recorder: EventRecorder,
        registry: CollectorRegistry,
        reporter: str,
        node_uids: Callable[[], Iterable[str]],
    ) -> None:
        self._config = config
        self._client = client
        self._node_uids = node_uids
        self._report = TaintReporter(config, recorder=recorder, registry=registry, reporter=reporter)

    async def run(self) -> None:
        """Ends only by cancellation."""
        backoff = Backoff(first=1.0, longest=30.0)
        try:
            while True:
                started = time.monotonic()
                # gather makes a task of it: a task group that fails while it is cancelled swallows the cancellation.
                [failure] = await asyncio.gather(self._run_once(), return_exceptions=True)
                self._report.restarting(failure.exceptions[0] if isinstance(failure, BaseExceptionGroup) else failure)
                if time.monotonic() - started > _HEALTHY_AFTER_SECONDS:
                    backoff.reset()
                await asyncio.sleep(backoff.next_delay())
        finally:
            self._report.counts(tainted=0, held_back=0)

    async def _run_once(self) -> None:
        await asyncio.to_thread(importlib.import_module, "kopf")  # The import would hold up the first bindings.
        from scheduler.taints.watch import NodeWatch

        reconciler = Reconciler(self._config, client=self._client, report=self._report)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(reconciler.run(self._node_uids))
            tasks.create_task(NodeWatch(reconciler, self._client.credentials).run())
