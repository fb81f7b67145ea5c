"""Berth's side: one engine for the whole run, fed by informers, so that a stale index shows."""

import asyncio
import math
import time
from collections import Counter
from functools import partial
from random import Random

import numpy as np

from scheduler.engine.engine import Engine
from scheduler.engine.results import Placement
from scheduler.framework import STUCK_AFTER, Pod
from scheduler.framework.findings import first_failures
from scheduler.kube.informer import Informer
from scheduler.model.kinds import UNFINISHED_PODS, decoder
from tests.parity.outcome import Outcome
from tests.parity.progress import Progress

GONE = math.inf


class Subject:
    def __init__(self, client, profiles, kinds):
        self.now = time.time()
        self.engine = Engine(profiles, clock=lambda: self.now, random=Random(0))
        self.versions = {}
        """The newest resourceVersion seen of each kind."""
        self._seen = {}
        self._progress = Progress()
        self._failure = None
        self._informers = [
            Informer(
                client,
                kind.resource,
                decode=decoder(kind),
                on_update=partial(self._apply, gone=False),
                on_delete=partial(self._apply, gone=True),
                known=partial(self.engine.cache.known, kind),
                field_selector=UNFINISHED_PODS if kind is Pod else "",
            )
            for kind in kinds
        ]
        self.resources = [informer.resource for informer in self._informers]

    async def run(self):
        async with asyncio.TaskGroup() as tasks:
            for informer in self._informers:
                tasks.create_task(informer.run())

    async def synced(self):
        for informer in self._informers:
            await informer.synced.wait()

    def _apply(self, item, *, gone):
        try:
            (self.engine.remove if gone else self.engine.put)(item)
        except Exception as error:  # An informer would only log it.
            self._failure = error
        resource, version = item.resource, int(item.resource_version)
        self.versions[resource] = max(self.versions.get(resource, 0), version)
        self._seen[item.uid] = GONE if gone else version
        self._progress.made()

    async def has_seen(self, writes):
        """`writes` holds a resourceVersion, or GONE, by UID."""
        for uid, version in writes.items():
            await self._progress.until(lambda u=uid, v=version: self._seen.get(u, 0) >= v, "Berth's watches")
        if self._failure:
            raise self._failure

    def let_waits_expire(self):
        """Moves the clock on, so that no verdict depends on how fast the test runs."""
        self.now += STUCK_AFTER + 1

    def verdict(self, pod):
        """The outcome, and how many nodes each filter rejected."""
        cycle, cluster = self.engine.cycle_of(pod), self.engine.cluster
        (verdict,) = self.engine.schedule([pod])
        filtered = cycle.filters.run(pod, cluster.nodes)
        rejected = {}
        for finding in first_failures(filtered.findings):
            rejected[finding.plugin] = rejected.get(finding.plugin, False) | finding.nodes
        if isinstance(verdict, Placement):
            outcome = self._placed(pod, verdict.node_name, np.flatnonzero(filtered.passing))
        else:
            victims = frozenset(str(victim.pod) for victim in verdict.victims)
            outcome = Outcome(message=verdict.message, nominated=verdict.nominated_node, victims=victims)
        return outcome, Counter({plugin: int(nodes.sum()) for plugin, nodes in rejected.items()})

    def _placed(self, pod, chosen, rows):
        cycle = self.engine.cycle_of(pod)
        names = [cycle.cluster.node(row).name for row in rows.tolist()]
        if len(names) == 1 or pod.nominated_node in names:
            return Outcome(feasible=frozenset([chosen]))
        scored = cycle.score(pod, rows)
        scores = {
            (plugin.name, name): weight * score
            for plugin, weight in cycle.profile.scores
            for name, score in zip(
                names, np.broadcast_to(scored.by_plugin.get(plugin.name, 0), len(rows)).tolist(), strict=True
            )
            if score
        }
        totals = dict(zip(names, scored.total.tolist(), strict=True))
        outcome = Outcome(feasible=frozenset(names), totals=totals, scores=scores)
        if chosen not in outcome.best:
            outcome.message = f"chose {chosen}, which does not have the highest score"
        return outcome
