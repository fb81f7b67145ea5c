"""Whatever goes wrong between Reserve and the Binding: no device in two claims, and none lost."""

import signal

import pytest

from scheduler.model.resource import PODS, Permission, Resource
from scheduler.sandbox import devices as d
from scheduler.sandbox import manifests as m
from tests.devices.live import allocated_to, ask, freed, gpu_node, results_of, status_of
from tests.devices.rig import gpus
from tests.support.accounts import account_token, grant
from tests.support.daemon import bound, logged, nominated, pending, reaches, until
from tests.support.device_audit import CLAIMS

STATUS = "/resourceclaims/[^/]+/status$"
CANNOT = "cannot allocate all claims"
ELECTION = {"leaderElection": {"leaseDuration": "5s", "renewDeadline": "3s", "retryPeriod": "300ms"}}

pytestmark = pytest.mark.usefixtures("devices")


async def burst(admin, *, nodes, pods):
    await admin.create_all([d.template("gpu"), *(each for n in range(nodes) for each in gpu_node(f"n{n}", gpus(4)))])
    await admin.create_all(m.pod(f"p{n}", **d.using(templates=["gpu"])) for n in range(pods))


async def settles(admin, audit, *, placed):
    async def check():
        pods = await admin.list(PODS)
        assert sum("nodeName" in pod["spec"] for pod in pods) == placed
        assert all("nodeName" in pod["spec"] or CANNOT in str(pod["status"]) for pod in pods)
        return pods

    await audit.check(await until(check, interval=0.2))


async def test_a_burst_with_lost_and_refused_writes_and_a_late_watch(admin, berth, proxy, devices):
    await burst(admin, nodes=4, pods=20)
    rules = [
        fault(proxy.on("PATCH", path, times=2))
        for path in (STATUS, "/resourceclaims/[^/]+$")
        for fault in (
            lambda rule: rule.drop_reply(),
            lambda rule: rule.drop_request(),
            lambda rule: rule.answer(504, after_forwarding=True),
            lambda rule: rule.answer(422),
        )
    ]
    late = proxy.on("WATCH", "/resourceclaims$").hold()
    await berth(kubeconfig=proxy.kubeconfig)
    await until(lambda: len(proxy.seen("PATCH", STATUS)) >= 8)
    late.release()
    await settles(admin, devices, placed=16)
    assert all(rule.hits for rule in rules)


async def test_a_burst_of_claim_writes_holds_up_no_other_namespace_and_costs_no_nominations(admin, berth, proxy):
    await admin.create_all([m.namespace("other"), *gpu_node("n1", gpus(42))])
    pods = [await ask(admin, f"p{n}") for n in range(40)]
    held = proxy.on("PATCH", "/default/resourceclaims/").hold()
    daemon = await berth(kubeconfig=proxy.kubeconfig)
    await until(lambda: held.hits >= 32)
    pods.append(await ask(admin, "queued"))
    await reaches(daemon, "scheduler_scheduling_algorithm_duration_seconds_count", len(pods))

    # This later pod is nominated, so the turn of the queued one has come too.
    alone = proxy.on("PATCH", "/other/resourceclaims/").hold()
    await admin.create(d.claim("alone", namespace="other"))
    await nominated(admin, other := await admin.create(m.pod("alone", namespace="other", **d.using("alone"))))
    alone.release()
    await bound(admin, other)
    assert not proxy.seen("PATCH", "/default/pods/queued/")

    held.release()
    for pod in pods:
        await bound(admin, pod)


async def test_rolling_back_and_writes_that_arrive_late(admin, berth, proxy):
    await admin.create_all(gpu_node("n1", gpus(1)))
    await berth(kubeconfig=proxy.kubeconfig)

    # A refused Binding leaves the claim as it was.
    proxy.on("POST", "/refused/binding$").answer(422, message="denied by a policy")
    await pending(admin, refused := await ask(admin, "refused"), "denied by a policy")
    await freed(admin, "refused")
    await admin.delete(refused)

    # A deleted pod's allocation is still on its way while the next pod wants the device.
    held = proxy.on("PATCH", "/resourceclaims/deleted/status$", times=1).hold()
    deleted = await ask(admin, "deleted")
    await until(lambda: held.hits)
    await admin.delete(deleted)
    await bound(admin, await ask(admin, "next"))
    held.release()
    assert await until(lambda: proxy.seen("PATCH", "/deleted/status$")[0].status) == 409

    # Another scheduler allocates the claim first.
    await admin.create_all(gpu_node("n2", gpus(1)))
    held = proxy.on("PATCH", "/resourceclaims/loser/status$", times=1).hold()
    loser = await ask(admin, "loser")
    await until(lambda: held.hits)
    await admin.patch_status(m.reference(CLAIMS, "loser"), allocated_to("elsewhere", "g0"))
    held.release()
    await pending(admin, loser, "got allocated elsewhere in the meantime")


