"""Lists what is Pending and why, by playing the daemon's queue once on a snapshot of the cluster."""

import asyncio

from scheduler.config import Problem
from scheduler.offline.live import Access, connect
from scheduler.offline.pending.report import Backlog
from scheduler.offline.pending.survey import survey
from scheduler.offline.rules import RuleSource, installed_rules, local_rules
from scheduler.offline.snapshot import Snapshot, read_pods, read_snapshot
from scheduler.offline.workloads import needs_node

__all__ = ["Backlog", "pending"]


def pending(
    access: Access, source: RuleSource, *, namespace: str | None, everywhere: bool
) -> tuple[Backlog, list[Problem]]:
    """Also returns the warnings about its input. Raises `InputError` and `live.Unreadable`."""
    local = local_rules(source)

    async def read() -> tuple[Snapshot, str | None]:
        async with connect(access) as live:
            wanted = None if everywhere else namespace or live.namespace
            pods = await read_pods(live)
            names = {pod.scheduler_name for pod in pods if needs_node(pod) and wanted in (None, pod.namespace)}
            return await read_snapshot(live, await installed_rules(local, source, live, names), pods), wanted

    snapshot, wanted = asyncio.run(read())
    return survey(snapshot, wanted), list(snapshot.rules.warnings)
