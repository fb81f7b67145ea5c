"""Tries changes out on the cache and takes them back. A trial nests, never awaits and wakes nobody."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Self

from scheduler.cache.cache import Cache
from scheduler.model.pod import Pod


class Trial:
    """A context manager. Leaving it undoes every change made through it, last first."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._undo: list[Callable[[], object]] = []
        self._removed: dict[str, tuple[Pod, list[str]]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        while self._undo:
            self._undo.pop()()

    def remove(self, pod: Pod) -> None:
        """Takes a placed pod away, and detaches its volumes. A pod that is already away is ignored."""
        cache = self._cache
        if pod.uid in cache.placed.table.slot_of:
            attachments = cache.attachments.serving(pod.uid)
            for attachment in attachments:
                self.detach(attachment)
            placed = cache.placed.remove(pod.uid)
            self._removed[pod.uid] = placed, attachments
            self._undo.append(partial(cache.placed.add, placed))

    def restore(self, pod: Pod) -> None:
        """Puts back a pod that this trial removed. It may get another slot until the trial ends."""
        cache = self._cache
        placed, attachments = self._removed.pop(pod.uid)
        cache.placed.add(placed)
        self._undo.append(partial(cache.placed.remove, pod.uid))
        for attachment in attachments:
            cache.attachments.restore(attachment)
            self._undo.append(partial(cache.attachments.hide, attachment))

    def evict(self, pod: Pod) -> None:
        """Like `remove`, and charges the pod's disruption budgets."""
        self.remove(pod)
        for budget in self._cache.budgets.of(pod):
            self._cache.charges.charge(budget, pod.uid)
            self._undo.append(partial(self._cache.charges.refund, budget, pod.uid))

    def detach(self, attachment_uid: str) -> None:
        self._cache.attachments.hide(attachment_uid)
        self._undo.append(partial(self._cache.attachments.restore, attachment_uid))

    def place(self, pod: Pod, node_name: str, reserved: Mapping[Hashable, object] | None = None) -> None:
        """Puts a pod that is not placed on a node that exists, in place of any nomination that it has."""
        cache = self._cache
        if nomination := cache.nominations.remove(pod.uid):
            self._undo.append(partial(cache.nominations.add, nomination))
        cache.placed.add(pod.on(node_name))
        self._undo.append(partial(cache.placed.remove, pod.uid))
        if notes := cache.attachments.notes_near(pod.uid):
            self._undo.append(partial(cache.attachments.restore_notes, notes))
        if reserved:
            self._undo.append(partial(cache.reservations.set, pod.uid, cache.reservations.of(pod.uid)))
            cache.reservations.set(pod.uid, reserved)
