"""A gang after its start: members that finish, its status, and the room that is kept for a replacement."""

import pytest

from scheduler.framework import Pod, PodGroup
from scheduler.plugins.coscheduling.members import FinishedMember
from scheduler.plugins.gangs import controller
from scheduler.testing import make_node, make_pod
from tests.support.jobs import JobCluster, owner
from tests.support.scenes import changed, find, member, pod_group, scene
from tests.support.sharing import example_profile, gang, gpu_node, gpu_pod, harness_with, quota

HELD = "Room is held for gang default/g until it has replaced a lost member."


@pytest.fixture(autouse=True)
def no_pause_between_passes(monkeypatch):
    monkeypatch.setattr(controller, "PASS_SECONDS", 0)


def running_job(*, size=3, minimum=3, completions=None, nodes=3, **args):
    """The Job g, with each member on a node of its own."""
    cluster = JobCluster([make_node(f"n{number}", cpu=1) for number in range(nodes)], **args)
    cluster.add_group(pod_group("g", minimum, scheduleTimeoutSeconds=30))
    cluster.add_job("g", size, completions=completions, cpu=1)
    assert len(cluster.schedule()) == size
    cluster.harness.advance(5)
    return cluster


def replacements(cluster):
    cluster.reconcile("g")
    return cluster.schedule()


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("pods_deleted", [False, True])
async def test_the_last_member_is_retried_alone(restart, pods_deleted):
    cluster = running_job()
    async with cluster.leading():
        cluster.end("g-0", "g-1")
        cluster.end("g-2", phase="Failed")
        await cluster.settle(5)
    if pods_deleted:
        cluster.delete("g-0", "g-1", "g-2")
    if restart:
        cluster.restart()
    assert replacements(cluster) == ["g-3"]


def test_a_replacement_wakes_when_the_successes_arrive():
    cluster = running_job(completions=4)
    cluster.end("g-0", "g-1", "g-2", late=FinishedMember)
    assert replacements(cluster) == []
    cluster.catch_up()
    assert cluster.schedule() == ["g-3"]


@pytest.mark.parametrize("restart", [False, True])
def test_a_later_run_needs_its_whole_quorum(restart):
    cluster = running_job()
    cluster.end("g-0", "g-1", "g-2")
    cluster.harness.advance(5)
    cluster.add_job("blocker", 1, group="", cpu=1)
    cluster.schedule()
    cluster.add_job("again", 3, group="g", cpu=1)
    if restart:
        cluster.restart()
    assert cluster.schedule() == []
    assert "gang g needs 3 members, and 2 fit" in cluster.harness.pending["again-0"].message
    cluster.end("blocker-0")
    assert len(cluster.schedule()) == 3


@pytest.mark.parametrize("restart", [False, True])
def test_a_controller_that_arrives_while_a_member_runs_joins_the_run(restart):
    cluster = running_job()
    cluster.end("g-0", "g-1")
    cluster.add_job("late", 1, group="g", cpu=1)
    assert cluster.schedule() == ["late-0"]
    cluster.harness.advance(5)
    cluster.end("g-2")
    cluster.end("late-0", phase="Failed")
    if restart:
        cluster.restart()
    cluster.reconcile("late")
    assert cluster.schedule() == ["late-1"]


@pytest.mark.parametrize(
    ("metadata", "counts_once_deleted"), [({}, False), (owner("set", "StatefulSet"), False), (owner("job"), True)]
)
def test_only_a_jobs_successes_outlive_their_pods(metadata, counts_once_deleted):
    first, second, third = (member("g", number, metadata=metadata) for number in range(3))
    harness = scene(make_node("n"), pod_group("g", 2), first, second, Coscheduling={})
    harness.run()
    done = [changed(find(harness, pod.name), phase="Succeeded") for pod in (first, second)]
    harness.add(*done)
    assert harness.verdict(third).node
    harness.remove(*done)
    assert bool(harness.verdict(third).node) == counts_once_deleted


def test_a_member_that_exits_cleanly_because_it_is_deleted_has_not_succeeded():
    cluster = running_job()
    for name in cluster.placed("g"):
        cluster.terminate(name)
        cluster.end(name)
    assert "waiting until 3" in cluster.harness.verdict(member("g", 9, metadata=owner("g"))).message


def test_finished_pods_of_no_gang_are_not_kept():
    harness = scene(make_node("n"), Coscheduling={})
    harness.add(*(changed(pod, phase="Succeeded") for pod in (make_pod("plain", node="n"), member("g", 0, node="n"))))
    assert [pod.name for pod in harness.cluster.all(FinishedMember)] == ["g-0"]


