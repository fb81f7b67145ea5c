"""Rejections as Berth collected them, and kube-scheduler's way of summing them up."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from scheduler.cache.columns import Indexes, Mask, Numbers
from scheduler.cache.pod_table import PodSet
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
        """Checked, so that a fault in them names their plugin and not the one that uses them."""
        with self._blamed():
            blockers = self.rejection.blockers()
            if not isinstance(blockers, Blockers) or not isinstance(blockers.pods, PodSet | None):
                raise TypeError("expected Blockers, whose pods are a PodSet or None")
            size, domains = len(self.nodes), blockers.domains
            _check_numbers("excess", blockers.excess, size)
            _check_numbers("exact", blockers.exact, size)
            if domains is not None and (domains.shape != (size,) or domains.dtype.kind != "i" or domains.min() < 0):
                raise TypeError(f"domains must be {size} whole numbers, from 0 up")
        return replace(blockers, weights=blockers.weights and partial(self._weights, blockers.weights))

    def _weights(self, weigh: Callable[[Indexes], Numbers], slots: Indexes) -> Numbers:
        with self._blamed():
            return _check_numbers("weights", weigh(slots), len(slots))

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise ValueError(f'the blockers of "{self.plugin}" failed: {error}') from error


def _check_numbers(name: str, values: Numbers | int, size: int) -> Numbers:
    numbers = np.asarray(values, dtype=np.float64)
    if numbers.shape not in ((), (size,)) or not np.isfinite(numbers).all():
        raise TypeError(f"{name} must be one finite number, or {size} of them")
    return numbers if numbers.shape else np.full(size, numbers)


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
