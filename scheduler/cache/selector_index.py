"""Finds the selectors that might match a pod from the pod's labels, without scanning them all."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Generic, TypeVar

from scheduler.cache.collections import MultiMap, count
from scheduler.model.selectors import Selector

T = TypeVar("T", bound=Hashable)

# Namespace, label key and label value. None stands for any.
_Anchor = tuple[str | None, str | None, str | None]
_MAX_ANCHORS = 256


class SelectorIndex(Generic[T]):
    """Files each item under one thing that every matching pod must have."""

    def __init__(self) -> None:
        self._items: MultiMap[_Anchor, T] = MultiMap()
        self._anchors: dict[T, list[_Anchor]] = {}
        self._keys: dict[str | None, int] = {}

    def __bool__(self) -> bool:
        return bool(self._anchors)

    def add(self, item: T, selector: Selector, namespaces: Collection[str] | None) -> None:
        """`namespaces` is None when the pod could be in any."""
        choices: list[list[_Anchor]] = []
        for operator in ("In", "Exists"):
            for requirement in selector.requirements:
                if requirement.operator == operator:
                    values = set(requirement.values) if operator == "In" else {None}
                    choices.append(_anchors(namespaces, requirement.key, values))
            if choices:
                break
        anchors = min(choices, key=self._crowd) if choices else _anchors(namespaces, None, {None})
        self._anchors[item] = anchors
        for anchor in anchors:
            self._items.add(anchor, item)
            count(self._keys, anchor[1], 1)

    def _crowd(self, anchors: list[_Anchor]) -> int:
        return sum(len(self._items[anchor]) for anchor in anchors)

    def discard(self, item: T) -> None:
        for anchor in self._anchors.pop(item, ()):
            self._items.discard(anchor, item)
            count(self._keys, anchor[1], -1)

    def candidates(self, namespace: str, labels: Mapping[str, str]) -> Iterator[T]:
        """Each item whose selector matches, once, and perhaps some others."""
        items, keys = self._items, self._keys
        for scope in (namespace, None):
            if None in keys:
                yield from items[scope, None, None]
            for key, value in labels.items():
                if key in keys:
                    yield from items[scope, key, value]
                    yield from items[scope, key, None]


def _anchors(namespaces: Collection[str] | None, key: str | None, values: Collection[str | None]) -> list[_Anchor]:
    if namespaces is None or len(namespaces) * len(values) > _MAX_ANCHORS:
        return [(None, key, value) for value in values]
    return [(namespace, key, value) for namespace in namespaces for value in values]
