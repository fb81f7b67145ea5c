"""Applies `--add-nodes`, `--drain`, `--outage` and `--reschedule` to the manifests, before anything is scheduled."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from scheduler.config import InputError, Place, Problem
from scheduler.config.errors import closest, describe
from scheduler.offline.manifests import Manifest
from scheduler.offline.manifests.manifest import Key
from scheduler.offline.manifests.workloads import daemon_node
from scheduler.offline.simulate import outage
from scheduler.offline.simulate.new_nodes import copies_of, follows_node, parse_request
from scheduler.offline.simulate.selector_syntax import parse_selector

PodName = tuple[str, str]
"""Namespace and name."""


@dataclass(frozen=True, slots=True, kw_only=True)
class WhatIf:
    drain: Sequence[str] = ()
    outage: Sequence[str] = ()
    add_nodes: Sequence[str] = ()
    reschedule: Sequence[str] = ()
    reschedule_all: bool = False


@dataclass(slots=True)
class Changed:
    manifests: list[Manifest] = field(default_factory=list)
    previous_nodes: dict[PodName, str] = field(default_factory=dict)
    """The node that each moved pod was on."""
    added: list[list[str]] = field(default_factory=list)
    """The names of the new nodes, for each `--add-nodes`."""
    nodes_in_use: int = 0
    """Before any change."""
    unreachable: set[str] = field(default_factory=set)
    staying: set[PodName] = field(default_factory=set)
    """The pods that are never evicted from an unreachable node, except DaemonSet and static pods."""
    terminating: set[PodName] = field(default_factory=set)
    """The moved pods that also stay behind on an unreachable node, beside their replacement."""
    force_deleted: set[PodName] = field(default_factory=set)
    """The moved pods that a cluster would replace only after someone had removed them from an unreachable node."""
    notes: list[str] = field(default_factory=list)


def apply_what_if(manifests: Sequence[Manifest], what_if: WhatIf, *, auto: int, taint_prefix: str | None) -> Changed:
    """Terminating pods count as gone. New nodes are never drained, so a drained node can be the one to copy.

    `auto` is the number of copies to make for each `NAME=auto`.
    """
    manifests = [each for each in manifests if each.kind != "Pod" or "deletionTimestamp" not in each.metadata]
    latest = {manifest.key: manifest for manifest in manifests}
    nodes = {each.name: each for each in latest.values() if each.kind == "Node"}
    running = [each for each in latest.values() if _node_of(each)]
    used = {_node_of(pod) for pod in running if not follows_node(pod)}
    changed = Changed(nodes_in_use=len(used & nodes.keys()))
    drained = {name for selector in what_if.drain for name in _selected("--drain", selector, nodes, also=used)}
    namespaces = {pod.namespace for pod in running}
    for namespace in what_if.reschedule:
        if namespace not in namespaces:
            cause = f"no pod of namespace {describe(namespace)} is on a node"
            if namespace in ("all", "*"):
                raise InputError(Problem(Place("--reschedule"), cause, "use --reschedule-all for every namespace"))
            raise _error("--reschedule", cause, namespace, namespaces)
    for original, number in map(parse_request, what_if.add_nodes):
        if ("Node", "", original) not in latest:
            raise _error("--add-nodes", f"there is no node {describe(original)} to copy", original, set(nodes))
        new = list(copies_of(original, auto if number is None else number, latest, nodes, taint_prefix=taint_prefix))
        changed.added.append([each.name for each in new if each.kind == "Node"])
        manifests += new
    changed.unreachable = {name for text in what_if.outage for name in _selected("--outage", text, nodes)} - drained
    _move_pods(changed, manifests, latest, drained, namespaces if what_if.reschedule_all else set(what_if.reschedule))
    return changed


def _selected(flag: str, text: str, nodes: Mapping[str, Manifest], *, also: Collection[str] = ()) -> list[str]:
    """`also` holds more names that may be given, of nodes that need not be in the input."""
    if (name := text.removeprefix("node/")) in nodes or name in also:
        return [name]
    if (selector := parse_selector(text)) is None:
        fix = "write a node's name, or labels such as zone=a,pool!=gpu or 'zone in (a,b)'"
        raise InputError(Problem(Place(flag), f"{describe(text)} is not a label selector", fix))
    if names := [name for name, node in nodes.items() if selector.matches(node.labels)]:
        return names
    labels = {f"{key}={value}" for node in nodes.values() for key, value in node.labels.items()}
    longer = [label for label in labels if label.endswith(f"/{text}")]
    raise _error(flag, f"no node matches {describe(text)}", min(longer, default=text), {*labels, *nodes})


def _error(flag: str, cause: str, word: str, choices: set[str]) -> InputError:
    meant = closest(word, sorted(choices))
    return InputError(Problem(Place(flag), cause, f'did you mean "{meant}"?' if meant else None))


def _node_of(manifest: Manifest) -> str:
    """Empty for anything but a pod that is on a node and has not finished."""
    running = manifest.kind == "Pod" and manifest.status.get("phase") not in ("Succeeded", "Failed")
    return manifest.spec.get("nodeName", "") if running else ""


def _move_pods(
    changed: Changed,
    manifests: Sequence[Manifest],
    latest: Mapping[Key, Manifest],
    drained: set[str],
    namespaces: set[str],
) -> None:
    moved, bare = set[Key](), set[Key]()
    for manifest in manifests:
        name, node = (manifest.namespace, manifest.name), _node_of(manifest)
        if manifest.kind in ("Node", "CSINode") and manifest.name in drained:
            continue
        if manifest.kind == "Node" and manifest.name in changed.unreachable:
            manifest = outage.tainted(manifest)
        elif manifest.kind == "Pod" and follows_node(manifest):
            home = daemon_node(manifest)
            if home in drained or (home in changed.unreachable and not node):
                continue
        elif node:
            evicted = node in changed.unreachable and outage.is_evicted(manifest)
            if evicted:
                waits = outage.blocks_its_replacement(manifest, latest)
                (changed.force_deleted if waits else changed.terminating).add(name)
            if evicted or node in drained or manifest.namespace in namespaces:
                manifest = _unbound(manifest)
                moved.add(manifest.key)
                changed.previous_nodes[name] = node
                if manifest.controller is None:
                    bare.add(manifest.key)
            elif node in changed.unreachable:
                changed.staying.add(name)
        changed.manifests.append(manifest)
    # An ephemeral volume goes with its pod, and the next pod gets a new one.
    changed.manifests = [m for m in changed.manifests if m.kind != "PersistentVolumeClaim" or m.controller not in moved]
    if bare:
        changed.notes.append(f"Moved pods with no controller, which nothing would recreate in a cluster: {len(bare)}.")


def _unbound(pod: Manifest) -> Manifest:
    body = {key: part for key, part in pod.body.items() if key != "status"}
    return replace(pod, body=body | {"spec": {key: part for key, part in pod.spec.items() if key != "nodeName"}})
