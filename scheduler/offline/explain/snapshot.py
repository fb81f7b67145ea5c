"""Finds the pod to explain, in the cluster or in a file, and reads the objects that its profile needs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from scheduler.config import InputError, Place, Problem
from scheduler.config.errors import closest, describe
from scheduler.engine.profile import Profile, watched_kinds
from scheduler.model.kinds import AnyObject, resources_of
from scheduler.model.names import is_subdomain
from scheduler.model.pod import Pod
from scheduler.model.resource import CLAIMS, NAMESPACES, NODES, PODS, STORAGE_CLASSES, VOLUMES, Resource
from scheduler.offline.live import DEFAULTING_INPUTS, RUNTIME_CLASSES, Access, LiveCluster, connect, permissions
from scheduler.offline.manifests import Manifest, expand, read_manifests
from scheduler.offline.manifests.manifest import Json
from scheduler.offline.outside import refresh_once
from scheduler.offline.serving import profile_for


@dataclass(frozen=True, slots=True, kw_only=True)
class Question:
    access: Access
    name: str | None
    file: str | None = None
    namespace: str | None = None
    node: str | None = None


@dataclass(slots=True, kw_only=True)
class Snapshot:
    pod: Pod
    profile: Profile
    exists: bool = True
    objects: list[AnyObject] = field(default_factory=list)
    """Everything but the pod. Left empty for a pod that needs no node."""
    forbidden: set[Resource] = field(default_factory=set)
    unchecked: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)


async def read_snapshot(question: Question, profiles: Sequence[Profile]) -> Snapshot:
    async with connect(question.access) as live:
        namespace = question.namespace or live.namespace
        if question.file:
            snapshot = await _from_file(question.file, question.name, namespace, live, profiles)
        else:
            pod = await _existing(question.name or "", namespace, live)
            snapshot = Snapshot(pod=pod, profile=profile_for(pod, profiles))
            if pod.finished or pod.deleted is not None or (pod.node_name and not question.node):
                return snapshot
        found = await live.objects(watched_kinds([snapshot.profile]))
        live.require([NODES, PODS])
        replaced = {_identity(item) for item in (snapshot.pod, *snapshot.objects)}
        kept = [item for item in found if _identity(item) not in replaced]
        if not snapshot.exists and any(_identity(item) == _identity(snapshot.pod) for item in found):
            snapshot.notes.append(f"The cluster already has a pod {snapshot.pod}; this one is judged in its place.")
        snapshot.objects[:0] = kept
        snapshot.forbidden = live.forbidden
        snapshot.notes += live.notes + await refresh_once([snapshot.profile], live.client)
        return snapshot


def _identity(item: AnyObject) -> tuple[type, str, str]:
    return type(item), item.namespace, item.name


async def _existing(name: str, namespace: str, live: LiveCluster) -> Pod:
    name = name.removeprefix("pod/").removeprefix("pods/")
    if "/" in name:
        namespace, _, name = name.partition("/")
    if is_subdomain(name) and is_subdomain(namespace) and (pod := await live.pod(namespace, name)):
        return pod
    pods = [pod for pod in await live.objects([Pod]) if isinstance(pod, Pod)]
    pods.sort(key=lambda pod: bool(pod.node_name))
    here = [pod.name for pod in pods if pod.namespace == namespace]
    fix = "name another namespace with -n, or ask about a new pod with -f"
    if elsewhere := next((pod.namespace for pod in pods if pod.name == name), None):
        fix = f"did you mean -n {elsewhere}?"
    elif meant := next((each for each in here if each.startswith(f"{name}-")), None) or closest(name, here):
        fix = f'did you mean "{meant}"?'
    raise InputError(Problem(Place(f"pod {describe(name)}"), f"not found in namespace {namespace}", fix))


async def _from_file(
    file: str, name: str | None, namespace: str, live: LiveCluster, profiles: Sequence[Profile]
) -> Snapshot:
    kinds = watched_kinds(profiles)
    reading = read_manifests(
        [file], namespace=namespace, watched=[each for kind in kinds for each in resources_of(kind)]
    )
    context = await _admission_context(reading.manifests, live)
    expansion = expand([*context, *reading.manifests])
    objects = [_as_new(item, manifest) for manifest in expansion.objects for item in manifest.decoded(kinds)]
    pods = [item for item in objects if isinstance(item, Pod)]
    pod = next((pod for pod in pods if name in (None, pod.name)), None)
    if pod is None:
        cause = f"holds no pod {describe(name)}" if pods else "holds no pod, and no workload that would create one"
        raise InputError(Problem(Place(file), cause, f"its first is {pods[0].name}" if pods else None))
    snapshot = Snapshot(pod=pod, profile=profile_for(pod, profiles), exists=False)
    snapshot.objects = [item for item in objects if item is not pod]
    snapshot.warnings = reading.warnings + expansion.warnings
    if len(pods) > 1 and not name:
        snapshot.notes.append(
            f"This is the first of {len(pods)} pods. `berth simulate --from-cluster` places them all."
        )
    lacking = live.forbidden.intersection(DEFAULTING_INPUTS)
    if not any(manifest.spec.get("runtimeClassName") for manifest in expansion.objects):
        lacking.discard(RUNTIME_CLASSES)
    if lacking:
        snapshot.unchecked.append(
            f"the defaults that the pod would be given (missing permission: {permissions(lacking)})"
        )
    return snapshot


async def _admission_context(manifests: Sequence[Manifest], live: LiveCluster) -> list[Manifest]:
    """The cluster's objects that admission and the controllers would use to turn these manifests into pods."""
    namespaces = {manifest.namespace for manifest in manifests}

    def relevant(body: Json) -> bool:
        if body["kind"] == VOLUMES.kind:
            return bool(body.get("status", {}).get("phase") == "Available")
        return "namespace" not in body["metadata"] or body["metadata"]["namespace"] in namespaces

    nodes = [NODES] if any(manifest.kind == "DaemonSet" for manifest in manifests) else []
    return await live.manifests(
        [*DEFAULTING_INPUTS, NAMESPACES, STORAGE_CLASSES, CLAIMS, VOLUMES, *nodes], where=relevant
    )


def _as_new(item: AnyObject, manifest: Manifest) -> AnyObject:
    """A pod that was saved from a cluster is asked about as if it were created again."""
    if isinstance(item, Pod) and manifest.stored:
        return msgspec.structs.replace(item, node_name="", nominated_node="", unscheduled=None, deleted=None, phase="")
    return item
