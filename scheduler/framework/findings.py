"""Rejections as Berth collected them, and kube-scheduler's way of summing them up."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from scheduler.cache.columns import Mask
from scheduler.framework.results import Blockers, Rejection


class Finding(NamedTuple):
    """A rejection, cut down to the nodes that were asked about, with the plugin that made it."""

    plugin: str
    nodes: Mask
    rejection: Rejection
    reports_all: bool = False

    @property
    def rule(self) -> str:
        return f"{self.plugin}: {self.rejection.reason}"

    @property
    def unresolvable(self) -> Mask:
        return self.nodes & np.logical_not(self.rejection.resolvable)

    def blockers(self) -> Blockers:
        try:
            blockers = self.rejection.blockers()
            if not isinstance(blockers, Blockers):
                raise TypeError(f"expected Blockers, got {type(blockers).__name__}")
        except Exception as error:
            raise ValueError(f'the blockers of "{self.plugin}" failed: {error}') from error
        return blockers


def first_failures(findings: Iterable[Finding]) -> Iterator[Finding]:
    """Keeps each node only in the findings of the first plugin that it fails, and there perhaps only in the first."""
    seen: Mask | np.bool_ = np.False_
    settled, plugin = seen, ""
    for finding in findings:
        if finding.plugin != plugin or not finding.reports_all:
            settled, plugin = seen, finding.plugin
        seen = seen | finding.nodes
        nodes = finding.nodes & ~settled
        if nodes.any():
            yield finding._replace(nodes=nodes)


def count_reasons(findings: Iterable[Finding]) -> Counter[str]:
    """How many nodes give each reason as their first."""
    nodes: dict[str, Mask] = {}
    for finding in first_failures(findings):
        reason = finding.rejection.reason
        nodes[reason] = nodes[reason] | finding.nodes if reason in nodes else finding.nodes
    return Counter({reason: int(np.count_nonzero(mask)) for reason, mask in nodes.items()})


def summarize(node_count: int, reasons: Mapping[str, int]) -> str:
    """Such as `0/3 nodes are available: 1 Insufficient cpu, 2 node(s) were unschedulable.`"""
    counted = sorted(f"{count} {reason}" for reason, count in reasons.items() if count)
    return f"0/{node_count} nodes are available: {', '.join(counted)}."
