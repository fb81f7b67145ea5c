"""Creates what each workload controller would: the missing pods, and their ReplicaSet or claims."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import msgspec

from scheduler.config.errors import FieldPath
from scheduler.model.node import Node, Toleration, untolerated
from scheduler.model.rules import AffinityFields
from scheduler.model.selectors import Selector, SelectorFields
from scheduler.offline.manifests.checks import REQUIRED
from scheduler.offline.manifests.manifest import Json, Key, Manifest, copied

MAX_REPLICAS = 150_000
TEMPLATE_HASH = "pod-template-hash"

_TEMPLATE = ("spec", "template")
_DAEMON_TOLERATIONS = {
    "not-ready": "NoExecute",
    "unreachable": "NoExecute",
    "disk-pressure": "NoSchedule",
    "memory-pressure": "NoSchedule",
    "pid-pressure": "NoSchedule",
    "unschedulable": "NoSchedule",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Existing:
    """What a controller finds in the cluster."""

    pods: list[Manifest]
    """The workload's pods that have not finished."""
    replica_sets: list[Manifest]
    nodes: list[Node]
    is_taken: Callable[[Key], bool]

    @property
    def active(self) -> list[Manifest]:
        return [pod for pod in self.pods if "deletionTimestamp" not in pod.metadata]


def template_of(workload: Manifest) -> Json:
    template: Json = workload.spec.get("template", {})
    if not template.get("spec"):
        raise workload.error((*_TEMPLATE, "spec"), "this field is required")
    return template


def selector_of(workload: Manifest) -> Selector | None:
    """None for a Job that leaves its selector to the API server."""
    labels = template_of(workload).get("metadata", {}).get("labels", {})
    given = workload.spec.get("selector")
    if workload.kind == "ReplicationController":
        given = {"matchLabels": workload.spec.setdefault("selector", labels)}
    elif workload.kind == "Job" and not given:
        return None
    selector = Selector.parse(msgspec.convert(given or {}, SelectorFields))
    if not selector.requirements:
        raise workload.error(("spec", "selector"), "this field is required", "select the template's labels")
    if not selector.matches(labels):
        raise workload.error(("spec", "selector"), f"{selector} does not match the template's labels")
    return selector


def count(workload: Manifest, field: str) -> int:
    number: int = workload.spec.get(field, 1)
    if not 0 <= number <= MAX_REPLICAS:
        raise workload.error(("spec", field), f"must be between 0 and {MAX_REPLICAS:,}")
    return number


def new_pod(owner: Manifest, name: str, labels: dict[str, str] | None = None) -> Manifest:
    pod = owner.derive("Pod", name, template_of(owner), at=_TEMPLATE)
    if labels:
        pod.metadata["labels"] = pod.labels | labels
    owner.own(pod)
    return pod


def revision_of(template: Json) -> str:
    return hashlib.sha256(msgspec.json.encode(template, order="sorted")).hexdigest()[:10]


def _free_names(owner: Manifest, existing: Existing, how_many: int) -> Iterator[str]:
    names = (f"{owner.name}-{number}" for number in itertools.count())
    free = (name for name in names if not existing.is_taken(("Pod", owner.namespace, name)))
    return itertools.islice(free, max(how_many, 0))


def _replicas(workload: Manifest, existing: Existing) -> Iterator[Manifest]:
    missing = count(workload, "replicas") - len(existing.active)
    return (new_pod(workload, name) for name in _free_names(workload, existing, missing))


def _deployment(workload: Manifest, existing: Existing) -> Iterator[Manifest]:
    if existing.replica_sets:
        current = max(existing.replica_sets, key=_newness)
    else:
        # A dump may hold the pods without their ReplicaSet, which default spreading needs.
        hashes = (pod.labels[TEMPLATE_HASH] for pod in existing.pods if TEMPLATE_HASH in pod.labels)
        revision = next(hashes, None) or revision_of(template_of(workload))
        spec = {key: workload.spec[key] for key in ("replicas", "selector", "template") if key in workload.spec}
        name = f"{workload.name}-{revision}"
        current = workload.derive("ReplicaSet", name, {"spec": spec}, at=(), api_version="apps/v1")
        current.spec["selector"].setdefault("matchLabels", {})[TEMPLATE_HASH] = revision
        current.spec["template"].setdefault("metadata", {}).setdefault("labels", {})[TEMPLATE_HASH] = revision
        workload.own(current)
        yield current
    missing = count(workload, "replicas") - len(existing.active)
    yield from (new_pod(current, name) for name in _free_names(current, existing, missing))


def _newness(replica_set: Manifest) -> tuple[int, str, int]:
    revision = replica_set.metadata.get("annotations", {}).get("deployment.kubernetes.io/revision", "")
    return len(revision), revision, replica_set.spec.get("replicas", 1)


def _stateful_set(workload: Manifest, existing: Existing) -> Iterator[Manifest]:
    start = workload.spec.get("ordinals", {}).get("start", 0)
    revision = workload.status.get("updateRevision") or f"{workload.name}-{revision_of(template_of(workload))}"
    for ordinal in range(start, start + count(workload, "replicas")):
        name = f"{workload.name}-{ordinal}"
        if existing.is_taken(("Pod", workload.namespace, name)):
            continue
        pod = new_pod(workload, name, stateful_labels(workload.name, ordinal, revision))
        for claim in claims_of_replica(workload, pod, workload.spec.get("volumeClaimTemplates", ()), at=("spec",)):
            claim.metadata["labels"] = claim.labels | workload.spec["selector"].get("matchLabels", {})
            if not existing.is_taken(claim.key):
                yield claim
        yield pod


