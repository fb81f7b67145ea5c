"""CronJobs and custom workloads, written as their users write them."""

import json

import pytest
import yaml

from scheduler.sandbox import manifests as m
from tests.offline.manifests.test_expansion import CLAIM, of_kind, thing
from tests.support.commands import command, write

GPU = "nvidia.com/gpu"
POD = {"spec": {"containers": [{"name": "main", "resources": {"limits": {GPU: 1}}}]}}
LWS, JOB_SET, KUBEFLOW = "leaderworkerset.sigs.k8s.io", "jobset.sigs.k8s.io", "training.kubeflow.org"


def cron_job(**spec):
    job = {"spec": {"parallelism": 2, "template": POD}}
    return thing("batch/v1", "CronJob", "x", spec={"schedule": "@daily", "jobTemplate": job, **spec})


def job_set(**spec):
    jobs = [
        {"name": "driver", "template": {"spec": {"template": POD}}},
        {"name": "work", "replicas": 2, "template": {"spec": {"parallelism": 2, "completions": 2, "template": POD}}},
    ]
    return thing("jobset.x-k8s.io/v1alpha2", "JobSet", "x", spec={"replicatedJobs": jobs, **spec})


def leader_worker_set(replicas=2, **group):
    spec = {"replicas": replicas, "leaderWorkerTemplate": {"size": 2, "workerTemplate": POD, **group}}
    return thing("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "x", spec=spec)


def ray_spec(**group):
    workers = [{"groupName": "gpu", "rayStartParams": {}, "template": POD, **group}]
    return {"rayVersion": "2.9.0", "headGroupSpec": {"template": POD}, "workerGroupSpecs": workers}


def ray(kind="RayCluster", **spec):
    return thing("ray.io/v1", kind, "x", spec=spec)


def kubeflow(kind, key, version="v1", **roles):
    spec = {key: {role: {"replicas": n, "restartPolicy": "Never", "template": POD} for role, n in roles.items()}}
    return thing(f"kubeflow.org/{version}", kind, "x", spec=spec)


def annotated(body, annotations):
    return body | {"metadata": {"name": "x", "annotations": annotations}}


PYTORCH = kubeflow("PyTorchJob", "pytorchReplicaSpecs", Master=1, Worker=2)
MPI = kubeflow("MPIJob", "mpiReplicaSpecs", "v2beta1", Launcher=1, Worker=1)
ROLLOUT = thing("argoproj.io/v1alpha1", "Rollout", "x", spec={"replicas": 3, "template": POD})


@pytest.fixture(params=["yaml", "json"])
def simulate(request, tmp_path):
    def simulate(*objects, args=()):
        whole = {"apiVersion": "v1", "kind": "List", "items": [m.node("n1"), *objects]}
        (file := tmp_path / "in").write_text(json.dumps(whole) if request.param == "json" else yaml.safe_dump(whole))
        return command("simulate", "-f", file, "-ojson", *args)

    return simulate


@pytest.mark.parametrize(
    ("body", "names"),
    [
        (cron_job(), "run-0 run-1"),
        (cron_job(suspend=True), ""),
        (job_set(), "driver-0-0 work-0-0 work-0-1 work-1-0 work-1-1"),
        (job_set(suspend=True), ""),
        (job_set() | {"status": {"conditions": [{"type": "Completed", "status": "True"}]}}, ""),
        (leader_worker_set(), "0 0-1 1 1-1"),
        (leader_worker_set(0), ""),
        (ray(**ray_spec()), "head"),
        (ray(**ray_spec(replicas=0, minReplicas=1)), "head gpu-worker-0"),
        (ray(**ray_spec(replicas=5, maxReplicas=1, numOfHosts=2)), "head gpu-worker-0 gpu-worker-1"),
        (ray(**ray_spec(replicas=5, suspend=True)), "head"),
        (ray("RayService", rayClusterConfig=ray_spec()), "raycluster-head"),
        (ray("RayJob", rayClusterSpec=ray_spec()), "raycluster-head submitter"),
        (ray("RayJob", rayClusterSpec=ray_spec(), submissionMode="HTTPMode"), "raycluster-head"),
        (ray("RayJob", clusterSelector={"ray.io/cluster": "other"}), "submitter"),
        (ray("RayJob", rayClusterSpec=ray_spec()) | {"status": {"jobDeploymentStatus": "Complete"}}, ""),
        (PYTORCH, "master-0 worker-0 worker-1"),
        (PYTORCH | {"spec": PYTORCH["spec"] | {"runPolicy": {"suspend": True}}}, ""),
        (kubeflow("TFJob", "tfReplicaSpecs", PS=1, Worker=1), "ps-0 worker-0"),
        (MPI, "launcher-0 worker-0"),
    ],
)
def test_a_workload_expands_to_its_pods(body, names):
    assert [pod.name.removeprefix("x-") for pod in of_kind("Pod", body)] == names.split()


@pytest.mark.parametrize(
    ("body", "prefix", "last"),
    [
        (cron_job(), "batch.kubernetes.io", {"job-name": "x-run"}),
        (job_set(), "batch.kubernetes.io", {"job-name": "x-work-1", "job-completion-index": "1"}),
        (job_set(), JOB_SET, {"jobset-name": "x", "replicatedjob-name": "work", "job-global-index": "2"}),
        (leader_worker_set(size=3), LWS, {"name": "x", "group-index": "1", "worker-index": "2"}),
        (leader_worker_set(size=4, subGroupPolicy={"subGroupSize": 2}), LWS, {"subgroup-index": "1"}),
        (leader_worker_set(size=3, subGroupPolicy={"subGroupSize": 2}), LWS, {"subgroup-index": "0"}),
        (ray(**ray_spec(replicas=1)), "ray.io", {"cluster": "x", "node-type": "worker", "group": "gpu"}),
        (PYTORCH, KUBEFLOW, {"job-name": "x", "replica-type": "worker", "replica-index": "1"}),
        (MPI, KUBEFLOW, {"operator-name": "mpi-operator", "job-role": "worker"}),
    ],
)
def test_pods_have_their_operators_labels(body, prefix, last):
    labels = of_kind("Pod", body)[-1].labels
    assert {key: labels.get(f"{prefix}/{key}") for key in last} == last


def test_what_an_operator_adds_to_a_pod_is_there():
    (head,) = of_kind("Pod", ray(**ray_spec(), enableInTreeAutoscaling=True))
    assert head.spec["containers"][1]["resources"] == {"requests": {"cpu": "500m", "memory": "512Mi"}}
    stateful = leader_worker_set(1, volumeClaimTemplates=[{"metadata": {"name": "data"}, "spec": CLAIM}])
    assert [claim.name for claim in of_kind("PersistentVolumeClaim", stateful)] == ["data-x-0", "data-x-0-1"]
    assert [pod.name for pod in of_kind("Pod", m.pod("x-head"), ray(**ray_spec()))] == ["x-head", "x-head-x"]


@pytest.mark.parametrize("body", [cron_job(), job_set(), leader_worker_set(), ray(**ray_spec()), PYTORCH])
def test_a_workload_that_needs_gpus_does_not_fit_on_nodes_with_none(simulate, body):
    result = simulate(body)
    assert (result.code, result.err, result.json["incomplete"]) == (1, "", [])
    assert f"Insufficient {GPU}" in result.json["pods"][0]["message"]
    waived = simulate(body, args=["--skip-kind", body["kind"].lower()])
    assert (waived.code, waived.json["skipped"]) == (0, {body["kind"]: 1})


@pytest.mark.parametrize(
    ("body", "groups"),
    [
        (annotated(leader_worker_set(3), {f"{LWS}/exclusive-topology": m.ZONE}), [2, 2]),
        (annotated(job_set(), {f"alpha.{JOB_SET}/exclusive-topology": m.ZONE}), [1, 2]),
    ],
)
def test_an_exclusive_topology_gives_each_group_its_own_domain(tmp_path, body, groups):
    nodes = [m.node(zone, zone=zone, resources={GPU: 8}) for zone in "ab"]
    result = command("simulate", "-f", write(tmp_path / "in.yaml", *nodes, body), "-ojson")
    placed = [pod["node"] for pod in result.json["pods"]]
    assert (sorted(map(placed.count, "ab")), placed.count(None)) == (groups, 2)


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (ROLLOUT, "Rollout"),
        (thing("serving.knative.dev/v1", "Service", "x", spec={"template": POD}), "Service.serving.knative.dev"),
        (thing("batch.volcano.sh/v1alpha1", "Job", "x", spec={"tasks": [{"template": POD}]}), "Job.batch.volcano.sh"),
        (thing("trainer.kubeflow.org/v1alpha1", "TrainJob", "x", spec={"runtimeRef": {"name": "torch"}}), "TrainJob"),
    ],
)
def test_any_other_pod_template_makes_the_answer_incomplete(simulate, body, kind):
    result = simulate(body, m.pod("p"))
    assert (result.code, result.json["fits"], result.json["pods"][0]["node"]) == (1, False, "n1")
    assert [(each["kind"], each["namespace"], each["name"]) for each in result.json["incomplete"]] == [
        (kind, "default", "x")
    ]
    assert simulate(body, args=["--skip-kind", kind]).code == 0


