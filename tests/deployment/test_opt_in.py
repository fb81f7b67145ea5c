"""The admission policy that sends a namespace's pods to Berth."""

import itertools
import json
from contextlib import suppress
from types import SimpleNamespace

import pytest
import yaml
from kubernetes_asyncio import client as models

from scheduler.kube.errors import ApiError
from scheduler.model.node import TOLERATION_OPERATORS
from scheduler.model.resource import PODS
from scheduler.sandbox import manifests as make
from tests.deployment.chart import OPT_IN, OPT_IN_V1, kubectl, opt_in_for_v1, render
from tests.support.waiting import eventually

SWITCHES = (
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
)


@pytest.fixture
async def plane(private_plane):
    return await private_plane(apiserver_args=SWITCHES)


async def test_a_labelled_namespace_opts_in_and_out(plane):
    await kubectl("apply", "-f", OPT_IN, kubeconfig=plane.kubeconfig)
    serial = itertools.count()
    async with plane.admin() as admin:

        async def gets(scheduler, *, namespace="team", asks_for=None, labels=None):
            pod = make.pod(f"p{next(serial)}", namespace=namespace, scheduler=asks_for, labels=labels)
            return (await admin.create(pod))["spec"]["schedulerName"] == scheduler

        team = await admin.create(make.namespace("team", labels={"berth/opt-in": "true"}))
        await eventually(lambda: gets("berth"), interval=0.2)
        assert await gets("default-scheduler", namespace="default")
        assert await gets("other", asks_for="other")
        assert await gets("default-scheduler", labels=(await render()).pod["metadata"]["labels"])

        plane.start_controller_manager(["replicaset-controller"])
        labels = {"made-by": "a-controller"}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [make.container()]}}
        head = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "web", "namespace": "team"}}
        await admin.create(head | {"spec": {"selector": {"matchLabels": labels}, "template": template}})
        [made] = await eventually(lambda: admin.list(PODS, label_selector="made-by"), timeout=90)
        assert made["spec"]["schedulerName"] == "berth"

        await admin.patch(team, {"metadata": {"labels": {"berth/opt-in": None}}})
        await eventually(lambda: gets("default-scheduler"), interval=0.2)


async def test_pods_that_berth_would_refuse_are_left_alone(plane):
    """This server drops or refuses newer fields in a Pod, so the policy is pointed at a kind that keeps any field."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "pods.newer.test"},
        "spec": {
            "group": "newer.test",
            "scope": "Namespaced",
            "names": {"kind": "Pod", "plural": "pods"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }
    policy, binding = yaml.safe_load_all(OPT_IN.read_text())
    policy["spec"]["matchConstraints"]["resourceRules"][0]["apiGroups"] = ["newer.test"]
    policy["spec"]["failurePolicy"] = "Fail"  # A condition that breaks must not pass for one that is false.
    (path := plane.kubeconfig.with_name("policy.yaml")).write_text(yaml.safe_dump_all([definition, policy, binding]))
    await kubectl("apply", "-f", path, kubeconfig=plane.kubeconfig)
    async with plane.admin() as admin:
        await admin.create(make.namespace("team", labels={"berth/opt-in": "true"}))

        async def scheduler_of(**spec):
            pod = {"apiVersion": "newer.test/v1", "kind": "Pod", "metadata": {"generateName": "p"}}
            body = pod | {"spec": {"schedulerName": "default-scheduler", **spec}}
            answer = await admin.client.request("POST", "/apis/newer.test/v1/namespaces/team/pods", body=body)
            return json.loads(answer)["spec"]["schedulerName"]

        async def is_in_force():
            with suppress(ApiError):
                return await scheduler_of() == "berth"

        await eventually(is_in_force, interval=0.2, timeout=90)
        known = [{"key": "a"}, *({"key": "a", "operator": each} for each in TOLERATION_OPERATORS)]
        assert await scheduler_of(tolerations=known) == "berth"
        assert await scheduler_of(resourceClaims=[{"name": "gpu"}], schedulingGroup={"podGroupName": "a"}) == "berth"
        assert await scheduler_of(tolerations=[*known, {"operator": "SemverGt"}]) == "default-scheduler"
        assert await scheduler_of(workloadRef={"name": "a", "podGroup": "b"}) == "default-scheduler"


async def test_the_v1_policy_is_current_and_has_the_shape_of_that_api():
    assert OPT_IN_V1.read_text() == opt_in_for_v1(), "run `make deploy`"
    async with models.ApiClient() as codec:
        for each in yaml.safe_load_all(OPT_IN_V1.read_text()):
            assert each["apiVersion"] == "admissionregistration.k8s.io/v1"
            decoded = codec.deserialize(SimpleNamespace(data=json.dumps(each)), f"V1{each['kind']}")
            assert codec.sanitize_for_serialization(decoded) == each  # The models drop the fields that they lack.