def stateful_labels(stateful_set: str, ordinal: int, revision: str) -> dict[str, str]:
    return {
        "statefulset.kubernetes.io/pod-name": f"{stateful_set}-{ordinal}",
        "apps.kubernetes.io/pod-index": str(ordinal),
        "controller-revision-hash": revision,
    }


def claims_of_replica(workload: Manifest, pod: Manifest, templates: Iterable[Json], *, at: FieldPath) -> list[Manifest]:
    """Makes the pod's claims from the `volumeClaimTemplates` of the mapping at `at`, and adds them to its volumes."""
    claims, volumes = [], {}
    for index, template in enumerate(templates):
        path = (*at, "volumeClaimTemplates", index)
        if not (volume := template.get("metadata", {}).get("name")):
            raise workload.error((*path, "metadata", "name"), "this field is required")
        parts: Json = {key: template[key] for key in ("metadata", "spec") if key in template}
        claims.append(workload.derive("PersistentVolumeClaim", f"{volume}-{pod.name}", parts, at=path))
        volumes[volume] = {"name": volume, "persistentVolumeClaim": {"claimName": claims[-1].name}}
    if volumes:
        others = (each for each in pod.spec.get("volumes", ()) if each.get("name") not in volumes)
        pod.spec["volumes"] = [*volumes.values(), *others]
    return claims


def _job(workload: Manifest, existing: Existing) -> Iterator[Manifest]:
    spec, status = workload.spec, workload.status
    reached = {each.get("type") for each in status.get("conditions", ()) if each.get("status") == "True"}
    if spec.get("suspend") or reached & {"Complete", "Failed", "SuccessCriteriaMet", "FailureTarget"}:
        return
    wanted, succeeded = count(workload, "parallelism"), status.get("succeeded", 0)
    if "completions" in spec:
        wanted = min(wanted, spec["completions"] - succeeded)
    elif succeeded:
        return
    labels = {}
    if not spec.get("manualSelector"):
        identity = {"job-name": workload.name, "controller-uid": workload.metadata["uid"]}
        labels = identity | {f"batch.kubernetes.io/{key}": value for key, value in identity.items()}
    index_label = "batch.kubernetes.io/job-completion-index"
    running = {pod.labels.get(index_label) for pod in existing.active}
    indexes = (index for index in map(str, itertools.count(succeeded)) if index not in running)
    for name in _free_names(workload, existing, wanted - len(existing.active)):
        index = {index_label: next(indexes)} if spec.get("completionMode") == "Indexed" else {}
        yield new_pod(workload, name, labels | index)


def _daemon_set(workload: Manifest, existing: Existing) -> Iterator[Manifest]:
    spec = copied(template_of(workload)["spec"])
    added = _DAEMON_TOLERATIONS | ({"network-unavailable": "NoSchedule"} if spec.get("hostNetwork") else {})
    for condition, effect in added.items():
        toleration = {"key": f"node.kubernetes.io/{condition}", "operator": "Exists", "effect": effect}
        kept = (each for each in spec.get("tolerations", ()) if not toleration.items() <= each.items())
        spec["tolerations"] = [*kept, toleration]
    tolerations = msgspec.convert(spec["tolerations"], tuple[Toleration, ...])
    selector = Selector.of(spec.get("nodeSelector", {}))
    node_affinity = {"nodeAffinity": spec.get("affinity", {}).get("nodeAffinity", {})}
    required = msgspec.convert(node_affinity, AffinityFields).node_affinity.canonical().required
    served = {daemon_node(pod) for pod in existing.active}
    revision = {"controller-revision-hash": revision_of(template_of(workload)), "pod-template-generation": "1"}
    for node in existing.nodes:
        if (
            node.name in served
            or spec.get("nodeName", node.name) != node.name
            or not selector.matches(node.labels)
            or (required and not required.matches(node.name, node.labels))
            or untolerated(node.taints, tolerations)
        ):
            continue
        name = f"{workload.name}-{node.name}"
        while existing.is_taken(("Pod", workload.namespace, name)):
            name += "-x"
        pod = new_pod(workload, name, revision)
        pod.spec["tolerations"] = list(spec["tolerations"])
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.name]}]}
        pod.spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})[REQUIRED] = {"nodeSelectorTerms": [term]}
        yield pod


def daemon_node(pod: Manifest) -> str | None:
    """The node that a DaemonSet's pod is on, or is waiting for."""
    terms = pod.spec.get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED, {}).get("nodeSelectorTerms", ())
    named = (name for term in terms for field in term.get("matchFields", ()) for name in field.get("values", ()))
    return pod.spec.get("nodeName") or next(named, None)


CONTROLLERS: dict[str, Callable[[Manifest, Existing], Iterator[Manifest]]] = {
    "Deployment": _deployment,
    "ReplicaSet": _replicas,
    "ReplicationController": _replicas,
    "StatefulSet": _stateful_set,
    "DaemonSet": _daemon_set,
    "Job": _job,
}
"""The caller must store each object that a controller yields before it asks for the next, to keep names unique."""