def test_objects_that_only_mention_containers_are_no_workloads(simulate):
    schema = {"properties": {"containers": {"type": "array"}}}
    result = simulate(
        thing("apps/v1", "ControllerRevision", "x", data={"spec": {"template": POD}}),
        thing("apiextensions.k8s.io/v1", "CustomResourceDefinition", "x", spec={"versions": [{"schema": schema}]}),
        thing("metrics.k8s.io/v1beta1", "PodMetrics", "x", containers=[{"name": "main"}]),
        thing("example.com/v1", "Odd", "x", metadata={"name": [], "ownerReferences": [1, {"uid": {}}]}),
    )
    assert (result.code, len(result.json["skipped"])) == (0, 4)


@pytest.mark.parametrize("owner", [ROLLOUT, cron_job(), ray(**ray_spec())])
@pytest.mark.parametrize(
    "child", [m.pod("c", node="n1"), m.pod("c", status={"phase": "Succeeded"}), thing("example.com/v1", "Part", "c")]
)
def test_an_owner_is_neither_expanded_nor_incomplete(simulate, owner, child):
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": "x", "uid": "u", "controller": True}
    child = child | {"metadata": child["metadata"] | {"ownerReferences": [reference]}}
    dumped = simulate(owner | {"metadata": {"name": "x", "uid": "u", "resourceVersion": "1"}}, child)
    assert (dumped.code, dumped.json["pods"], dumped.json["notes"]) == (0, [], [])
    assert "already owns objects in the input" in simulate(owner, child).json["notes"][0]
    assert simulate(owner | {"metadata": {"name": "x", "namespace": "other"}}, child).code == 1


