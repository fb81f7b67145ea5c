"""What all objects share: metadata, and the means of decoding JSON once for many replicas."""

from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from typing import Any, ClassVar, NoReturn, TypeVar

import msgspec

from scheduler.model.change import Change
from scheduler.model.resource import Resource

T = TypeVar("T")
K = TypeVar("K")
V = TypeVar("V")

SHARED_VALUES = 256
"""How many distinct values of one field are remembered, so that replicas share them."""
_SHARED_TEXTS = 16_384
_LONGEST_LABEL = 63


class FrozenMap(dict[K, V]):
    """A dict that can be shared between objects and used as a key."""

    __slots__ = ("_hash",)
    _hash: int

    def __hash__(self) -> int:  # type: ignore[override]
        try:
            return self._hash
        except AttributeError:
            self._hash = hash(frozenset(self.items()))
            return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("this mapping is shared and read-only")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse


Labels = FrozenMap[str, str]
NO_LABELS: Labels = FrozenMap()


class Fields(msgspec.Struct, rename="camel", frozen=True, gc=False):
    """Part of an API object, such as its spec. Names are snake_case here and camelCase in JSON; others are skipped."""


class Owner(Fields, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Meta(Fields, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    owner_references: tuple[Owner, ...] = ()


class Object(Fields, frozen=True):
    """The base of every kind that a plugin `watches`. A subclass names its `resource` and the fields that it reads.

    Pods and nodes are not Objects: there are so many that they are converted to a more compact form.
    """

    resource: ClassVar[Resource]
    change_flag: ClassVar[Change] = Change.OBJECT
    optional: ClassVar[bool] = False
    """Whether Berth runs on when the kind is not served or not permitted. `Cluster.unavailable` then says why."""
    other_versions: ClassVar[tuple[str, ...]] = ()
    """For an optional kind: the API versions to try, in order, if its resource's own is not served."""
    watched_with: ClassVar["type[Object] | None"] = None
    """For an optional kind: another optional one, without which it is of no use and so is not read."""
    label_selector: ClassVar[str] = ""
    field_selector: ClassVar[str] = ""
    """These two narrow the watch, to save memory. Objects from files or tests are not narrowed."""

    metadata: Meta

    @property
    def is_kept(self) -> bool:
        """An object for which this is false counts as deleted, wherever it came from."""
        return True

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def resource_version(self) -> str:
        return self.metadata.resource_version

    @property
    def controller(self) -> Owner | None:
        return controller_of(self.metadata.owner_references)


def controller_of(owners: tuple[Owner, ...]) -> Owner | None:
    return next((owner for owner in owners if owner.controller), None)


def shared(wire_type: Any, convert: Callable[[Any], T], absent: T) -> Callable[[bytes], T]:
    """A decoder for one field's JSON that gives equal bytes the same object."""
    decoder = msgspec.json.Decoder(wire_type | None)

    @lru_cache(maxsize=SHARED_VALUES)
    def decode(raw: bytes) -> T:
        value = decoder.decode(raw) if raw else None
        return absent if value is None else convert(value)

    return decode


@lru_cache(maxsize=_SHARED_TEXTS)
def shared_text(text: str) -> str:
    """Like `sys.intern`, which on Python 3.12 would keep every pod's name for ever."""
    return text


def shared_labels(labels: dict[str, str]) -> Labels:
    """Objects whose labels or annotations differ in a few values still share the keys and the other values."""
    return FrozenMap(
        {shared_text(key): shared_text(text) if len(text) <= _LONGEST_LABEL else text for key, text in labels.items()}
    )


decode_labels: Callable[[bytes], Labels] = shared(dict[str, str], shared_labels, NO_LABELS)
