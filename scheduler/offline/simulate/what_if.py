"""Applies `--drain`, `--add-nodes` and `--reschedule` to the manifests, before anything is scheduled."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from scheduler.config import InputError, Place, Problem
from scheduler.config.errors import closest, describe
from scheduler.model.node import HOSTNAME
from scheduler.offline.manifests import Manifest
from scheduler.offline.manifests.manifest import Key, copied, uid_of
from scheduler.offline.simulate.selector_syntax import parse_selector

MAX_NEW_NODES = 20_000

# These taints report a node's current state, so a copy of the node does not get them.
_TRANSIENT_TAINTS = ("node.kubernetes.io/", "condition.berth/", "ToBeDeletedByClusterAutoscaler", "DeletionCandidateOf")


@dataclass(frozen=True, slots=True, kw_only=True)
class WhatIf:
    drain: Sequence[str] = ()
    add_nodes: Sequence[str] = ()
    reschedule: Sequence[str] = ()


@dataclass(slots=True)
class Changed:
    manifests: list[Manifest] = field(default_factory=list)
    previous_nodes: dict[tuple[str, str], str] = field(default_factory=dict)
    """By namespace and name, the node that each moved pod was on."""
    notes: list[str] = field(default_factory=list)


def apply_what_if(manifests: Sequence[Manifest], what_if: WhatIf) -> Changed:
    """Terminating pods count as gone. New nodes are never drained, so a drained node can be the one to copy."""
    manifests = [each for each in manifests if each.kind != "Pod" or "deletionTimestamp" not in each.metadata]
    latest = {manifest.key: manifest for manifest in manifests}
    nodes = {each.name: each for each in latest.values() if each.kind == "Node"}
    drained = {name for selector in what_if.drain for name in _selected(selector, nodes)}
    namespaces = {each.namespace for each in manifests if each.kind == "Pod" and each.spec.get("nodeName")}
    for namespace in what_if.reschedule:
        if namespace not in namespaces:
            raise _error(
                "--reschedule", f"no pod of namespace {describe(namespace)} is on a node", namespace, namespaces
            )
    changed = _move_pods(manifests, drained, set(what_if.reschedule))
    for argument in what_if.add_nodes:
        changed.manifests += _new_nodes(argument, latest, nodes)
    return changed


def _selected(text: str, nodes: Mapping[str, Manifest]) -> list[str]:
    if (name := text.removeprefix("node/")) in nodes:
        return [name]
    if (selector := parse_selector(text)) is None:
        fix = "write a node's name, or labels such as zone=a,pool!=gpu or 'zone in (a,b)'"
        raise InputError(Problem(Place("--drain"), f"{describe(text)} is not a label selector", fix))
    if names := [name for name, node in nodes.items() if selector.matches(node.labels)]:
        return names
    labels = {f"{key}={value}" for node in nodes.values() for key, value in node.labels.items()}
    longer = [label for label in labels if label.endswith(f"/{text}")]
    raise _error("--drain", f"no node matches {describe(text)}", min(longer, default=text), {*labels, *nodes})


def _error(flag: str, cause: str, word: str, choices: set[str]) -> InputError:
    meant = closest(word, sorted(choices))
    return InputError(Problem(Place(flag), cause, f'did you mean "{meant}"?' if meant else None))


def _follows_node(pod: Manifest) -> bool:
    owner = pod.controller
    is_static = "kubernetes.io/config.mirror" in pod.metadata.get("annotations", {})
    return is_static or (owner is not None and owner[0] in ("DaemonSet", "Node"))


def _move_pods(manifests: Sequence[Manifest], drained: set[str], namespaces: set[str]) -> Changed:
    changed, moved, bare = Changed(), set[Key](), 0
    for manifest in manifests:
        if manifest.kind in ("Node", "CSINode") and manifest.name in drained:
            continue
        node = manifest.spec.get("nodeName") if manifest.kind == "Pod" else None
        if node and manifest.status.get("phase") not in ("Succeeded", "Failed"):
            if _follows_node(manifest):
                if node in drained:
                    continue
            elif node in drained or manifest.namespace in namespaces:
                body = {key: part for key, part in manifest.body.items() if key != "status"}
                body["spec"] = {key: part for key, part in manifest.spec.items() if key != "nodeName"}
                manifest = replace(manifest, body=body)
                moved.add(manifest.key)
                changed.previous_nodes[manifest.namespace, manifest.name] = node
                bare += manifest.controller is None
        changed.manifests.append(manifest)
    # An ephemeral volume goes with its pod, and the next pod gets a new one.
    changed.manifests = [m for m in changed.manifests if m.kind != "PersistentVolumeClaim" or m.controller not in moved]
    if bare:
        changed.notes.append(f"Moved pods with no controller, which nothing would recreate in a cluster: {bare}.")
    return changed


def _new_nodes(argument: str, latest: Mapping[Key, Manifest], nodes: dict[str, Manifest]) -> Iterator[Manifest]:
    found = re.fullmatch(r"(.+)=([0-9]{1,9})", argument)
    if not found:
        raise InputError(
            Problem(Place("--add-nodes"), f"{describe(argument)} is not NAME=N", "write it like worker-1=3")
        )
    original, number = found[1], int(found[2])
    if ("Node", "", original) not in latest:
        raise _error("--add-nodes", f"there is no node {describe(original)} to copy", original, set(nodes))
    if number > MAX_NEW_NODES:
        raise InputError(Problem(Place("--add-nodes"), f"at most {MAX_NEW_NODES:,} copies of a node can be added"))
    # A DaemonSet in the input creates its own pod for the new node.
    node_pods = [
        each
        for each in latest.values()
        if each.kind == "Pod" and each.spec.get("nodeName") == original
        if _follows_node(each) and not ((owner := each.controller) and owner[0] == "DaemonSet" and owner in latest)
    ]
    names = (name for serial in itertools.count(1) if (name := f"{original}-new-{serial}") not in nodes)
    for name in itertools.islice(names, number):
        nodes[name] = _fresh_node(nodes[original], name)
        yield nodes[name]
        if csi_node := latest.get(("CSINode", "", original)):
            yield _renamed(csi_node, name)
        for node_pod in node_pods:
            pod = _renamed(node_pod, f"{node_pod.name}-{name}")
            pod.spec["nodeName"] = name
            yield pod


def _fresh_node(original: Manifest, name: str) -> Manifest:
    node = _renamed(original, name)
    own = {key: name for key, value in node.labels.items() if key == HOSTNAME or value == original.name}
    node.metadata["labels"] = node.labels | own
    taints = node.spec.get("taints", ())
    node.body["spec"] = {"taints": [each for each in taints if not each.get("key", "").startswith(_TRANSIENT_TAINTS)]}
    node.status.pop("images", None)
    return node


def _renamed(manifest: Manifest, name: str) -> Manifest:
    body = copied(manifest.body)
    body["metadata"].update(name=name, uid=uid_of((manifest.kind, manifest.namespace, name)))
    return replace(manifest, body=body)
