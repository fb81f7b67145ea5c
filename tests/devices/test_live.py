"""One daemon on an API server with the newer feature gates on, beside the real resourceclaim controller."""

import asyncio
import signal

import pytest

from scheduler.model.resource import PODS
from scheduler.plugins.devices.kinds import EXTENDED_ANNOTATION, FINALIZER
from scheduler.sandbox import devices as d
from scheduler.sandbox import manifests as m
from scheduler.sandbox.control_plane import ControlPlane
from tests.devices.live import allocated_to, ask, freed, gpu_node, results_of, status_of
from tests.devices.rig import ATTRIBUTE, gpus
from tests.support.commands import command
from tests.support.daemon import (
    GANG_LABEL,
    Daemons,
    bound,
    events,
    metric,
    nominated,
    pending,
    pod_group,
    pod_group_definition,
    profile,
    until,
)
from tests.support.device_audit import CLAIMS

GATES = "DRAPartitionableDevices DRAConsumableCapacity DRADeviceBindingConditions DRADeviceTaints DRAExtendedResource"
CANNOT = "cannot allocate all claims"
GPU = "example.com/gpu"

pytestmark = pytest.mark.usefixtures("daemon", "devices")


@pytest.fixture(scope="module")
def plane():
    gates = ",".join(f"{gate}=true" for gate in GATES.split())
    gated = ControlPlane(apiserver_args=[f"--feature-gates={gates}", "--runtime-config=resource.k8s.io/v1alpha3=true"])

    async def start():
        async with (await gated.__aenter__()).admin() as admin:
            await admin.create(pod_group_definition())

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(start())
        yield gated
        runner.run(gated.__aexit__())


@pytest.fixture(scope="module")
def daemon(plane, tmp_path_factory):
    daemons = Daemons(plane.kubeconfig, tmp_path_factory.mktemp("daemons"))
    yield (daemon := daemons.start(config={"profiles": [profile("Coscheduling")]}))
    daemons.stop()
    assert "[error" not in daemon.output()


async def test_a_claims_whole_life(admin):
    parameters = {"z": {"list": [1.5, 2**60]}, "a": "é"}
    config = [{"opaque": {"driver": d.DRIVER, "parameters": parameters}}]
    await admin.create_all(gpu_node("n1", gpus(3)))
    same = {"constraints": [{"matchAttribute": f"{d.DRIVER}/numa"}], "config": config}
    first = await ask(admin, "first", d.request("gpu", f"{ATTRIBUTE}.model == 'big'", count=2), devices=same)
    assert await bound(admin, first) == "n1"
    claim, expected = await admin.get(m.reference(CLAIMS, "first")), allocated_to("n1", "g0", "g2")
    expected["allocation"]["devices"]["config"] = [{"source": "FromClaim", **config[0]}]
    expected["reservedFor"] = [{"resource": "pods", "name": "first", "uid": first["metadata"]["uid"]}]
    assert (claim["metadata"]["finalizers"], claim["status"]) == ([FINALIZER], expected)

    second = await admin.create(m.pod("second", **d.using(templates=["two"])))
    await admin.create(d.template("two", d.request(count=2)))
    await pending(admin, second, CANNOT)
    await admin.patch_status(first, {"phase": "Succeeded"})
    await bound(admin, second)
    await freed(admin, "first")


async def test_a_pod_waits_unmarked_for_its_claim_and_marked_for_its_class_and_slice(admin):
    pod = await admin.create(m.pod("p", **d.using("c")))
    await bound(admin, (await admin.create_all([m.pod("later"), m.node("n1")]))[0])
    assert "conditions" not in (await admin.get(pod))["status"]
    await admin.create(d.claim("c", d.request(device_class="late")))
    await pending(admin, pod, "request gpu: device class late does not exist")
    await admin.create(d.device_class("late"))
    await pending(admin, pod, f"0/1 nodes are available: 1 {CANNOT}.")
    await admin.create(d.resource_slice("n1", gpus(1)))
    await bound(admin, pod)


