"""Pods, nodes and other objects as plugins see them, decoded from manifests as the daemon does."""

from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

from scheduler.model.kinds import AnyObject, from_manifest
from scheduler.model.node import Node
from scheduler.model.pod import Pod
from scheduler.sandbox import manifests

P = ParamSpec("P")
T = TypeVar("T", bound=AnyObject)


def decode(item: AnyObject | Mapping[str, Any]) -> AnyObject:
    """A manifest without a UID gets one from its name, so a second one with that name is an update of the first."""
    if not isinstance(item, Mapping):
        return item
    kind, metadata = item.get("kind"), item.get("metadata", {})
    uid = f"{kind}/{metadata.get('namespace', '')}/{metadata.get('name', '')}"
    decoded = from_manifest({**item, "metadata": {"uid": uid, **metadata}})
    if decoded is None:
        raise ValueError(f"scheduling does not read the kind {kind!r} of {item.get('apiVersion')!r}")
    return decoded


def _decoding(build: Callable[P, manifests.Manifest], kind: type[T]) -> Callable[P, T]:
    def make(*args: P.args, **kwargs: P.kwargs) -> T:
        made = decode(build(*args, **kwargs))
        assert isinstance(made, kind)
        return made

    return make


make_pod = _decoding(manifests.pod, Pod)
"""`make_pod("web", cpu="500m", labels={...})`. With `node` it is bound. Other keywords are fields of its spec."""

make_node = _decoding(manifests.node, Node)
"""`make_node("n1", cpu=8, zone="a", labels={...})`. Other keywords are fields of its spec, such as `taints`."""
