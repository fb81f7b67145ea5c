"""One namespace's admission webhook is slow. The others are served, and its Bindings land safely in the end."""

import signal

import pytest

from scheduler.daemon.loop import MAX_WRITES_IN_FLIGHT
from scheduler.kube.client import ApiError
from scheduler.sandbox import manifests as m
from tests.daemon.limits import with_limits
from tests.support.daemon import (
    GANG_LABEL,
    bound,
    events,
    exit_code,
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
from tests.support.webhook import LABEL, SlowWebhook

# The gap between the two durations makes a Binding's usual time-out one second.
QUICK_TIMEOUT = {"leaderElection": {"leaseDuration": "601s", "renewDeadline": "600s", "retryPeriod": "500ms"}}


@pytest.fixture
async def webhook(plane, admin):
    async with SlowWebhook(plane) as webhook:
        await admin.create(m.namespace("slow", labels={LABEL: ""}))
        await admin.create(webhook.configuration("pods/binding", "pods/status", "pods/eviction", "events"))

        async def in_force():
            with pytest.raises(ApiError):
                await admin.bind(m.pod("absent", namespace="slow"), "n1")
            return webhook.calls

        await until(in_force)
        webhook.calls.clear()
        yield webhook


async def test_other_namespaces_are_served_and_every_slow_binding_lands(admin, berth, webhook, audit, tmp_path):
    backlog, count = MAX_WRITES_IN_FLIGHT + 2, 120
    await admin.create_all(m.node(f"n{i}") for i in range(2))
    daemon = await berth(config=QUICK_TIMEOUT, args=with_limits(tmp_path, {"write_slots.MAX_BACKLOG": backlog}))
    webhook.delays["slow"] = 600
    await admin.create_all(m.pod(f"huge-{i}", namespace="slow", cpu=1000) for i in range(20))
    await admin.create_all(m.pod(f"p{i}", namespace="slow") for i in range(count))
    await logged(daemon, "a Binding timed out")

    # Not one write of the slow namespace has been answered, of any kind.
    await bound(admin, bystander := await admin.create(m.pod("bystander")))
    await events(admin, bystander, "Scheduled")
    await pending(admin, await admin.create(m.pod("too-big", cpu=1000)), "Insufficient cpu")
    assert audit.bindings <= 1
    assert MAX_WRITES_IN_FLIGHT <= await metric(daemon, "berth_assumed_pods") < count

    # Each call still takes longer than the usual time-out.
    webhook.delays["slow"] = 1.1
    webhook.release()
    await reaches(daemon, "scheduler_schedule_attempts_total", count + 1, result="scheduled")
    webhook.delays.clear()
    await pending(admin, m.pod("huge-19", namespace="slow"), "Insufficient cpu")
    await audit.passes(waiting=1)


async def test_a_new_leader_leaves_a_slow_binding_its_room_and_its_node(admin, berth, proxy, webhook, audit, tmp_path):
    await admin.create_all([m.node("n1", cpu=2), m.priority_class("polite", 100, preemptionPolicy="Never")])
    old = await berth(kubeconfig=proxy.kubeconfig, config=QUICK_TIMEOUT)

    def is_long(request):
        return request.query["timeout"] == "34000ms"

    delayed = proxy.on("POST", "/lands/binding$", where=is_long).hold()
    lost = proxy.on("POST", "/lost/binding$", where=is_long).drop_request()
    webhook.delays["slow"] = 1.1
    lands, is_lost = await admin.create_all(m.pod(name, namespace="slow", cpu=1) for name in ("lands", "lost"))
    await until(lambda: delayed.hits and lost.hits)
    assert (await pending(admin, lands, "webhook"))["reason"] == "SlowBinding"
    await nominated(admin, lands, "n1")
    old.stop()
    webhook.delays.clear()

    await admin.create(m.node("roomy", cpu=100))
    rival = await admin.create(m.pod("rival", cpu=1, priority_class="polite", nodeSelector={m.HOSTNAME: "n1"}))
    new = await berth()
    await pending(admin, rival, "Insufficient cpu")
    assert (await metric(new, "berth_assumed_pods"), audit.bindings) == (2, 0)
    delayed.release()
    assert await bound(admin, lands) == "n1"
    new.stop()

    await admin.delete(rival)
    await berth(args=with_limits(tmp_path, {"slow_bindings.TAKEOVER_SECONDS": 0.2}))
    assert await bound(admin, is_lost) == "n1"
    await audit.passes()


async def test_a_large_gang_delays_no_neighbour_and_sigterm_does_not_cut_it_short(admin, berth, proxy, audit):
    size = MAX_WRITES_IN_FLIGHT + 8
    await admin.create_all([pod_group_definition(), m.node("n1")])
    await admin.create(pod_group("big", size))
    await admin.create_all(m.pod(f"big-{i}", labels={GANG_LABEL: "big"}) for i in range(size))
    held = proxy.on("POST", "/big-[0-9]+/binding$").hold()
    daemon = await berth(kubeconfig=proxy.kubeconfig, config={"profiles": [profile("Coscheduling")]})
    await until(lambda: held.hits >= MAX_WRITES_IN_FLIGHT)
    await bound(admin, await admin.create(m.pod("neighbour")))

    daemon.send_signal(signal.SIGTERM)
    await logged(daemon, "stopping")
    held.release()
    assert await exit_code(daemon) == 0
    await audit.passes()
