"""Runs the engine with no cluster, for `explain`, `simulate` and the test kit."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from random import Random

import msgspec

from scheduler.config import Config
from scheduler.engine.engine import Engine
from scheduler.engine.observer import Observer, PluginError, Step
from scheduler.engine.profile import Profile
from scheduler.engine.queue import State
from scheduler.engine.results import Placement, ScheduleResult, Unplaced
from scheduler.model.pod import Pod


class OfflineEngine:
    """Stands in for the daemon and the controllers: decisions take effect at once, and the clock skips backoffs."""

    def __init__(
        self,
        profiles: Sequence[Profile],
        config: Config,
        *,
        now: float,
        seed: int = 0,
        observer: Observer | None = None,
    ) -> None:
        self.now = now
        self._observer = observer or Observer()
        backoff = config.scheduler.pod_initial_backoff_seconds, config.scheduler.pod_max_backoff_seconds
        self.engine = Engine(profiles, clock=lambda: self.now, random=Random(seed), backoff=backoff, observer=observer)
        self._failed: set[str] = set()

    def run(self, *, victims_linger: bool = False) -> Iterator[list[ScheduleResult]]:
        """Yields each unit's results once they are carried out, until no pod is ready.

        Victims vanish at once, or with `victims_linger` stay terminating. A pod whose attempt ended in an error is
        not waited for, since it might fail for ever.
        """
        engine = self.engine
        while unit := self._next_unit():
            results = engine.schedule(unit)
            engine.commit(unit, results)
            for result in results:
                self._failed.discard(result.pod.uid)
                if isinstance(result, Placement):
                    self._bind(result)
                elif result.error:
                    self._failed.add(result.pod.uid)
            self._evict([result for result in results if isinstance(result, Unplaced)], linger=victims_linger)
            yield results

    def _bind(self, placement: Placement) -> None:
        engine, pod, node_name = self.engine, placement.pod, placement.node_name
        # The fault has been reported, and the pod has its node all the same.
        with suppress(PluginError), Step(self._observer, "PreBind") as step:
            for plugin in engine.cycle_of(pod).profile.pre_bind:
                step.running(plugin)
                for item in list(plugin.simulate_pre_bind(pod, node_name, placement.reserved, engine.cluster)):
                    engine.put(item)
        engine.put(pod.on(node_name))

    def release_unused(self) -> None:
        """Does at once what controllers do after a pod has gone, such as detaching its volumes."""
        cache = self.engine.cache
        for current, after, _ in cache.releases.pending(cache.store, None, after=-math.inf):
            if after:
                self.engine.put(after)
            else:
                self.engine.remove(current)

    def _next_unit(self) -> list[Pod]:
        queue = self.engine.queue
        while not (unit := self.engine.next_unit()):
            failed = (queue.entries[uid] for uid in self._failed if uid in queue.entries)
            if queue.sizes[State.BACKOFF] <= sum(entry.state is State.BACKOFF for entry in failed):
                break
            self.now = queue.next_due() or self.now
        return unit

    def _evict(self, results: Sequence[Unplaced], *, linger: bool) -> None:
        victims = [victim.pod for result in results for victim in result.victims]
        for pod in victims:
            if linger:
                self.engine.put(msgspec.structs.replace(pod, deleted=self.now + pod.grace_period))
            else:
                self.engine.remove(pod)
        if victims:
            self.engine.evictions_over(results)
