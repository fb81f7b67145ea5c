"""Works out which pods some plugins must treat alike, although each has labels or claims of its own."""

from collections.abc import Collection, Hashable, Iterable, Iterator
from typing import Any, Protocol

from msgspec.structs import replace

from scheduler.cache.collections import count
from scheduler.cache.selector_index import SelectorIndex
from scheduler.model.meta import NO_LABELS
from scheduler.model.pod import Pod
from scheduler.model.selectors import Selector

_BLANK: dict[str, Any] = {"labels": NO_LABELS, "annotations": NO_LABELS, "claims": (), "device_claims": ()}

# A label selector, and the namespaces in which it applies. None stands for any.
_Scoped = tuple[Selector, frozenset[str] | None]


class ShapeReader(Protocol):
    """The part of `framework.Plugin` that matters here."""

    shape_ignores: Collection[str]


class Shapes:
    """Keeps the selectors of the required affinity terms and spread constraints of all pods, placed or not.

    Those are the only way in which a pod's labels reach a plugin that ignores `labels`. So for such plugins, the
    selectors that match a pod stand in for its labels.
    """

    def __init__(self) -> None:
        self._uses: dict[_Scoped, int] = {}
        self._index: SelectorIndex[_Scoped] = SelectorIndex()

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and new and (old.affinity_terms, old.spread) == (new.affinity_terms, new.spread):
            return
        for scoped in _required_selectors(new) if new else ():
            if count(self._uses, scoped, 1) == 1:
                self._index.add(scoped, *scoped)
        for scoped in _required_selectors(old) if old else ():
            if not count(self._uses, scoped, -1):
                self._index.discard(scoped)

    def of(self, pod: Pod, plugins: Iterable[ShapeReader]) -> Hashable:
        ignored = set(_BLANK).intersection(*(plugin.shape_ignores for plugin in plugins))
        shape = replace(pod, **{name: _BLANK[name] for name in ignored}).shape
        if "labels" not in ignored:
            return shape
        candidates = self._index.candidates(pod.namespace, pod.labels)
        return shape, frozenset(scoped for scoped in candidates if scoped[0].matches(pod.labels))


def _required_selectors(pod: Pod) -> Iterator[_Scoped]:
    for term in pod.affinity_terms:
        if not term.weight and term.pods.labels.requirements:
            yield term.pods.labels, None if term.pods.namespace_selector else term.pods.namespaces
    for constraint in pod.spread:
        if constraint.required and constraint.selector.requirements:
            yield constraint.selector, frozenset([pod.namespace])