async def test_the_status_follows_a_job_to_its_end_and_into_the_next_run():
    cluster = running_job()

    async def status():
        await cluster.settle(5)
        return cluster.status("g")

    async with cluster.leading():
        assert await status() == ("Running", 3, 0, 0)
        cluster.end("g-0")
        assert await status() == ("Running", 2, 1, 0)
        cluster.end("g-1", phase="Failed")
        assert await status() == ("Scheduling", 1, 1, 1)
        cluster.end("g-2", phase="Failed")
        assert await status() == ("Failed", 0, 1, 2)
        cluster.reconcile("g")
        assert await status() == ("Pending", 0, 1, 2)
        cluster.end(*cluster.schedule())
        assert await status() == ("Finished", 0, 3, 2)
        cluster.add_job("again", 3, group="g", cpu=1)
        assert await status() == ("Pending", 0, 0, 0)
        cluster.delete(*cluster.schedule())
        assert await status() == ("Pending", 0, 0, 0)


async def test_a_new_leader_corrects_a_gang_whose_pods_went_while_nobody_led():
    cluster = running_job()
    async with cluster.leading():
        await cluster.settle()
    cluster.delete(*cluster.pods)
    cluster.restart()
    async with cluster.leading():
        await cluster.settle()
    assert cluster.status("g") == ("Pending", 0, 0, 0)


async def test_another_controllers_status_is_neither_fought_nor_believed():
    cluster = running_job(nodes=4)
    async with cluster.leading():
        await cluster.settle()
        (group,) = cluster.harness.cluster.all(PodGroup)
        await cluster.patch_status(group, {"phase": "Finished", "succeeded": 3}, if_unchanged=False)
        await cluster.settle(100)
    assert cluster.status("g") == ("Finished", 3, 3, 0)
    cluster.end("g-0", "g-1", "g-2", phase="Failed")
    assert "waiting until 3" in cluster.harness.verdict(member("g", 9, metadata=owner("g"))).message


LOSSES = {
    "failed": lambda cluster: cluster.end("g-0", phase="Failed"),
    "failed, pod watch late": lambda cluster: (cluster.end("g-0", phase="Failed", late=Pod), cluster.catch_up()),
    "failed, finished watch late": lambda cluster: cluster.end("g-0", phase="Failed", late=FinishedMember),
    "deleted": lambda cluster: cluster.delete("g-0"),
    "deleted gracefully": lambda cluster: (cluster.terminate("g-0"), cluster.schedule(), cluster.delete("g-0")),
}


def with_a_rival(**options):
    cluster = running_job(**options)
    cluster.add_job("rival", 1, group="", cpu=1)
    assert cluster.schedule() == []
    return cluster


@pytest.mark.parametrize("loss", LOSSES)
def test_a_lost_members_room_goes_to_its_replacement(loss):
    cluster = with_a_rival()
    LOSSES[loss](cluster)
    assert cluster.schedule() == []
    assert HELD in cluster.harness.pending["rival-0"].message
    cluster.harness.advance(29)
    assert cluster.schedule() == []
    assert replacements(cluster) == ["g-3"]
    assert not cluster.harness.cluster.holds


@pytest.mark.parametrize(
    "release",
    [
        lambda cluster: cluster.harness.advance(31),
        lambda cluster: cluster.harness.remove(cluster.groups["g"]),
        lambda cluster: cluster.harness.add(cluster.groups["g"] | {"spec": {"minMember": 2}}),
        lambda cluster: [cluster.terminate(name) for name in ("g-1", "g-2")],
    ],
    ids=["time is up", "the PodGroup is gone", "the minimum is lowered", "no member runs"],
)
def test_the_room_is_given_up(release):
    cluster = with_a_rival()
    cluster.delete("g-0")
    assert cluster.schedule() == []
    release(cluster)
    assert cluster.schedule() == ["rival-0"]


def test_no_room_is_kept_for_a_spare_member_or_one_that_succeeded():
    cluster = with_a_rival(minimum=2)
    cluster.delete("g-0")
    assert cluster.schedule() == ["rival-0"]
    cluster = with_a_rival()
    cluster.end("g-0")
    assert cluster.schedule() == ["rival-0"]


def test_no_more_room_is_kept_than_the_gang_lacks():
    cluster = running_job(minimum=2)
    cluster.add_job("rival", 2, group="", cpu=1)
    cluster.end("g-0", "g-1", phase="Failed")
    assert len(cluster.schedule()) == 1


def test_a_standby_that_saw_the_loss_keeps_the_room_when_it_takes_over():
    cluster = with_a_rival()
    cluster.restart()
    cluster.end("g-0", phase="Failed")
    cluster.harness.advance(20)
    assert cluster.schedule() == []
    cluster.harness.advance(11)
    assert cluster.schedule() == ["rival-0"]


def test_members_that_are_lost_one_by_one_share_a_hold():
    cluster = with_a_rival()
    for name in ("g-0", "g-1"):
        cluster.delete(name)
        cluster.schedule()
    cluster.harness.advance(1)
    assert cluster.schedule() == []
    assert [len(hold.pods) for hold in cluster.harness.cluster.holds] == [2]


