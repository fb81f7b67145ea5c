"""The daemon's main job, through a real API server."""

from scheduler.sandbox import manifests as m
from tests.support.daemon import bound, metric, pending


async def test_a_pod_waits_for_room_and_then_takes_it(admin, berth):
    await admin.create(m.node("n1", cpu=1))
    daemon = await berth()
    first = await admin.create(m.pod("first", cpu=1))
    assert await bound(admin, first) == "n1"

    second = await admin.create(m.pod("second", cpu=1))
    condition = await pending(admin, second, "Insufficient cpu")
    assert condition["reason"] == "Unschedulable"
    assert condition["message"] == (
        "0/1 nodes are available: 1 Insufficient cpu. "
        "preemption: 0/1 nodes are available: 1 No preemption victims found for incoming pod."
    )

    await admin.delete(first)
    assert await bound(admin, second) == "n1"
    assert await metric(daemon, "scheduler_schedule_attempts_total", result="unschedulable") >= 1


async def test_a_pod_of_higher_priority_evicts_one_of_lower(admin, berth, kubelet):
    await admin.create_all([m.node("n1", cpu=1), m.priority_class("high", 100)])
    victim = await admin.create(m.pod("victim", cpu=1, node="n1"))
    await berth()

    assert await bound(admin, await admin.create(m.pod("urgent", cpu=1, priority_class="high"))) == "n1"
    assert await admin.find(victim) is None
