"""Gangs whose pods the real Job controller creates."""

import asyncio

import pytest

from scheduler.model import resource as kinds
from scheduler.sandbox import manifests as m
from tests.support.commands import CONFIG, command, write
from tests.support.daemon import GANG_LABEL, bound, events, pending, pod_group, pod_group_definition, profile, until


@pytest.fixture(autouse=True)
async def job_controller(plane, admin, kubelet, started):
    await admin.create_all([pod_group_definition(), *(m.node(f"n{i}", cpu=1) for i in range(3))])
    return started(plane.start_controller_manager(["job-controller"]))


def job(name, size, **spec):
    """A Job in the gang `train`."""
    pod = m.pod("", cpu=1, restartPolicy="Never")
    template = {"metadata": {"labels": {GANG_LABEL: "train"}}, "spec": pod["spec"]}
    head = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "namespace": "default"}}
    return head | {"spec": {"parallelism": size, "completions": size, "template": template, **spec}}


async def members(admin, job_name, phase, count):
    """Waits until a Job has this many pods in a phase, and returns them."""

    async def check():
        found = await admin.list(kinds.PODS, label_selector=f"job-name={job_name}")
        found = [pod for pod in found if pod["status"]["phase"] == phase and "deletionTimestamp" not in pod["metadata"]]
        assert len(found) == count
        return found

    return await until(check)


async def end(admin, pod, phase):
    """A failure is dated long ago, so that the Job controller's backoff is over."""
    exited = {"exitCode": int(phase == "Failed"), "finishedAt": "2020-01-01T00:00:00Z" if phase == "Failed" else None}
    container = {"name": pod["spec"]["containers"][0]["name"], "state": {"terminated": exited}}
    await admin.patch_status(pod, {"phase": phase, "containerStatuses": [container]})


async def status_is(admin, phase, **counts):
    expected = {"phase": phase, "running": 0, "succeeded": 0, "failed": 0, **counts}

    async def check():
        assert expected.items() <= (await admin.get(pod_group("train", 0))).get("status", {}).items()
        return True

    await until(check)


async def test_a_job_finishes_through_a_failure_and_a_restart_and_the_next_needs_its_quorum(
    plane, admin, berth, tmp_path
):
    config = {"profiles": [profile("Coscheduling")]}
    _, first = await admin.create_all([pod_group("train", 3), job("first", 3, completions=4)])
    daemon = await berth(config=config)
    a, b, c = await members(admin, "first", "Running", 3)
    await status_is(admin, "Running", running=3)
    for pod in (a, b, c):
        await end(admin, pod, "Succeeded")
    (last,) = await members(admin, "first", "Running", 1)
    await status_is(admin, "Running", running=1, succeeded=3)

    daemon.stop()
    await admin.delete_all([a, b])
    await end(admin, last, "Failed")
    (retry,) = await members(admin, "first", "Pending", 1)
    settings = write(tmp_path / "config.yaml", CONFIG | config)
    cluster = "--kubeconfig", plane.kubeconfig, "--config", settings, "-ojson"
    simulated = await asyncio.to_thread(command, "simulate", "--from-cluster", *cluster)
    assert [bool(pod["node"]) for pod in simulated.json["pods"]] == [True]

    await berth(config=config)
    await members(admin, "first", "Running", 1)
    await end(admin, retry, "Succeeded")
    await status_is(admin, "Finished", succeeded=4, failed=1)

    async def is_complete():
        return "completionTime" in (await admin.get(first))["status"]

    await until(is_complete)

    await bound(admin, blocker := await admin.create(m.pod("blocker", cpu=1)))
    await admin.create(job("second", 3, backoffLimit=0))
    for pod in await members(admin, "second", "Pending", 3):
        await pending(admin, pod, "gang train needs 3 members, and 2 fit")
    await status_is(admin, "Pending")
    await admin.delete(blocker)
    await end(admin, (await members(admin, "second", "Running", 3))[0], "Failed")
    await status_is(admin, "Failed", failed=1)


async def test_a_failed_members_room_is_kept_and_a_gang_that_stays_partial_is_evicted(
    plane, admin, berth, proxy, job_controller, started
):
    group, _ = await admin.create_all([pod_group("train", 3, scheduleTimeoutSeconds=600), job("train", 3)])
    config = {"profiles": [profile("Coscheduling", Coscheduling={"evictPartialGangs": True})]}
    await berth(kubeconfig=proxy.kubeconfig, config=config)
    failing, *others = await members(admin, "train", "Running", 3)
    await pending(admin, rival := await admin.create(m.pod("rival", cpu=1)), "Insufficient cpu")

    job_controller.stop()
    await end(admin, failing, "Failed")
    await pending(admin, rival, "Room is held for gang default/train")
    started(plane.start_controller_manager(["job-controller"]))
    (replacement,) = (pod for pod in await members(admin, "train", "Running", 3) if not is_among(pod, others))
    assert replacement["spec"]["nodeName"] == failing["spec"]["nodeName"]

    await admin.delete_all([rival, m.node(replacement["spec"]["nodeName"])])
    await pending(admin, await admin.create(m.pod("probe", cpu=2)), "0/2 nodes")
    await end(admin, replacement, "Failed")
    await pending(admin, (await members(admin, "train", "Pending", 1))[0], "needs 3 members, and 2 fit")
    assert not proxy.seen("POST", "/eviction$")
    await admin.patch(group, {"spec": {"scheduleTimeoutSeconds": 1}})
    for pod in others:
        await events(admin, pod, "PartialGangEvicted")
    assert [request.status for request in proxy.seen("POST", "/eviction$")] == [201, 201]
    await bound(admin, await admin.create(m.pod("next", cpu=1)))


def is_among(pod, pods):
    return any(pod["metadata"]["uid"] == each["metadata"]["uid"] for each in pods)


async def test_a_deleted_member_that_its_job_counts_as_succeeded_counts_for_the_gang(admin, berth):
    await admin.create_all([pod_group("train", 3), job("train", 3, podReplacementPolicy="Failed")])
    await berth(config={"profiles": [profile("Coscheduling")]})
    drained, *others = await members(admin, "train", "Running", 3)
    await admin.delete(drained)
    await end(admin, drained, "Succeeded")
    for pod in others:
        await end(admin, pod, "Failed")
    await members(admin, "train", "Running", 2)
    await status_is(admin, "Running", running=2, succeeded=1, failed=2)
