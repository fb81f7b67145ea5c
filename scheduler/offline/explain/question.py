"""Finds the pod to explain, in the cluster or in a file, and reads the objects that its profile needs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from scheduler.config import InputError, Place, Problem
from scheduler.config.errors import describe
from scheduler.engine.profile import watched_kinds
from scheduler.model.kinds import AnyObject, resources_of
from scheduler.model.pod import Pod
from scheduler.model.resource import CLAIMS, NAMESPACES, NODES, STORAGE_CLASSES, VOLUMES
from scheduler.offline.explain.preempted import find_preemption
from scheduler.offline.explain.report import Preempted, WorkloadResult
from scheduler.offline.explain.targets import Gone, find_target
from scheduler.offline.live import DEFAULTING_INPUTS, RUNTIME_CLASSES, Access, LiveCluster, connect, permissions
from scheduler.offline.manifests import Manifest, expand, read_manifests
from scheduler.offline.manifests.device_claims import ResourceClaimTemplate
from scheduler.offline.manifests.manifest import Json
from scheduler.offline.rules import Rules, RuleSource, installed_rules, local_rules
from scheduler.offline.snapshot import Snapshot, read_pods, read_snapshot
from scheduler.plugins.devices.kinds import ResourceClaim


@dataclass(frozen=True, slots=True, kw_only=True)
class Question:
    access: Access
    source: RuleSource
    name: str | None
    file: str | None = None
    namespace: str | None = None
    node: str | None = None


@dataclass(slots=True, kw_only=True)
class Subject:
    """The pod to explain, and the cluster around it."""

    pod: Pod
    snapshot: Snapshot
    """It has no objects if the pod needs no node."""
    exists: bool = True
    workload: WorkloadResult | None = None
    preempted: Preempted | None = None
    unchecked: list[str] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)


async def read_subject(question: Question) -> Subject | Gone:
    local = local_rules(question.source)
    async with connect(question.access) as live:
        if question.file:
            rules = await installed_rules(local, question.source, live)
            return await _from_file(question.file, question.name, question.namespace or live.namespace, live, rules)
        target = await find_target(question.name or "", question.namespace, live)
        if isinstance(target, Gone):
            return target
        pod = target.pod
        rules = await installed_rules(local, question.source, live, [pod.scheduler_name])
        subject = Subject(pod=pod, snapshot=Snapshot(rules=rules), workload=target.workload)
        if pod.finished or pod.deleted is not None:
            subject.preempted = await find_preemption(live, pod.namespace, pod.name, uid=pod.uid)
        elif not pod.node_name or question.node:
            subject.snapshot = await read_snapshot(live, rules, target.pods or await read_pods(live))
        return subject


def _identity(item: AnyObject) -> tuple[type, str, str]:
    return type(item), item.namespace, item.name


async def _from_file(file: str, name: str | None, namespace: str, live: LiveCluster, rules: Rules) -> Subject:
    kinds = watched_kinds([*rules.profiles, rules.stand_in])
    reading = read_manifests(
        [file], namespace=namespace, watched=[each for kind in kinds for each in resources_of(kind)]
    )
    context = await _admission_context(reading.manifests, live)
    expansion = expand([*context, *reading.manifests])
    objects = [_as_new(item, manifest) for manifest in expansion.objects for item in manifest.decoded(kinds)]
    pods = [item for item in objects if isinstance(item, Pod)]
    pod = next((pod for pod in pods if name in (None, pod.name)), None)
    if not pods and reading.unexpanded:
        cause = f"the pods of {reading.unexpanded[0]} are not simulated"
        raise InputError(Problem(Place(file), cause, "give its template as a Pod or a Deployment"))
    if pod is None:
        cause = f"holds no pod {describe(name)}" if pods else "holds no pod, and no workload that would create one"
        raise InputError(Problem(Place(file), cause, f"its first is {pods[0].name}" if pods else None))
    snapshot = await read_snapshot(live, rules, await read_pods(live))
    subject = Subject(pod=pod, snapshot=snapshot, exists=False, warnings=reading.warnings + expansion.warnings)
    if any(_identity(item) == _identity(pod) for item in snapshot.objects):
        snapshot.notes.append(f"The cluster already has a pod {pod}; this one is judged in its place.")
    # Applying a claim again leaves its allocation as it is.
    claims = {_identity(item) for item in snapshot.objects if isinstance(item, ResourceClaim)}
    objects = [item for item in objects if _identity(item) not in claims]
    replaced = set(map(_identity, objects))
    snapshot.objects = [*(item for item in snapshot.objects if _identity(item) not in replaced), *objects]
    if len(pods) > 1 and not name:
        snapshot.notes.append(
            f"This is the first of {len(pods)} pods. `berth simulate --from-cluster` places them all."
        )
    lacking = live.forbidden.intersection(DEFAULTING_INPUTS)
    if not any(manifest.spec.get("runtimeClassName") for manifest in expansion.objects):
        lacking.discard(RUNTIME_CLASSES)
    if lacking:
        subject.unchecked.append(
            f"the defaults that the pod would be given (missing permission: {permissions(lacking)})"
        )
    return subject


async def _admission_context(manifests: Sequence[Manifest], live: LiveCluster) -> list[Manifest]:
    """The cluster's objects that admission and the controllers would use to turn these manifests into pods."""
    namespaces = {manifest.namespace for manifest in manifests}

    def relevant(body: Json) -> bool:
        if body["kind"] == VOLUMES.kind:
            return bool(body.get("status", {}).get("phase") == "Available")
        return "namespace" not in body["metadata"] or body["metadata"]["namespace"] in namespaces

    nodes = [NODES] if any(manifest.kind == "DaemonSet" for manifest in manifests) else []
    return await live.manifests(
        [*DEFAULTING_INPUTS, NAMESPACES, STORAGE_CLASSES, CLAIMS, VOLUMES, *nodes],
        kinds=[ResourceClaimTemplate],
        where=relevant,
    )


def _as_new(item: AnyObject, manifest: Manifest) -> AnyObject:
    """A pod that was saved from a cluster is asked about as if it were created again."""
    if isinstance(item, Pod) and manifest.stored:
        return msgspec.structs.replace(item, node_name="", nominated_node="", unscheduled=None, deleted=None, phase="")
    return item
