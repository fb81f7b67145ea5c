"""The chart's GPU example on a real API server. A pod's namespace is its name up to the first hyphen."""

import asyncio

import pytest

from scheduler.model import resource as kinds
from scheduler.sandbox import devices as d
from scheduler.sandbox import manifests as m
from tests.deployment.chart import render
from tests.support.commands import CONFIG as HEADER
from tests.support.commands import command, write
from tests.support.daemon import PATIENCE, bound, events, metric, nominated, pending, reaches, until
from tests.support.sharing import (
    EXAMPLE,
    GPU,
    ONLY_POST_FILTER,
    example_profile,
    gang,
    gpu_node,
    gpu_pod,
    gpu_pods,
    quota,
)

CONFIG = {"profiles": [example_profile(Backfill={"reserveAfterSeconds": 0})]}


@pytest.fixture
async def teams(admin):
    """Two namespaces, and the definitions that the chart installs with the example's values."""
    definitions = [each for each in await render(**EXAMPLE) if each["kind"] == "CustomResourceDefinition"]
    await admin.create_all([m.namespace("a"), m.namespace("b"), *definitions])


async def placed(admin, namespace):
    return [pod for pod in await admin.list(kinds.PODS, namespace=namespace) if pod["spec"].get("nodeName")]


async def used_is(admin, target, used):
    async def check():
        assert (await admin.get(target)).get("status", {}).get("used") == used
        return True

    await until(check)


async def test_max_holds_through_a_failover_in_a_burst(admin, berth, teams):
    await admin.create_all([gpu_node("n1"), gpu_node("n2"), gpu_pod("a-theirs", node="n1", scheduler="other")])
    limit = await admin.create(quota("a", {"cpu": 2}, 5))
    elected = CONFIG | {"leaderElection": {"leaderElect": True}}
    leader = await berth(config=elected)
    await used_is(admin, limit, {GPU: "1", "cpu": "0"})
    await events(admin, await admin.create(quota("a", most=99, name="second")), "Ignored")
    standby = await berth(config=elected)

    await admin.create_all(gpu_pods("a-early", 3))
    await asyncio.gather(admin.create_all(gpu_pods("a-late", 12)), asyncio.to_thread(leader.stop, grace=PATIENCE))
    await reaches(standby, "leader_election_master_status")
    await used_is(admin, limit, {GPU: "5", "cpu": "0"})
    await pending(admin, await admin.create(gpu_pod("a-last")), "would exceed the max of 5 nvidia.com/gpu")
    assert len(await placed(admin, "a")) == 5
    await admin.patch(limit, {"spec": {"min": None, "max": {GPU: 6}}})
    await used_is(admin, limit, {GPU: "6"})


async def test_reclaimed_room_is_kept_from_a_higher_priority_across_a_restart(admin, berth, teams, priorities):
    borrowers = gpu_pods("b", 2, 4, node="n1", priority_class="high")
    await admin.create_all([gpu_node("n1"), quota("a", 8), quota("b", 0), *borrowers])
    daemon = await berth(config=CONFIG)
    owner = await admin.create(gpu_pod("a-0", 8))
    await nominated(admin, owner, "n1")

    async def both_terminate():
        return all("deletionTimestamp" in pod["metadata"] for pod in await placed(admin, "b"))

    await until(both_terminate)
    daemon.stop()
    await admin.delete(borrowers[0])
    again = await admin.create(gpu_pod("b-again", 4, priority_class="high"))
    await berth(config=CONFIG)
    await pending(admin, again, "Room on n1 is kept for a/a-0")
    await admin.delete(borrowers[1])
    assert await bound(admin, owner) == "n1"
    assert await placed(admin, "b") == []


async def test_a_gang_holds_room_while_a_short_pod_uses_it(plane, admin, berth, teams, tmp_path):
    running = [gpu_pod(f"b-{node}", 2, node=node, activeDeadlineSeconds=3600) for node in ("n1", "n2")]
    group, *members = gang("a-train", 2)
    await admin.create_all([gpu_node("n1"), gpu_node("n2"), *running, group, *members])
    daemon = await berth(config=CONFIG)
    await reaches(daemon, "berth_backfill_idle_room", 12, resource=GPU)

    held = "Backfill holds 16 nvidia.com/gpu on n1, n2 for gang a/a-train."
    small = await admin.create(gpu_pod("b-small"))
    await pending(admin, small, f"2 Insufficient nvidia.com/gpu. {held}")
    config = write(tmp_path / "explain.yaml", HEADER | CONFIG)
    arguments = ["explain", "b-small", "-n", "b", "--kubeconfig", plane.kubeconfig, "--config", config, "-ojson"]
    assert held in (await asyncio.to_thread(command, *arguments)).json["message"]
    short = await admin.create(gpu_pod("b-short", activeDeadlineSeconds=60))
    await bound(admin, short)
    assert ["nominatedNodeName" in (await admin.get(pod))["status"] for pod in members] == [False, False]
    for pod in (short, *running):
        await admin.delete(pod)
    assert {await bound(admin, pod) for pod in members} == {"n1", "n2"}


async def test_a_gang_that_is_admitted_as_kueue_does_it_goes_where_its_new_selector_says(admin, berth, teams):
    group, *members = gang("a-train", 2, 4, schedulingGates=[{"name": "kueue.x-k8s.io/admission"}])
    # Packing alone would choose the two small nodes.
    nodes = [gpu_node("n1", 4), gpu_node("n2", 4), gpu_node("n3", labels={"flavor": "spot"})]
    await admin.create_all([*nodes, group, *members])
    daemon = await berth(config=CONFIG)
    await reaches(daemon, "scheduler_pending_pods", 2, queue="gated")
    admitted = {"spec": {"schedulingGates": None, "nodeSelector": {"flavor": "spot"}}}
    await admin.patch(members[0], admitted)
    await pending(admin, members[0], "waiting until 2 of its pods exist and are ungated")
    assert await metric(daemon, "berth_backfill_holders") == 0
    await admin.patch(members[1], admitted)
    assert [await bound(admin, pod) for pod in members] == ["n3", "n3"]


async def test_as_the_only_post_filter_it_leaves_idle_device_allocations_to_be_freed(admin, berth, teams):
    slices = [d.resource_slice(node, [d.device("gpu")]) for node in ("full", "free")]
    result = {"request": "gpu", "driver": d.DRIVER, "pool": "full", "device": "gpu"}
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["full"]}]}
    status = {"allocation": {"devices": {"results": [result]}, "nodeSelector": {"nodeSelectorTerms": [term]}}}
    claim = d.claim("idle", d.request("gpu")) | {"status": status}
    await admin.create_all([m.node("full", cpu=1), m.node("free", cpu=8), d.device_class(), *slices, claim])
    await berth(config={"profiles": [ONLY_POST_FILTER]})
    assert await bound(admin, await admin.create(m.pod("again", cpu=2, **d.using("idle")))) == "free"
