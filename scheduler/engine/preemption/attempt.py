"""The handle that a PostFilter plugin works with."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from scheduler.cache.cache import Cache
from scheduler.cache.columns import read_only
from scheduler.cache.trial import Trial
from scheduler.engine.filtering import Filters
from scheduler.framework import STUCK_AFTER, Finding, Mask, Pod, VictimLimit


@dataclass(frozen=True, slots=True, kw_only=True)
class PreemptionLimits:
    """Which pods may be evicted for a pod or a gang."""

    below_priority: int
    spared: Collection[str]
    """The UIDs of pods that must stay, whatever their priority."""
    rounds: Mapping[str, int]
    """How often each plugin has already evicted for it."""
    unit: Sequence[Pod]
    among: Collection[str] | None = None
    """If it is given, only the pods with these UIDs may be evicted."""


class FailedAttempt:
    """Implements `framework.Attempt`. One object serves each PostFilter plugin in turn."""

    def __init__(
        self, pod: Pod, cache: Cache, filters: Filters, random: Random, limits: PreemptionLimits, *, detaching: bool
    ) -> None:
        self._pod = pod
        self._cache = cache
        self._filters = filters
        self._limits = limits
        self.cluster = filters.cluster
        self.unit = limits.unit
        self.random = random
        self.detaching = detaching
        self.resolvable = self.cluster.nodes
        self.wanted = 1
        self.rounds = 0
        self.victim_limits: list[VictimLimit] = []
        self.find_victims(None)
        self.rejectors: set[str] = set()
        """The plugins that rejected a node in a trial. Their events wake the pod, as preemption may then work."""

    def find_victims(self, reclaimable: Mask | None) -> None:
        """Sets `evictable` and `leaving`, to the pods of lower priority and those that one plugin may reclaim."""
        table, below = self._cache.placed.table, self._limits.below_priority
        if reclaimable is None and min(table.priorities, default=math.inf) >= below:
            self.evictable = self.leaving = read_only(np.zeros(len(table.row), dtype=np.bool_))
            return
        outranked = ((table.priority < below) | (False if reclaimable is None else reclaimable)) & (table.row >= 0)
        evictable = outranked & np.isinf(table.due) & ~table.mirror & self._pod.may_preempt
        evictable[[table.slot_of[uid] for uid in self._limits.spared if uid in table.slot_of]] = False
        if self._limits.among is not None:
            among = np.zeros_like(evictable)
            among[[table.slot_of[uid] for uid in self._limits.among if uid in table.slot_of]] = True
            evictable &= among
        for limit in self.victim_limits:
            if limit.protected is not None:
                evictable &= ~limit.protected
        self.evictable = read_only(evictable)
        self.leaving = read_only(outranked & np.isfinite(table.due) & (table.due > self._cache.clock() - STUCK_AFTER))

    def allows(self, victims: Sequence[Pod]) -> bool:
        return all(limit.allows(victims) for limit in self.victim_limits if limit.allows)

    def trial(self) -> Trial:
        return Trial(self._cache)

    def passing(self, nodes: Mask) -> Mask:
        return self._filters.run(self._pod, nodes & self.cluster.nodes).passing

    def findings(self, nodes: Mask) -> list[Finding]:
        findings = self._filters.run(self._pod, nodes & self.cluster.nodes, every_rule=True).findings
        self.rejectors.update(finding.plugin for finding in findings)
        return findings
