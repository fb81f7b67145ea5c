"""The admission policy that sends a namespace's pods to Berth."""

import itertools

from scheduler.model.resource import PODS
from scheduler.sandbox import manifests as make
from tests.deployment.chart import ROOT, kubectl, render
from tests.support.waiting import eventually

SWITCHES = (
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
)


async def test_a_labelled_namespace_opts_in_and_out(private_plane):
    plane = await private_plane(apiserver_args=SWITCHES)
    await kubectl("apply", "-f", ROOT / "deploy/opt-in-policy.yaml", kubeconfig=plane.kubeconfig)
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
