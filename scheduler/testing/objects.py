"""Pods, nodes and other objects as plugins see them, decoded from manifests as the daemon does."""

from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from scheduler.model.kinds import AnyObject, Kind, from_manifest
from scheduler.model.node import Node
from scheduler.model.pod import Pod
from scheduler.plugins import BUILT_IN_KINDS
from scheduler.sandbox import manifests

P = ParamSpec("P")
T = TypeVar("T", bound=AnyObject)


def decode_as(manifest: Mapping[str, Any], kinds: Iterable[Kind]) -> list[AnyObject]:
    """A manifest without a UID gets one from its name, so a second one with that name is an update of the first."""
    metadata = manifest.get("metadata", {})
    uid = f"{manifest.get('kind')}/{metadata.get('namespace', '')}/{metadata.get('name', '')}"
    return from_manifest({**manifest, "metadata": {"uid": uid, **metadata}}, kinds)


def decode(item: AnyObject | Mapping[str, Any]) -> AnyObject:
    """Decodes a manifest of a kind that a built-in plugin reads."""
    if not isinstance(item, Mapping):
        return item
    for decoded in decode_as(item, BUILT_IN_KINDS):
        return decoded
    raise ValueError(f"scheduling does not read the kind {item.get('kind')!r} of {item.get('apiVersion')!r}")


def outline(pod: Pod) -> manifests.Manifest:
    """A manifest with the pod's metadata, node, group and phase, for a plugin's own kind over pods."""

    def time(seconds: float | None) -> datetime | None:
        return datetime.fromtimestamp(seconds, UTC) if seconds else None

    metadata = {
        "name": pod.name,
        "namespace": pod.namespace,
        "uid": pod.uid,
        "labels": dict(pod.labels),
        "annotations": dict(pod.annotations),
        "ownerReferences": [pod.controller] if pod.controller else [],
        "creationTimestamp": time(pod.created),
        "deletionTimestamp": time(pod.deleted),
    }
    spec: dict[str, Any] = {"schedulerName": pod.scheduler_name, "nodeName": pod.node_name}
    if pod.scheduling_group:
        spec["schedulingGroup"] = {"podGroupName": pod.scheduling_group}
    status = {"phase": pod.phase, "reason": pod.reason, "startTime": time(pod.started)}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status}


def _decoding(build: Callable[P, manifests.Manifest], kind: type[T]) -> Callable[P, T]:
    @wraps(build)
    def make(*args: P.args, **kwargs: P.kwargs) -> T:
        made = decode(build(*args, **kwargs))
        assert isinstance(made, kind)
        return made

    return make


make_pod = _decoding(manifests.pod, Pod)
"""`make_pod("web", cpu="500m", labels={...})`. With `node` it is bound. Other keywords are fields of its spec."""

make_node = _decoding(manifests.node, Node)
"""`make_node("n1", cpu=8, zone="a", labels={...})`. Other keywords are fields of its spec, such as `taints`."""
