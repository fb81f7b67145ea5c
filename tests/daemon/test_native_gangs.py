"""The native PodGroup, which this API server lacks: a CRD stands in for it, and the proxy adds `schedulingGroup`."""

import pytest

from scheduler.model.resource import Permission, Resource
from scheduler.plugins.native_gangs.kinds import V1ALPHA2
from scheduler.sandbox import manifests as m
from tests.support.accounts import account_token, grant
from tests.support.daemon import bound, define, metric, pending, pod_group_definition, profile, until
from tests.support.native_gangs import V1BETA1, native_group

STAND_IN = Resource("PodGroup", "native.example.com/v1", "podgroups")
IMPATIENT = """\
from scheduler.framework import NodeFilter
from scheduler.plugins.native_gangs.kinds import NativeMembers
NativeMembers.timeout = lambda self, group: 1
class Unused(NodeFilter):
    def check(self, pod, node): ...
"""


@pytest.fixture(autouse=True)
async def scheduling_group_from_label(admin, proxy):
    def add(pod):
        if group := pod["metadata"].get("labels", {}).get("group"):
            pod["spec"]["schedulingGroup"] = {"podGroupName": group}

    proxy.on("GET|WATCH", "/pods$").rewrite(add)
    await admin.create_all(m.node(f"n{i}", cpu=1) for i in range(2))


async def serve(admin, proxy, version):
    def rename(item):
        item["apiVersion"] = version

    await define(admin, STAND_IN)
    proxy.stand_ins[version] = STAND_IN.api_version
    proxy.on(path="/podgroups").rewrite(rename)


def member(number):
    return m.pod(f"g-{number}", cpu=1, labels={"group": "g"})


async def condition_is(admin, group, kind, status, reason):
    async def check():
        found = {each["type"]: each for each in (await admin.get(group)).get("status", {}).get("conditions", [])}
        assert kind in found
        assert (found[kind]["status"], found[kind]["reason"]) == (status, reason)
        return found[kind]

    return await until(check)


async def test_a_native_gang_from_its_start_to_its_preemption(admin, berth, proxy, kubelet, priorities):
    await serve(admin, proxy, V1BETA1)
    group = await admin.create(native_group("g", 3, version=STAND_IN.api_version, disruptionMode={"all": {}}))
    foreign = {"type": "example.com/Admitted", "status": "True", "reason": "Quota"}
    await admin.patch(group, {"status": {"conditions": [foreign]}}, subresource="status")
    pods = await admin.create_all(map(member, range(3)))
    await berth(kubeconfig=proxy.kubeconfig)
    waiting = await condition_is(admin, group, "PodGroupInitiallyScheduled", "False", "Unschedulable")
    assert waiting["message"].startswith("gang g needs 3 members, and 2 fit")

    await admin.create(m.node("n2", cpu=1))
    assert (await condition_is(admin, group, "PodGroupInitiallyScheduled", "True", "Scheduled"))[
        "observedGeneration"
    ] == 1
    await admin.patch_status(pods[0], {"phase": "Succeeded"})
    await admin.patch_status(pods[1], {"phase": "Failed"})
    await bound(admin, retry := await admin.create(member(3)))

    await bound(admin, await admin.create(m.pod("filler", cpu=1, priority_class="high")))
    await bound(admin, await admin.create(m.pod("urgent", cpu=1, priority_class="high")))
    await condition_is(admin, group, "DisruptionTarget", "True", "PreemptionByScheduler")

    async def all_have_gone():
        return not (await admin.find(pods[2]) or await admin.find(retry))

    await until(all_have_gone)
    await condition_is(admin, group, "PodGroupInitiallyScheduled", "True", "Scheduled")
    await condition_is(admin, group, *foreign.values())


async def test_it_is_found_in_an_older_version_once_it_is_served_and_permitted(plane, admin, berth, proxy):
    token = await account_token(admin, "berth")
    groups = "", "apps", "policy", "storage.k8s.io", "events.k8s.io", "resource.k8s.io", STAND_IN.group
    await grant(plane, admin, "berth", *(Permission("*", Resource("", f"{g}/v1".lstrip("/"), "*")) for g in groups))
    await berth(kubeconfig=proxy.kubeconfig_for(token=token))
    await pending(admin, pod := await admin.create(member(0)), "does not serve podgroups.scheduling.k8s.io")
    await bound(admin, await admin.create(m.pod("plain")))
    assert not [each for each in proxy.seen("GET|WATCH", "/pods$") if "Running" in each.query.get("fieldSelector", "")]

    resource = Resource("PodGroup", V1ALPHA2, "podgroups")
    await serve(admin, proxy, V1ALPHA2)
    group = await admin.create(native_group("g", version=STAND_IN.api_version))
    needs = Permission("list", resource), Permission("watch", resource), Permission("patch", resource, "status")
    await grant(plane, admin, "berth", *needs)
    await bound(admin, pod)
    await condition_is(admin, group, "PodGroupScheduled", "True", "Scheduled")


async def test_a_partly_placed_gang_is_counted_in_the_gauge_that_coscheduling_has_too(admin, berth, proxy, tmp_path):
    impatient = tmp_path / "impatient.py"
    impatient.write_text(IMPATIENT)
    await serve(admin, proxy, V1BETA1)
    await admin.create_all([pod_group_definition(), native_group("g", 3, version=STAND_IN.api_version)])
    await admin.create_all([m.pod("g-0", cpu=1, labels={"group": "g"}, node="n0"), member(1), member(2)])
    config = {"profiles": [profile("Coscheduling")]}
    daemon = await berth(args=["--plugin", str(impatient)], kubeconfig=proxy.kubeconfig, config=config)

    async def partial_gangs_are(count):
        return await metric(daemon, "berth_partial_gangs") == count

    await until(lambda: partial_gangs_are(1))
    await admin.create(m.node("n2", cpu=1))
    await until(lambda: partial_gangs_are(0))
