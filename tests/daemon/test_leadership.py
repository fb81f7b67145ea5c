"""Two replicas: one writes, the other is ready to, and a change of leader is safe."""

import signal

import pytest

from scheduler.model import resource as kinds
from scheduler.sandbox import manifests as m
from tests.daemon.limits import with_limits
from tests.support.daemon import SAMPLE_PLUGINS, bound, exit_code, logged, metric, pending, profile, reaches, until
from tests.support.proxy import Proxy

# A lease that never runs out within a test, so that only a hand-over can move it.
LONG = {"leaderElection": {"leaseDuration": "600s", "renewDeadline": "500s", "retryPeriod": "500ms"}}
SHORT = {"leaderElection": {"leaseDuration": "5s", "renewDeadline": "3s", "retryPeriod": "300ms"}}
LEADING = "leader_election_master_status"


@pytest.fixture
async def other_proxy(plane, admin):
    async with Proxy(plane) as proxy:
        yield proxy


def writes(proxy, since=0):
    """Requests that change something other than the lease."""
    changing = (request for request in proxy.requests[since:] if request.method not in ("GET", "WATCH"))
    return [each.path for each in changing if not each.matches(".*", "/leases/|/selfsubjectaccessreviews")]


async def follows(daemon):
    async def check():
        return await metric(daemon, LEADING) == 0

    await until(check)


async def test_sigterm_finishes_binds_and_hands_over_to_a_standby_that_catches_up(
    admin, berth, proxy, other_proxy, audit
):
    await admin.create(m.node("n1", cpu=2))
    leader = await berth(kubeconfig=proxy.kubeconfig, config=LONG)
    await reaches(leader, LEADING)
    standby = await berth(kubeconfig=other_proxy.kubeconfig, config=LONG)
    await logged(standby, "standing by")
    await pending(admin, await admin.create(m.pod("too-big", cpu=3)))

    # The standby's watch will not show that `second` took the room, so only a list keeps it from placing `rival` there.
    held = proxy.on("POST", "/binding$").hold()
    second = await admin.create(m.pod("second", cpu=2))
    await until(lambda: held.hits)
    await admin.create(m.priority_class("polite", 100, preemptionPolicy="Never"))
    rival = await admin.create(m.pod("rival", cpu=2, priority_class="polite"))
    await reaches(standby, "scheduler_pending_pods", 3, queue="active")
    other_proxy.silence_watches("/pods$")
    assert (await metric(standby, LEADING), writes(other_proxy), other_proxy.seen("PUT")) == (0, [], [])

    leader.send_signal(signal.SIGTERM)
    await logged(leader, "stopping")
    held.release()
    assert await exit_code(leader) == 0
    assert await bound(admin, second) == "n1"
    assert "default/second" in leader.output().partition("stopping")[2]

    await reaches(standby, "scheduler_pending_pods", 2, queue="unschedulable")
    await pending(admin, rival, "Insufficient cpu")
    await audit.passes(waiting=2)
    assert not other_proxy.seen("POST", "/binding$")


async def test_a_leader_that_cannot_renew_or_was_frozen_stops_writing_and_later_leads_again(
    admin, berth, proxy, other_proxy, audit
):
    await admin.create(m.node("n1", cpu=3))
    first = await berth(kubeconfig=proxy.kubeconfig, config=SHORT)
    await reaches(first, LEADING)
    second = await berth(kubeconfig=other_proxy.kubeconfig, config=SHORT)

    # It keeps repeating a Binding for as long as it may write.
    throttled = proxy.on("POST", "/binding$").answer(429)
    pod = await admin.create(m.pod("a", cpu=1))
    cut_off = proxy.on(path="/leases/").answer(500)
    await bound(admin, pod)
    await follows(first)
    throttled.release()
    mark = len(proxy.requests)
    await bound(admin, await admin.create(m.pod("b", cpu=1)))
    assert writes(proxy, mark) == []

    # The frozen one wakes to a pod that fits as far as it knows.
    second.send_signal(signal.SIGSTOP)
    cut_off.release()
    await bound(admin, await admin.create(m.pod("c", cpu=1)))
    await pending(admin, await admin.create(m.pod("d", cpu=1)), "Insufficient cpu")
    no_second_term, mark = other_proxy.on("PUT", "/leases/").answer(500), len(other_proxy.requests)
    second.send_signal(signal.SIGCONT)
    await follows(second)
    await second.ready()
    assert writes(other_proxy, mark) == []

    no_second_term.release()
    first.stop()
    await admin.delete(pod)
    await audit.passes()
    await reaches(second, LEADING)


async def test_a_long_step_keeps_the_lease_and_a_stuck_one_gives_it_up(admin, berth, proxy, audit, tmp_path):
    await admin.create(m.node("n1"))
    election = {"leaseDuration": "600s", "renewDeadline": "2s", "retryPeriod": "200ms"}
    config = {"leaderElection": election, "profiles": [profile("Faulty")]}
    args = SAMPLE_PLUGINS + with_limits(tmp_path, {"watchdog.STUCK_SECONDS": 7})
    daemon = await berth(kubeconfig=proxy.kubeconfig, config=config, args=args)
    await logged(daemon, "nodes=1 pending=0")
    start_up = daemon.output()  # On a busy machine, the first lists can delay a renewal past this short deadline.
    (flag := tmp_path / "stuck").touch()
    pod = await admin.create(m.pod("blocks", annotations={"block-while": str(flag)}))

    async def holder():
        return (await admin.get(m.reference(kinds.LEASES, "berth", namespace="default")))["spec"]["holderIdentity"]

    # The step has outlasted `renewDeadline` twice over by the time of this warning.
    await logged(daemon, "one step is holding up all scheduling")
    assert [(await daemon.get(path))[0] for path in ("/livez", "/readyz")] == [200, 200]

    # The lease is far from running out, so only giving it up can empty it. That is done only while it is held.
    async def given_up():
        return not await holder()

    await until(given_up)
    assert "sample_plugins.py" in daemon.output().partition("the event loop is stuck")[2]
    assert [(await daemon.get(path))[0] for path in ("/livez", "/readyz")] == [503, 503]
    assert await metric(daemon, LEADING) == 0

    flag.unlink()
    await bound(admin, pod)
    assert await holder()
    assert daemon.output().removeprefix(start_up).count("lost the lease") == 1
    await daemon.ready()
    await audit.passes()


async def test_the_lease_is_named_after_the_scheduler_in_its_own_namespace(plane, admin, berth):
    await admin.create(m.namespace("harbour"))
    config = {"leaderElection": {}, "profiles": [profile(name="packer")]}
    daemon = await berth(kubeconfig=plane.kubeconfig_for(namespace="harbour"), config=config)
    await reaches(daemon, LEADING, name="packer")

    (lease,) = await admin.list(kinds.LEASES, label_selector="!apiserver.kubernetes.io/identity")
    assert (lease["metadata"]["namespace"], lease["metadata"]["name"]) == ("harbour", "packer")

    taken = {"resourceName": "kube-scheduler", "resourceNamespace": "kube-system"}
    refused = berth.start(config={"leaderElection": taken})
    assert await exit_code(refused) == 2
    assert "kube-scheduler" in refused.output()
