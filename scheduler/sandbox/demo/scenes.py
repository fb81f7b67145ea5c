"""The demo's cluster and its scenes. Each scene starts with no pods."""

from collections.abc import Awaitable, Callable
from typing import Any

from scheduler.model.groups import POD_GROUP_LABEL
from scheduler.model.resource import NODES, POD_GROUPS, Resource
from scheduler.plugins.quotas.kinds import ElasticQuota
from scheduler.sandbox import manifests as m
from scheduler.sandbox.berth import Berth
from scheduler.sandbox.demo import devices, gpus
from scheduler.sandbox.demo.stage import Stage

_NODES = ("a1", "a2", "b1")
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PLUGIN = """\
from scheduler.framework import NodeFilter

class SameTeam(NodeFilter):
    def check(self, pod, node):
        if pod.labels.get("team") not in (None, node.labels.get("team")):
            return "node(s) belonged to another team"
"""
_TAINTS = {
    "apiVersion": "berth/v1",
    "kind": "ConditionTaints",
    "rules": [{"condition": "KernelDeadlock", "clearAfter": "1s"}],
}


def _definition(resource: Resource) -> m.Manifest:
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1alpha1", "served": True, "storage": True, "subresources": {"status": {}}, "schema": schema}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": str(resource)},
        "spec": {
            "group": resource.group,
            "scope": "Namespaced",
            "names": {"kind": resource.kind, "plural": resource.plural},
            "versions": [version],
        },
    }


async def _start_berth(stage: Stage) -> None:
    plugin_file = stage.plane.directory / "same_team.py"
    plugin_file.write_text(_PLUGIN)
    enabled = [{"name": name} for name in ("CrossNodePreemption", "Coscheduling", "SameTeam")]
    plugins = {"multiPoint": {"enabled": enabled}, "queueSort": {"disabled": [{"name": "PrioritySort"}]}}
    profiles = [{"schedulerName": "berth", "plugins": plugins}, gpus.PROFILE]
    config = {"leaderElection": {"leaderElect": True}, "profiles": profiles}
    args = ["--plugin", str(plugin_file)]
    daemon = Berth(stage.plane.kubeconfig, stage.plane.directory, config=config, documents=[_TAINTS], args=args)
    stage.daemons.append(daemon)
    await daemon.ready()


async def create_cluster(stage: Stage) -> None:
    nodes = [m.node(name, cpu=4, zone=name[0], labels={"team": "red" if name == "a2" else "blue"}) for name in _NODES]
    definitions = map(_definition, (POD_GROUPS, ElasticQuota.resource))
    await stage.admin.create_all([*nodes, m.priority_class("high", 1000), *definitions])
    stage.say("Nodes a1 and a2 are in zone a, and b1 is in zone b. Each has 4 CPUs. Starting `berth run`.")
    await _start_berth(stage)


async def _resources_and_ports(stage: Stage) -> None:
    stage.say("Four pods want host port 8080, and one wants 6 CPUs.")
    web = [m.pod(f"web-{i}", cpu="500m", host_ports=[8080]) for i in range(4)]
    placed = [await stage.submit(pod) for pod in web[:3]]
    stage.show(
        *placed,
        await stage.submit(web[3], waits_for="free ports"),
        await stage.submit(m.pod("huge", cpu=6), waits_for="Insufficient cpu"),
    )
    stage.say("web-0 is deleted, which frees its port.")
    await stage.admin.delete(web[0])
    stage.show(await stage.expect(web[3], on=placed[0][1]))


async def _volumes(stage: Stage) -> None:
    stage.say("Two volumes are in zone b, whose only node can attach one.")
    await stage.admin.create(m.csi_node("b1", limit=1))
    for name in ("data-0", "data-1"):
        await stage.admin.create_all(
            [m.volume(name, node_labels={m.ZONE: "b"}, claim=name), m.claim(name, volume=name)]
        )
    stage.show(
        await stage.submit(m.pod("db-0", claims=["data-0"]), on="b1"),
        await stage.submit(m.pod("db-1", claims=["data-1"]), waits_for="max volume count"),
    )


