"""Evictions and nominations as the API server sees them."""

import pytest

from scheduler.model import resource as kinds
from scheduler.sandbox import manifests as m
from tests.support.audit import condition
from tests.support.daemon import bound, events, metric, nominated, pending, profile, reaches, required, spread, until

pytestmark = pytest.mark.usefixtures("priorities")

X = {"app": "x"}
ALONE_IN_ZONE = required("podAntiAffinity", X, m.ZONE)
STRICT = {"profiles": [profile(DefaultPreemption={"respectDisruptionBudgets": True})]}


@pytest.fixture(scope="module")
def daemon(module_daemons):
    """Its profiles are not `berth`, which is left to the tests that start their own daemon."""
    dry = profile(name="dry", DefaultPreemption={"dryRun": True})
    return module_daemons.start(config={"profiles": [profile("CrossNodePreemption", name="shared"), dry]})


def urgent(name="urgent", *, priority_class="high", **options):
    return m.pod(name, priority_class=priority_class, **options)


async def leaving(admin, count):
    """Waits until this many pods are terminating, and returns them."""

    async def check():
        pods = [pod for pod in await admin.list(kinds.PODS) if "deletionTimestamp" in pod["metadata"]]
        return len(pods) >= count and pods

    return await until(check)


def names(pods):
    return sorted(pod["metadata"]["name"] for pod in pods)


def two_zones():
    """Zone a holds two pods of app x. Zone b is full of pods that nobody outranks."""
    nodes = [m.node("n1", zone="a"), m.node("n2", zone="a"), m.node("n3", zone="b", cpu=1)]
    return [*nodes, urgent("full", cpu=1, node="n3"), *(m.pod(f"x-{n}", labels=X, node=n) for n in ("n1", "n2"))]


async def test_a_victim_is_told_why_and_its_room_is_kept_for_the_preemptor(admin, daemon, given, audit):
    await given(m.node("n1", cpu=2), m.pod("victim", cpu=1, node="n1"), scheduler="shared")
    before = await metric(daemon, "scheduler_preemption_victims_sum")
    audit.evictions_needed["default"] = 1
    pod = await admin.create(urgent(cpu=2, scheduler="shared"))

    (victim,) = await leaving(admin, 1)
    told = condition(victim, "DisruptionTarget")
    assert (told["status"], told["reason"]) == ("True", "PreemptionByScheduler")
    assert told["message"] == "shared: preempting to accommodate a higher priority pod"
    (event,) = await events(admin, victim, "Preempted")
    assert event["note"].startswith(f"Preempted by pod {pod['metadata']['uid']} on node n1 (default/urgent; ")
    assert "Insufficient cpu" in event["note"]
    assert event["related"]["name"] == "urgent"
    assert await metric(daemon, "scheduler_preemption_victims_sum") == before + 1

    await nominated(admin, pod, "n1")
    await pending(admin, await admin.create(m.pod("small", cpu=1, scheduler="shared")), "Insufficient cpu")
    await admin.delete(victim)
    assert await bound(admin, pod) == "n1"
    await audit.passes(waiting=1, evicted=1)


async def test_a_nomination_is_cleared_when_a_higher_priority_takes_the_room(admin, daemon, given, audit):
    await given(m.node("n1", cpu=4), victim := m.pod("victim", cpu=2, node="n1"), scheduler="shared")
    audit.evictions_needed["default"] = 1
    await nominated(admin, first := await admin.create(urgent(cpu=3, scheduler="shared")), "n1")
    await leaving(admin, 1)

    await bound(admin, await admin.create(urgent("top", cpu="1500m", priority_class="highest", scheduler="shared")))
    await nominated(admin, first, "")
    await admin.delete(victim)
    await admin.create(m.pod("small", cpu=2, scheduler="shared"))
    await audit.passes(waiting=1, evicted=1)


async def test_victims_on_two_nodes_free_a_zone_and_no_replacement_takes_it(admin, daemon, given, audit):
    await given(*two_zones(), scheduler="shared")
    audit.evictions_needed["default"] = 2
    pod = await admin.create(urgent(cpu=1, scheduler="shared", affinity=ALONE_IN_ZONE))

    victims = await leaving(admin, 2)
    assert names(victims) == ["x-n1", "x-n2"]
    await nominated(admin, pod)
    await pending(admin, await admin.create(m.pod("x-new", cpu=1, labels=X, scheduler="shared")))
    await admin.delete_all(victims)
    assert await bound(admin, pod) in ("n1", "n2")
    await audit.passes(waiting=1, evicted=2)


