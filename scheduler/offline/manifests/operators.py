"""Creates the Jobs and pods of CronJobs and of the custom workloads that are common in batch and GPU clusters.

`OPERATORS` says where each kind keeps its pod templates. The pods get the labels that the real operator gives them,
since affinity terms and spread constraints select those.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from scheduler.config.errors import FieldPath
from scheduler.offline.manifests.checks import REQUIRED
from scheduler.offline.manifests.manifest import Json, Key, Manifest
from scheduler.offline.manifests.schema import Shape
from scheduler.offline.manifests.workloads import MAX_REPLICAS, claims_of_replica, revision_of, stateful_labels

_JOB_SET = "jobset.sigs.k8s.io"
_LWS = "leaderworkerset.sigs.k8s.io"
_KUBEFLOW = "training.kubeflow.org"
_RAY_AUTOSCALER = {"requests": {"cpu": "500m", "memory": "512Mi"}}
_RAY_SUBMITTER = {"name": "ray-job-submitter", "resources": {"requests": {"cpu": "500m", "memory": "200Mi"}}}


@dataclass(frozen=True, slots=True)
class Part:
    """A mapping somewhere in a workload. Errors are reported at its line."""

    workload: Manifest
    is_taken: Callable[[Key], bool]
    fields: Json
    at: FieldPath = ()

    def get(self, key: str, default: Any = None) -> Any:
        return self.fields.get(key, default)

    def require(self, key: str) -> Any:
        if not self.get(key):
            raise self.workload.error((*self.at, key), "this field is required")
        return self.fields[key]

    def part(self, key: str) -> "Part":
        return Part(self.workload, self.is_taken, self.require(key), (*self.at, key))

    def parts(self, key: str) -> list["Part"]:
        items = enumerate(self.get(key, ()))
        return [Part(self.workload, self.is_taken, item, (*self.at, key, index)) for index, item in items]

    def count(self, key: str, default: int = 1, *, least: int = 0, pods_each: int = 1) -> int:
        number: int = self.get(key, default)
        most = MAX_REPLICAS // max(pods_each, 1)
        if not least <= number <= most:
            raise self.workload.error((*self.at, key), f"must be between {least} and {most:,}")
        return number

    def create(self, kind: str, name: str, labels: dict[str, str]) -> Manifest:
        """A Pod or a Job with this part as its template."""
        self.require("spec")
        while self.is_taken((kind, self.workload.namespace, name)):
            name += "-x"
        version = "batch/v1" if kind == "Job" else "v1"
        created = self.workload.derive(kind, name, self.fields, at=self.at, api_version=version)
        created.metadata["labels"] = created.labels | labels
        self.workload.own(created)
        return created


def _cron_job(spec: Part, key: str) -> Iterator[Manifest]:
    yield spec.part(key).create("Job", f"{spec.workload.name}-run", {})


def _job_set(spec: Part, key: str) -> Iterator[Manifest]:
    workload = spec.workload
    spec.require(key)
    total, global_index = sum(each.count("replicas") for each in spec.parts(key)), 0
    for replicated in spec.parts(key):
        template = replicated.part("template")
        job_spec = template.part("spec")
        job_spec.part("template").require("spec")
        replicas = replicated.count("replicas", pods_each=job_spec.count("parallelism"))
        for index in range(replicas):
            name = f"{workload.name}-{replicated.require('name')}-{index}"
            labels = _prefixed(
                _JOB_SET,
                jobset_name=workload.name,
                jobset_uid=workload.metadata["uid"],
                replicatedjob_name=replicated.get("name"),
                replicatedjob_replicas=replicas,
                global_replicas=total,
                job_index=index,
                job_global_index=global_index,
                job_key=_sha1(f"{workload.namespace}/{name}"),
                restart_attempt=0,
            )
            global_index += 1
            job = template.create("Job", name, labels)
            job.spec.setdefault("completionMode", "Indexed")
            job.spec.pop("suspend", None)
            metadata = job.spec["template"].setdefault("metadata", {})
            metadata["labels"] = metadata.get("labels", {}) | labels
            _confine_job(job, workload.annotations | job.annotations)
            yield job


def _confine_job(job: Manifest, annotations: dict[str, str]) -> None:
    """Gives a JobSet's Job a topology domain of its own, if it asks for one."""
    alpha, spec = f"alpha.{_JOB_SET}", job.spec["template"]["spec"]
    if not (topology := annotations.get(f"{alpha}/exclusive-topology")):
        return
    if f"{alpha}/node-selector" in annotations:
        spec.setdefault("nodeSelector", {})[f"{alpha}/namespaced-job"] = f"{job.namespace}_{job.name}"
        toleration = {"key": f"{alpha}/no-schedule", "operator": "Exists", "effect": "NoSchedule"}
        spec.setdefault("tolerations", []).append(toleration)
    else:
        label = f"{_JOB_SET}/job-key"
        _make_exclusive(spec, label, job.labels[label], {"topologyKey": topology, "namespaceSelector": {}})


