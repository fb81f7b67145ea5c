"""Prints an explanation on about one screen: the answer first, then why, then what would help."""

from collections.abc import Iterator

from scheduler.cli.page import Page, Row, counted, some_of
from scheduler.offline.explain.report import Cause, Explanation, GangResult, MovePlan, NodeResult, Preemption

_CAUSES_SHOWN = 5
_OTHER_CAUSES_SHOWN = 3
_DETAIL_LINES = 12
_BEST_SHOWN = 3
_NAMES_WIDTH = 22
_VICTIMS_SHOWN = 8
_MOVES_SHOWN = 16
_STYLES = {"fits": "green", "bound": "green", "does-not-fit": "red"}


def print_explanation(report: Explanation, *, only_node: str | None) -> None:
    page = Page()
    page.line(_headline(report, only_node), style=f"bold {_STYLES.get(report.verdict, 'yellow')}")
    page.pairs(list(_facts(report)))
    if passing := [node for node in report.nodes if not node.failures]:
        _print_scores(page, report, passing)
    if report.causes:
        _print_causes(page, report, brief=bool(passing))
    if report.remedies or report.plan:
        page.heading("What would help")
        about = f"for {report.gang.next}, " if report.gang and report.gang.next else ""
        page.pairs([(remedy.node, about + ", and ".join(remedy.changes)) for remedy in report.remedies])
    if report.plan:
        _print_plan(page, report.plan, after_remedies=bool(report.remedies))
    if closing := list(_closing(report, only_node)):
        page.line("")
        page.pairs(closing)


def _headline(report: Explanation, only_node: str | None) -> str:
    pod, passing = f"Pod {report.namespace}/{report.name}", sum(not node.failures for node in report.nodes)
    where = only_node or f"{passing:,} of {counted(len(report.nodes), 'node')}"
    if report.verdict == "fits":
        return f"{pod} fits on {where}."
    if report.verdict == "unknown" and passing:
        return f"{pod} may fit on {where}, but not every rule could be checked."
    if report.verdict != "does-not-fit":
        return f"{pod}: {report.message}."
    if report.gang and report.gang.next:
        return f"{pod} cannot start, because its gang does not fit."
    if only_node and not passing:
        return f"{pod} does not fit on {only_node}."
    if passing or not report.nodes:
        return f"{pod} cannot be placed: {report.message.rstrip('.')}."
    until = ", until other pods have left" if report.preemption and not report.preemption.dry_run else ""
    return f"{pod} fits on none of {counted(len(report.nodes), 'node')}{until}."


def _facts(report: Explanation) -> Iterator[tuple[str, str]]:
    if workload := report.workload:
        which = "; this one stands for them" if workload.pending > 1 else ""
        counts = f"{counted(workload.pods, 'pod')}, {workload.pending or 'none'} without a node{which}"
        yield "Workload", f"{workload.kind}/{workload.name} has {counts}"
    if event := report.preempted:
        parts = ("at", event.time), ("by", event.scheduler), ("for the pod", event.by), ("on", event.node)
        yield "Preempted", " ".join(f"{word} {value}" for word, value in parts if value)
        yield "Event", event.message
    if report.verdict not in ("bound", "ended"):
        requests = ", ".join(f"{name} {amount}" for name, amount in report.requests.items()) or "nothing"
        yield "Requests", f"{requests}; priority {report.priority}"
        other = f", standing in for {report.scheduler_name}" if report.scheduler_name != report.profile else ""
        yield "Profile", report.profile + other
        yield "Config", report.configuration
    if report.condition:
        yield "Recorded", f"{report.condition.reason}: {report.condition.message}"
    if report.gang and report.gang.min_members:  # A `basic` PodGroup has no minimum to report on.
        yield "Gang", _gang(report.gang, preempting=report.preemption is not None)
    yield from (("Waiting", cause) for cause in report.waiting)
    yield from (("Unchecked", what) for what in report.unchecked)


def _gang(gang: GangResult, *, preempting: bool) -> str:
    text = f"{gang.name} needs {counted(gang.min_members, 'member')}: {gang.placed} placed, {gang.waiting} waiting"
    if gang.fit is not None:
        text += f"; {gang.fit} fit{' once other pods have left' if preempting else ''}"
    return text + (f", and the next is {gang.next}" if gang.next else "")


def _print_scores(page: Page, report: Explanation, passing: list[NodeResult]) -> None:
    best = passing[:_BEST_SHOWN]
    tied = sum(node.score == best[0].score for node in passing)
    page.heading("Best nodes" + (f" ({tied:,} tie for first)" if tied > 1 else ""))
    rows: list[Row] = [
        (plugin, report.weights[plugin], *(node.scores[plugin] for node in best)) for plugin in best[0].scores
    ]
    rows.append(("total", "", *(node.score for node in best)))
    page.table(("PLUGIN", "WEIGHT", *(node.name for node in best)), rows, numeric=range(1, len(best) + 2))


