"""Owns keeping the condition-taint controller running for a term of leadership, whatever fails inside it."""

import asyncio
import importlib
import time
from collections.abc import Callable

from prometheus_client import CollectorRegistry

from scheduler.config.condition_taints import ConditionTaints
from scheduler.kube.client import Client
from scheduler.kube.events import EventRecorder
from scheduler.kube.pacing import Backoff
from scheduler.taints.reconciler import Reconciler
from scheduler.taints.report import Report

_HEALTHY_AFTER_SECONDS = 60.0


class TaintController:
    """Make one for the process. kopf takes over SIGTERM and SIGINT at each start; `restore_signals` is then called."""

    def __init__(
        self,
        config: ConditionTaints,
        *,
        client: Client,
        recorder: EventRecorder,
        registry: CollectorRegistry,
        reporter: str,
        restore_signals: Callable[[], None],
    ) -> None:
        self._config = config
        self._client = client
        self._restore_signals = restore_signals
        self._report = Report(config, recorder=recorder, registry=registry, reporter=reporter)

    async def run(self) -> None:
        """Ends only by cancellation."""
        backoff = Backoff(first=1.0, longest=30.0)
        term = asyncio.current_task()
        try:
            while True:
                started = time.monotonic()
                try:
                    await self._run_once()
                except* Exception as failures:
                    self._report.restarting(failures.exceptions[0])
                if term and term.cancelling():  # A task group that fails while it is cancelled raises only the failure.
                    raise asyncio.CancelledError
                if time.monotonic() - started > _HEALTHY_AFTER_SECONDS:
                    backoff.reset()
                await asyncio.sleep(backoff.next_delay())
        finally:
            self._report.counts(tainted=0, held_back=0)

    async def _run_once(self) -> None:
        await asyncio.to_thread(importlib.import_module, "kopf")  # Slow enough to hold up the first bindings.
        from scheduler.taints.watch import watch_nodes

        reconciler = Reconciler(self._config, client=self._client, report=self._report)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(reconciler.run())
            tasks.create_task(
                watch_nodes(reconciler, credentials=self._client.credentials, restore_signals=self._restore_signals)
            )
