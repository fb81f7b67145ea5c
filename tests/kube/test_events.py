import pytest

from scheduler.kube.events import EventRecorder, Reference
from scheduler.model.resource import EVENTS, NODES, PODS
from tests.support.waiting import eventually, running

POD = Reference(PODS, "default", "p", "uid-1")


def record(recorder, **fields):
    usual = {"controller": "berth", "regarding": POD, "type": "Warning", "reason": "FailedScheduling"}
    recorder.record(**{**usual, "action": "Scheduling", "note": "no room", **fields})


async def stored(admin):
    return await admin.list(EVENTS, field_selector="reportingController=berth")


@pytest.fixture
async def recorder(proxy, connect):
    return EventRecorder(await connect(proxy.kubeconfig), instance="host")


async def test_an_event_is_written_in_the_background(admin, recorder):
    async with running(recorder.run()):
        record(recorder, related=Reference(PODS, "other", "q", "uid-2"))
        [event] = await eventually(lambda: stored(admin))

    assert event["regarding"] == {
        "apiVersion": "v1",
        "kind": "Pod",
        "namespace": "default",
        "name": "p",
        "uid": "uid-1",
    }
    assert (event["related"]["name"], event["reportingInstance"], event["note"]) == ("q", "berth-host", "no room")
    assert "series" not in event


async def test_repeats_become_a_series_in_few_writes(admin, proxy, recorder):
    async with running(recorder.run()):
        for _ in range(2):
            record(recorder)
            await eventually(lambda: not recorder.backlog)
        for _ in range(50):
            record(recorder)
            [event] = await stored(admin)
        assert event["series"]["count"] == 2
        await recorder.flush(30)

    assert [event["series"]["count"] for event in await stored(admin)] == [52]
    assert [request.method for request in proxy.requests] == ["POST", "PATCH", "PATCH"]


async def test_another_note_or_a_recreated_pod_is_another_event(admin, recorder):
    record(recorder)
    record(recorder, note="no port")
    record(recorder, regarding=POD._replace(uid="uid-2"))
    await recorder.flush(30)

    assert len(await stored(admin)) == 3


@pytest.mark.parametrize(
    "fields",
    [
        {"note": "x" * 5000},
        {"note": "x" + "€" * 1000},
        {"note": "lone \ud800 surrogate"},
        {"regarding": POD._replace(name="a." * 126 + "a")},
        {"regarding": Reference(NODES, "", "n", "uid-3")},
    ],
    ids=["long note", "cut inside a character", "not Unicode", "longest name", "no namespace"],
)
async def test_awkward_events_are_accepted(admin, recorder, fields):
    record(recorder, **fields)
    await recorder.flush(30)

    assert (len(await stored(admin)), recorder.dropped) == (1, 0)


async def test_transient_failures_neither_lose_nor_double_an_event(admin, proxy, recorder):
    proxy.on("POST", times=1).answer(503)
    proxy.on("POST", times=1).drop_reply()
    record(recorder)
    record(recorder)
    await recorder.flush(30)

    assert [event["series"]["count"] for event in await stored(admin)] == [2]
    assert (recorder.backlog, recorder.dropped) == (0, 0)


async def test_a_series_outlives_the_expiry_of_its_event(admin, recorder):
    record(recorder)
    await recorder.flush(30)
    await admin.delete_all(await stored(admin))

    record(recorder)
    await recorder.flush(30)

    assert [event["series"]["count"] for event in await stored(admin)] == [2]


async def test_a_refused_event_is_dropped_without_a_retry(proxy, recorder):
    proxy.on("POST").answer(403)
    record(recorder)
    await recorder.flush(30)

    assert (recorder.backlog, recorder.dropped, len(proxy.requests)) == (0, 1, 1)


async def test_a_fenced_recorder_drops_its_backlog(admin, client):
    client.fence = lambda: False
    recorder = EventRecorder(client, instance="host")
    record(recorder)
    await recorder.flush(30)

    assert (recorder.backlog, recorder.dropped, await stored(admin)) == (0, 1, [])


async def test_a_backlog_is_bounded_and_survives_a_stall(admin, proxy, connect):
    recorder = EventRecorder(await connect(proxy.kubeconfig), instance="host", capacity=100)
    stall = proxy.on("POST").hold()
    for index in range(120):
        record(recorder, note=str(index))

    await recorder.flush(0.3)
    assert (recorder.backlog, recorder.dropped) == (100, 20)
    assert stall.hits <= 16  # One namespace gets half of the writers.

    stall.release()
    await recorder.flush(60)
    assert len(await stored(admin)) == 100
