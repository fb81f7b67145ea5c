"""Makes the copies of a node that `--add-nodes` asks for."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from scheduler.config import InputError, Place, Problem
from scheduler.config.errors import describe
from scheduler.model.node import HOSTNAME
from scheduler.offline.manifests import Manifest
from scheduler.offline.manifests.manifest import Key, copied, uid_of
from scheduler.offline.simulate.devices import own_slices, slices_for

MAX_NEW_NODES = 20_000

# These taints report a node's current state, so a copy of the node does not get them.
_TRANSIENT_TAINTS = ("node.kubernetes.io/", "condition.berth/", "ToBeDeletedByClusterAutoscaler", "DeletionCandidateOf")
# Such as topology.topolvm.io/node. A pool or a zone may be named like the node too, and its copies stay in it.
_NAMES_ONE_NODE = re.compile(r"(node|host|instance)[-_]?(name|id)?$", re.IGNORECASE)


class NodeRequest(NamedTuple):
    original: str
    number: int | None
    """None for `auto`."""


def parse_request(argument: str) -> NodeRequest:
    if not (found := re.fullmatch(r"(?:node/)?(.+)=(?:([0-9]{1,9})|auto)", argument)):
        cause = f"{describe(argument)} is not NAME=N or NAME=auto"
        raise InputError(Problem(Place("--add-nodes"), cause, "write it like worker-1=3"))
    if found[2] and int(found[2]) > MAX_NEW_NODES:
        raise InputError(Problem(Place("--add-nodes"), f"at most {MAX_NEW_NODES:,} copies of a node can be added"))
    return NodeRequest(found[1], int(found[2]) if found[2] else None)


def follows_node(pod: Manifest) -> bool:
    """A DaemonSet's pod or a static one."""
    owner = pod.controller
    return "kubernetes.io/config.mirror" in pod.annotations or (owner is not None and owner[0] in ("DaemonSet", "Node"))


def copies_of(
    original: str, number: int, latest: Mapping[Key, Manifest], nodes: dict[str, Manifest], *, taint_prefix: str | None
) -> Iterator[Manifest]:
    """Yields the new nodes and the objects that belong to each, and adds the nodes to `nodes`."""
    # A DaemonSet in the input creates its own pod for the new node.
    node_pods = [
        each
        for each in latest.values()
        if each.kind == "Pod" and each.spec.get("nodeName") == original
        if follows_node(each) and not ((owner := each.controller) and owner[0] == "DaemonSet" and owner in latest)
    ]
    slices = own_slices(original, latest.values())
    names = (name for serial in itertools.count(1) if (name := f"{original}-new-{serial}") not in nodes)
    for name in itertools.islice(names, number):
        nodes[name] = _fresh_node(nodes[original], name, taint_prefix)
        yield nodes[name]
        if csi_node := latest.get(("CSINode", "", original)):
            yield _renamed(csi_node, name)
        yield from slices_for(name, slices)
        for node_pod in node_pods:
            pod = _renamed(node_pod, f"{node_pod.name}-{name}")
            pod.spec["nodeName"] = name
            yield pod


def _fresh_node(original: Manifest, name: str, taint_prefix: str | None) -> Manifest:
    node = _renamed(original, name)
    naming = (key for key, value in node.labels.items() if value == original.name and _NAMES_ONE_NODE.search(key))
    own = dict.fromkeys([*naming, *({HOSTNAME} & node.labels.keys())], name)
    node.metadata["labels"] = node.labels | own
    prefixes = (*_TRANSIENT_TAINTS, f"{taint_prefix}/") if taint_prefix else _TRANSIENT_TAINTS
    # Without the daemon's configuration, its taints are known only by being named after a condition of the node.
    conditions = tuple(f"/{each.get('type')}" for each in node.status.get("conditions", ()))
    taints = [
        taint
        for taint in node.spec.get("taints", ())
        if not taint.get("key", "").startswith(prefixes) and not taint.get("key", "").endswith(conditions)
    ]
    node.body["spec"] = {"taints": taints}
    node.status.pop("images", None)
    return node


def _renamed(manifest: Manifest, name: str) -> Manifest:
    body = copied(manifest.body)
    body["metadata"].update(name=name, uid=uid_of((manifest.kind, manifest.namespace, name)))
    return replace(manifest, body=body)
