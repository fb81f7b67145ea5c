"""The chart and the plain manifests in a real control plane, and the daemon as they would run it."""

import re
import signal
from functools import partial

import pytest
import yaml

from scheduler.config.settings import load_settings
from scheduler.model.resource import EVENTS, LEASES, POD_GROUPS
from scheduler.sandbox import manifests as make
from tests.deployment.chart import CHART, NAMESPACE, ROOT, Manifests, helm, kubectl
from tests.support.daemon import bound, metric, pending
from tests.support.waiting import eventually

PLUGIN = """\
from scheduler.framework import NodeFilter


class NoVeto(NodeFilter):
    def check(self, pod, node):
        return "vetoed: {{ not a template }}" if "veto" in pod.labels else None
"""
PROFILES = [
    {
        "schedulerName": "berth",
        "plugins": {
            "multiPoint": {"enabled": [{"name": "NoVeto"}, {"name": "Coscheduling"}]},
            "queueSort": {"disabled": [{"name": "Coscheduling"}]},
        },
    },
    {
        "schedulerName": "careful",
        "pluginConfig": [{"name": "DefaultPreemption", "args": {"respectDisruptionBudgets": True}}],
    },
    {"schedulerName": "across", "plugins": {"postFilter": {"enabled": [{"name": "CrossNodePreemption"}]}}},
]
EVERY_FEATURE = {
    "config": {"profiles": PROFILES},
    "conditionTaints": {"rules": [{"condition": "Sick", "clearAfter": "0s"}]},
    "plugins": {"no_veto": PLUGIN},
    "installPodGroupCRD": True,
    "dashboard": {"enabled": True},
}


def on(node):
    return {"nodeSelector": {make.HOSTNAME: node}}


@pytest.fixture
async def namespace(admin):
    """Berth's namespace, which admits only pods that meet the restricted standard."""
    return await admin.create(yaml.safe_load((ROOT / "deploy/namespace.yaml").read_text()))


@pytest.fixture
async def release(plane, admin, namespace):
    definition = yaml.safe_load((CHART / "files/podgroup-crd.yaml").read_text())
    notes = await helm("install", "berth", CHART, values=EVERY_FEATURE, kubeconfig=plane.kubeconfig)
    assert '{"spec":{"schedulerName":"berth"}}' in notes
    installed = Manifests(await helm("get", "manifest", "berth", kubeconfig=plane.kubeconfig))
    yield installed
    await helm("uninstall", "berth", kubeconfig=plane.kubeconfig)
    left = [each["kind"] for each in installed if await admin.find(each)]
    await admin.delete(definition)
    assert left == ["CustomResourceDefinition"]

    async def definition_is_gone():
        return not await admin.find(definition)

    await eventually(definition_is_gone)


async def start_replica(plane, admin, berth, installed, directory):
    """Run the container's arguments under its ServiceAccount. Only the address differs, to stay on loopback."""
    spec = installed.pod["spec"]
    [container] = spec["containers"]
    command, *arguments = installed.mount(directory)
    [listen] = [each for each in arguments if each.startswith("--listen=")]
    assert command == "run"
    assert load_settings(listen=listen.partition("=")[2]).listen.port == container["ports"][0]["containerPort"]
    token = await admin.token(spec["serviceAccountName"], namespace=NAMESPACE)
    replica = await berth(
        kubeconfig=plane.kubeconfig_for(token=token, namespace=NAMESPACE),
        args=[each for each in arguments if each != listen],
    )
    for probe in "startupProbe", "livenessProbe", "readinessProbe":
        assert (await replica.get(container[probe]["httpGet"]["path"]))[0] == 200
    return replica


async def test_every_feature_works_with_the_charts_permissions(plane, admin, berth, kubelet, release, tmp_path):
    await admin.create(
        release.pod | {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "namespace": NAMESPACE}}
    )
    await admin.create(make.priority_class("urgent", 1000))
    leader = await start_replica(plane, admin, berth, release, tmp_path)
    await eventually(lambda: metric(leader, "leader_election_master_status"))
    standby = await start_replica(plane, admin, berth, release, tmp_path)

    await binds_and_runs_the_mounted_plugin(admin)
    await binds_delayed_volumes(plane, admin)
    evictions = partial(metric, leader, "berth_api_requests_total", resource="pods/eviction", code="201")
    await preempts(admin, "berth")
    assert await evictions() == 0
    await preempts(admin, "careful")
    assert (so_far := await evictions()) > 0
    await preempts_across_nodes(admin)
    assert await evictions() > so_far
    await places_a_gang(admin)
    await taints_a_node(admin)
    await renews_the_lease_with_priority(admin)
    for replica in leader, standby:
        assert await metric(replica, "berth_api_requests_total", code="403") == 0
        assert await metric(replica, "berth_taint_controller_restarts_total") == 0

    left_to_place = "--field-selector=spec.schedulerName=berth,spec.nodeName="  # the manual's check before uninstalling
    assert await kubectl("get", "pods", "-A", "-oname", left_to_place, kubeconfig=plane.kubeconfig) == "pod/vetoed\n"

    leader.send_signal(signal.SIGTERM)
    await eventually(lambda: not leader.running)
    await bound(admin, await admin.create(make.pod("after-handover")))


