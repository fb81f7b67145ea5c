"""Tries changes out on the cache and takes them back."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Self

from scheduler.cache.cache import Cache
from scheduler.model.meta import Object
from scheduler.model.pod import Pod

STUCK_AFTER = 60.0
"""Seconds past its grace period after which a victim, or what it held, is no longer waited for."""


class Trial:
    """A context manager. Leaving it undoes every change made through it, the last one first.

    The changes go through the real cache and every index, so the ordinary filters can be run on the result. Trials
    nest. A trial wakes no pod, and must end before the next await, or a watch event would be applied in the middle.
    """

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._undo: list[Callable[[], object]] = []
        self._removed: dict[str, tuple[Pod, list[Object]]] = {}
        self._changes_before = cache.releases.trial_changes

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        while self._undo:
            self._undo.pop()()
        self._cache.releases.trial_changes = self._changes_before

    def remove(self, pod: Pod) -> None:
        """Takes a placed pod away, and releases what only it held. A pod that is already away is ignored."""
        cache = self._cache
        if pod.uid in cache.placed.table.slot_of:
            placed = cache.placed.remove(pod.uid)
            self._undo.append(partial(cache.placed.add, placed))
            held = list(cache.releases.held_by(placed))
            self._removed[pod.uid] = placed, held
            for item in held:
                if (after := cache.releases.released(item)) is not item:
                    self._replace(item, after)

    def restore(self, pod: Pod) -> None:
        """Puts back a pod that this trial removed. It may get another slot until the trial ends."""
        cache = self._cache
        placed, held = self._removed.pop(pod.uid)
        cache.placed.add(placed)
        self._undo.append(partial(cache.placed.remove, pod.uid))
        for item in held:
            if (current := cache.store.latest(item)) is not item:
                self._replace(current, item)

    def evict(self, pod: Pod) -> None:
        """Like `remove`, and charges the pod's disruption budgets."""
        self.remove(pod)
        for budget in self._cache.budgets.of(pod):
            self._cache.disruptions.charge(budget, pod.uid)
            self._undo.append(partial(self._cache.disruptions.refund, budget, pod.uid))

    def undo_eviction(self, victim: Pod) -> None:
        """Has a victim run on its node as it did when it was chosen, even if it has gone since."""
        cache, evicted = self._cache, self._cache.placed.table.evicted
        if victim.uid in cache.placed.table.slot_of:
            self._undo.append(partial(cache.placed.add, cache.placed.remove(victim.uid)))
        if victim.uid in evicted:
            self._undo.append(partial(evicted.update, {victim.uid: evicted.pop(victim.uid)}))
        if cache.nodes.get(victim.node_name):
            cache.placed.add(victim)
            self._undo.append(partial(cache.placed.remove, victim.uid))

    def release_unused(self, pod: Pod) -> list[float]:
        """Releases what lately lost its last pod and may be of use to this one. Returns since when each was unused."""
        cache = self._cache
        pending = cache.releases.pending(cache.store, pod, after=cache.clock() - STUCK_AFTER)
        for release in pending:
            self._replace(release.current, release.after)
        return [release.since for release in pending]

    def _replace(self, old: Object | None, new: Object | None) -> None:
        self._cache.releases.trial_changes += 1
        self._cache.replace_object(old, new)
        self._undo.append(partial(self._cache.replace_object, new, old))

    def place(self, pod: Pod, node_name: str, reserved: Mapping[Hashable, object] | None = None) -> None:
        """Puts a pod that is not placed on a node that exists, in place of any nomination that it has."""
        cache = self._cache
        cache.releases.trial_changes += 1
        if nomination := cache.nominations.remove(pod.uid):
            self._undo.append(partial(cache.nominations.add, nomination))
        cache.placed.add(pod.on(node_name))
        self._undo.append(partial(cache.placed.remove, pod.uid))
        if reserved:
            self._undo.append(partial(cache.reservations.set, pod.uid, cache.reservations.of(pod.uid)))
            cache.reservations.set(pod.uid, reserved)
