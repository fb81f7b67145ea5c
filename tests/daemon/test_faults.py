"""Whatever goes wrong: no node overfull, no port or volume given twice, no pod stranded, no needless eviction."""

import json

import pytest

from scheduler.kube.access import Permission
from scheduler.kube.client import ApiError
from scheduler.model import resource as kinds
from scheduler.sandbox import manifests as m
from tests.daemon.limits import with_limits
from tests.support.accounts import account_token, grant
from tests.support.daemon import SAMPLE_PLUGINS, bound, logged, metric, pending, profile, reaches, until

EXEC_API = "client.authentication.k8s.io/v1"


async def tight_cluster(admin, nodes=4):
    """Every node has room for three pods: one with the port, one with a volume and one plain. One pod is too many."""
    manifests = [m.pod("too-many", cpu=4)]
    for i in range(nodes):
        manifests += [m.node(f"n{i}", cpu=3), m.csi_node(f"n{i}", limit=1)]
        manifests += [m.volume(f"v{i}", claim=f"c{i}"), m.claim(f"c{i}", volume=f"v{i}")]
        manifests += [m.pod(f"port-{i}", cpu=1, host_ports=[80]), m.pod(f"disk-{i}", cpu=1, claims=[f"c{i}"])]
        manifests += [m.pod(f"plain-{i}", cpu=1, host_ports=[81])]
    await admin.create_all(manifests)


async def nothing_is_assumed(daemon):
    async def check():
        return await metric(daemon, "berth_assumed_pods") == 0

    await until(check)


FAULTS = {
    "replies lost after the write": lambda rule: rule.drop_reply(),
    "requests lost before the write": lambda rule: rule.drop_request(),
    "429": lambda rule: rule.answer(429, retry_after=1),
    "500 before the write": lambda rule: rule.answer(500),
    "504 after the write": lambda rule: rule.answer(504, after_forwarding=True),
}


async def test_failing_requests_of_every_kind(admin, berth, proxy, audit):
    await tight_cluster(admin, nodes=8)
    rules = [
        fault(proxy.on(method, path, times=times))
        for method, path, times in [("POST", "/binding$", 3), ("PATCH", "/status$", 1), ("GET", "/(pods|nodes)$", 1)]
        for fault in FAULTS.values()
    ]
    daemon = await berth(kubeconfig=proxy.kubeconfig)

    await audit.passes(waiting=1)
    await nothing_is_assumed(daemon)
    assert all(rule.hits for rule in rules[: len(FAULTS)])
    assert await metric(daemon, "berth_binding_unknown_outcomes_total") >= 12


async def test_a_binding_whose_reply_was_lost_keeps_its_room_even_if_the_repeat_is_refused(admin, berth, proxy, audit):
    await admin.create_all([m.pod("first", cpu=1), m.pod("second", cpu=1)])
    daemon = await berth(kubeconfig=proxy.kubeconfig)
    await reaches(daemon, "scheduler_pending_pods", 2, queue="unschedulable")
    await until(lambda: proxy.watches("/pods$"))
    proxy.silence_watches("/pods$")
    proxy.on("POST", "/binding$", times=1).drop_reply()
    proxy.on("POST", "/binding$", times=1).answer(422, message="denied by a policy")

    await admin.create(m.node("n1", cpu=1))
    await reaches(daemon, "scheduler_schedule_attempts_total", result="scheduled")
    proxy.resume_watches()

    await audit.passes(waiting=1)
    assert len({request.path for request in proxy.seen("POST", "/binding$")}) == 1


