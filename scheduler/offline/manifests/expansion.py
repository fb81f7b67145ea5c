"""Turns manifests into a cluster: applies them, runs the workload controllers, binds claims and computes budgets."""

from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import msgspec

from scheduler.config.errors import InputError, Problem, raise_if_any
from scheduler.model.node import Node, decode_node
from scheduler.model.pod_json import decode_pod
from scheduler.model.selectors import Selector
from scheduler.offline.manifests import budgets, claims, workloads
from scheduler.offline.manifests.admission import Admission
from scheduler.offline.manifests.checks import check_node
from scheduler.offline.manifests.device_claims import CLAIM, TEMPLATE, ClaimMaker
from scheduler.offline.manifests.manifest import CORE_KINDS, Key, Manifest, copied, uid_of
from scheduler.offline.manifests.operators import OPERATORS, is_suspended

MAX_NEW_OBJECTS = 500_000

_SCHEDULED_KINDS = {kind.resource.kind for kind in CORE_KINDS}
_KEPT_ONCE_STORED = ("PersistentVolume", "PersistentVolumeClaim", CLAIM)


@dataclass(frozen=True, slots=True)
class Expansion:
    objects: list[Manifest]
    """In the order given, then those created."""
    notes: list[str]
    warnings: list[Problem]
    finished: list[Manifest]
    """The pods that have succeeded or failed. They hold no room, but may count for their gang."""


def expand(manifests: Iterable[Manifest]) -> Expansion:
    """The cluster just before scheduling. A later manifest is applied over an earlier one of its name.

    The manifests themselves are left as they are.
    """
    return _Cluster(manifests).expand()


def _named(workloads: list[Manifest]) -> str:
    return f"{workloads[0]} and {len(workloads) - 1:,} more" if workloads[1:] else str(workloads[0])


