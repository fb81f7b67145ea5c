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
        try:
            while True:
                started = time.monotonic()
                self._report.restarting(await self._run_until_failure())
                if time.monotonic() - started > _HEALTHY_AFTER_SECONDS:
                    backoff.reset()
                await asyncio.sleep(backoff.next_delay())
        finally:
            self._report.counts(tainted=0, held_back=0)

    async def _run_until_failure(self) -> BaseException | None:
        # In a task of its own: a task group that fails while it is cancelled would swallow the cancellation.
        [failure] = await asyncio.gather(self._run_once(), return_exceptions=True)
        return failure.exceptions[0] if isinstance(failure, BaseExceptionGroup) else failure

    async def _run_once(self) -> None:
        await asyncio.to_thread(importlib.import_module, "kopf")  # Slow enough to hold up the first bindings.
        from scheduler.taints.watch import watch_nodes

        reconciler = Reconciler(self._config, client=self._client, report=self._report)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(reconciler.run())
            tasks.create_task(
                watch_nodes(reconciler, credentials=self._client.credentials, restore_signals=self._restore_signals)
            )
