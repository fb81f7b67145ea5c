import asyncio
import json
import time

import pytest

from scheduler.kube.access import Permission, missing_permissions
from scheduler.kube.client import JSON_PATCH, ApiError, Fenced, RateLimit, TransportError
from scheduler.model.resource import ATTACHMENTS, LEASES, NODES, PODS
from scheduler.sandbox import manifests as m
from tests.support.accounts import account_token, grant
from tests.support.waiting import eventually


def create_pod(client, name="p", **options):
    return client.request("POST", PODS, namespace="default", body=m.pod(name), **options)


async def test_bodies_go_as_objects_or_bytes_and_each_attempt_is_observed(plane, connect):
    seen = []
    client = await connect(plane.kubeconfig, observer=lambda *attempt: seen.append(attempt[:3]))
    patch = b'[{"op": "add", "path": "/status/message", "value": "hi"}]'

    await create_pod(client)
    answer = await client.request(
        "PATCH", PODS, namespace="default", name="p", subresource="status", body=patch, content_type=JSON_PATCH
    )

    assert json.loads(answer)["status"]["message"] == "hi"
    assert json.loads(await client.get_path("/version"))["major"] == "1"
    assert seen == [("POST", "pods", "201"), ("PATCH", "pods/status", "200"), ("GET", "/version", "200")]


async def test_a_refusal_carries_the_servers_status(client):
    with pytest.raises(ApiError) as refusal:
        await create_pod(client, "Not Valid")

    assert (refusal.value.status, refusal.value.reason) == (422, "Invalid")
    assert refusal.value.causes[0].field == "metadata.name"
    assert "Not Valid" in refusal.value.message


@pytest.mark.parametrize("body", [b"<html>Bad Gateway</html>", b"", b"\xff\xfe", b"[1]", b'{"code": "x"}'])
def test_a_refusal_need_not_be_a_status(body):
    error = ApiError.parse(body, status=502, retry_after="Wed, 21 Oct 2026 07:28:00 GMT")
    assert (error.status, error.retry_after, error.transient) == (502, None, True)


async def test_a_lost_reply_is_not_mistaken_for_a_refusal_or_repeated(admin, proxy, connect):
    client = await connect(proxy.kubeconfig)
    await client.get_path("/version")
    proxy.on("POST", times=1).drop_reply()

    with pytest.raises(TransportError):
        await create_pod(client)

    assert await admin.find(m.pod("p"))
    assert len(proxy.seen("POST")) == 1


async def test_the_server_is_told_the_deadline_and_the_client_keeps_it(proxy, connect):
    proxy.on("POST").hold()

    with pytest.raises(TransportError, match="in time"):
        await create_pod(await connect(proxy.kubeconfig), timeout=0.25)

    await eventually(lambda: [request.query for request in proxy.requests] == [{"timeout": "250ms"}])


async def test_throttling_is_obeyed(proxy, connect):
    proxy.on("POST", times=1).answer(429, retry_after=1)

    await create_pod(await connect(proxy.kubeconfig))

    refused, accepted = proxy.seen("POST")
    assert accepted.at - refused.at >= 0.99


@pytest.mark.parametrize(
    ("status", "retry_after", "retry_throttled", "attempts"),
    [(429, 0, True, 11), (429, 10, False, 1), (429, None, True, 1), (500, 0, True, 1), (401, None, True, 1)],
)
async def test_which_refusals_are_repeated(proxy, connect, status, retry_after, retry_throttled, attempts):
    proxy.on("POST").answer(status, retry_after=retry_after)

    with pytest.raises(ApiError) as refusal:
        await create_pod(await connect(proxy.kubeconfig), retry_throttled=retry_throttled)

    assert (refusal.value.status, refusal.value.retry_after) == (status, retry_after)
    assert len(proxy.requests) == attempts


async def test_a_closed_fence_stops_writes_but_not_reads(admin, client):
    pod = await admin.create(m.pod("p"))
    client.fence = lambda: False

    with pytest.raises(Fenced):
        await client.request("DELETE", PODS, namespace="default", name="p")
    assert await client.request("GET", PODS, namespace="default", name="p")

    client.fence = lambda: True
    await client.request("DELETE", PODS, namespace="default", name="p")
    assert await admin.find(pod) is None


async def test_the_fence_is_asked_after_waiting_for_a_connection(proxy, connect):
    client = await connect(proxy.kubeconfig, connections=1)
    client.fence = lambda: True
    held = proxy.on("POST").hold()
    first, second = (asyncio.create_task(create_pod(client, name)) for name in ("first", "second"))
    await eventually(lambda: held.hits)

    client.fence = lambda: False
    held.release()

    await first
    with pytest.raises(Fenced):
        await second
    assert len(proxy.requests) == 1


async def test_the_fence_is_asked_after_throttling(proxy, connect):
    client = await connect(proxy.kubeconfig)
    throttled = proxy.on("POST", times=1).answer(429, retry_after=0)
    client.fence = lambda: not throttled.hits

    with pytest.raises(Fenced):
        await create_pod(client)
    assert len(proxy.requests) == 1


async def test_the_fence_is_asked_after_connecting(admin, client):
    answers = iter([True, False])
    client.fence = lambda: next(answers, True)

    with pytest.raises(Fenced):
        await create_pod(client, "stopped")

    await create_pod(client, "allowed")
    assert [pod["metadata"]["name"] for pod in await admin.list(PODS)] == ["allowed"]


async def test_watches_leave_the_request_connections_free(plane, connect):
    client = await connect(plane.kubeconfig, connections=1)
    options = {"params": {"resourceVersion": "0"}, "seconds": 60}

    async with client.watch(NODES, **options), client.watch(PODS, **options) as chunks:
        await create_pod(client)
        assert (await anext(chunks)).startswith(b'{"type":"ADDED","object":')


def test_the_bucket_gives_its_burst_then_its_rate_and_saves_up_no_more_than_the_burst():
    limit = RateLimit(10, 2)
    now = time.monotonic()
    assert [limit.reserve(now) for _ in range(4)] == pytest.approx([0, 0, 0.1, 0.2])
    assert [limit.reserve(now + 60) for _ in range(3)] == pytest.approx([0, 0, 0.1])


async def test_clients_share_a_rate_limit(proxy, connect):
    started, limit = time.monotonic(), RateLimit(10, 1)
    clients = [await connect(proxy.kubeconfig, rate_limit=limit) for _ in range(4)]

    await asyncio.gather(*(client.get_path("/version") for client in clients))

    assert proxy.requests[-1].at - started >= 0.29


async def test_missing_permissions_are_named(plane, admin, connect):
    client = await connect(plane.kubeconfig_for(token=await account_token(admin, "limited")))
    granted = [Permission("list", PODS), Permission("update", LEASES, namespace="default", name="berth")]
    await grant(plane, admin, "limited", *granted)
    lacking = [
        Permission("list", ATTACHMENTS),
        Permission("create", PODS, "binding"),
        Permission("update", LEASES, namespace="default", name="other"),
    ]

    assert [str(need) for need in await missing_permissions(client, granted + lacking)] == [
        "list volumeattachments.storage.k8s.io",
        "create pods/binding",
        "update leases.coordination.k8s.io named other in namespace default",
    ]
