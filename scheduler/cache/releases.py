"""Tracks objects that hold room for a while after their last pod has gone, such as VolumeAttachments.

Which objects those are, and what becomes of them, is up to the plugins' `framework.ReleaseIndex` classes.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from scheduler.cache.indexes import IndexRegistry
from scheduler.cache.store import Store
from scheduler.model.meta import Object
from scheduler.model.pod import Pod


class Release(NamedTuple):
    current: Object
    after: Object | None
    """The object as its controller will leave it, or None if it will be deleted."""
    since: float
    """When its last pod went."""


class Releases:
    def __init__(self, indexes: IndexRegistry, clock: Callable[[], float]) -> None:
        self._indexes = indexes
        self._clock = clock
        self._since: dict[type, dict[tuple[str, str], float]] = {}
        """By kind, and by name and namespace, the objects that may have lost their last pod, and when."""
        self.classes: dict[type, Any] = {}
        """The index class for each kind."""
        self.trial_changes = 0
        """While a trial makes objects look used that are not, nothing may be forgotten."""

    def object_changed(self, old: Object | None, new: Object | None) -> None:
        if new and type(new) in self.classes and (old is None or old.uid != new.uid):
            self._note(new)
        elif old and not new:
            self._since.get(type(old), {}).pop((old.name, old.namespace), None)

    def pod_left(self, pod: Pod) -> None:
        for item in self.held_by(pod):
            self._note(item)

    def _note(self, item: Object) -> None:
        self._since.setdefault(type(item), {})[item.name, item.namespace] = self._clock()

    def held_by(self, pod: Pod) -> Iterator[Object]:
        for each in self.classes.values():
            yield from self._indexes.ask(each, lambda index: list(index.held_by(pod)), ())

    def released(self, item: Object) -> Object | None:
        after: Object | None = self._indexes.ask(self.classes[type(item)], lambda index: index.released(item), item)
        return after

    def pending(self, store: Store, pod: Pod | None, *, after: float) -> list[Release]:
        """The objects that lost their last pod later than `after`. With a pod, only the kinds that concern it."""
        found = []
        for kind, notes in self._since.items():
            if notes and (pod is None or self._indexes.ask(self.classes[kind], lambda i: i.concerns(pod), False)):
                for key, since in list(notes.items()):
                    item: Object | None = store.get(kind, *key)
                    if item and since > after and (result := self.released(item)) is not item:
                        found.append(Release(item, result, since))
                    elif not self.trial_changes:
                        del notes[key]
        return found
