"""Prints a simulation's result. A terminal gets the first rows of each table, and a pipe gets them all."""

from collections.abc import Iterable, Iterator, Sequence

from scheduler.cli.page import Page, Row, counted, some_of
from scheduler.offline.simulate.report import NodeResult, Simulation, Usage

_ROWS_SHOWN = 20
_NAMES_SHOWN = 3
_FORCE_DELETE = "Replaced as shown only once they are force-deleted, or their node is deleted or marked out of service"
_UNITS = (("Pi", 2**50), ("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20), ("Ki", 2**10))


def print_simulation(report: Simulation) -> None:
    page = Page()
    for section in (_placements, _victims, _utilisation, _devices, _pending, _incomplete):
        section(page, report)
    page.pairs([*_closing(report), *(("Note", note) for note in report.notes)])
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
    _table(page, "Pending", ("POD", "REASON"), _by_message(pending) if page.on_terminal else pending)


def _by_message(pods: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    names: dict[str, list[str]] = {}
    for name, message in pods:
        names.setdefault(message, []).append(name)
    return [(some_of(alike, _NAMES_SHOWN if len(alike) <= _NAMES_SHOWN else 1), why) for why, alike in names.items()]


def _incomplete(page: Page, report: Simulation) -> None:
    rows = [(each.kind, f"{each.namespace}/{each.name}", each.reason) for each in report.incomplete]
    _table(page, "Left out", ("KIND", "NAME", "REASON"), rows)


def _closing(report: Simulation) -> Iterator[tuple[str, str]]:
    if report.skipped:
        yield "Skipped", ", ".join(f"{number} {kind}" for kind, number in report.skipped.items())
    if outage := report.outage:
        for pods, what in (
            (outage.staying, "Never evicted or replaced, since they tolerate an unreachable node"),
            (outage.placed_on_unreachable, "Placed on an unreachable node, where they cannot start"),
            (outage.need_force_delete, _FORCE_DELETE),
        ):
            if pods:
                yield "Outage", f"{what}: {some_of(pods, _NAMES_SHOWN)}."
    if moves := report.rescheduling:
        before, after = moves.nodes_in_use_before, moves.nodes_in_use_after
        yield (
            "Rescheduled",
            f"Nodes in use: {before:,} before, {after:,} after. {counted(moves.pods_moved, 'pod')} moved.",
        )
    if found := [each for each in report.added_nodes if each.auto]:
        added = " and ".join(f"{counted(each.count, 'node')} like {each.copy_of}" for each in found)
        if report.incurable:
            yield "Add", f"{added}, the fewest that place every pod that more of them can help."
            for names, why in _by_message((f"{pod.namespace}/{pod.name}", pod.message) for pod in report.incurable):
                yield "No cure", f"{names}, even with copies to spare: {why}"
        else:
            but = " that was not left out" if report.incomplete else ""
            yield "Add", f"{added}, the fewest with which every pod{but} fits."


def _utilisation(page: Page, report: Simulation) -> None:
    if not report.nodes:
        return

    def row(name: str, resources: dict[str, Usage]) -> Row:
        return name, *(_usage(resource, usage) for resource, usage in resources.items())

    nodes = sorted((node for node in report.nodes if not node.unreachable), key=_fullness, reverse=True)
    rows = [row("reachable nodes" if report.outage else "all nodes", report.resources)]
    if lacking := _lacking(report, nodes):
        rows.append(row(f"{len(lacking):,} with no {' or '.join(report.extended_resources)}", _sum(lacking.values())))
    rows += (row(node.name, node.resources) for node in nodes if node.name not in lacking)
    header = ("NODE", *(name.upper() for name in report.resources))
    _table(page, "Requested, fullest node first", header, rows, numeric=range(1, len(header)))


def _devices(page: Page, report: Simulation) -> None:
    nodes = [node for node in report.nodes if any(each.allocatable for each in node.devices.values())]
    counts = [("all nodes", report.devices), *((node.name, node.devices) for node in nodes)] if nodes else []
    rows = [(name, *(_usage("devices", usage) for usage in by_class.values())) for name, by_class in counts]
    _table(page, "Devices in use, by class", ("NODE", *report.devices), rows, numeric=range(1, len(report.devices) + 1))


def _lacking(report: Simulation, nodes: Sequence[NodeResult]) -> dict[str, dict[str, Usage]]:
    """The nodes that share one line, since they got no pod and have none of the extended resources asked for."""
    chosen = {pod.node for pod in report.pods}
    lacking = {
        node.name: node.resources
        for node in nodes
        if node.name not in chosen and not any(node.resources[name].allocatable for name in report.extended_resources)
    }
    return lacking if report.extended_resources and len(lacking) > 1 else {}


def _sum(nodes: Iterable[dict[str, Usage]]) -> dict[str, Usage]:
    total: dict[str, Usage] = {}
    for resources in nodes:
        for name, usage in resources.items():
            so_far = total.setdefault(name, Usage(0, 0))
            so_far.requested += usage.requested
            so_far.allocatable += usage.allocatable
    return total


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
    if report.outage and report.outage.placed_on_unreachable:
        parts.append(f"{len(report.outage.placed_on_unreachable):,} on an unreachable node")
    nodes = [counted(len(report.nodes), "node")]
    if report.outage:
        nodes.append(f"{sum(node.unreachable for node in report.nodes):,} unreachable")
    nodes.append(f"{sum(node.idle and not node.unreachable for node in report.nodes):,} idle")
    left_out = f" Incomplete: {counted(len(report.incomplete), 'object')} left out." if report.incomplete else ""
    return f"{', '.join(parts)}. {', '.join(nodes)}.{left_out}"
