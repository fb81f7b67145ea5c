"""Says why a pod is Pending, by running the daemon's engine on a snapshot of the cluster."""

import asyncio

from scheduler.config import Problem
from scheduler.offline.explain.answer import answer, answer_for_gone
from scheduler.offline.explain.question import Question, read_subject
from scheduler.offline.explain.report import Explanation
from scheduler.offline.explain.targets import Gone

__all__ = ["Explanation", "Question", "explain"]


def explain(question: Question) -> tuple[Explanation, list[Problem]]:
    """Also returns the warnings about its input. Raises `InputError` and `live.Unreadable`."""
    subject = asyncio.run(read_subject(question))
    if isinstance(subject, Gone):
        return answer_for_gone(subject), []
    return answer(subject, only_node=question.node), [*subject.snapshot.rules.warnings, *subject.warnings]