async def test_subrequests_admin_access_networked_devices_and_a_claim_for_nothing(admin):
    await admin.create(m.namespace("ops", labels={"resource.kubernetes.io/admin-access": "true"}))
    zone = {"nodeSelectorTerms": [{"matchExpressions": [{"key": m.ZONE, "operator": "In", "values": ["b"]}]}]}
    await admin.create_all([m.node("a", zone="a"), m.node("b", zone="b")])
    await admin.create(d.resource_slice("fabric", gpus(1), nodeSelector=zone))
    either = {
        "name": "gpu",
        "firstAvailable": [d.subrequest("two", count=2), d.subrequest("all", allocationMode="All")],
    }
    (result,) = await results_of(admin, await ask(admin, "user", either))
    assert (result["request"], (await status_of(admin, "user"))["allocation"]["nodeSelector"]) == ("gpu/all", zone)

    monitor = await admin.create(d.claim("monitor", d.request(adminAccess=True), namespace="ops"))
    assert await bound(admin, await admin.create(m.pod("monitor", namespace="ops", **d.using("monitor")))) == "b"
    assert (await admin.get(monitor))["status"]["allocation"]["devices"]["results"] == [
        result | {"request": "gpu", "adminAccess": True}
    ]
    await admin.create(d.claim("none") | {"spec": {}})
    await bound(admin, await admin.create(m.pod("none", **d.using("none"))))
    assert (await status_of(admin, "none"))["allocation"] == {"devices": {}}


async def test_counters_and_shares(admin):
    def part(name, amount):
        return d.device(name, {"part": True}, consumesCounters=[{"counterSet": "card", "counters": memory(amount)}])

    def memory(amount, **fields):
        return {"memory": {"value": amount, **fields}}

    card = [{"name": "card", "counters": memory("8Gi")}]
    await admin.create_all(gpu_node("n1", [part("half", "4Gi"), part("whole", "8Gi")], sharedCounters=card))
    half = await ask(admin, "half")
    await bound(admin, half)
    await pending(admin, whole := await ask(admin, "whole"), CANNOT)
    await admin.delete(half)
    await bound(admin, whole)

    policy = {"default": "1Gi", "validRange": {"min": "1Gi", "step": "1Gi"}}
    nic = d.device("nic", capacity=memory("4Gi", requestPolicy=policy), allowMultipleAllocations=True)
    await admin.create_all(gpu_node("n2", [nic]))
    share = d.request(capacity={"requests": {"memory": "1500Mi"}})
    results = [(await results_of(admin, await ask(admin, name, share)))[0] for name in "ab"]
    assert [each["consumedCapacity"] for each in results] == [{"memory": "2Gi"}] * 2
    assert results[0]["shareID"] != results[1]["shareID"]
    await pending(admin, await ask(admin, "c", share), CANNOT)


async def test_taints_from_slices_and_from_rules(admin):
    taint = {"key": "broken", "effect": "NoExecute"}
    head = {"apiVersion": "resource.k8s.io/v1alpha3", "kind": "DeviceTaintRule", "metadata": {"name": "r"}}
    rule = await admin.create(head | {"spec": {"deviceSelector": {"device": "ruled"}, "taint": taint}})
    await admin.create_all(gpu_node("n1", [d.device("tainted", taints=[taint]), d.device("ruled")]))
    await pending(admin, strict := await ask(admin, "strict"), CANNOT)
    tolerations = [{"key": "broken", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60}]
    (result,) = await results_of(admin, await ask(admin, "lenient", d.request(tolerations=tolerations)))
    assert (result["device"], result["tolerations"]) == ("tainted", tolerations)
    await admin.delete(rule)
    await bound(admin, strict)


async def test_a_pod_waits_for_binding_conditions_and_moves_on_when_they_fail(admin):
    async def report(condition):
        (result,) = (await status_of(admin, "p"))["allocation"]["devices"]["results"]
        true = {"type": condition, "status": "True", "reason": "Driver", "message": ""}
        entry = {key: result[key] for key in ("driver", "pool", "device")}
        entry["conditions"] = [true | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]
        await admin.patch_status(m.reference(CLAIMS, "p"), {"devices": [entry]})

    async def is_allocated_on_n2():
        return "'n2'" in str((await status_of(admin, "p")).get("allocation"))

    slow = gpus(1, bindsToNode=True, bindingConditions=["Attached"], bindingFailureConditions=["Failed"])
    await admin.create_all(gpu_node("n1", slow))
    await events(admin, pod := await ask(admin, "p"), "BindingConditionsPending")
    await admin.delete(m.node("n1"))
    await admin.create_all(gpu_node("n2", slow))
    await report("Failed")
    await pending(admin, pod, "failed to bind: Failed")
    await until(is_allocated_on_n2)
    assert "nodeName" not in (await admin.get(pod))["spec"]
    await report("Attached")
    assert await bound(admin, pod) == "n2"


