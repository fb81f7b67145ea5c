"""Owns running the engine with no cluster: decisions take effect at once, and the clock skips every wait."""

from collections.abc import Iterator, Sequence
from random import Random

import msgspec

from scheduler.config import Config
from scheduler.engine.engine import Engine
from scheduler.engine.profile import Profile
from scheduler.engine.queue import State
from scheduler.engine.results import Placement, ScheduleResult, Unplaced
from scheduler.model.pod import Pod


class OfflineEngine:
    def __init__(self, profiles: Sequence[Profile], config: Config, *, now: float, seed: int = 0) -> None:
        self.now = now
        backoff = config.scheduler.pod_initial_backoff_seconds, config.scheduler.pod_max_backoff_seconds
        self.engine = Engine(profiles, clock=lambda: self.now, random=Random(seed), backoff=backoff)
        self._failed: set[str] = set()

    def run(self, *, victims_linger: bool = False) -> Iterator[list[ScheduleResult]]:
        """Yields each unit's verdicts once they are carried out, until no pod is ready.

        Victims vanish at once, or with `victims_linger` stay terminating. A pod whose attempt ended in an error is
        not waited for, since it might fail for ever.
        """
        engine = self.engine
        while unit := self._next_unit():
            verdicts = engine.schedule(unit)
            engine.commit(unit, verdicts)
            for verdict in verdicts:
                self._failed.discard(verdict.pod.uid)
                if isinstance(verdict, Placement):
                    # No PreBind makes a reservation real, so such a pod stays assumed and keeps it.
                    if not verdict.reserved:
                        engine.put(verdict.pod.on(verdict.node_name))
                elif verdict.error:
                    self._failed.add(verdict.pod.uid)
            self._evict([verdict for verdict in verdicts if isinstance(verdict, Unplaced)], linger=victims_linger)
            yield verdicts

    def _next_unit(self) -> list[Pod]:
        queue = self.engine.queue
        while not (unit := self.engine.next_unit()):
            failed = (queue.entries[uid] for uid in self._failed if uid in queue.entries)
            if queue.sizes[State.BACKOFF] <= sum(entry.state is State.BACKOFF for entry in failed):
                break
            self.now = queue.next_due() or self.now
        return unit

    def _evict(self, verdicts: Sequence[Unplaced], *, linger: bool) -> None:
        victims = [victim.pod for verdict in verdicts for victim in verdict.victims]
        for pod in victims:
            if linger:
                self.engine.put(msgspec.structs.replace(pod, deleted=self.now + pod.grace_period))
            else:
                self.engine.remove(pod)
        if victims:
            self.engine.evictions_over(verdicts)