async def test_it_gives_way_to_a_scheduler_that_took_the_device_first(admin, berth, proxy, devices):
    await admin.create_all(gpu_node("n1", gpus(2)))
    held = proxy.on("PATCH", STATUS, times=1).hold()
    await berth(kubeconfig=proxy.kubeconfig)
    pod = await ask(admin, "p")
    await until(lambda: held.hits)
    await admin.create(d.claim("theirs") | {"status": allocated_to("n1", "g0")})
    held.release()
    assert [each["device"] for each in await results_of(admin, pod)] == ["g1"]
    assert devices.violations.pop() == f"{d.DRIVER}/n1/g0 was given to ['p', 'theirs']"


async def test_a_standby_takes_over_from_a_leader_killed_between_allocating_and_binding(admin, berth, proxy, devices):
    unbound = proxy.on("POST", "/binding$", skip=2).drop_request()
    leader = await berth(kubeconfig=proxy.kubeconfig, config=ELECTION)
    await reaches(leader, "leader_election_master_status")
    await logged(await berth(config=ELECTION), "standing by")
    await burst(admin, nodes=2, pods=10)
    await until(lambda: unbound.hits >= 3)
    leader.send_signal(signal.SIGKILL)
    await settles(admin, devices, placed=8)


async def test_under_rbac_without_the_group_other_pods_are_scheduled(plane, admin, berth):
    await admin.create_all([*gpu_node("n1", gpus(1), node={"resources": {"example.com/gpu": 1}})])
    token, groups = await account_token(admin, "berth"), ("", "apps", "policy", "storage.k8s.io", "events.k8s.io")
    await grant(plane, admin, "berth", *(Permission("*", Resource("", f"{g}/v1".lstrip("/"), "*")) for g in groups))
    daemon = await berth(kubeconfig=plane.kubeconfig_for(token=token))
    await bound(admin, await admin.create(m.pod("plain", requests={"example.com/gpu": 1})))
    await pending(admin, await ask(admin, "p"), "Berth cannot allocate devices: RBAC does not allow Berth to list")
    assert await status_of(admin, "p") == {}
    assert "going on without an optional kind" in daemon.output()


async def test_without_the_group_it_warns_and_other_pods_are_scheduled(admin, berth, proxy):
    await admin.create_all(gpu_node("n1", gpus(1)))
    proxy.on("GET", "^/apis/resource.k8s.io/").answer(404)
    await logged(await berth(kubeconfig=proxy.kubeconfig), "pods that need ResourceClaims will stay Pending")
    await bound(admin, await admin.create(m.pod("plain")))
    await pending(admin, await ask(admin, "p"), "Berth cannot allocate devices: the API server does not serve")


async def test_a_pod_whose_claim_cannot_be_stored_evicts_only_once(admin, berth, proxy, kubelet):
    await admin.create_all(gpu_node("n1", gpus(1)))
    proxy.on("PATCH", "/resourceclaims/denied/status$").answer(403)
    await berth(kubeconfig=proxy.kubeconfig)
    await bound(admin, victim := await ask(admin, "victim"))
    gate_is_off = m.pod("extended", requests={"deviceclass.resource.kubernetes.io/gpu": 1}, priority_class="high")
    denied = m.pod("denied", **d.using("denied"), priority_class="high")
    await admin.create(d.claim("denied"))
    for pod in (gate_is_off, denied):
        await pending(admin, pod := await admin.create(pod), "running PreBind plugin")
        assert await admin.find(victim) is None
        await bound(admin, victim := await ask(admin, f"after-{pod['metadata']['name']}"))
        await pending(admin, pod, "Preemption is not helpful")
        assert "deletionTimestamp" not in (await admin.get(victim))["metadata"]
