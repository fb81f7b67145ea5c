"""Prints a simulation's result. A terminal gets the first rows of each table, and a pipe gets them all."""

from collections.abc import Sequence

from scheduler.cli.page import Page, Row, counted, some_of
from scheduler.offline.simulate.report import NodeResult, Simulation, Usage

_ROWS_SHOWN = 20
_NAMES_SHOWN = 3
_UNITS = (("Pi", 2**50), ("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20), ("Ki", 2**10))


def print_simulation(report: Simulation) -> None:
    page = Page()
    for section in (_placements, _victims, _utilisation, _pending):
        section(page, report)
    skipped = ", ".join(f"{number} {kind}" for kind, number in report.skipped.items())
    page.pairs([("Skipped", skipped)] * bool(skipped) + [("Note", note) for note in report.notes])
    page.line(_summary(report), style="bold green" if report.fits else "bold red")


def _table(page: Page, title: str, header: Sequence[str], rows: Sequence[Row], numeric: Sequence[int] = ()) -> None:
    if not rows:
        return
    shown = rows[:_ROWS_SHOWN] if page.on_terminal else rows
    page.line(title, style="bold")
    page.table(header, shown, numeric=numeric)
    if len(shown) < len(rows):
        page.line(f"and {len(rows) - len(shown):,} more; pipe the output to see them all.", style="dim")
    page.line("")


def _placements(page: Page, report: Simulation) -> None:
    placed = [pod for pod in report.pods if pod.node]
    columns = 3 if any(pod.previous_node for pod in placed) else 2
    rows = [(f"{pod.namespace}/{pod.name}", pod.node, pod.previous_node or "")[:columns] for pod in placed]
    _table(page, "Placed", ("POD", "NODE", "WAS ON")[:columns], rows)


def _victims(page: Page, report: Simulation) -> None:
    now = {(pod.namespace, pod.name): pod.node or "Pending" for pod in report.pods}
    rows = [
        (
            f"{victim.namespace}/{victim.name}",
            victim.node,
            victim.preemptor,
            now[victim.namespace, victim.name] if victim.replaced else "none",
        )
        for victim in report.victims
    ]
    _table(page, "Evicted", ("POD", "NODE", "FOR", "REPLACEMENT"), rows)


def _pending(page: Page, report: Simulation) -> None:
    pending = [(f"{pod.namespace}/{pod.name}", pod.message) for pod in report.pods if not pod.node]
    if page.on_terminal:
        names: dict[str, list[str]] = {}
        for name, message in pending:
            names.setdefault(message, []).append(name)
        pending = [
            (some_of(alike, _NAMES_SHOWN if len(alike) <= _NAMES_SHOWN else 1), why) for why, alike in names.items()
        ]
    _table(page, "Pending", ("POD", "REASON"), pending)


def _utilisation(page: Page, report: Simulation) -> None:
    if not report.nodes:
        return

    def row(name: str, resources: dict[str, Usage]) -> Row:
        return name, *(_usage(resource, usage) for resource, usage in resources.items())

    nodes = sorted(report.nodes, key=_fullness, reverse=True)
    rows = [row("all nodes", report.resources), *(row(node.name, node.resources) for node in nodes)]
    header = ("NODE", *(name.upper() for name in report.resources))
    _table(page, "Requested, fullest node first", header, rows, numeric=range(1, len(header)))


def _fullness(node: NodeResult) -> float:
    return max(usage.requested / max(usage.allocatable, 1) for usage in node.resources.values())


def _usage(resource: str, usage: Usage) -> str:
    if not usage.allocatable and not usage.requested:
        return "-"
    suffix, unit = "", 1000 if resource == "cpu" else 1
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        suffix, unit = next((each for each in _UNITS if each[1] <= max(usage.allocatable, usage.requested)), ("", 1))
    used, room = (f"{amount / unit:.2f}".rstrip("0").rstrip(".") for amount in (usage.requested, usage.allocatable))
    share = f" {usage.requested / usage.allocatable:4.0%}" if usage.allocatable else ""
    return f"{used}/{room}{suffix}{share}"


def _summary(report: Simulation) -> str:
    if not report.nodes:
        return "Nothing can be placed without nodes."
    placed = sum(pod.node is not None for pod in report.pods)
    parts = [f"{placed:,} of {counted(len(report.pods), 'pod')} placed" if report.pods else "No pod needs a node"]
    if placed < len(report.pods):
        parts.append(f"{len(report.pods) - placed:,} Pending")
    if report.victims:
        parts.append(f"{len(report.victims):,} evicted")
    idle = sum(node.idle for node in report.nodes)
    return f"{', '.join(parts)}. {counted(len(report.nodes), 'node')}, {idle:,} idle."