def _leader_worker_set(spec: Part, key: str) -> Iterator[Manifest]:
    workload, group = spec.workload, spec.part(key)
    worker = group.part("workerTemplate")
    leader = group.part("leaderTemplate") if group.get("leaderTemplate") else worker
    size, revision = group.count("size", least=1), revision_of(group.fields)
    for group_index in range(spec.count("replicas", pods_each=size)):
        leader_name = f"{workload.name}-{group_index}"
        for index in range(size):
            stateful_set, ordinal = (leader_name, index) if index else (workload.name, group_index)
            labels = _prefixed(
                _LWS,
                name=workload.name,
                group_index=group_index,
                group_key=_sha1(f"{workload.namespace}/{leader_name}"),
                worker_index=index,
                template_revision_hash=revision,
            )
            if (subgroup := _subgroup(group, index)) is not None:
                labels |= _prefixed(_LWS, subgroup_index=subgroup, subgroup_key=_sha1(f"{leader_name}/{subgroup}"))
            labels |= stateful_labels(stateful_set, ordinal, f"{stateful_set}-{revision}")
            pod = (worker if index else leader).create("Pod", f"{stateful_set}-{ordinal}", labels)
            for annotation, label in ("exclusive-topology", "group"), ("subgroup-exclusive-topology", "subgroup"):
                topology, label = workload.annotations.get(f"{_LWS}/{annotation}"), f"{_LWS}/{label}-key"
                if topology and label in labels:
                    _make_exclusive(pod.spec, label, labels[label], {"topologyKey": topology})
            claims = claims_of_replica(workload, pod, group.get("volumeClaimTemplates", ()), at=group.at)
            yield from (claim for claim in claims if not spec.is_taken(claim.key))
            yield pod


def _subgroup(group: Part, index: int) -> int | None:
    """The leader is an extra member of the first subgroup if the workers alone divide evenly."""
    if not group.get("subGroupPolicy"):
        return None
    policy = group.part("subGroupPolicy")
    size = policy.count("subGroupSize", least=1)
    if index == 0:
        return None if policy.get("subGroupPolicyType") == "LeaderExcluded" else 0
    return (index - 1 if (group.count("size") - 1) % size == 0 else index) // size


