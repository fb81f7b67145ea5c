"""All of a job's pods or none."""

import pytest

from scheduler.model import resource as kinds
from scheduler.sandbox import manifests as m
from tests.support.daemon import (
    GANG_LABEL,
    bound,
    events,
    logged,
    metric,
    nominated,
    pending,
    pod_group,
    pod_group_definition,
    profile,
    reaches,
    until,
)
from tests.support.jobs import owner

CONFIG = {"profiles": [profile("Coscheduling")]}


@pytest.fixture
async def definition(admin):
    await admin.create(pod_group_definition())


def members(gang, count, **options):
    return [m.pod(f"{gang}-{i}", cpu=1, labels={GANG_LABEL: gang}, **options) for i in range(count)]


def placed(audit):
    return sorted(pod["metadata"]["name"] for pod in audit.pods() if pod["spec"].get("nodeName"))


async def phase_is(admin, group, phase):
    async def check():
        assert (await admin.get(group)).get("status", {}).get("phase") == phase
        return True

    await until(check)


async def test_a_missing_definition_is_named_and_then_one_of_two_interleaved_gangs_runs(admin, berth, audit, kubelet):
    await admin.create_all(m.node(f"n{i}", cpu=2) for i in range(3))
    daemon = berth.start(config=CONFIG)
    problem = "cannot list podgroups.scheduling.x-k8s.io: the API server does not serve it (is its CRD installed?)"
    await logged(daemon, problem)
    status, text = await daemon.get("/readyz", timeout=60)
    assert (status, problem in text) == (503, True)

    await admin.create(pod_group_definition())
    await admin.create_all([pod_group("a", 4), pod_group("b", 4), pod_group("huge", 7)])
    await daemon.ready()
    for pod in await admin.create_all(members("huge", 7)):
        await pending(admin, pod, "gang huge needs 7 members, and 6 fit")
    for pair in zip(members("a", 4), members("b", 4), strict=True):
        for pod in pair:
            await admin.create(pod)
    await audit.passes(waiting=11)
    first, second = "ab" if "a-0" in placed(audit) else "ba"
    assert placed(audit) == [f"{first}-{i}" for i in range(4)]
    await phase_is(admin, pod_group(first, 4), "Running")
    await phase_is(admin, pod_group(second, 4), "Pending")

    # The gangs that wait hold nothing.
    await bound(admin, small := await admin.create(m.pod("small", cpu=1)))
    await admin.delete_all([small, *members(first, 4)])
    await audit.passes(waiting=7)
    assert placed(audit) == [f"{second}-{i}" for i in range(4)]


async def test_a_definition_that_cannot_record_successes_works_and_is_named(admin, berth):
    definition = pod_group_definition()
    schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    del schema["properties"]["status"]["properties"]["controllers"]
    await admin.create_all([definition, m.node("n", cpu=1)])
    group = await admin.create(pod_group("job", 2))
    done, retry = members("job", 2, metadata=owner("job"))
    done["spec"]["nodeName"] = "n"
    await admin.patch_status(await admin.create(done), {"phase": "Succeeded"})
    await admin.create(retry)
    daemon = await berth(config=CONFIG)
    await bound(admin, retry)
    await phase_is(admin, group, "Scheduling")
    await logged(daemon, "the PodGroup definition has no status.controllers")


async def test_a_gang_preempts_as_a_whole_or_not_at_all(admin, berth, audit, definition, priorities):
    await admin.create_all([*(m.node(f"n{i}", cpu=1) for i in range(4)), pod_group("huge", 5), pod_group("job", 3)])
    await admin.create_all(m.pod(f"low-{i}", cpu=1, node=f"n{i}") for i in range(3))
    await berth(config=CONFIG)
    for pod in await admin.create_all(members("huge", 5, priority_class="high")):
        await pending(admin, pod, "gang huge needs 5 members, and 4 fit")
    await audit.passes(waiting=5)

    audit.evictions_needed["default"] = 2
    job = await admin.create_all(members("job", 3, priority_class="high"))
    assert len({await nominated(admin, pod) for pod in job}) == 3
    await pending(admin, await admin.create(m.pod("small", cpu=1)), "Insufficient cpu")
    await until(lambda: audit.evictions["default"] == 2)
    assert placed(audit) == ["low-0", "low-1", "low-2"]

    await admin.delete_all(pod for pod in await admin.list(kinds.PODS) if "deletionTimestamp" in pod["metadata"])
    await audit.passes(waiting=6, evicted=2)
    assert placed(audit)[:3] == ["job-0", "job-1", "job-2"]


async def test_after_a_kill_the_rest_of_a_gang_goes_first_or_is_reported(admin, berth, proxy, audit, definition):
    await admin.create_all(m.node(f"n{i}", cpu=1) for i in range(4))
    await admin.create(pod_group("rival", 2))
    job = await admin.create(pod_group("job", 4, scheduleTimeoutSeconds=1))
    await admin.create_all(members("job", 4))
    lost = proxy.on("POST", "/binding$", skip=2).drop_request()
    first = berth.start(kubeconfig=proxy.kubeconfig, config=CONFIG)
    await until(lambda: lost.hits and audit.bindings == 2)
    first.stop()

    # The rival's group is older, and would fit in the room that is left.
    await admin.create_all(members("rival", 2))
    daemon = await berth(config=CONFIG)
    await audit.passes(waiting=2)
    assert placed(audit) == ["job-0", "job-1", "job-2", "job-3"]

    node = m.node(await bound(admin, member := members("job", 1)[0]), cpu=1)
    await admin.delete_all([*members("rival", 2), node])
    await pending(admin, probe := await admin.create(m.pod("probe", cpu=1)), "0/3 nodes")
    await admin.delete_all([probe, member])
    await admin.create(member)
    await phase_is(admin, job, "Unknown")
    (event,) = await events(admin, job, "PartiallyScheduled")
    assert event["note"] == "only 3 of the 4 members that the gang needs are placed"
    await reaches(daemon, "berth_partial_gangs")

    await admin.create(node)
    await audit.passes()

    async def whole_again():
        return await metric(daemon, "berth_partial_gangs") == 0

    await until(whole_again)
