"""Objects other than pods and nodes, by kind and name, and what pods have reserved among them."""

from collections.abc import Callable, Collection, Hashable, Mapping
from typing import NamedTuple, TypeVar, cast

from scheduler.model.groups import Namespace
from scheduler.model.meta import NO_LABELS, Object

T = TypeVar("T", bound=Object)


class Store:
    def __init__(self) -> None:
        self._objects: dict[type, dict[tuple[str, str], Object]] = {}

    def get(self, kind: type[T], name: str, namespace: str = "") -> T | None:
        objects = self._objects.get(kind)
        return cast("T | None", objects.get((namespace, name))) if objects else None

    def all(self, kind: type[T]) -> Collection[T]:
        return cast("Collection[T]", self._objects.get(kind, {}).values())

    def put(self, item: Object) -> None:
        self._objects.setdefault(type(item), {})[item.namespace, item.name] = item

    def remove(self, item: Object) -> None:
        del self._objects[type(item)][item.namespace, item.name]

    def namespace_labels(self, name: str) -> Mapping[str, str]:
        namespace = self.get(Namespace, name)
        return namespace.metadata.labels if namespace else NO_LABELS


class VolumeHold(NamedTuple):
    """The key that reserves a PersistentVolume. Its value is the `ClaimRef` of the claim that gets it."""

    volume: str


class Reservations:
    """What plugins have set aside for pods that are on their way to a node. Several pods may share one entry."""

    def __init__(self, on_change: Callable[[Hashable], None]) -> None:
        self._on_change = on_change
        self._by_pod: dict[str, Mapping[Hashable, object]] = {}
        self._by_key: dict[Hashable, dict[str, object]] = {}

    def get(self, key: Hashable) -> object | None:
        return next(iter(self._by_key[key].values())) if key in self._by_key else None

    def of(self, uid: str) -> Mapping[Hashable, object]:
        return self._by_pod.get(uid, {})

    def set(self, uid: str, entries: Mapping[Hashable, object]) -> None:
        """Replaces all that a pod has reserved."""
        for key in self._by_pod.pop(uid, ()):
            del self._by_key[key][uid]
            if not self._by_key[key]:
                del self._by_key[key]
            self._on_change(key)
        if entries:
            self._by_pod[uid] = entries
        for key, value in entries.items():
            self._by_key.setdefault(key, {})[uid] = value
            self._on_change(key)