def test_a_higher_priority_takes_the_room_and_evicts_nobody():
    cluster = running_job()
    cluster.delete("g-0")
    cluster.add_job("urgent", 1, group="", cpu=1, priority=1)
    assert (cluster.schedule(), cluster.harness.evicted) == (["urgent-0"], [])


def test_no_room_is_kept_for_a_member_that_berth_evicted():
    cluster = with_a_rival()
    cluster.add_job("urgent", 1, group="", cpu=1, priority=1)
    cluster.schedule()
    cluster.delete("urgent-0", *cluster.harness.evicted)
    assert cluster.schedule() == ["rival-0"]


@pytest.mark.parametrize(("guaranteed", "takes_it"), [("b", True), ("a", False)])
def test_the_room_of_a_gang_that_borrows_yields_to_a_guarantee(guaranteed, takes_it):
    harness = harness_with(example_profile(), gpu_node("n1"), gpu_node("n2"), quota(guaranteed, 16), *gang("a-job", 2))
    harness.run()
    harness.remove(find(harness, "a-job-0"))
    harness.add(gpu_pod("b-new", 8))
    assert ("b-new" in harness.run(), harness.evicted) == (takes_it, [])


def test_backfill_does_not_keep_a_replacement_from_its_room():
    harness = harness_with(example_profile(), gpu_node("n1"), gpu_node("n2"), *gang("a-job", 2))
    harness.run()
    harness.add(*gang("b-job", 2))
    harness.advance(100)
    harness.run()
    harness.remove(find(harness, "a-job-0"))
    assert (harness.run(), len(harness.cluster.holds)) == ({}, 2)
    harness.add(gang("a-job", 3)[-1])
    assert list(harness.run()) == ["a-job-2"]


def broken_job(**args):
    """A more important pod has taken a failed member's node."""
    cluster = running_job(**args)
    cluster.end("g-0", phase="Failed")
    cluster.add_job("urgent", 1, group="", cpu=1, priority=1)
    cluster.schedule()
    return cluster


@pytest.mark.parametrize(
    ("enabled", "replaced", "evicted"), [(True, True, ["g-1", "g-2"]), (True, False, []), (False, True, [])]
)
async def test_a_partial_gang_is_evicted_after_its_time_out_while_a_replacement_is_pending(enabled, replaced, evicted):
    cluster = broken_job(evictPartialGangs=enabled)
    if replaced:
        replacements(cluster)
    async with cluster.leading():
        await cluster.settle()
        await cluster.settle(29)
        assert cluster.evicted == []
        await cluster.settle(2)
    assert sorted(cluster.evicted) == evicted
    assert sorted(name for name, reason in cluster.events if reason == "PartialGangEvicted") == evicted


@pytest.mark.parametrize(("goes", "evicted"), [(True, []), (False, ["g-1", "g-2"])])
async def test_the_time_out_begins_after_a_deleted_members_grace_period(goes, evicted):
    cluster = running_job(evictPartialGangs=True)
    cluster.terminate("g-0", grace=120)
    assert replacements(cluster) == []
    async with cluster.leading():
        for _ in range(12):
            await cluster.settle(10)
        assert cluster.evicted == []
        if goes:
            cluster.delete("g-0")
            await cluster.settle(1)
            assert cluster.schedule() == ["g-3"]
        await cluster.settle(31)
    assert sorted(cluster.evicted) == evicted


async def test_a_budget_delays_the_eviction_of_the_member_that_it_protects():
    cluster = broken_job(evictPartialGangs=True)
    replacements(cluster)
    cluster.protected = {"g-1"}
    async with cluster.leading():
        await cluster.settle()
        await cluster.settle(31)
        assert cluster.evicted == ["g-2"]
        cluster.protected = set()
        await cluster.settle(60)
    assert cluster.evicted == ["g-2", "g-1"]


async def test_nobody_is_evicted_if_the_api_server_knows_better_than_the_cache():
    cluster = broken_job(evictPartialGangs=True)
    replacements(cluster)
    cluster.pods["g-3"]["spec"]["nodeName"] = "n9"
    async with cluster.leading():
        await cluster.settle()
        await cluster.settle(31)
    assert cluster.evicted == []


async def test_nobody_is_evicted_while_a_replacement_waits_for_its_victim():
    cluster = running_job(evictPartialGangs=True, nodes=4)
    cluster.add_job("low", 1, group="", cpu=1, priority=-1)
    cluster.schedule()
    cluster.harness.remove(make_node(cluster.pods["g-0"]["spec"]["nodeName"]))
    cluster.delete("g-0")
    assert (replacements(cluster), cluster.harness.evicted) == ([], ["low-0"])
    async with cluster.leading():
        await cluster.settle()
        await cluster.settle(31)
    assert cluster.evicted == []