@pytest.mark.parametrize(
    ("body", "error"),
    [
        (ray(headGroupSpec={"template": POD}, workerGroupSpec=[]), 'did you mean "workerGroupSpecs"?'),
        (ray(headGroupSpec={"template": POD, "workers": [{"template": POD}]}), "headGroupSpec.workers: unknown field"),
        (ray(**ray_spec(replicas="2")), "spec.workerGroupSpecs[0].replicas: expected a whole number"),
        (
            ray(**ray_spec(replicas=1, template={"spec": {"hostPID": True}})),
            "[0].template.spec.containers: a pod needs",
        ),
        (ray(headGroupSpec=[]), "spec.headGroupSpec: expected a mapping"),
        (ray(), "spec: this field is required"),
        (leader_worker_set(10**5, size=10**5), "spec.replicas: must be between 0 and 1"),
        (leader_worker_set(subGroupPolicy={"subGroupSize": 0}), "subGroupSize: must be between 1 and"),
        (
            job_set(replicatedJobs=[{"name": "a", "template": {"spec": {"parallelism": 1}}}]),
            "spec.template: this field",
        ),
        (kubeflow("PyTorchJob", "tfReplicaSpecs", Worker=1), "spec.tfReplicaSpecs: unknown field"),
        (kubeflow("TFJob", "tfReplicaSpecs", Worker=-1), "Worker.replicas: must be between 0 and"),
        (cron_job(jobTemplate={"spec": {"parallelism": 1}}), "spec.jobTemplate.spec.template.spec: this field"),
    ],
)
def test_a_mistake_is_named_where_it_stands(tmp_path, body, error):
    result = command("simulate", "-f", write(tmp_path / "in.yaml", body))
    assert (result.code, result.out) == (2, "")
    assert error in result.err


def test_a_jobs_own_gang_policy_is_noted(simulate):
    policy = {"schedulingPolicy": {"gang": {}}}
    result = simulate(thing("batch/v1", "Job", "x", spec={"scheduling": policy, "template": POD}))
    assert result.err == ""
    assert result.json["notes"][0].startswith("spec.scheduling is not simulated for Job default/x")
