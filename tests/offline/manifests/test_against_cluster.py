"""What `expand` makes of manifests is what a real API server and real controllers make of them."""

import pytest

from scheduler.model import resource
from scheduler.offline.manifests import adopt, expand
from scheduler.sandbox.manifests import node, taint
from scheduler.testing.objects import decode
from tests.offline.manifests.test_expansion import CLAIM, thing, workload
from tests.support.waiting import eventually

SEEN_BY_SCHEDULING = [
    "scheduler_name",
    "priority",
    "may_preempt",
    "requests",
    "host_ports",
    "tolerations",
    "node_selector",
    "node_affinity",
    "affinity_terms",
    "spread",
    "claims",
]
TERM = {"topologyKey": "zone", "labelSelector": {}, "matchLabelKeys": ["app", "x"], "mismatchLabelKeys": ["team"]}
DEFAULT_CLASS = {
    **thing(
        "storage.k8s.io/v1", "StorageClass", "standard", provisioner="a.b", volumeBindingMode="WaitForFirstConsumer"
    ),
    "metadata": {"name": "standard", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
}


def container(name="main", **fields):
    return {"name": name, "image": "pause", **fields}


def pod(**spec):
    metadata = {"name": "web", "labels": {"app": "web", "team": "a"}}
    return thing("v1", "Pod", "web", metadata=metadata, spec={"containers": [container()], **spec})


def priority_class(name, value, **fields):
    return thing("scheduling.k8s.io/v1", "PriorityClass", name, value=value, **fields)


def limit_range(**item):
    return thing("v1", "LimitRange", "limits", spec={"limits": [{"type": "Container", **item}]})


def view(body):
    decoded = decode(body)
    fields = {"Pod": SEEN_BY_SCHEDULING, "Node": ["allocatable"], "PersistentVolumeClaim": ["class_name", "size"]}
    return {field: getattr(decoded, field) for field in fields[body["kind"]]}


DEFAULTING = {
    "bare": [pod()],
    "requests from limits": [
        pod(
            containers=[container(resources={"limits": {"cpu": 2, "memory": "1Gi"}, "requests": {"cpu": 0.5}})],
            initContainers=[container("init", resources={"limits": {"example.com/gpu": 1}})],
        )
    ],
    "pod-level limits": [
        pod(
            resources={"limits": {"cpu": 4, "memory": "2Gi"}},
            containers=[
                container(resources={"requests": {"cpu": 1}}),
                container("b", resources={"limits": {"cpu": 2}}),
            ],
        )
    ],
    "host network": [pod(hostNetwork=True, containers=[container(ports=[{"containerPort": 53, "protocol": "UDP"}])])],
    "own tolerations": [pod(tolerations=[{"key": "node.kubernetes.io/not-ready", "operator": "Exists"}])],
    "named class": [priority_class("meek", 7, preemptionPolicy="Never"), pod(priorityClassName="meek")],
    "system class": [pod(priorityClassName="system-node-critical")],
    "global default class": [priority_class("usual", 5, globalDefault=True), pod()],
    "label keys": [pod(affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [TERM]}})],
    "limit range": [
        limit_range(max={"cpu": 2}, default={"memory": "1Gi"}, min={"ephemeral-storage": "1Mi"}),
        pod(containers=[container(), container("b", resources={"limits": {"cpu": 1}})]),
    ],
    "runtime class": [
        thing(
            "node.k8s.io/v1",
            "RuntimeClass",
            "kata",
            handler="kata",
            overhead={"podFixed": {"cpu": "250m"}},
            scheduling={"nodeSelector": {"kata": "yes"}, "tolerations": [{"key": "kata", "operator": "Exists"}]},
        ),
        pod(runtimeClassName="kata"),
    ],
    "default storage class": [DEFAULT_CLASS, thing("v1", "PersistentVolumeClaim", "web", spec=CLAIM)],
    "no storage class": [
        DEFAULT_CLASS,
        thing("v1", "PersistentVolumeClaim", "web", spec=CLAIM | {"storageClassName": ""}),
    ],
    "allocatable": [thing("v1", "Node", "web", status={"capacity": {"cpu": 4, "pods": 10}})],
}


@pytest.mark.parametrize("name", DEFAULTING)
async def test_defaults_are_the_api_servers(admin, name):
    *setting, subject = DEFAULTING[name]
    for body in setting:
        await admin.create(body)
    (ours,) = (each for each in expand(adopt(DEFAULTING[name], origin="test").manifests).objects if each.name == "web")

    async def agrees():
        # Admission reads classes and ranges from caches, which lag behind this test and the one before it.
        theirs = await admin.create(subject)
        await admin.delete(subject)
        assert view(ours.body) == view(theirs)
        return True

    await eventually(agrees)


async def test_workloads_expand_as_their_controllers_expand_them(private_plane):
    plain = {"containers": [container()]}
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": CLAIM}}}
    templates = [{"metadata": {"name": "data"}, "spec": CLAIM}]
    workloads = [
        workload("Deployment", replicas=2, pod=plain),
        workload("ReplicationController", replicas=2, pod=plain),
        workload("DaemonSet", pod=plain | {"hostNetwork": True}),
        workload("Job", parallelism=3, completions=2, completionMode="Indexed", pod=plain | {"restartPolicy": "Never"}),
        workload(
            "StatefulSet",
            replicas=2,
            ordinals={"start": 4},
            podManagementPolicy="Parallel",
            volumeClaimTemplates=templates,
            pod=plain | {"volumes": [scratch]},
        ),
    ]
    bodies = [node("a"), node("b", taints=[taint("dedicated")]), *workloads]
    ours = [each.body for each in expand(adopt(bodies, origin="test").manifests).objects]

    def summary(objects):
        pods = [
            (body["metadata"]["ownerReferences"][0]["kind"], sorted(body["metadata"]["labels"]), view(body))
            for body in objects
            if body["kind"] == "Pod"
        ]
        claims = [body["metadata"]["name"] for body in objects if body["kind"] == "PersistentVolumeClaim"]
        return sorted(pods, key=lambda pod: (pod[0], pod[2]["claims"])), sorted(claims)

    plane = await private_plane()
    async with plane.admin() as admin:
        for body in bodies:
            await admin.create(body)
        controllers = "deployment replicaset replicationcontroller daemonset job statefulset ephemeral-volume"
        plane.start_controller_manager(controllers.split())

        async def agrees():
            assert summary(ours) == summary(await admin.list(resource.PODS) + await admin.list(resource.CLAIMS))
            return True

        await eventually(agrees)
