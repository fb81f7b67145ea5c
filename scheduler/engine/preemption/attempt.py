"""The handle that a PostFilter plugin works with."""

import math
from collections.abc import Collection
from functools import cached_property
from random import Random

import numpy as np

from scheduler.cache.cache import Cache
from scheduler.cache.columns import read_only
from scheduler.cache.trial import Trial
from scheduler.engine.filtering import Filters
from scheduler.framework import STUCK_AFTER, Finding, Mask, Pod


class FailedAttempt:
    """Implements `framework.Attempt`. Read `evictable` and `leaving` outside any trial of the plugin's own."""

    def __init__(
        self,
        pod: Pod,
        cache: Cache,
        filters: Filters,
        *,
        random: Random,
        below_priority: int,
        spared: Collection[str],
        detaching: bool,
    ) -> None:
        self._pod = pod
        self._cache = cache
        self._filters = filters
        self._below_priority = below_priority
        self._spared = spared
        self.cluster = filters.cluster
        self.random = random
        self.detaching = detaching
        self.resolvable = self.cluster.nodes
        self.wanted = 1
        self.rounds = 0
        self.rejectors: set[str] = set()
        """Every plugin that stood in the way of a trial. A change that sways one may make preemption possible."""

    @cached_property
    def _outranked(self) -> Mask:
        table = self._cache.placed.table
        if min(table.priorities, default=math.inf) >= self._below_priority:
            return np.zeros(len(table.row), dtype=np.bool_)
        return (table.priority < self._below_priority) & (table.row >= 0)

    @cached_property
    def evictable(self) -> Mask:
        table = self._cache.placed.table
        if not self._outranked.any():
            return read_only(self._outranked)
        evictable = self._outranked & np.isinf(table.due) & self._pod.may_preempt
        evictable[[table.slot_of[uid] for uid in self._spared if uid in table.slot_of]] = False
        return read_only(evictable)

    @cached_property
    def leaving(self) -> Mask:
        if not self._outranked.any():
            return read_only(self._outranked)
        due = self._cache.placed.table.due
        return read_only(self._outranked & np.isfinite(due) & (due > self._cache.clock() - STUCK_AFTER))

    def trial(self) -> Trial:
        return Trial(self._cache)

    def passing(self, nodes: Mask) -> Mask:
        return self._filters.run(self._pod, nodes & self.cluster.nodes).passing

    def findings(self, nodes: Mask) -> list[Finding]:
        findings = self._filters.run(self._pod, nodes & self.cluster.nodes, every_rule=True).findings
        self.rejectors.update(finding.plugin for finding in findings)
        return findings