async def test_victims_on_two_nodes_restore_a_spread_and_bystanders_stay(admin, daemon, given, audit):
    await given(*two_zones(), *(m.pod(f"bystander-{i}", node=f"n{i % 2 + 1}") for i in range(50)), scheduler="shared")
    audit.evictions_needed["default"] = 2
    pod = await admin.create(urgent(cpu=1, scheduler="shared", labels=X, topologySpreadConstraints=spread(X)))

    assert await bound(admin, pod) in ("n1", "n2")
    assert names(await leaving(admin, 2)) == ["x-n1", "x-n2"]
    await audit.passes(evicted=2)


async def test_a_dry_run_names_its_victims_and_nominates_nothing(admin, daemon, given, audit):
    await given(m.node("n1", cpu=1), m.pod("spared", cpu=1, node="n1"), scheduler="dry")
    pod = await admin.create(urgent(cpu=1, scheduler="dry"))

    await pending(admin, pod, "(dry run): would evict default/spared to make room on n1")
    assert "nominatedNodeName" not in (await admin.get(pod))["status"]
    assert not condition(await admin.get(m.pod("spared")), "DisruptionTarget")
    await audit.passes(waiting=1)


async def test_it_stops_evicting_after_losing_the_room_to_another_scheduler(plane, admin, daemon, given, started):
    await given(m.node("n1", zone="a"), m.node("n2", zone="a"), scheduler="shared")
    # One replica on each node, so that no single node's victims are enough.
    replica = m.pod("", scheduler="default-scheduler", topologySpreadConstraints=spread(X, m.HOSTNAME))
    template = {"metadata": {"labels": X}, "spec": replica["spec"]}
    spec = {"replicas": 2, "selector": {"matchLabels": X}, "template": template}
    await admin.create(m.reference(kinds.REPLICA_SETS, "x") | {"spec": spec})
    started(plane.start_controller_manager(["replicaset-controller"]))
    started(plane.start_kube_scheduler())

    async def replicas_are_placed():
        pods = await admin.list(kinds.PODS, label_selector="app=x", field_selector="spec.nodeName!=")
        return sum("deletionTimestamp" not in pod["metadata"] for pod in pods) == 2

    await until(replicas_are_placed)
    before = await metric(daemon, "berth_evictions_total")
    pod = await admin.create(urgent(affinity=ALONE_IN_ZONE, scheduler="shared"))

    await pending(admin, pod, "stopped evicting, because other pods took the room 2 time(s) (maxRounds)")
    await nominated(admin, pod, "")
    await until(replicas_are_placed)
    evicted = await metric(daemon, "berth_evictions_total") - before
    # Two rounds of up to two, and one for DefaultPreemption if it finds just one replacement in place.
    assert 2 <= evicted == len(await leaving(admin, 2)) <= 5


@pytest.mark.parametrize(("method", "path", "status"), [("DELETE", "/victim$", 409), ("PATCH", "/victim/status$", 422)])
async def test_a_pod_that_took_the_victims_name_is_not_deleted(admin, berth, proxy, audit, method, path, status):
    await admin.create_all([m.node("n1", cpu=1), victim := m.pod("victim", cpu=1, node="n1")])
    daemon = await berth(kubeconfig=proxy.kubeconfig)
    write = proxy.on(method, path).hold()
    pod = await admin.create(urgent(cpu=1))
    await until(lambda: write.hits)

    await admin.delete(victim)
    namesake = await admin.create(m.pod("victim", node="n1"))
    write.release()
    await bound(admin, pod)
    assert [request.status for request in proxy.seen(method, path)] == [status]
    assert await admin.get(namesake) == namesake
    assert await metric(daemon, "berth_evictions_total") == 0
    await audit.passes()


@pytest.mark.parametrize("status", [403, 422])
async def test_evictions_stop_when_one_is_refused_or_no_longer_needed(admin, berth, proxy, audit, status):
    await admin.create_all([m.node("n1", cpu=3), *(m.pod(f"low-{i}", cpu=1, node="n1") for i in range(3))])
    await berth(kubeconfig=proxy.kubeconfig)
    refusal = proxy.on("DELETE").answer(status, message="not this one")
    pod = await admin.create(urgent(cpu=3))

    (event,) = await events(admin, pod, "FailedPreemption")
    assert "not this one" in event["note"]
    await pending(admin, pod, "preemption: 0/1")
    await nominated(admin, pod, "")
    assert refusal.hits == 1
    await admin.delete(pod)
    refusal.release()

    marking = proxy.on("PATCH", "/low-./status$").hold()
    pod = await admin.create(urgent("changes-its-mind", cpu=1))
    await until(lambda: marking.hits)
    await admin.delete(pod)
    await bound(admin, await admin.create(m.pod("after")))  # By now it has seen the preemptor go.
    marking.release()
    await until(lambda: all(request.status for request in proxy.seen("PATCH", "/low-./status$")))
    await bound(admin, await admin.create(m.pod("last")))
    await audit.passes()