def _ray_cluster(spec: Part, key: str) -> Iterator[Manifest]:
    """`key` is where a RayJob or a RayService keeps the spec of its cluster."""
    cluster, name = (spec.part(key), f"{spec.workload.name}-raycluster") if key else (spec, spec.workload.name)

    def new_pod(group: Part, pod_name: str, node_type: str, group_name: str) -> Manifest:
        labels = _prefixed(
            "ray.io",
            is_ray_node="yes",
            cluster=name,
            node_type=node_type,
            group=group_name,
            identifier=f"{name}-{node_type}",
        )
        pod = group.part("template").create("Pod", pod_name, labels)
        pod.metadata["labels"] = (
            _prefixed("app.kubernetes.io", name="kuberay", created_by="kuberay-operator") | pod.labels
        )
        return pod

    head = new_pod(cluster.part("headGroupSpec"), f"{name}-head", "head", "headgroup")
    if cluster.get("enableInTreeAutoscaling") and head.spec.get("containers"):
        resources = cluster.get("autoscalerOptions", {}).get("resources", _RAY_AUTOSCALER)
        head.spec["containers"].append({"name": "autoscaler", "resources": dict(resources)})
    yield head
    for group in cluster.parts("workerGroupSpecs"):
        hosts, group_name = group.count("numOfHosts"), group.require("groupName")
        replicas = max(group.count(field, 0, pods_each=hosts) for field in ("replicas", "minReplicas"))
        for index in range(0 if group.get("suspend") else min(replicas, group.get("maxReplicas", replicas)) * hosts):
            yield new_pod(group, f"{name}-{group_name}-worker-{index}", "worker", group_name)


def _ray_job(spec: Part, key: str) -> Iterator[Manifest]:
    workload = spec.workload
    if not spec.get("clusterSelector"):
        yield from _ray_cluster(spec, key)
    if spec.get("submissionMode", "K8sJobMode") == "K8sJobMode":
        default = Part(workload, spec.is_taken, {"spec": {"containers": [_RAY_SUBMITTER]}}, spec.at)
        template = spec.part("submitterPodTemplate") if spec.get("submitterPodTemplate") else default
        labels = {"job-name": workload.name, "batch.kubernetes.io/job-name": workload.name}
        yield template.create("Pod", f"{workload.name}-submitter", labels)


def _kubeflow_job(spec: Part, key: str) -> Iterator[Manifest]:
    workload, roles = spec.workload, spec.part(key)
    is_mpi_operator = workload.kind == "MPIJob" and "/v2" in workload.body["apiVersion"]
    leading = [each for each in roles.fields if each.lower() in ("master", "chief", "launcher")]
    leading = leading or ["Worker"] * (workload.kind == "TFJob")
    for given in roles.fields:
        role, replica_type = roles.part(given), given.lower()
        for index in range(role.count("replicas")):
            labels = _prefixed(_KUBEFLOW, job_name=workload.name, replica_index=index)
            if is_mpi_operator:
                labels |= _prefixed(_KUBEFLOW, operator_name="mpi-operator", job_role=replica_type)
            else:
                operator = f"{workload.kind.lower()}-controller"
                labels |= _prefixed(_KUBEFLOW, operator_name=operator, replica_type=replica_type)
                if given in leading and index == 0:
                    labels |= _prefixed(_KUBEFLOW, job_role="master")
            yield role.part("template").create("Pod", f"{workload.name}-{replica_type}-{index}", labels)


def _prefixed(prefix: str, **values: object) -> dict[str, str]:
    return {f"{prefix}/{key.replace('_', '-')}": str(value) for key, value in values.items()}


def _sha1(text: str) -> str:
    return hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()


def _make_exclusive(spec: Json, label: str, value: str, term: Json) -> None:
    """Keeps the pods with this value of the label in one topology domain, and those with any other value out of it."""
    same = [{"key": label, "operator": "In", "values": [value]}]
    other = [{"key": label, "operator": "Exists"}, {"key": label, "operator": "NotIn", "values": [value]}]
    for side, expressions in ("podAffinity", same), ("podAntiAffinity", other):
        terms = spec.setdefault("affinity", {}).setdefault(side, {}).setdefault(REQUIRED, [])
        terms.append(term | {"labelSelector": {"matchExpressions": expressions}})


def is_suspended(workload: Manifest) -> bool:
    return bool(workload.spec.get("suspend") or workload.spec.get("runPolicy", {}).get("suspend"))