def _print_causes(page: Page, report: Explanation, *, brief: bool) -> None:
    about = f" for {report.gang.next}, with the others placed" if report.gang and report.gang.next else ""
    page.heading("Other nodes" if brief else f"Why not{about}" + (", nearest miss first" if report.nodes[1:] else ""))
    by_name = {node.name: node for node in report.nodes}
    lacking = _lacking(report)
    folded = {name for names in lacking.values() for name in names}
    others = [
        Cause(each.reasons, kept) for each in report.causes if (kept := [n for n in each.nodes if n not in folded])
    ]
    causes = others[: _OTHER_CAUSES_SHOWN if brief else _CAUSES_SHOWN]
    # Each cause shows the node that came closest to fitting. Spare lines show more nodes, for the first causes first.
    spare = (0 if brief else _DETAIL_LINES) - sum(len(by_name[cause.nodes[0]].failures) for cause in causes)
    rows: list[Row] = []
    for cause in causes:
        lines = _cause_rows(cause, by_name, spare=max(min(spare, _DETAIL_LINES // min(len(causes) + 1, 4)), 0))
        spare -= len(lines) - len(by_name[cause.nodes[0]].failures)
        rows += lines
    rows += (_nodes_row(names, f"has no {resource}") for resource, names in lacking.items())
    page.table(("COUNT", "NODES", "PROBLEM"), rows, numeric=[0])
    if rest := others[len(causes) :]:
        nodes = counted(sum(len(cause.nodes) for cause in rest), "node")
        page.line(f"and {nodes} with {counted(len(rest), 'other cause')}; --node NAME shows one.", style="dim")


def _lacking(report: Explanation) -> dict[str, list[str]]:
    """By resource, the nodes that have none of it. They share one row, since what else they fail does not matter."""
    names: dict[str, list[str]] = {}
    for node in report.nodes:
        if node.lacks:
            names.setdefault(node.lacks, []).append(node.name)
    return {resource: nodes for resource, nodes in names.items() if len(nodes) > 1}


def _nodes_row(names: list[str], problem: str) -> Row:
    return f"{len(names):,}", some_of(names, max(min(_NAMES_WIDTH // (len(names[0]) + 2), 3), 1)), problem


def _cause_rows(cause: Cause, by_name: dict[str, NodeResult], *, spare: int) -> list[Row]:
    """Nodes that fail with the same details share their rows."""
    alike: dict[tuple[str, ...], list[str]] = {}
    for name in cause.nodes:
        alike.setdefault(tuple(dict.fromkeys(each.detail for each in by_name[name].failures)), []).append(name)
    rows: list[Row] = []
    left, room = len(cause.nodes), spare + len(next(iter(alike)))
    for details, names in alike.items():
        if rows and len(rows) + len(details) + (len(names) < left) > room:
            rows.append((f"{left:,}", "more", "; ".join(each.removeprefix("node(s) ") for each in cause.reasons)))
            break
        rows.append(_nodes_row(names, details[0]))
        rows += (("", "", f"and {detail}") for detail in details[1:])
        left -= len(names)
    return rows


def _print_plan(page: Page, plan: MovePlan, *, after_remedies: bool) -> None:
    nodes = sorted({each.node for each in plan.admitted})
    who = "the pod fits" if len(plan.admitted) == 1 else f"{len(plan.admitted):,} members fit"
    if after_remedies:
        page.line("")
    page.line(f"With {counted(len(plan.moves), 'move')}, within disruption budgets, {who} on {some_of(nodes, 4)}:")
    rows = [
        (
            f"{move.namespace}/{move.name}",
            move.node,
            move.new_node + " (create it again: it has no controller)" * (not move.has_controller),
        )
        for move in plan.moves[:_MOVES_SHOWN]
    ]
    page.table(("EVICT", "FROM", "REPLACEMENT FITS ON"), rows)
    if rest := plan.moves[_MOVES_SHOWN:]:
        page.line(f"and {len(rest):,} more; -o json lists them.", style="dim")
    if plan.order == "cordon":
        page.line(f"Cordon {', '.join(plan.cordon)} until the replacements have nodes, or they may take the room.")
    elif plan.order == "waiting-first":
        page.line("The replacements must come after the waiting pods have nodes, or they may take the room.")


def _closing(report: Explanation, only_node: str | None) -> Iterator[tuple[str, str]]:
    if report.preemption and only_node not in (None, report.preemption.node):
        yield "Preemption", f"would choose another node, {report.preemption.node}."
    elif report.preemption:
        yield "Preemption", _preemption(report.preemption)
    elif report.no_preemption:
        reason = report.no_preemption.removeprefix("preemption: ")
        brief = only_node or (report.condition and report.condition.message.endswith(reason))
        yield "Preemption", "would not help." if brief else f"would not help: {reason}"
    if report.gang and report.gang.next and not report.plan and not only_node:
        yield "Moves", "none were found that admit the gang, within budgets and with a node for each moved pod."
    yield from (("Note", note) for note in report.notes)


def _preemption(preemption: Preemption) -> str:
    victims = [
        f"{each.namespace}/{each.name} (priority {each.priority}{f', on {each.node}' * (each.node != preemption.node)})"
        for each in preemption.victims
    ]
    steps = [f"evict {some_of(victims, _VICTIMS_SHOWN)}"] if victims else []
    if preemption.awaited or not victims:
        steps.append(f"wait for {some_of(preemption.awaited, _VICTIMS_SHOWN) or 'a detaching volume'} to go")
    text = f"would {' and '.join(steps)} to make room on {preemption.node}"
    if preemption.budget_violations:
        text += f", with {counted(preemption.budget_violations, 'victim')} beyond a disruption budget"
    return f"{text}, but is set to dryRun." if preemption.dry_run else f"{text}."