class _Cluster:
    """An in-memory stand-in for the API server and the controllers. It collects errors, to report many at once."""

    def __init__(self, manifests: Iterable[Manifest]) -> None:
        self._objects: dict[Key, Manifest] = {}
        self._finished: dict[Key, Manifest] = {}
        self._errors: list[Problem] = []
        self._warnings: list[Problem] = []
        self._created = 0
        self._grouped_jobs: list[Manifest] = []
        for manifest in manifests:
            self._apply(replace(manifest, body=copied(manifest.body)))
        self._admission = Admission(self._objects.values())
        self._children: defaultdict[Key | None, list[Manifest]] = defaultdict(list)
        for manifest in self._all("Pod", "ReplicaSet"):
            self._children[manifest.controller].append(manifest)

    def expand(self) -> Expansion:
        for manifest in list(self._objects.values()):
            with self._collecting_errors():
                self._store(manifest)
        raise_if_any(self._errors)
        self._run_operators()
        self._run_controllers()
        raise_if_any(self._errors)
        self._bind_claims()
        self._make_device_claims()
        self._compute_budgets()
        self._add_namespaces()
        raise_if_any(self._errors)
        read = [each for each in self._objects.values() if each.custom or each.kind in _SCHEDULED_KINDS]
        finished = [pod for key, pod in self._finished.items() if key not in self._objects]
        return Expansion(read, self._notes(), self._warnings + self._admission.warnings, finished)

    def _all(self, *kinds: str) -> list[Manifest]:
        return [manifest for key, manifest in self._objects.items() if key[0] in kinds]

    @contextmanager
    def _collecting_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self._errors += error.problems

    def _apply(self, manifest: Manifest) -> None:
        if manifest.kind == "Pod" and manifest.status.get("phase") in ("Succeeded", "Failed"):
            self._finished[manifest.key] = manifest
            return
        if earlier := self._objects.get(manifest.key):
            if earlier.stored and not manifest.stored and manifest.kind in _KEPT_ONCE_STORED:
                return
            if not earlier.stored and manifest.kind != "Namespace" and earlier.body != manifest.body:
                self._warnings.append(manifest.problem((), f"replaces the {earlier} at {earlier.place}"))
            manifest.metadata["uid"] = earlier.metadata["uid"]
            if manifest.kind != "Pod" and earlier.status and not manifest.status:
                manifest.body["status"] = earlier.status
            if "replicas" in earlier.spec:
                manifest.spec.setdefault("replicas", earlier.spec["replicas"])
            manifest = replace(manifest, replaces=earlier)
        self._objects[manifest.key] = manifest

    def _store(self, manifest: Manifest) -> None:
        """Gives an object its defaults and makes sure that the scheduler can read it."""
        if manifest.kind == "Pod" and not manifest.stored:
            self._admission.admit(manifest)
        elif manifest.kind == "PodGroup.scheduling.k8s.io" and not manifest.stored:
            self._admission.admit_pod_group(manifest)
        elif manifest.kind == "PersistentVolume":
            manifest.body.setdefault("status", {}).setdefault("phase", "Available")
        elif manifest.kind == "Node":
            self._errors += check_node(manifest)
            status = manifest.body.setdefault("status", {})
            if "pods" not in status.setdefault("allocatable", status.get("capacity", {})):
                cause = f"{manifest} has no room for pods"
                self._warnings.append(manifest.problem(("status",), cause, "list cpu, memory and pods in allocatable"))
        manifest.decoded(CORE_KINDS)
        self._objects[manifest.key] = manifest

    def _run_operators(self) -> None:
        for workload in self._all(*OPERATORS):
            if "deletionTimestamp" not in workload.metadata:
                with self._collecting_errors():
                    self._create(workload, OPERATORS[workload.kind].run(workload, self._objects.__contains__))

    def _run_controllers(self) -> None:
        nodes = [decode_node(msgspec.json.encode(node.body)) for node in self._all("Node")]
        for workload in self._all(*workloads.CONTROLLERS):
            owner = workload.controller
            is_managed = workload.kind == "ReplicaSet" and owner in self._objects
            if is_managed or workload.key not in self._objects or "deletionTimestamp" in workload.metadata:
                continue
            with self._collecting_errors():
                objects = workloads.CONTROLLERS[workload.kind](workload, self._existing(workload, nodes))
                if self._create(workload, objects) and workload.kind == "Job" and workload.spec.get("scheduling"):
                    self._grouped_jobs.append(workload)

    def _create(self, workload: Manifest, objects: Iterable[Manifest]) -> int:
        """Returns how many there were."""
        before = self._created
        for created in objects:
            self._created += 1
            if self._created > MAX_NEW_OBJECTS:
                raise workload.error((), f"the workloads expand to over {MAX_NEW_OBJECTS:,} objects")
            self._store(created)
        return self._created - before

    def _notes(self) -> list[str]:
        notes = []
        if jobs := self._grouped_jobs:
            effect = "the pods are placed one by one, with no PodGroup"
            notes.append(f"spec.scheduling is not simulated for {_named(jobs)}: {effect}.")
        # A queueing system such as Kueue has users submit their jobs suspended.
        if suspended := [each for each in self._all("Job", *OPERATORS) if not each.stored and is_suspended(each)]:
            notes.append(f"No pods are simulated for {_named(suspended)}: remove `suspend` to see whether they fit.")
        return notes

    def _existing(self, workload: Manifest, nodes: list[Node]) -> workloads.Existing:
        selector = workloads.selector_of(workload)
        pods, replica_sets = self._children.get(workload.key, []), []
        if workload.kind == "Deployment":
            replica_sets, pods = pods, self._pods_of_deployment(workload)
        pods = pods + (self._adopt(workload, selector) if selector else [])
        if workload.replaces and self._template_changed(workload, workload.replaces):
            if pods:
                cause = f"{workload} has a new template, so its {len(pods)} pods are replaced"
                self._warnings.append(workload.problem(("spec", "template"), cause))
            self._remove(pods + replica_sets)
            pods, replica_sets = [], []
        elif workload.replaces and "replicas" in workload.spec:
            pods.sort(key=lambda pod: ("deletionTimestamp" in pod.metadata, len(pod.name), pod.name))
            wanted = workloads.count(workload, "replicas")
            self._remove(pods[wanted:])
            del pods[wanted:]
        # A Job leaves its finished pods in place, whereas a StatefulSet creates them again under their names.
        kept = self._finished if workload.kind == "Job" else {}
        taken = ChainMap(self._objects, kept).__contains__
        return workloads.Existing(pods=pods, replica_sets=replica_sets, nodes=nodes, is_taken=taken)

    def _pods_of_deployment(self, deployment: Manifest) -> list[Manifest]:
        """Also through ReplicaSets that the input leaves out, which are named after it."""
        listed = {replica_set.key for replica_set in self._children.get(deployment.key, ())}
        return [
            pod
            for key, pods in self._children.items()
            if key and key[:2] == ("ReplicaSet", deployment.namespace)
            if key in listed or (key not in self._objects and key[2].rpartition("-")[0] == deployment.name)
            for pod in pods
        ]

    def _adopt(self, workload: Manifest, selector: Selector) -> list[Manifest]:
        adopted: list[Manifest] = []
        orphans: list[Manifest] = []
        for orphan in self._children[None]:
            matches = orphan.namespace == workload.namespace and selector.matches(orphan.labels)
            is_revision = workload.kind != "Deployment" or workloads.TEMPLATE_HASH in orphan.labels
            (adopted if matches and is_revision and orphan.kind == "Pod" else orphans).append(orphan)
        self._children[None] = orphans
        return adopted

    def _template_changed(self, new: Manifest, old: Manifest) -> bool:
        """Compares what scheduling sees, since a stored template has defaults that a file's lacks."""
        shapes = []
        for workload in (new, old):
            pod = workloads.new_pod(workload, workload.name)
            self._admission.admit(pod)
            decoded = decode_pod(msgspec.json.encode({**pod.body, "metadata": {"labels": pod.labels}}))
            shapes.append((decoded.shape, decoded.images))
        return new.kind != "Job" and shapes[0] != shapes[1]

    def _remove(self, manifests: Iterable[Manifest]) -> None:
        gone = {manifest.key for manifest in manifests}
        owned_claims = [claim.key for claim in self._all("PersistentVolumeClaim") if claim.controller in gone]
        for key in (*gone, *owned_claims):
            self._objects.pop(key, None)

    def _bind_claims(self) -> None:
        for pod in self._all("Pod"):
            with self._collecting_errors():
                for claim in claims.ephemeral_claims(pod):
                    if claim.key not in self._objects:
                        self._store(claim)
        classes, all_claims = self._all("StorageClass"), self._all("PersistentVolumeClaim")
        claims.apply_default_class(all_claims, classes)
        binder = claims.ClaimBinder(self._all("PersistentVolume"), classes)
        for claim in sorted(all_claims, key=lambda claim: not claim.spec.get("volumeName")):
            binder.bind(claim)
        self._objects |= {volume.key: volume for volume in binder.provisioned}
        self._warnings += binder.warnings

    def _make_device_claims(self) -> None:
        maker = ClaimMaker(self._all(CLAIM, TEMPLATE))
        for pod in self._all("Pod"):
            with self._collecting_errors():
                self._objects |= {claim.key: claim for claim in maker.claims_for(pod)}
        self._warnings += maker.warnings.values()

    def _compute_budgets(self) -> None:
        pods = defaultdict(list)
        for pod in self._all("Pod"):
            pods[pod.namespace].append(pod)
        for budget in self._all("PodDisruptionBudget"):
            if not budget.status:
                with self._collecting_errors():
                    budgets.fill_status(budget, pods[budget.namespace])

    def _add_namespaces(self) -> None:
        """Namespace selectors need every namespace, with the label that the API server gives it."""
        for manifest in list(self._objects.values()):
            key = ("Namespace", "", manifest.namespace)
            if manifest.namespace and key not in self._objects:
                metadata = {"name": manifest.namespace, "uid": uid_of(key)}
                body = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
                self._objects[key] = Manifest(body, manifest.source)
        for namespace in self._all("Namespace"):
            namespace.metadata.setdefault("labels", {})["kubernetes.io/metadata.name"] = namespace.name