async def _preemption(stage: Stage) -> None:
    stage.say("Zone b is full. An urgent pod may not share a zone with batch pods, and a1 and a2 hold one each.")
    batch = [m.pod(f"batch-{node}", node=node, labels={"app": "batch"}) for node in ("a1", "a2")]
    await stage.admin.create_all([*batch, m.pod("critical", node="b1", cpu=4, priority_class="high")])
    term = {"labelSelector": {"matchLabels": {"app": "batch"}}, "topologyKey": m.ZONE}
    urgent = m.pod("urgent", cpu=1, priority_class="high", affinity={"podAntiAffinity": {_REQUIRED: [term]}})
    stage.show(await stage.submit(urgent, on="a"))

    async def both_gone() -> bool:
        return not any([await stage.admin.find(pod) for pod in batch])

    await stage.until("the victims to go", both_gone)
    stage.say("Berth evicted batch-a1 and batch-a2. kube-scheduler only evicts from one node, so it would not.")


async def _conditions(stage: Stage) -> None:
    sick = m.reference(NODES, "b1")

    async def report(status: str) -> None:
        conditions = [{"type": "Ready", "status": "True"}, {"type": "KernelDeadlock", "status": status}]
        await stage.admin.patch_status(sick, {"conditions": conditions})

    async def taints() -> Any:
        return (await stage.admin.get(sick))["spec"].get("taints")

    await report("True")
    taint = (await stage.until("a taint on b1", taints))[0]
    stage.say(
        f"b1 reports KernelDeadlock, and gets the taint {taint['key']}:{taint['effect']}. Three pods want a node each."
    )
    pods = [m.pod(f"worker-{i}", cpu=3) for i in range(3)]
    placed = [await stage.submit(pod, on="a") for pod in pods[:2]]
    stage.show(*placed, await stage.submit(pods[2], waits_for="untolerated taint"))
    stage.say("b1 recovers.")
    await report("False")
    stage.show(await stage.expect(pods[2], on="b1"))


async def _gangs(stage: Stage) -> None:
    stage.say("Two gangs each need two whole nodes. Their pods arrive in turn, and there are three nodes.")
    for gang in ("train", "tune"):
        await stage.admin.create(m.reference(POD_GROUPS, gang, namespace="default") | {"spec": {"minMember": 2}})
    pods = [m.pod(f"{gang}-{i}", cpu=4, labels={POD_GROUP_LABEL: gang}) for i in range(2) for gang in ("train", "tune")]
    for pod in pods[:3]:
        await stage.admin.create(pod)
    placed = [await stage.expect(pod) for pod in pods[::2]]
    await stage.admin.create(pods[3])
    stage.show(*placed, *[await stage.expect(pod, waits_for="1 fit") for pod in pods[1::2]])


async def _plugin(stage: Stage) -> None:
    stage.say(f"Berth was started with --plugin same_team.py, and only a2 belongs to team red.\n\n{_PLUGIN}")
    stage.show(
        await stage.submit(m.pod("red-job", labels={"team": "red"}), on="a2"),
        await stage.submit(m.pod("green-job", labels={"team": "green"}), waits_for="another team"),
    )


async def _failover(stage: Stage) -> None:
    stage.say("A second replica starts as a standby. The leader gets SIGTERM.")
    await _start_berth(stage)
    stage.daemons[0].stop(grace=15)
    stage.show(await stage.submit(m.pod("after-failover")))


async def _questions(stage: Stage) -> None:
    await stage.admin.create_all(m.pod(f"api-{node}", node=node, cpu=cpu) for node, cpu in (("a1", 3), ("a2", 2)))
    await stage.submit(m.pod("report", cpu="2500m", nodeSelector={m.ZONE: "a"}), waits_for="Insufficient cpu")
    await stage.command("explain", "report", exit_code=1)
    stage.say("")
    await stage.command("simulate", "--from-cluster", "--add-nodes", "a1=1", exit_code=0)


SCENES: tuple[tuple[str, Callable[[Stage], Awaitable[None]]], ...] = (
    ("Resources and host ports", _resources_and_ports),
    ("A zonal volume and an attach limit", _volumes),
    ("Preemption across nodes", _preemption),
    ("A node condition becomes a taint", _conditions),
    ("Gangs: all or none", _gangs),
    ("Two teams share GPUs", gpus.quotas),
    ("Backfill: a large pod does not starve", gpus.backfill),
    ("Devices: claims, reasons and preemption", devices.claims),
    ("A plugin in Python", _plugin),
    ("Failover", _failover),
    ("Why is it Pending, and would another node help?", _questions),
)
