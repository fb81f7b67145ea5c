"""Objects other than pods and nodes, by kind and name, and what plugins have reserved for pods."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import TypeVar, cast

from scheduler.model.groups import Namespace
from scheduler.model.meta import NO_LABELS, Object

T = TypeVar("T", bound=Object)


class Store:
    def __init__(self) -> None:
        self._objects: dict[type, dict[tuple[str, str], Object]] = {}

    def get(self, kind: type[T], name: str, namespace: str = "") -> T | None:
        objects = self._objects.get(kind)
        return cast("T | None", objects.get((namespace, name))) if objects else None

    def latest(self, item: T) -> T | None:
        """The stored object of this kind and name."""
        return self.get(type(item), item.name, item.namespace)

    def all(self, kind: type[T]) -> Collection[T]:
        return cast("Collection[T]", self._objects.get(kind, {}).values())

    def __iter__(self) -> Iterator[Object]:
        for objects in self._objects.values():
            yield from objects.values()

    def replace(self, old: Object | None, new: Object | None) -> None:
        if new:
            self._objects.setdefault(type(new), {})[new.namespace, new.name] = new
        elif old:
            del self._objects[type(old)][old.namespace, old.name]

    def namespace_labels(self, name: str) -> Mapping[str, str]:
        namespace = self.get(Namespace, name)
        return namespace.metadata.labels if namespace else NO_LABELS


class Reservations:
    """What plugins have set aside for pods that are on their way to a node. Several pods may share one key."""

    def __init__(self, on_change: Callable[[Hashable], None]) -> None:
        self._on_change = on_change
        self._by_pod: dict[str, Mapping[Hashable, object]] = {}
        self.by_key: dict[Hashable, dict[str, object]] = {}
        """For each key, its value by the UID of each pod that holds it."""
        self.seen = False
        """Set when a plugin finds an assumed pod's reservation, whose end may then change the plugin's answer."""

    def of(self, uid: str) -> Mapping[Hashable, object]:
        return self._by_pod.get(uid, {})

    def set(self, uid: str, entries: Mapping[Hashable, object]) -> None:
        """Replaces all that a pod has reserved."""
        for key in self._by_pod.pop(uid, ()):
            del self.by_key[key][uid]
            if not self.by_key[key]:
                del self.by_key[key]
            self._on_change(key)
        if entries:
            self._by_pod[uid] = entries
        for key, value in entries.items():
            self.by_key.setdefault(key, {})[uid] = value
            self._on_change(key)
