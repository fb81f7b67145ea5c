import asyncio
import time

import pytest

from scheduler.kube.access import Permission
from scheduler.kube.lease import LeaderLease
from scheduler.model.resource import LEASES
from scheduler.sandbox import manifests as m
from tests.support.accounts import account_token, grant
from tests.support.waiting import eventually, running

LEASE = m.reference(LEASES, "berth")


def candidate(client, identity, *, lease_duration=600, renew_deadline=300):
    durations = {"lease_duration": lease_duration, "renew_deadline": renew_deadline, "retry_period": 0.1}
    return LeaderLease(client, namespace="default", name="berth", identity=identity, **durations)


async def spec(admin):
    return (await admin.find(LEASE) or {}).get("spec", {})


async def test_one_of_several_candidates_wins_and_release_hands_over(admin, client):
    candidates = [candidate(client, name) for name in "abcd"]
    waiting = {asyncio.create_task(each.acquire()) for each in candidates}

    for transitions in range(4):
        _, waiting = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED, timeout=30)
        [leader] = [each for each in candidates if each.held()]
        assert (await spec(admin))["leaseTransitions"] == transitions
        holding = asyncio.create_task(leader.hold())
        await leader.release()
        await holding
        assert not leader.held()

    assert [each.problem for each in candidates] == [None] * 4


async def test_losing_the_race_to_create_overwrites_nothing(admin, client, proxy, connect):
    slow = candidate(await connect(proxy.kubeconfig), "slow")
    creation = proxy.on("PUT").hold()
    async with running(slow.acquire()):
        await eventually(lambda: creation.hits)
        await candidate(client, "fast").acquire()
        creation.release()
        await eventually(lambda: slow.holder == "fast")
        assert not slow.held()


async def test_a_leader_that_cannot_renew_stops_before_the_standby_starts(client, proxy, connect):
    leader = candidate(await connect(proxy.kubeconfig), "a", lease_duration=3, renew_deadline=2)
    standby = candidate(client, "b")
    await leader.acquire()
    proxy.on().hold()

    async with running(leader.hold()) as holding:
        await standby.acquire()
        assert not leader.held()
        await holding


async def test_a_frozen_leader_knows_at_once_and_can_serve_another_term(proxy, connect):
    leader = candidate(await connect(proxy.kubeconfig), "a", renew_deadline=1)
    await leader.acquire()

    time.sleep(1)  # The loop stands still, as after SIGSTOP.

    assert not leader.held()
    requests = len(proxy.requests)
    await leader.hold()
    assert len(proxy.requests) == requests
    await leader.acquire()
    assert leader.held()


async def test_faults_and_edits_do_not_end_a_term(admin, proxy, connect):
    leader = candidate(await connect(proxy.kubeconfig), "a")
    await leader.acquire()
    proxy.on("PUT", times=1).answer(500)
    proxy.on("PUT", times=1).drop_reply()
    await admin.patch(LEASE, {"metadata": {"labels": {"edited": "yes"}}})

    async with running(leader.hold()):
        await eventually(lambda: sum(request.status == 200 for request in proxy.seen("PUT")) >= 3)
        assert (await admin.get(LEASE))["metadata"]["labels"] == {"edited": "yes"}
        await admin.delete(LEASE)
        assert (await eventually(lambda: spec(admin)))["holderIdentity"] == "a"
        assert leader.held()


async def test_a_leader_that_is_replaced_stops_and_leaves_the_new_holder_alone(admin, client):
    leader = candidate(client, "a")
    await leader.acquire()
    await admin.patch(LEASE, {"spec": {"holderIdentity": "b"}})

    await asyncio.wait_for(leader.hold(), 30)
    assert not leader.held()
    await leader.release()

    assert (await spec(admin))["holderIdentity"] == "b"


async def test_a_standby_trusts_neither_old_timestamps_nor_a_deleted_lease(admin, proxy, connect):
    long_ago = "2001-01-01T00:00:00.000000Z"
    await admin.create(LEASE | {"spec": {"holderIdentity": "a", "leaseDurationSeconds": 600, "renewTime": long_ago}})
    standby = candidate(await connect(proxy.kubeconfig), "b", lease_duration=0.3, renew_deadline=0.2)

    async with running(standby.acquire()):
        await eventually(lambda: len(proxy.requests) > 8)
        await admin.delete(LEASE)
        await eventually(lambda: sum(request.status == 404 for request in proxy.requests) > 2)

    assert proxy.seen("PUT") == []


async def test_permissions_on_one_name_are_enough(plane, admin, connect):
    leader = candidate(await connect(plane.kubeconfig_for(token=await account_token(admin, "leader"))), "a")

    async with running(leader.acquire()):
        assert "403" in await eventually(lambda: leader.problem)
        await grant(plane, admin, "leader", *(Permission(verb, LEASES, name="berth") for verb in ("get", "update")))
        # Creating by PUT is authorised as a create too, but one that carries the name.
        await grant(plane, admin, "leader", Permission("create", LEASES, name="berth"))
        await eventually(leader.held)


async def test_it_takes_turns_with_kube_scheduler(plane, admin, client):
    async def rival_leads():
        return (await spec(admin))["holderIdentity"] not in ("", "berth")

    ours = candidate(client, "berth")
    await ours.acquire()
    election = {"leaderElect": True, "resourceNamespace": "default", "resourceName": "berth"}
    election |= {"leaseDuration": "4s", "renewDeadline": "3s", "retryPeriod": "200ms"}
    rival = plane.start_kube_scheduler({"leaderElection": election}, args=["-v=4"])
    try:
        async with running(ours.hold()):
            await eventually(lambda: "lock is held by berth" in rival.output(), timeout=90)
            await ours.release()
        await eventually(rival_leads)

        async with running(ours.acquire()):
            await asyncio.sleep(5)  # Longer than its lease: only its renewals keep us out.
            assert not ours.held()
            rival.stop()
            await eventually(ours.held)
    finally:
        rival.stop()
    assert (await spec(admin))["leaseTransitions"] == 2


def test_a_deadline_beyond_the_lease_is_refused():
    with pytest.raises(ValueError, match="renew_deadline < lease_duration"):
        candidate(None, "a", lease_duration=10, renew_deadline=10)