async def test_a_deletion_whose_reply_was_lost_costs_no_second_victim(admin, berth, proxy, audit, priorities):
    await admin.create_all(m.node(f"n{i}", cpu=1) for i in range(8))
    await admin.create_all(m.pod(f"low-{i}", cpu=1, node=f"n{i}") for i in range(8))
    daemon = await berth(kubeconfig=proxy.kubeconfig)
    marking = proxy.on("PATCH", "/low-./status$").hold()
    proxy.on("DELETE").drop_reply()
    audit.evictions_needed["default"] = 1

    await admin.create(m.pod("urgent", cpu=1, priority_class="high"))
    await until(lambda: marking.hits)
    proxy.silence_watches("/pods$")
    marking.release()
    await reaches(daemon, "berth_evictions_total", result="evicted")
    await reaches(daemon, "scheduler_pending_pods", queue="unschedulable")
    proxy.resume_watches()

    (victim,) = {request.path.rpartition("/")[2] for request in proxy.seen("DELETE")}
    await until(lambda: audit.evictions["default"])
    await admin.delete(m.pod(victim))
    await audit.passes(evicted=1)


async def test_kill_in_a_burst(admin, berth, proxy, audit):
    await tight_cluster(admin, nodes=20)
    stored = proxy.on("POST", "/binding$", times=15).hold_reply()
    proxy.on("POST", "/binding$").drop_request()
    daemon = berth.start(kubeconfig=proxy.kubeconfig)
    await until(lambda: stored.hits == 15 and audit.bindings >= 15)
    daemon.stop()

    await berth()
    await audit.passes(waiting=1)


async def test_the_api_server_restarts_in_a_burst_and_liveness_holds(plane, admin, berth, audit):
    await admin.load(m.node(f"n{i}", cpu=1) for i in range(100))
    await admin.load(m.pod(f"p{i}", cpu="100m") for i in range(1000))
    daemon = berth.start()
    await until(lambda: audit.bindings, interval=0.005)

    plane.kill_apiserver()
    try:

        async def unready():
            return (await daemon.get("/readyz"))[0] == 503

        await until(unready)
        assert audit.bindings < 1000
        assert (await daemon.get("/livez", timeout=60))[0] == 200
    finally:
        await plane.restart_apiserver()

    await audit.passes()
    await daemon.ready()
    await nothing_is_assumed(daemon)


async def test_watches_that_go_silent_or_expire(admin, berth, proxy, audit):
    old = await admin.create_all([m.pod(f"old-{i}", cpu=3, node=f"n{i}") for i in range(4)])
    daemon = await berth(kubeconfig=proxy.kubeconfig)

    def main_watch_is_open():
        return any("phase!=" in watch.request.query["fieldSelector"] for watch in proxy.watches("/pods$"))

    await until(main_watch_is_open)
    proxy.silence_watches("/pods$")
    expired = proxy.on("WATCH", "/pods$", times=1, where=lambda r: "phase!=" in r.query["fieldSelector"]).answer(410)
    await admin.delete_all(old)
    await tight_cluster(admin)

    # Nothing ends the silence but the daemon's own deadline, and then only a list can show the deletions.
    await audit.passes(waiting=1)
    assert expired.hits == 1
    await nothing_is_assumed(daemon)


async def test_an_expired_token_is_replaced(plane, admin, berth, proxy, audit, tmp_path):
    token = tmp_path / "token"

    def issue(text):
        token.write_text(json.dumps({"apiVersion": EXEC_API, "kind": "ExecCredential", "status": {"token": text}}))

    issue(old := await account_token(admin, "berth"))
    await grant(plane, admin, "berth", Permission("*", kinds.Resource("*", "*/v1", "*")))
    command = {"apiVersion": EXEC_API, "command": "cat", "args": [str(token)], "interactiveMode": "Never"}
    daemon = await berth(kubeconfig=proxy.kubeconfig_for(user={"exec": command}))

    refusals = proxy.on(where=lambda request: old in request.headers.get("Authorization", "")).answer(401)
    await tight_cluster(admin)
    await until(lambda: any(request.status is None for request in proxy.seen("POST", "/binding$")) and refusals.hits)
    issue(plane.token)

    await audit.passes(waiting=1)
    assert old not in daemon.output()