async def binds_and_runs_the_mounted_plugin(admin):
    await admin.create(make.node("plain"))
    assert await bound(admin, await admin.create(make.pod("plain"))) == "plain"
    await pending(admin, await admin.create(make.pod("vetoed", labels={"veto": ""})), "vetoed: {{ not a template }}")


async def binds_delayed_volumes(plane, admin):
    await admin.create_all([make.storage_class("static"), make.storage_class("dynamic")])
    await admin.create(make.volume("disk", storage_class="static", node_labels={make.HOSTNAME: "plain"}))
    _, dynamic = await admin.create_all(make.claim(name, storage_class=name) for name in ("static", "dynamic"))
    manager = plane.start_controller_manager(["persistentvolume-binder-controller"])
    try:
        stateful = await admin.create(make.pod("stateful", claims=["static", "dynamic"]))

        async def node_is_selected():
            return "volume.kubernetes.io/selected-node" in (await admin.get(dynamic))["metadata"].get("annotations", {})

        await eventually(node_is_selected)
        await admin.create(make.volume("provisioned", storage_class="dynamic", claim="dynamic"))
        assert await bound(admin, stateful, timeout=90) == "plain"
    finally:
        manager.stop()


async def preempts(admin, profile):
    await admin.create(make.node(profile, cpu=1))
    victim = await admin.create(make.pod(f"victim-{profile}", cpu=1, node=profile))
    urgent = make.pod(f"urgent-{profile}", cpu=1, scheduler=profile, priority_class="urgent", **on(profile))
    assert await bound(admin, await admin.create(urgent)) == profile
    assert not await admin.find(victim)


async def preempts_across_nodes(admin):
    await admin.create_all(make.node(name, zone="z") for name in ("wanted", "neighbour"))
    victim = await admin.create(make.pod("noisy", labels={"app": "noisy"}, node="neighbour"))
    term = {"topologyKey": make.ZONE, "labelSelector": {"matchLabels": {"app": "noisy"}}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    # The watch is in order: once this one is bound, Berth knows of the victim too.
    await bound(admin, await admin.create(make.pod("marker", **on("neighbour"))))
    urgent = make.pod("quiet", scheduler="across", priority_class="urgent", affinity=affinity, **on("wanted"))
    assert await bound(admin, await admin.create(urgent)) == "wanted"
    assert not await admin.find(victim)


async def places_a_gang(admin):
    spec = {"minMember": 2, "minResources": {"cpu": "100m", "pods": 2}, "scheduleTimeoutSeconds": 60}
    group = await admin.create(make.reference(POD_GROUPS, "gang") | {"spec": spec})
    assert group["spec"] == spec
    member = {"labels": {"scheduling.x-k8s.io/pod-group": "gang"}}
    for each in await admin.create_all(make.pod(f"member-{index}", **member) for index in range(2)):
        await bound(admin, each)

    async def running():
        status = (await admin.get(group)).get("status", {})
        return (status.get("phase"), status.get("running")) == ("Running", 2) and status["scheduleStartTime"]

    await eventually(running)


async def taints_a_node(admin):
    sick = await admin.create(make.node("sick", status={"conditions": [{"type": "Sick", "status": "True"}]}))

    async def reported():
        return {"ConditionTaintAdded", "Scheduled"} <= {event["reason"] for event in await admin.list(EVENTS)}

    await eventually(reported)
    assert (await admin.get(sick))["spec"]["taints"] == [make.taint("condition.berth/Sick")]


async def renews_the_lease_with_priority(admin):
    assert (await admin.get(make.reference(LEASES, "berth", namespace=NAMESPACE)))["spec"]["holderIdentity"]
    served = (await admin.client.get_path("/metrics")).decode()
    series = r'apiserver_flowcontrol_dispatched_requests_total\{flow_schema="berth",priority_level="leader-election"}'
    assert re.search(rf"{series} [1-9]", served)


async def test_the_plain_manifests_give_a_working_scheduler(plane, admin, berth, namespace, tmp_path):
    await kubectl("apply", "-k", ROOT / "deploy", kubeconfig=plane.kubeconfig)
    applied = Manifests(await kubectl("kustomize", ROOT / "deploy", kubeconfig=plane.kubeconfig))
    try:
        await start_replica(plane, admin, berth, applied, tmp_path)
        await admin.create(make.node("a"))
        assert await bound(admin, await admin.create(make.pod("p"))) == "a"
    finally:
        await admin.delete_all(each for each in applied if each["kind"] != "Namespace")


@pytest.mark.parametrize(("values", "asked"), [({}, False), ({"config": {"profiles": PROFILES}}, True)])
async def test_the_notes_ask_for_the_pod_group_definition_only_with_coscheduling(plane, values, asked):
    notes = await helm("install", "berth", CHART, "--dry-run=client", values=values, kubeconfig=plane.kubeconfig)
    assert ("set installPodGroupCRD=true" in notes) == asked
