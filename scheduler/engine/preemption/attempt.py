"""The handle that a PostFilter plugin works with."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from random import Random

import numpy as np

from scheduler.cache.cache import Cache
from scheduler.cache.columns import read_only
from scheduler.cache.trial import Trial
from scheduler.engine.filtering import Filters
from scheduler.framework import STUCK_AFTER, Finding, Mask, Pod


@dataclass(frozen=True, slots=True, kw_only=True)
class PreemptionLimits:
    """Which pods may be evicted for a pod or a gang."""

    below_priority: int
    spared: Collection[str]
    """The UIDs of pods that must stay, whatever their priority."""
    rounds: Mapping[str, int]
    """How often each plugin has already evicted for it."""


class FailedAttempt:
    """Implements `framework.Attempt`. `evictable` and `leaving` are cached, so first read them outside a trial."""

    def __init__(
        self, pod: Pod, cache: Cache, filters: Filters, random: Random, limits: PreemptionLimits, *, detaching: bool
    ) -> None:
        self._pod = pod
        self._cache = cache
        self._filters = filters
        self._limits = limits
        self.cluster = filters.cluster
        self.random = random
        self.detaching = detaching
        self.resolvable = self.cluster.nodes
        self.wanted = 1
        self.rounds = 0
        self.rejectors: set[str] = set()
        """The plugins that rejected a node in a trial. Their events wake the pod, as preemption may then work."""

    @cached_property
    def _lower_priority(self) -> Mask:
        table = self._cache.placed.table
        if min(table.priorities, default=math.inf) >= self._limits.below_priority:
            return np.zeros(len(table.row), dtype=np.bool_)
        return (table.priority < self._limits.below_priority) & (table.row >= 0)

    @cached_property
    def evictable(self) -> Mask:
        table = self._cache.placed.table
        if not self._lower_priority.any():
            return read_only(self._lower_priority)
        evictable = self._lower_priority & np.isinf(table.due) & self._pod.may_preempt
        evictable[[table.slot_of[uid] for uid in self._limits.spared if uid in table.slot_of]] = False
        return read_only(evictable)

    @cached_property
    def leaving(self) -> Mask:
        if not self._lower_priority.any():
            return read_only(self._lower_priority)
        due = self._cache.placed.table.due
        return read_only(self._lower_priority & np.isfinite(due) & (due > self._cache.clock() - STUCK_AFTER))

    def trial(self) -> Trial:
        return Trial(self._cache)

    def passing(self, nodes: Mask) -> Mask:
        return self._filters.run(self._pod, nodes & self.cluster.nodes).passing

    def findings(self, nodes: Mask) -> list[Finding]:
        findings = self._filters.run(self._pod, nodes & self.cluster.nodes, every_rule=True).findings
        self.rejectors.update(finding.plugin for finding in findings)
        return findings