async def test_a_binding_that_admission_refuses_gives_its_room_back(admin, berth, audit):
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "no-binding"}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
    validation = {"expression": "!object.metadata.name.startsWith('banned')", "message": "this pod is banned"}
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}
    await admin.create(head | {"kind": "ValidatingAdmissionPolicy", "spec": spec})
    spec = {"policyName": "no-binding", "validationActions": ["Deny"]}
    binding = await admin.create(head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": spec})

    async def policy_is(in_force):
        with pytest.raises(ApiError) as refusal:  # There is no such pod, so it is refused either way.
            await admin.bind(m.pod("banned-probe"), "n1")
        return ("is banned" in str(refusal.value)) == in_force

    await until(lambda: policy_is(True))
    await admin.create(m.node("n1", cpu=1))
    await berth()
    banned = await admin.create(m.pod("banned", cpu=1))
    assert (await pending(admin, banned, "this pod is banned"))["reason"] == "SchedulerError"

    await bound(admin, other := await admin.create(m.pod("other", cpu=1)))
    await admin.delete_all([binding, other])
    await until(lambda: policy_is(False))
    await audit.passes()


async def test_pods_and_nodes_that_vanish_in_mid_bind(admin, berth, proxy, audit):
    await admin.create_all(m.node(name, cpu=1) for name in ("n1", "n2", "n3"))
    daemon = await berth(kubeconfig=proxy.kubeconfig)
    held = proxy.on("POST", "/(deleted|reborn)/binding$", times=2).hold()
    failing = proxy.on("POST", "/homeless/binding$").answer(429)
    deleted, reborn = (
        m.pod(name, cpu=1, nodeSelector={m.HOSTNAME: node}) for name, node in [("deleted", "n1"), ("reborn", "n2")]
    )
    await admin.create_all([deleted, reborn])
    await until(lambda: held.hits == 2)
    homeless = await admin.create(m.pod("homeless", cpu=1))
    await until(lambda: failing.hits)

    await admin.delete_all([deleted, reborn])
    await admin.create(reborn := m.pod("reborn", cpu=2))
    await admin.create_all(m.pod(f"heir-{node}", cpu=1, nodeSelector={m.HOSTNAME: node}) for node in ("n1", "n2"))
    await admin.delete(m.node("n3"))
    await pending(admin, homeless, "0/2 nodes")
    held.release()
    failing.release()
    await until(lambda: all(request.status for request in proxy.seen("POST", "/(deleted|reborn)/binding$")))
    await admin.create(m.node("n4", cpu=1))

    await audit.passes(waiting=1)
    await pending(admin, reborn, "Insufficient cpu")
    assert await bound(admin, homeless) == "n4"
    await nothing_is_assumed(daemon)


async def test_objects_that_will_not_decode(admin, berth, proxy, audit):
    def garble(item):
        if item["metadata"]["name"].startswith("garbled"):
            item["spec"] |= {"priority": "high", "unschedulable": "perhaps"}

    proxy.on("GET|WATCH", "/(pods|nodes)$").rewrite(garble)
    await admin.create_all([m.node("garbled-node"), m.node("taken", cpu=3), m.pod("garbled-1", cpu=3, node="taken")])
    await tight_cluster(admin)
    daemon = await berth(kubeconfig=proxy.kubeconfig)

    await pending(admin, await admin.create(m.pod("garbled-2")), "a spec that it cannot read")
    await audit.passes(waiting=2)
    assert await metric(daemon, "berth_informer_undecodable_objects_total", resource="nodes") >= 1


async def test_plugins_that_raise_or_hang(admin, berth, audit):
    await tight_cluster(admin)
    said = {
        "filter": "broken filter",
        "pre-bind": "broken step",
        "refusal": 'running PreBind plugin "Faulty": not today',
        "cancellation": "CancelledError",
    }
    pods = await admin.create_all(m.pod(f"fails-in-{point}", cpu=1, annotations={"raise": point}) for point in said)
    await admin.create(m.node("spare", cpu=3, taints=[m.taint("spare")]))
    for pod in pods:
        await admin.patch(pod, {"spec": {"tolerations": [{"key": "spare", "operator": "Exists"}]}})
    daemon = await berth(config={"profiles": [profile("Faulty")]}, args=SAMPLE_PLUGINS)

    for pod, text in zip(pods, said.values(), strict=True):
        found = await pending(admin, pod, text)
        assert (found["reason"], "Faulty" in found["message"]) == ("SchedulerError", True)
    await admin.delete_all(pods)
    await audit.passes(waiting=1)
    assert await metric(daemon, "berth_plugin_errors_total", plugin="Faulty", extension_point="PreBind") >= 2

    await nothing_is_assumed(daemon)
    stubborn = await admin.create(m.pod("stubborn", annotations={"raise": "nothing, ever"}))
    await reaches(daemon, "berth_assumed_pods")
    await admin.delete(stubborn)
    await nothing_is_assumed(daemon)


async def test_missing_rbac_is_named_and_fails_readiness(plane, admin, berth, audit):
    token = await account_token(admin, "berth")
    storage = (kinds.STORAGE_CLASSES, kinds.CSI_NODES, kinds.CSI_DRIVERS, kinds.STORAGE_CAPACITIES)
    groups = (kinds.Resource("*", version, "*") for version in ("v1", "apps/v1", "policy/v1", "events.k8s.io/v1"))
    await grant(plane, admin, "berth", *(Permission("*", each) for each in (*storage, *groups)))
    await tight_cluster(admin)
    daemon = berth.start(kubeconfig=plane.kubeconfig_for(token=token))

    await logged(daemon, missing := "RBAC does not allow Berth to list volumeattachments.storage.k8s.io")
    status, text = await daemon.get("/readyz", timeout=60)
    assert (status, missing in text) == (503, True)
    assert (await daemon.get("/livez", timeout=60))[0] == 200
    assert audit.bindings == 0

    await grant(plane, admin, "berth", *(Permission(verb, kinds.ATTACHMENTS) for verb in ("list", "watch")))
    await daemon.ready()
    await audit.passes(waiting=1)
    assert daemon.output().count(missing) == 1


async def test_the_audit_notices_each_kind_of_violation(admin, audit):
    await admin.create_all([m.node("n1", cpu=1), m.csi_node("n1", limit=1), m.volume("v", node_labels={m.ZONE: "far"})])
    await admin.create_all(m.claim(name, volume="v") for name in "ab")
    await admin.create_all(m.pod(name, cpu=1, host_ports=[80], claims=[name], node="n1") for name in "ab")
    await admin.patch_status(m.pod("a"), {"conditions": [{"type": "DisruptionTarget", "status": "True"}]})
    await admin.delete(m.pod("a"), grace_period=None)

    await audit.catch_up()
    await audit.check_volumes()
    assert sorted(audit.violations) == [
        "a was evicted needlessly",
        "n1 cannot reach volume v",
        "n1 has 2 volumes attached",
        "n1 is overfull: 2 cpu are requested",
        "port 80 of n1 was given 2 times",
        "volume v was given to 2 claims",
    ]


async def test_a_binding_that_was_confirmed_and_then_lost_is_made_again(admin, berth, proxy, tmp_path):
    proxy.on("POST", "/binding$", times=1).answer(200)
    await admin.create(m.node("n1"))
    await berth(kubeconfig=proxy.kubeconfig, args=with_limits(tmp_path, {"binding._UNSEEN_SECONDS": 2}))
    assert await bound(admin, await admin.create(m.pod("p"))) == "n1"
    assert len(proxy.seen("POST", "/binding$")) == 2


async def test_a_node_that_stops_decoding_gets_no_more_pods(admin, berth):
    node = await admin.create(m.node("n1"))
    daemon = await berth()
    await admin.patch_status(node, {"allocatable": {"memory": "1e200"}})
    await until(lambda: "cannot read a node" in daemon.output())
    await pending(admin, await admin.create(m.pod("p")), "1 node(s) were unschedulable")