async def test_a_restart_in_the_middle_costs_no_further_victim(admin, berth, proxy, audit):
    await admin.create_all(m.node(f"n{i}", cpu=2) for i in range(6))
    await admin.create_all(m.pod(f"low-{i}", cpu=1, node=f"n{i // 2}") for i in range(12))
    pod = await admin.create(urgent(cpu=2))
    audit.evictions_needed["default"] = 2
    proxy.on("PATCH", "/urgent/status$").drop_request()
    second = proxy.on("DELETE", skip=1).drop_request()
    first = berth.start(kubeconfig=proxy.kubeconfig)
    await until(lambda: second.hits)
    first.stop()

    again = await berth()
    node = await nominated(admin, pod)
    victims = await leaving(admin, 2)
    assert {victim["spec"]["nodeName"] for victim in victims} == {node}
    again.stop()

    last = await berth()
    await reaches(last, "scheduler_pending_pods", queue="unschedulable")
    await admin.delete_all(victims)
    await audit.passes(evicted=2)


async def test_strict_budgets_are_left_to_the_eviction_api(plane, admin, berth, proxy, kubelet, audit, started):
    await admin.create_all([m.node("n1", cpu=2), *(m.pod(f"x-{i}", cpu=1, labels=X, node="n1") for i in range(2))])
    budget = await admin.create(m.disruption_budget("x", match_labels=X, minAvailable=2))
    started(plane.start_controller_manager(["disruption-controller"]))

    async def allows(count):
        status = (await admin.get(budget))["status"]
        return (status["currentHealthy"], status["disruptionsAllowed"]) == (2, count)

    await until(lambda: allows(0))
    # Berth is shown a budget with room to spare, so only the server can save the pods.
    lie = proxy.on("GET", "/poddisruptionbudgets$").rewrite(lambda item: item["status"].update(disruptionsAllowed=2))
    daemon = await berth(kubeconfig=proxy.kubeconfig, config=STRICT)
    await events(admin, greedy := await admin.create(urgent("greedy", cpu=2)), "FailedPreemption")
    await pending(admin, greedy, "preemption: 0/1")
    await nominated(admin, greedy, "")
    assert [(each.query.get("dryRun"), each.status) for each in proxy.seen("POST", "/eviction$")] == [("All", 429)]
    await admin.delete(greedy)
    daemon.stop()
    lie.release()

    await berth(kubeconfig=proxy.kubeconfig, config=STRICT)
    await pending(admin, pod := await admin.create(urgent(cpu=1)), "disruption budget")
    audit.evictions_needed["default"] = 1
    await admin.patch(budget, {"spec": {"minAvailable": 1}})
    await bound(admin, pod)
    assert not proxy.seen("DELETE")
    await audit.passes(evicted=1)


async def test_an_unprotected_victim_is_preferred_but_a_budget_is_no_bar_by_default(admin, berth, audit):
    await admin.create_all([m.node("n1", cpu=1), m.node("n2", cpu=1), m.priority_class("middle", 50)])
    await admin.create(m.disruption_budget("x", match_labels=X, minAvailable=1, status={"disruptionsAllowed": 0}))
    await admin.create(m.pod("protected", cpu=1, labels=X, node="n1"))
    await admin.create(m.pod("unprotected", cpu=1, node="n2", priority_class="middle"))
    await berth()
    audit.evictions_needed["default"] = 2

    await admin.create(urgent("first", cpu=1))
    assert names(await leaving(admin, 1)) == ["unprotected"]
    await admin.create(urgent("second", cpu=1))
    await admin.delete_all(await leaving(admin, 2))
    await audit.passes(evicted=2)


async def test_nobody_else_is_evicted_while_the_victims_volume_detaches(admin, berth, audit):
    for name in ("n1", "n2"):
        await admin.create_all(
            [m.node(name), m.csi_node(name, limit=1), m.pod(f"low-{name}", claims=[name], node=name)]
        )
        await admin.create(m.volume_attachment(name, volume=name, node=name))
    for name in ("n1", "n2", "own"):
        await admin.create_all([m.volume(name, claim=name), m.claim(name, volume=name)])
    await berth()
    audit.evictions_needed["default"] = 1
    node = await nominated(admin, pod := await admin.create(urgent(claims=["own"])))

    await admin.delete_all(await leaving(admin, 1))
    await admin.patch(pod, {"metadata": {"labels": {"try": "again"}}})
    await bound(admin, await admin.create(m.pod("after")))  # By now it has seen the victim go.
    await pending(admin, pod, "exceed max volume count")
    await admin.delete(m.volume_attachment(node, volume=node, node=node))
    assert await bound(admin, pod) == node
    await audit.passes(evicted=1)