async def test_an_extended_resource_is_served_by_a_class_and_can_be_preempted(admin, kubelet):
    await admin.create_all([*gpu_node("n1", gpus(2)), d.device_class("served", extendedResourceName=GPU)])
    await bound(admin, low := await admin.create(m.pod("low", requests={GPU: 2})))
    status = (await admin.get(low))["status"]["extendedResourceClaimStatus"]
    mapping = {"containerName": "main", "resourceName": GPU, "requestName": "container-0-request-0"}
    assert status["requestMappings"] == [mapping]
    assert len((await status_of(admin, status["resourceClaimName"]))["allocation"]["devices"]["results"]) == 2

    by_class = {"deviceclass.resource.kubernetes.io/gpu": 1}
    await bound(admin, await admin.create(m.pod("high", requests=by_class, priority_class="high")))
    assert await admin.find(low) is None


async def test_a_pod_that_ends_up_with_a_device_plugin_loses_the_claim_of_an_interrupted_attempt(admin):
    mapping = {"containerName": "main", "resourceName": GPU, "requestName": "gpu"}
    pod = await admin.create(m.pod("p", requests={GPU: 1}))
    await admin.patch_status(
        pod, {"extendedResourceClaimStatus": {"resourceClaimName": "left", "requestMappings": [mapping]}}
    )
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": pod["metadata"]["uid"], "controller": True}
    left = d.claim("left") | {"status": allocated_to("gone", "g0")}
    left["metadata"] |= {"annotations": {EXTENDED_ANNOTATION: "true"}, "ownerReferences": [owner]}
    left["metadata"]["finalizers"] = [FINALIZER]
    await admin.create_all([left, *gpu_node("n0", gpus(1))])
    await bound(admin, await ask(admin, "later"))  # Berth has now seen the leftover claim.
    await admin.create(m.node("n1", resources={GPU: 1}))
    assert await bound(admin, pod) == "n1"
    assert "extendedResourceClaimStatus" not in (await admin.get(pod))["status"]
    assert await admin.find(left) is None


@pytest.mark.parametrize("elsewhere", [1, 0])
async def test_an_idle_allocation_on_a_useless_node_is_freed(admin, elsewhere):
    await admin.create_all([*gpu_node("n1", gpus(1), node={"unschedulable": True}), *gpu_node("n2", gpus(elsewhere))])
    claim = d.claim("p") | {"status": allocated_to("n1", "g0")}
    claim["metadata"]["finalizers"] = [FINALIZER]
    await admin.create(claim)
    pod = await admin.create(m.pod("p", **d.using("p")))
    if elsewhere:
        assert [each["pool"] for each in await results_of(admin, pod)] == ["n2"]
    else:
        await pending(admin, pod, CANNOT)
        assert await status_of(admin, "p") == {}


async def test_a_preemptor_evicts_a_shared_claims_users_once_and_keeps_the_device(admin, controller, kubelet):
    await admin.create_all([*gpu_node("n1", gpus(1)), d.claim("shared"), m.priority_class("middle", 50)])
    victims = await admin.create_all(m.pod(name, **d.using("shared")) for name in "ab")
    for pod in victims:
        await bound(admin, pod)
    await admin.create_all(gpu_node("n2", gpus(1)))
    await bound(admin, dearer := await ask(admin, "dearer", priority_class="middle"))

    async def victims_are_gone():
        return not any([await admin.find(pod) for pod in victims])

    controller.send_signal(signal.SIGSTOP)
    try:
        await nominated(admin, high := await ask(admin, "high", priority_class="high"), "n1")
        await until(victims_are_gone)
        await pending(admin, await ask(admin, "thief"), CANNOT)
        await pending(admin, await admin.create(m.pod("successor", **d.using("shared"))), CANNOT)
    finally:
        controller.send_signal(signal.SIGCONT)
    assert await bound(admin, high) == "n1"
    assert "deletionTimestamp" not in (await admin.get(dearer))["metadata"]


