import copy

import pytest

from scheduler.offline.manifests import adopt, expand
from scheduler.sandbox.manifests import node, taint
from scheduler.testing.objects import decode

APP = {"app": "web"}
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}}


def thing(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def workload(kind, *, pod=None, status=None, **spec):
    version = {"Job": "batch/v1", "ReplicationController": "v1"}.get(kind, "apps/v1")
    selector = {"selector": {"matchLabels": APP}} if version == "apps/v1" else {}
    template = {"metadata": {"labels": APP}, "spec": {"containers": [{"name": "main"}], **(pod or {})}}
    return thing(version, kind, "web", spec={"template": template, **selector, **spec}, status=status)


def expanded(*bodies):
    return expand(adopt(bodies, origin="test").manifests)


def of_kind(kind, *bodies):
    return [each for each in expanded(*bodies).objects if each.kind == kind]


def running(*bodies):
    """What a dump of the cluster would hold some time after these were applied."""
    found = copy.deepcopy([*bodies, *(each.body for each in expanded(*bodies).objects)])
    for body in found:
        body["metadata"] = {"uid": "u", "resourceVersion": "1", **body["metadata"]}
        if body["kind"] == "Pod":
            body["spec"]["nodeName"] = "a"
    return found


@pytest.mark.parametrize(
    ("body", "pods"),
    [
        (workload("Deployment"), 1),
        (workload("Deployment", replicas=0), 0),
        (workload("ReplicaSet", replicas=2), 2),
        (workload("ReplicationController", replicas=2), 2),
        (workload("StatefulSet", replicas=3), 3),
        (workload("Job", completions=5), 1),
        (workload("Job", parallelism=4, completions=3), 3),
        (workload("Job", parallelism=4, completions=5, status={"succeeded": 3}), 2),
        (workload("Job", parallelism=4, status={"succeeded": 1}), 0),
        (workload("Job", suspend=True), 0),
        (workload("Job", status={"conditions": [{"type": "Failed", "status": "True"}]}), 0),
    ],
)
def test_a_workload_has_its_pods_once_whether_or_not_they_are_in_the_dump(body, pods):
    assert len(of_kind("Pod", body)) == pods
    assert [pod.spec["nodeName"] for pod in of_kind("Pod", *running(body))] == ["a"] * pods


def test_a_deployments_pods_belong_to_a_replica_set_that_selects_them():
    replica_set, pod, _ = (decode(each.body) for each in expanded(workload("Deployment")).objects)
    assert (pod.controller.name, pod.controller.uid) == (replica_set.name, replica_set.uid)
    assert replica_set.selector.matches(pod.labels)
    assert not replica_set.selector.matches(APP)


@pytest.mark.parametrize("left_out", ["Deployment", "ReplicaSet", "Pod"])
def test_a_partial_dump_is_completed(left_out):
    dump = [body for body in running(workload("Deployment", replicas=3)) if body["kind"] != left_out]
    (replica_set,) = of_kind("ReplicaSet", *dump)
    assert [pod.controller for pod in of_kind("Pod", *dump)] == [replica_set.key] * 3


def test_finished_pods_are_dropped_and_terminating_ones_replaced():
    dump = running(workload("ReplicaSet", replicas=2))
    failed, leaving = (body for body in dump if body["kind"] == "Pod")
    failed["status"] = {"phase": "Failed"}
    leaving["metadata"]["deletionTimestamp"] = "2025-01-01T00:00:00Z"
    assert [pod.spec.get("nodeName") for pod in of_kind("Pod", *dump)] == ["a", None, None]


@pytest.mark.parametrize(
    ("applied", "nodes"),
    [
        (workload("Deployment"), ["a", "a"]),
        (workload("Deployment", replicas=3), ["a", "a", None]),
        (workload("Deployment", replicas=1), ["a"]),
        (workload("Deployment", pod={"nodeSelector": {"pool": "gpu"}}), [None, None]),
    ],
)
def test_a_manifest_applied_over_a_dump_scales_or_rolls_out(applied, nodes):
    dump = running(workload("Deployment", replicas=2))
    assert [pod.spec.get("nodeName") for pod in of_kind("Pod", *dump, applied)] == nodes


def test_daemon_pods_go_to_eligible_nodes_that_lack_one():
    gpu = {"pool": "gpu"}
    daemons = workload("DaemonSet", pod={"nodeSelector": gpu})
    nodes = [
        node("cordoned", labels=gpu, taints=[taint("node.kubernetes.io/unschedulable")]),
        node("tainted", labels=gpu, taints=[taint("dedicated")]),
        node("other"),
    ]
    pods = of_kind("Pod", *running(daemons, node("a", labels=gpu)), *nodes)
    assert [pod.name for pod in pods] == ["web-a", "web-cordoned"]
    assert str(decode(pods[1].body).node_affinity.required) == "metadata.name=cordoned"


def test_expanding_leaves_its_input_alone():
    manifests = adopt([workload("Deployment"), workload("ReplicationController"), node("a")], origin="test").manifests
    before = copy.deepcopy([each.body for each in manifests])
    first, second = ([each.body for each in expand(manifests).objects] for _ in range(2))
    assert first == second
    assert [each.body for each in manifests] == before


def test_an_unknown_priority_class_warns_once():
    result = expanded(workload("Deployment", replicas=3, pod={"priorityClassName": "gold"}))
    assert [warning.place.path for warning in result.warnings] == [("spec", "template", "spec", "priorityClassName")]


@pytest.mark.parametrize(
    ("mode", "provisioner", "volumes"),
    [
        ("Immediate", "kubernetes.io/no-provisioner", ["snug", "roomy", None]),
        ("Immediate", "csi.example.com", ["snug", "roomy", "pvc"]),
        ("WaitForFirstConsumer", "csi.example.com", [None, None, None]),
    ],
)
def test_only_claims_that_wait_for_no_pod_are_bound(mode, provisioner, volumes):
    storage_class = thing("storage.k8s.io/v1", "StorageClass", "fast", provisioner=provisioner, volumeBindingMode=mode)
    common = {"storageClassName": "fast", "accessModes": ["ReadWriteOnce"]}
    offered = [
        thing("v1", "PersistentVolume", name, spec={**common, "capacity": {"storage": size}})
        for name, size in (("tiny", "1Gi"), ("roomy", "9Gi"), ("snug", "2Gi"))
    ]
    templates = [{"metadata": {"name": "data"}, "spec": CLAIM | common}]
    stateful = workload("StatefulSet", replicas=3, volumeClaimTemplates=templates)
    claims = [decode(each.body) for each in of_kind("PersistentVolumeClaim", storage_class, *offered, stateful)]
    assert [claim.spec.volume_name.partition("-")[0] if claim.bound else None for claim in claims] == volumes


@pytest.mark.parametrize(
    ("spec", "allowed"), [({"minAvailable": 3}, 1), ({"minAvailable": "30%"}, 2), ({"maxUnavailable": 3}, 3)]
)
def test_a_new_budget_gets_its_status(spec, allowed):
    budget = thing("policy/v1", "PodDisruptionBudget", "web", spec={"selector": {"matchLabels": APP}, **spec})
    (found,) = of_kind("PodDisruptionBudget", *running(workload("Deployment", replicas=4)), budget)
    assert found.status == {"disruptionsAllowed": allowed}
