"""Says why a pod is Pending, by running the daemon's engine on a snapshot of the cluster."""

import asyncio
from collections.abc import Sequence

from scheduler.config import Config, Problem
from scheduler.engine.profile import Profile
from scheduler.offline.explain.answer import answer
from scheduler.offline.explain.report import Explanation
from scheduler.offline.explain.snapshot import Question, read_snapshot

__all__ = ["Explanation", "Question", "explain"]


def explain(question: Question, *, config: Config, profiles: Sequence[Profile]) -> tuple[Explanation, list[Problem]]:
    """Also returns the warnings about its input. Raises `InputError` and `live.Unreadable`."""
    snapshot = asyncio.run(read_snapshot(question, profiles))
    return answer(snapshot, config, only_node=question.node), snapshot.warnings
