"""Prints the Pending workloads on one screen, in the order of the queue."""

import textwrap
from collections.abc import Sequence

from scheduler.cli.page import Page, Row, counted, duration
from scheduler.offline.pending.report import Backlog, Waiting

_MOST_ROWS = 32
_ROWS_BEFORE_FOLDING = 22
_CAUSES_SHOWN = 2
_CAUSE_WIDTH = 110


def print_backlog(report: Backlog, *, every_row: bool) -> None:
    page, rows = Page(), report.workloads
    where = f"namespace {report.namespace}" if report.namespace else "any namespace"
    if not rows:
        page.line(f"No pod in {where} is waiting for a node.", style="bold green")
    else:
        where = f" in {where}" if report.namespace else ""
        page.line(f"{counted(report.pods, 'Pending pod')} of {counted(len(rows), 'workload')}{where}.", style="bold")
        groups = [[row] for row in rows] if every_row or len(rows) <= _MOST_ROWS else _folded(rows)
        first = 1 if report.namespace else 0
        header = ("NAMESPACE", "WORKLOAD", "PODS", "WAIT", "PLACE", "CAUSE")[first:]
        lines = [_line(group)[first:] for group in groups]
        page.table(header, lines, numeric=[header.index(title) for title in ("PODS", "WAIT", "PLACE")])
        if len(groups) < len(rows):
            page.line("Rows with + stand for several workloads; --every-row lists each.", style="dim")
    page.line("")
    closing = [("Config", report.configuration), *(("Unchecked", what) for what in report.unchecked)]
    page.pairs(closing + [("Note", note) for note in report.notes])


def _folded(rows: Sequence[Waiting]) -> list[list[Waiting]]:
    """The head of the queue as it is, then one group for each of the commonest causes, and one for all the rest."""
    by_cause: dict[str, list[Waiting]] = {}
    for row in rows[_ROWS_BEFORE_FOLDING:]:
        by_cause.setdefault(row.causes[0].text, []).append(row)
    groups = sorted(by_cause.values(), key=lambda group: -sum(row.pods for row in group))
    room = _MOST_ROWS - _ROWS_BEFORE_FOLDING - 1
    rest = [row for group in groups[room:] for row in group]
    return [*([row] for row in rows[:_ROWS_BEFORE_FOLDING]), *groups[:room], *([rest] if rest else [])]


def _line(group: Sequence[Waiting]) -> Row:
    first, namespaces = group[0], len({row.namespace for row in group})
    return (
        first.namespace + _more(namespaces),
        f"{first.kind}/{first.name}{_more(len(group))}",
        f"{sum(row.pods for row in group):,}",
        duration(max(row.longest_wait_seconds for row in group)),
        min((row.place for row in group if row.place), default="-"),
        _causes(group),
    )


def _more(number: int) -> str:
    return f" +{number - 1:,}" if number > 1 else ""


def _causes(group: Sequence[Waiting]) -> str:
    if len(group) > 1:
        texts = {row.causes[0].text for row in group}
        return _short(texts.pop()) if len(texts) == 1 else counted(len(texts), "other cause")
    causes = group[0].causes
    if len(causes) == 1:
        return _short(causes[0].text)
    return "; ".join(f"{_short(each.text)} ({each.pods:,})" for each in causes[:_CAUSES_SHOWN]) + _more(len(causes) - 1)


def _short(text: str) -> str:
    return textwrap.shorten(text, _CAUSE_WIDTH, placeholder=" ...")
