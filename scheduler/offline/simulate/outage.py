"""What Kubernetes does to a node that stops answering, and to its pods."""

from collections.abc import Mapping
from dataclasses import replace

import msgspec

from scheduler.model.node import Taint, Toleration
from scheduler.offline.manifests import Manifest
from scheduler.offline.manifests.manifest import Key

_UNREACHABLE = "node.kubernetes.io/unreachable"


def tainted(node: Manifest) -> Manifest:
    others = [taint for taint in node.spec.get("taints", ()) if taint.get("key") != _UNREACHABLE]
    taints = [*others, *({"key": _UNREACHABLE, "effect": effect} for effect in ("NoSchedule", "NoExecute"))]
    return replace(node, body=node.body | {"spec": node.spec | {"taints": taints}})


def is_evicted(pod: Manifest) -> bool:
    """As in the taint eviction controller, only the first toleration that matches counts."""
    taint = Taint(key=_UNREACHABLE, effect="NoExecute")
    matching = (each for each in pod.spec.get("tolerations", ()) if msgspec.convert(each, Toleration).tolerates(taint))
    first = next(matching, None)
    return first is None or "tolerationSeconds" in first


def blocks_its_replacement(pod: Manifest, latest: Mapping[Key, Manifest]) -> bool:
    """Whether its controller waits until it is gone. With no kubelet to confirm that, it stays Terminating."""
    owner = pod.controller
    if owner and owner[0] == "Job" and owner in latest:
        spec = latest[owner].spec
        return spec.get("podReplacementPolicy") == "Failed" or "podFailurePolicy" in spec
    return owner is not None and owner[0] == "StatefulSet"
