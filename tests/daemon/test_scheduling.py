"""The daemon's main job, through a real API server. One daemon serves the whole module."""

import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from scheduler.sandbox import manifests as m
from tests.support.audit import condition
from tests.support.daemon import bound, events, pending, profile, reaches, required, spread, until

NO_PORTS = "node(s) didn't have free ports for the requested pod ports"
PACKER = profile(name="packer", NodeResourcesFit={"scoringStrategy": {"type": "MostAllocated"}})


@pytest.fixture(scope="module", autouse=True)
def daemon(module_daemons):
    return module_daemons.start(config={"profiles": [profile(), PACKER]}, args=["--log-format", "json"])


def with_port(name, *, protocol="TCP", ip="", port=80):
    ports = [{"containerPort": port, "hostPort": port, "protocol": protocol, "hostIP": ip}]
    return m.pod(name, containers=[m.container(ports=ports)])


async def test_a_pod_says_why_it_waits_and_then_takes_the_room(admin, given):
    await given(m.node("n1", cpu=1), first := m.pod("first", cpu=1, node="n1"))

    second = await admin.create(m.pod("second", cpu=1))
    why = (
        "0/1 nodes are available: 1 Insufficient cpu. "
        "preemption: 0/1 nodes are available: 1 No preemption victims found for incoming pod."
    )
    found = await pending(admin, second)
    assert (found["status"], found["reason"], found["message"]) == ("False", "Unschedulable", why)
    (failed,) = await events(admin, second, "FailedScheduling")
    assert (failed["type"], failed["action"], failed["note"]) == ("Warning", "Scheduling", why)

    await admin.delete(first)
    assert await bound(admin, second) == "n1"
    assert condition(await admin.get(second), "PodScheduled")["status"] == "True"
    (done,) = await events(admin, second, "Scheduled")
    assert (done["type"], done["action"], done["note"]) == (
        "Normal",
        "Binding",
        "Successfully assigned default/second to n1",
    )
    assert (done["reportingController"], done["regarding"]["uid"]) == ("berth", second["metadata"]["uid"])
    assert not done["reportingInstance"].startswith("berth-berth")


async def test_an_unchanged_verdict_is_not_rewritten_and_its_events_form_a_series(admin, given, daemon):
    await given(m.node("n1", cpu=1))
    await pending(admin, pod := await admin.create(m.pod("big", cpu=2)))

    await admin.patch(pod, {"metadata": {"labels": {"try": "again"}}})

    async def repeated():
        (event,) = await events(admin, pod, "FailedScheduling")
        return event.get("series", {}).get("count") == 2

    await until(repeated)
    await given()
    assert daemon.output().count("default/big") == 1  # Each write of a condition is logged.


async def test_a_gated_pod_waits_for_its_last_gate(admin, given, daemon):
    await given(m.node("n1"))
    pod = await admin.create(m.pod("gated", schedulingGates=[{"name": "a"}, {"name": "b"}]))
    await reaches(daemon, "scheduler_pending_pods", queue="gated")
    await admin.patch(pod, {"spec": {"schedulingGates": [{"name": "b"}]}})
    await given()
    assert (await pending(admin, pod))["reason"] == "SchedulingGated"

    await admin.patch(pod, {"spec": {"schedulingGates": None}})
    assert await bound(admin, pod) == "n1"


async def test_each_profile_has_its_own_rules_and_other_pods_are_left_alone(admin, given):
    foreign = await admin.create(m.pod("foreign", scheduler="default-scheduler"))
    await given(m.node("busy"), m.node("idle"), m.pod("load", cpu=2, memory="8Gi", node="busy"))

    packed = await admin.create(m.pod("packed", cpu=1, memory="4Gi", scheduler="packer"))
    assert await bound(admin, packed) == "busy"
    assert await bound(admin, await admin.create(m.pod("spread", cpu=1, memory="4Gi"))) == "idle"
    assert (await events(admin, packed, "Scheduled"))[0]["reportingController"] == "packer"
    assert await admin.get(foreign) == foreign


async def test_a_sidecars_port_counts_and_an_init_containers_does_not(admin, given):
    def pod(name, **sidecar):
        first = m.container("first", ports=[{"containerPort": 8081}], **sidecar)
        return m.pod(name, hostNetwork=True, initContainers=[first])

    await given(m.node("n1"))
    await bound(admin, await admin.create(pod("one", restartPolicy="Always")))
    await pending(admin, await admin.create(pod("two", restartPolicy="Always")), NO_PORTS)
    await bound(admin, await admin.create(pod("three")))


async def test_ports_clash_only_on_the_same_protocol_and_address(admin, given):
    await given(m.node("n1"))
    pods = [with_port("tcp", port=8080), with_port("udp", port=8080, protocol="UDP")]
    for pod in await admin.create_all([*pods, with_port("one", ip="10.0.0.1"), with_port("two", ip="10.0.0.2")]):
        await bound(admin, pod)
    await pending(admin, await admin.create(with_port("all", ip="0.0.0.0")), NO_PORTS)