@dataclass(frozen=True, slots=True)
class Operator:
    group: str
    controller: Callable[[Part, str], Iterator[Manifest]]
    key: str
    """The field of `spec` that leads to the pod templates."""
    spec: Shape
    """The fields of `spec` that are read."""

    @property
    def shape(self) -> Shape:
        status: Shape = {"conditions": [{"type": "str", "status": "str"}], "jobDeploymentStatus": "str"}
        return {"apiVersion": "str", "kind": "str", "metadata": "V1ObjectMeta", "spec": self.spec, "status": status}

    def run(self, workload: Manifest, is_taken: Callable[[Key], bool]) -> Iterator[Manifest]:
        """The caller must store each object before it asks for the next, to keep names unique."""
        status = workload.status
        reached = {each.get("type") for each in status.get("conditions", ()) if each.get("status") == "True"}
        ended = {*reached, status.get("jobDeploymentStatus")} & {"Complete", "Completed", "Succeeded", "Failed"}
        if not (ended or is_suspended(workload)):
            yield from self.controller(Part(workload, is_taken, workload.body).part("spec"), self.key)


def _operator(
    group: str, controller: Callable[[Part, str], Iterator[Manifest]], key: str, shape: Shape, **beside: Shape
) -> Operator:
    return Operator(group, controller, key, {key: shape, "suspend": "bool", **beside})


_POD = "V1PodTemplateSpec"
_REPLICATED_JOBS: Shape = [{"name": "str", "replicas": "int", "template": "V1JobTemplateSpec"}]
_LEADER_AND_WORKERS: Shape = {
    "size": "int",
    "leaderTemplate": _POD,
    "workerTemplate": _POD,
    "subGroupPolicy": {"subGroupSize": "int", "subGroupPolicyType": "str"},
    "volumeClaimTemplates": ["V1PersistentVolumeClaim"],
}
_RAY_SIZES = dict.fromkeys(("replicas", "minReplicas", "maxReplicas", "numOfHosts"), "int")
_RAY_CLUSTER: Shape = {
    "suspend": "bool",
    "enableInTreeAutoscaling": "bool",
    "autoscalerOptions": {"resources": "V1ResourceRequirements"},
    "headGroupSpec": {"template": _POD},
    "workerGroupSpecs": [{"groupName": "str", "suspend": "bool", "template": _POD, **_RAY_SIZES}],
}
_RAY_JOB = {"clusterSelector": "dict(str, str)", "submissionMode": "str", "submitterPodTemplate": _POD}
_ROLES: Shape = {"*": {"replicas": "int", "template": _POD}}
_KUBEFLOW_KEYS = {
    "PyTorchJob": "pytorchReplicaSpecs",
    "TFJob": "tfReplicaSpecs",
    "MPIJob": "mpiReplicaSpecs",
    "XGBoostJob": "xgbReplicaSpecs",
    "PaddleJob": "paddleReplicaSpecs",
    "JAXJob": "jaxReplicaSpecs",
    "MXJob": "mxReplicaSpecs",
}

OPERATORS = {
    "CronJob": Operator("batch", _cron_job, "jobTemplate", "V1CronJobSpec"),
    "JobSet": _operator("jobset.x-k8s.io", _job_set, "replicatedJobs", _REPLICATED_JOBS),
    "LeaderWorkerSet": _operator(
        "leaderworkerset.x-k8s.io", _leader_worker_set, "leaderWorkerTemplate", _LEADER_AND_WORKERS, replicas="int"
    ),
    "RayCluster": Operator("ray.io", _ray_cluster, "", _RAY_CLUSTER),
    "RayService": _operator("ray.io", _ray_cluster, "rayClusterConfig", _RAY_CLUSTER),
    "RayJob": _operator("ray.io", _ray_job, "rayClusterSpec", _RAY_CLUSTER, **_RAY_JOB),
    **{
        kind: _operator("kubeflow.org", _kubeflow_job, key, _ROLES, runPolicy={"suspend": "bool"})
        for kind, key in _KUBEFLOW_KEYS.items()
    },
}
