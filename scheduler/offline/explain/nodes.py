"""Describes each node: the scores of those that pass, and every failure of the rest, with the closest first."""

from functools import reduce

import numpy as np

from scheduler.engine.cycle import Cycle
from scheduler.engine.filtering import FilterResult
from scheduler.framework import Area, Cluster, Finding, Mask, Node, Numbers, Pod
from scheduler.offline.explain.report import Cause, Failure, NodeResult

_NOMINEES_NAMED = 3


def describe_nodes(pod: Pod, cycle: Cycle, area: Area | None) -> list[NodeResult]:
    """Raises PluginError."""
    filtered = cycle.filter(pod, area, every_rule=True)
    return _scored(pod, filtered.passing, cycle) + _rejected(pod, filtered, cycle.cluster)


def group_by_cause(nodes: list[NodeResult]) -> list[Cause]:
    names: dict[tuple[str, ...], list[str]] = {}
    for node in nodes:
        if node.failures:
            names.setdefault(tuple(dict.fromkeys(each.reason for each in node.failures)), []).append(node.name)
    return [Cause(list(reasons), members) for reasons, members in names.items()]


def excess_of(finding: Finding) -> Numbers:
    """By how much each node misses the rule."""
    try:
        return np.broadcast_to(np.asarray(finding.blockers().excess, dtype=np.float64), finding.nodes.shape)
    except (ValueError, TypeError):
        return np.ones(len(finding.nodes))


def _scored(pod: Pod, passing: Mask, cycle: Cycle) -> list[NodeResult]:
    rows = np.flatnonzero(passing)
    if not len(rows):
        return []
    total, by_plugin = cycle.score(pod, rows)
    columns = {name: np.broadcast_to(scores, len(rows)).tolist() for name, scores in by_plugin.items()}
    results = [
        NodeResult(
            cycle.cluster.node(row).name,
            score=_rounded(total[at]),
            scores={name: _rounded(column[at]) for name, column in columns.items()},
        )
        for at, row in enumerate(rows.tolist())
    ]
    return sorted(results, key=lambda result: (-(result.score or 0), result.name))


def _rounded(score: float) -> float:
    return int(score) if score == int(score) else round(float(score), 2)


def _rejected(pod: Pod, filtered: FilterResult, cluster: Cluster) -> list[NodeResult]:
    failures: dict[int, dict[Failure, None]] = {}
    distance, hard = np.zeros((2, len(cluster.nodes)))
    for finding, only_for_nominees in _once_each(filtered):
        rows = np.flatnonzero(finding.nodes)
        excess = excess_of(finding)[rows]
        # Rules have different units, so each excess is divided by the largest one of its rule.
        distance[rows] += excess / max(excess.max(initial=0), 1)
        hard += finding.unresolvable
        for row in rows.tolist():
            detail = _detail(finding, row)
            if only_for_nominees[row]:
                detail += _nominees(pod, cluster, row)
            failures.setdefault(row, {})[Failure(finding.plugin, finding.rejection.reason, detail)] = None
    order = sorted(failures, key=lambda row: (len(failures[row]), distance[row], hard[row], cluster.node(row).name))
    return [_failed_node(pod, cluster.node(row), list(failures[row])) for row in order]


def _failed_node(pod: Pod, node: Node, failures: list[Failure]) -> NodeResult:
    reasons = {failure.reason for failure in failures}
    short = (name for name in sorted(pod.requests.amounts) if f"Insufficient {name}" in reasons)
    return NodeResult(node.name, failures, lacks=next((name for name in short if not node.allocatable.get(name)), None))


def _once_each(filtered: FilterResult) -> list[tuple[Finding, Mask]]:
    """Merges the runs with and without nominated pods. Each finding comes with the nodes that only they block."""
    first, second = filtered.findings[: filtered.with_nominees], filtered.findings[filtered.with_nominees :]
    nowhere = np.zeros_like(filtered.passing)

    def failing(findings: list[Finding], rule: str) -> Mask:
        return reduce(np.logical_or, (each.nodes for each in findings if each.rule == rule), nowhere)

    return [
        *((each, ~failing(second, each.rule)) for each in first),
        *((each._replace(nodes=each.nodes & ~failing(first, each.rule)), nowhere) for each in second),
    ]


def _detail(finding: Finding, row: int) -> str:
    rejection = finding.rejection
    try:
        return str(rejection.detail(row)) if rejection.detail else rejection.reason
    except Exception as error:
        return f'{rejection.reason} (the detail of "{finding.plugin}" failed: {type(error).__name__}: {error})'


def _nominees(pod: Pod, cluster: Cluster, row: int) -> str:
    nominees = cluster.nominees_on(cluster.node(row).name)
    names = sorted(str(each) for each in nominees if each.priority >= pod.priority and each.uid != pod.uid)
    held = (hold for hold in cluster.holds if any(each.node_name == cluster.node(row).name for each in hold.pods))
    if not names and any(hold.applies_to(pod) for hold in held):
        return ", counting held room"
    return f", counting nominated {', '.join(names[:_NOMINEES_NAMED]) or 'pods'}"