async def test_a_host_network_replacement_waits_until_the_old_pod_is_gone(admin, given):
    fields = {"hostNetwork": True, "containers": [m.container(ports=[{"containerPort": 9033}])]}
    await given(m.node("n1"), old := m.pod("old", node="n1", **fields))
    await admin.delete(old, grace_period=None)
    await pending(admin, new := await admin.create(m.pod("new", **fields)), NO_PORTS)
    await admin.delete(old)
    await bound(admin, new)


async def test_a_pod_wakes_when_the_pod_that_repels_it_goes(admin, given):
    repeller = m.pod("a", node="n1", affinity=required("podAntiAffinity", {"app": "b"}))
    await given(m.node("n1"), repeller)
    await pending(admin, pod := await admin.create(m.pod("b", labels={"app": "b"})), "existing pods anti-affinity")
    await admin.delete(repeller)
    await bound(admin, pod)


async def test_a_pod_that_needs_its_own_kind_wakes_when_the_last_one_goes(admin, given):
    fields = {"labels": {"app": "x"}, "affinity": required("podAffinity", {"app": "x"})}
    await given(m.node("n1", unschedulable=True), m.node("n2"), old := m.pod("old", node="n1", **fields))
    await admin.delete(old, grace_period=None)
    await pending(admin, new := await admin.create(m.pod("new", **fields)), "didn't match pod affinity rules")
    await admin.delete(old)
    assert await bound(admin, new) == "n2"


async def test_a_pod_wakes_when_its_peer_arrives_in_a_selected_namespace(admin, given):
    await given(m.node("n1"), m.node("n2"), m.namespace("team", labels={"team": "x"}))
    near = required("podAffinity", {"app": "db"}, namespaceSelector={"matchLabels": {"team": "x"}})
    await pending(admin, pod := await admin.create(m.pod("web", affinity=near)), "didn't match pod affinity rules")
    await admin.create(m.pod("db", namespace="team", labels={"app": "db"}, node="n2"))
    assert await bound(admin, pod) == "n2"


async def test_a_pod_wakes_when_a_new_node_loses_its_taint(admin, given):
    await given(m.node("n1"), m.pod("a", node="n1", labels={"app": "x"}))
    pod = await admin.create(m.pod("b", affinity=required("podAntiAffinity", {"app": "x"})))
    await pending(admin, pod, "anti-affinity")
    node = await admin.create(m.node("n2", taints=[m.taint("node.kubernetes.io/not-ready")]))
    await pending(admin, pod, "untolerated taint")
    await admin.patch(node, {"spec": {"taints": None}})
    assert await bound(admin, pod) == "n2"


async def test_a_pod_wakes_when_the_node_that_pins_its_spread_goes(admin, given):
    await given(m.node("n1"), pin := m.node("n2", unschedulable=True), m.pod("a", node="n1", labels={"app": "x"}))
    pod = m.pod("b", labels={"app": "x"}, topologySpreadConstraints=spread({"app": "x"}, m.HOSTNAME))
    await pending(admin, await admin.create(pod), "topology spread")
    await admin.delete(pin)
    assert await bound(admin, pod) == "n1"


async def test_metrics_have_kube_schedulers_names_labels_and_buckets(admin, given, daemon):
    await given(m.node("n1"))
    await reaches(daemon, "scheduler_pod_scheduling_attempts_count")
    _, text = await daemon.get("/metrics")
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def labels(name):
        return {frozenset(sample.labels) - {"le"} for sample in samples if sample.name == f"scheduler_{name}"}

    assert labels("schedule_attempts_total") == {frozenset(["result", "profile"])}
    assert labels("queue_incoming_pods_total") == {frozenset(["queue", "event"])}
    assert labels("preemption_attempts_total") == {frozenset()}
    queues = {sample.labels["queue"] for sample in samples if sample.name == "scheduler_pending_pods"}
    assert queues == {"active", "backoff", "unschedulable", "gated"}
    for name, names, first, count in [
        ("scheduling_attempt_duration_seconds", ["result", "profile"], 0.001, 15),
        ("framework_extension_point_duration_seconds", ["extension_point", "status", "profile"], 0.0001, 12),
        ("pod_scheduling_attempts", [], 1, 5),
        ("pod_scheduling_sli_duration_seconds", ["attempts"], 0.01, 20),
        ("preemption_victims", [], 1, 7),
    ]:
        assert labels(f"{name}_bucket") == {frozenset(names)}
        bounds = {float(sample.labels["le"]) for sample in samples if sample.name == f"scheduler_{name}_bucket"}
        assert sorted(bounds) == pytest.approx([*(first * 2**step for step in range(count)), float("inf")])
    assert not re.search(r"^\w+_created", text, re.MULTILINE)
    assert [(await daemon.get(path))[0] for path in ("/livez", "/readyz", "/healthz")] == [200] * 3


async def test_json_logs_are_one_object_a_line(admin, given, daemon):
    await given(m.node("n1"))
    await bound(admin, await admin.create(m.pod("logged")))
    await until(lambda: "default/logged" in daemon.output())

    lines = [json.loads(line) for line in daemon.output().rpartition("\n")[0].splitlines()]
    assert all({"event", "level", "timestamp"} <= line.keys() for line in lines)
    assert any(
        (line["event"], line.get("pod"), line.get("node")) == ("bound", "default/logged", "n1") for line in lines
    )
    assert not any("newer than any" in line["event"] for line in lines)