async def test_a_gang_with_its_own_claims_and_a_shared_one_starts_whole(admin, devices):
    channel = d.resource_slice("fabric", [d.device("channel")], driver="net.example.com", allNodes=True)
    await admin.create_all([*gpu_node("n1", gpus(2)), channel, d.device_class("net", driver="net.example.com")])
    await admin.create_all([pod_group("job", 3), d.template("own"), d.claim("net", d.request(device_class="net"))])
    uses = d.using("net", templates=["own"])
    members = await admin.create_all(m.pod(f"m{n}", labels={GANG_LABEL: "job"}, **uses) for n in range(3))
    await pending(admin, members[0], "2 fit")
    assert [claim["status"] for claim in await admin.list(CLAIMS)] == [{}] * 4
    await admin.create_all(gpu_node("n2", gpus(1)))
    assert sorted([await bound(admin, pod) for pod in members]) == ["n1", "n1", "n2"]
    assert len((await status_of(admin, "net"))["reservedFor"]) == 3


async def test_many_pods_on_one_claim_cause_few_writes(admin, daemon):
    async def writes(**labels):
        return await metric(daemon, "berth_api_requests_total", resource="resourceclaims/status", **labels)

    before, conflicts = await writes(), await writes(code="409")
    await admin.create_all([d.claim("one"), *(m.pod(f"p{n}", **d.using("one")) for n in range(60))])
    await admin.create_all(gpu_node("n1", gpus(1)))

    async def all_are_bound():
        return all("nodeName" in pod["spec"] for pod in await admin.list(PODS))

    await until(all_are_bound, interval=0.2)
    assert len((await status_of(admin, "one"))["reservedFor"]) == 60
    assert 0 < await writes() - before < 30
    assert await writes(code="409") - conflicts < 5


async def test_explain_tells_the_causes_apart(plane, admin):
    odd = [d.device(f"g{n}", {"numa": 0}) for n in range(2)]
    await admin.create_all([m.node("none"), *gpu_node("split", gpus(2)), *gpu_node("odd", odd)])
    await admin.create_all(gpu_node("busy", gpus(2)))
    await bound(admin, await ask(admin, "holder", nodeSelector={m.HOSTNAME: "busy"}))
    request, same = d.request("gpu", f"{ATTRIBUTE}.model == 'big'", count=2), {"matchAttribute": f"{d.DRIVER}/numa"}
    await pending(admin, await ask(admin, "p", request, devices={"constraints": [same]}))
    answer = await asyncio.to_thread(command, "explain", "p", "--kubeconfig", plane.kubeconfig, "-o", "json")
    details = {node["name"]: node["failures"][0]["detail"] for node in answer.json["nodes"]}
    assert "has no device of class gpu" in details["none"]
    assert "1 is in use by default/holder" in details["busy"]
    assert "no choice of the free devices satisfies matchAttribute" in details["split"]
    assert "CEL runtime error: no such key: model" in details["odd"]


@pytest.mark.parametrize("extended", [False, True], ids=["claim templates", "an extended resource"])
async def test_a_plan_moves_a_pod_to_other_devices(plane, admin, extended):
    async def answer(*args):
        return (await asyncio.to_thread(command, *args, "--kubeconfig", plane.kubeconfig, "-o", "json")).json

    await admin.create_all([*gpu_node("n1", gpus(2)), d.template("one"), d.template("two", d.request(count=2))])
    await admin.patch(d.device_class(), {"spec": {"extendedResourceName": GPU}})
    one = {"requests": {GPU: 1}, "limits": {GPU: 1}} if extended else d.using(templates=["one"])
    assert await bound(admin, await admin.create(m.pod("small", **one))) == "n1"
    await admin.create_all(gpu_node("n2", gpus(1)))
    await pending(admin, large := await admin.create(m.pod("large", **d.using(templates=["two"]))), CANNOT)
    assert [cause["text"] for cause in (await answer("pending"))["workloads"][0]["causes"]] == [CANNOT]
    (move,) = (await answer("explain", "large"))["plan"]["moves"]
    assert (move["name"], move["newNode"]) == ("small", "n2")
    await admin.delete(m.pod("small"))
    assert await bound(admin, large) == "n1"
    assert await bound(admin, await admin.create(m.pod("replacement", **one))) == "n2"
