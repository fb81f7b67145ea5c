"""The controller when the API server fails it, and as a guest in the scheduler's process."""

import asyncio
import signal

import pytest

from scheduler.sandbox.manifests import taint
from tests.support.waiting import eventually
from tests.taints.harness import SICK, Harness, configuration, events, expect_taints, node, rule, set_sick, taints


@pytest.mark.parametrize(
    ("method", "path", "status"), [("GET", "^/api$", 500), ("GET", "/nodes", 403), ("WATCH", "/nodes", 401)]
)
async def test_it_restarts_after_a_failure(admin, proxy, controller, method, path, status):
    proxy.on(method, path, times=1).answer(status)
    async with controller(rule()) as running:
        await eventually(lambda: running.metric("taint_controller_restarts_total"))
        await admin.create(node("a", sick=True))
        await expect_taints(admin, {"a": {SICK}})


async def test_it_restarts_after_kopf_itself_fails(admin, proxy, controller):
    broken = proxy.on("WATCH", "/nodes", times=1).rewrite(lambda node: node.pop("metadata"))
    async with controller(rule()) as running:
        await eventually(lambda: broken.hits)
        await admin.create(node("a", sick=True))
        await expect_taints(admin, {"a": {SICK}})
        assert running.metric("taint_controller_restarts_total") == 1


async def test_a_node_deleted_between_two_lists_gives_up_its_room(admin, proxy, controller):
    gone, _ = await admin.create_all(
        [node("a", sick=True, taints=[taint("condition.berth/Sick")]), node("b", sick=True)]
    )
    async with controller(rule(), maxTaintedNodes=1) as running:
        await running.expect_counts(tainted=1, held_back=1)
        await eventually(proxy.watches)
        proxy.silence_watches()
        await admin.delete(gone)
        proxy.on("WATCH", times=1).answer(410)
        proxy.cut_watches()
        await expect_taints(admin, {"b": {SICK}})
        assert running.metric("taint_controller_restarts_total") == 0


@pytest.mark.parametrize("fault", ["drop_reply", "drop_request"])
async def test_a_write_with_no_answer_keeps_its_room(admin, proxy, controller, fault):
    await admin.create_all([node("a"), node("b")])
    async with controller(rule(), maxTaintedNodes=1) as running:
        await eventually(proxy.watches)
        lost = getattr(proxy.on("PATCH", "/nodes/a"), fault)()
        await set_sick(admin, "a", True)
        await eventually(lambda: running.metric("taint_write_failures_total"))
        await set_sick(admin, "b", True)
        await eventually(lambda: running.metric("taint_held_back_nodes"))
        lost.release()
        assert await eventually(lambda: events(admin, "ConditionTaintAdded")) == [("a", f"Added {SICK}")]
    assert await taints(admin) == {"a": {SICK}}


async def test_a_lagging_watch_does_not_free_room(admin, proxy, controller):
    await admin.create_all([node("a", sick=True), node("b")])
    held = proxy.on("PATCH", "/nodes/a").hold()
    async with controller(rule(), maxTaintedNodes=1) as running:
        await eventually(lambda: held.hits and proxy.watches())
        proxy.silence_watches()
        await admin.patch(node("a"), {"metadata": {"labels": {"older": "than-the-write"}}})
        await set_sick(admin, "b", True)
        held.release()
        await running.expect_counts(tainted=1)
        proxy.resume_watches()
        await running.expect_counts(tainted=1, held_back=1)
    assert await taints(admin) == {"a": {SICK}}


async def test_a_node_that_refuses_writes_blocks_no_other(admin, proxy, controller):
    await admin.create_all([node("a", sick=True), node("b", sick=True)])
    proxy.on("PATCH", "/nodes/a").answer(403)
    async with controller(rule(), maxTaintedNodes=1):
        await expect_taints(admin, {"b": {SICK}})


async def test_a_fenced_client_writes_nothing(admin, client):
    await admin.create(node("a", sick=True))
    asked = []
    client.fence = lambda: asked.append(True) or False
    async with Harness(configuration(rule()), client).term():
        await eventually(lambda: asked)
        assert await taints(admin) == {}
        client.fence = None
        await expect_taints(admin, {"a": {SICK}})


async def test_each_term_leaves_the_process_as_it_found_it(admin, client):
    loop, terminated = asyncio.get_running_loop(), asyncio.Event()
    harness = Harness(
        configuration(rule()), client, restore_signals=lambda: loop.add_signal_handler(signal.SIGTERM, terminated.set)
    )
    before = asyncio.all_tasks()
    for count in 1, 2:
        await admin.create(node(f"n{count}", sick=True))
        async with harness.term():
            await harness.expect_counts(tainted=count)
            bystander = asyncio.create_task(terminated.wait())
            signal.raise_signal(signal.SIGTERM)
            await asyncio.wait_for(bystander, 30)
            terminated.clear()
            bystander = asyncio.create_task(terminated.wait())
        assert asyncio.all_tasks() - before == {bystander}
        assert harness.metric("tainted_nodes") == 0
        bystander.cancel()


@pytest.mark.parametrize("turns", (0, 1, 3, 10, 30))
async def test_a_term_that_ends_while_kopf_starts_leaves_no_task(client, turns):
    started = asyncio.Event()
    before = asyncio.all_tasks()
    async with Harness(configuration(rule()), client, restore_signals=started.set).term():
        await started.wait()
        for _ in range(turns):
            await asyncio.sleep(0)
    await eventually(lambda: asyncio.all_tasks() == before)
