"""The controller when the API server fails it, and as a guest in the scheduler's process."""

import asyncio
import signal
import threading
import time

import pytest

from scheduler.kube.timestamps import timestamp
from scheduler.sandbox.manifests import taint
from scheduler.taints import watch
from tests.kube.test_credentials import Plugin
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


def kopf_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("kopf")]


async def test_each_term_leaves_the_process_as_it_found_it(admin, client):
    loop, terminated = asyncio.get_running_loop(), asyncio.Event()
    loop.add_signal_handler(signal.SIGTERM, terminated.set)
    harness = Harness(configuration(rule()), client)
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
        assert not kopf_threads()
        assert harness.metric("tainted_nodes") == 0
        bystander.cancel()
    loop.remove_signal_handler(signal.SIGTERM)


@pytest.mark.parametrize("turns", (0, 1, 3, 10, 30))
async def test_a_term_that_ends_while_kopf_starts_leaves_no_task_or_thread(client, turns):
    before = asyncio.all_tasks()
    async with Harness(configuration(rule()), client).term():
        await eventually(kopf_threads, interval=0)
        for _ in range(turns):
            await asyncio.sleep(0)
    assert not kopf_threads()
    await eventually(lambda: asyncio.all_tasks() == before)


@pytest.mark.parametrize("path", ["^/api$", "/nodes"])
async def test_a_term_ends_while_a_request_has_no_answer(proxy, controller, path):
    held = proxy.on("GET", path).hold()
    async with asyncio.timeout(30), controller(rule()):
        await eventually(lambda: held.hits)
    assert not kopf_threads()


async def test_a_refused_token_is_replaced(plane, admin, connect, tmp_path):
    await admin.create(node("a", sick=True))
    (token := tmp_path / "token").write_text("expired")
    client = await connect(plane.kubeconfig_for(user={"tokenFile": str(token)}))
    token.write_text(plane.token)
    async with Harness(configuration(rule()), client, cache_client=admin.client).term():
        await expect_taints(admin, {"a": {SICK}})


async def test_an_expiring_token_is_renewed_without_a_restart(plane, admin, connect, tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "_WATCH_SECONDS", 1)
    plugin = Plugin(tmp_path)
    plugin.gives(token=plane.token, expirationTimestamp=timestamp(time.time() + 2))
    client = await connect(plane.kubeconfig_for(user=plugin.user))
    async with Harness(configuration(rule()), client, cache_client=admin.client).term() as running:
        await eventually(lambda: plugin.runs >= 4)  # Nothing but kopf's watch uses the credentials meanwhile.
        await admin.create(node("a", sick=True))
        await expect_taints(admin, {"a": {SICK}})
        assert running.metric("taint_controller_restarts_total") == 0


@pytest.mark.parametrize(("name", "accepted"), [("localhost", True), ("other.example", False)])
async def test_the_watch_checks_the_certificate_against_tls_server_name(plane, admin, connect, name, accepted):
    await admin.create(node("a", sick=True, taints=[taint("condition.berth/Sick")]))
    client = await connect(plane.kubeconfig_for(cluster={"tls-server-name": name}))
    async with Harness(configuration(rule()), client, cache_client=admin.client).term() as running:
        await eventually(lambda: running.metric("tainted_nodes") or running.metric("taint_controller_restarts_total"))
        assert running.metric("tainted_nodes") == accepted
