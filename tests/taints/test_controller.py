"""What the controller does to the nodes of a real API server."""

import asyncio
import time

from scheduler.kube.client import ApiError
from scheduler.model.resource import NODES
from scheduler.sandbox.manifests import pod, taint
from tests.support.waiting import eventually
from tests.taints.harness import SICK, conditions, events, expect_taints, node, rule, set_sick, taints


async def test_a_condition_comes_and_goes_and_nothing_else_is_touched(admin, proxy, controller):
    foreign = [
        taint("condition.berth.example/x", "1"),
        taint("condition.berth"),
        taint("other", effect="NoExecute") | {"timeAdded": "2020-01-01T00:00:00Z"},
    ]
    manifest = node("a", taints=foreign)
    manifest["metadata"]["finalizers"] = ["kopf.zalando.org/KopfFinalizerMarker"]
    before = await admin.create(manifest)
    async with controller(rule(effects=["NoSchedule", "PreferNoSchedule"])) as running:
        await set_sick(admin, "a", True)
        await running.expect_counts(tainted=1)
        ours = [taint("condition.berth/Sick", effect=effect) for effect in ("NoSchedule", "PreferNoSchedule")]
        assert (await admin.get(before))["spec"]["taints"] == foreign + ours
        await set_sick(admin, "a", False)
        removed = await eventually(lambda: events(admin, "ConditionTaintRemoved"))
    both = f"{SICK}, condition.berth/Sick:PreferNoSchedule"
    assert removed == [("a", f"Removed {both}")]
    assert await events(admin, "ConditionTaintAdded") == [("a", f"Added {both}")]
    after = await admin.get(before)
    assert after["spec"] == before["spec"]
    for field in "finalizers", "annotations", "labels":
        assert after["metadata"].get(field) == before["metadata"].get(field)
    assert len(proxy.seen("PATCH|PUT", "/nodes")) == 2


async def test_a_steady_cluster_causes_no_writes(admin, proxy, controller):
    nodes = await admin.create_all([node("well"), node("sick", sick=True, taints=[taint("condition.berth/Sick")])])
    async with controller(rule()) as running:
        await running.expect_counts(tainted=1)
        for second in range(10):
            for each in nodes:
                beat = {"op": "add", "path": "/status/conditions/1/lastHeartbeatTime"}
                await admin.patch(each, [beat | {"value": f"2030-01-01T00:00:0{second}Z"}], subresource="status")
        await admin.create(node("last", sick=True))
        await running.expect_counts(tainted=2)
    assert [request.path for request in proxy.seen("PATCH|PUT", "/nodes")] == ["/api/v1/nodes/last"]


async def test_taints_that_no_rule_calls_for_are_removed(admin, controller):
    keys = "condition.berth/Sick", "condition.berth/Forgotten", "theirs"
    await admin.create(node("a", sick=True, taints=[taint(key) for key in keys]))
    async with controller(rule(clearAfter="1h")):
        await expect_taints(admin, {"a": {SICK, "theirs:NoSchedule"}})
    async with controller():
        await expect_taints(admin, {"a": {"theirs:NoSchedule"}})


async def test_the_autoscalers_prefix_can_be_used(admin, controller):
    await admin.create(node("a", sick=True, taints=[taint("condition.berth/Other")]))
    prefix = "status-taint.cluster-autoscaler.kubernetes.io"
    async with controller(rule(), prefix=prefix):
        await expect_taints(admin, {"a": {f"{prefix}/Sick:NoSchedule", "condition.berth/Other:NoSchedule"}})


async def test_no_taint_is_lost_in_a_race_with_another_writer(admin, controller):
    target = await admin.create(node("a"))

    async def add(key):
        while True:
            current = await admin.get(target)
            change = {"metadata": {"resourceVersion": current["metadata"]["resourceVersion"]}}
            try:
                return await admin.patch(
                    target, change | {"spec": {"taints": [*current["spec"].get("taints", []), taint(key)]}}
                )
            except ApiError as error:
                assert error.status == 409

    async def flip():
        for sick in True, False, True, False, True:
            await set_sick(admin, "a", sick)

            async def followed(sick=sick):
                return (SICK in (await taints(admin)).get("a", ())) == sick

            await eventually(followed)

    theirs = set()
    async with controller(rule()):
        flipping = asyncio.create_task(flip())
        while not flipping.done() and len(theirs) < 300:
            await add(key := f"theirs-{len(theirs)}")
            theirs.add(f"{key}:NoSchedule")
        await flipping
    assert await taints(admin) == {"a": theirs | {SICK}}


async def test_a_taint_written_while_the_patch_is_on_its_way_survives(admin, proxy, controller):
    target = await admin.create(node("a", sick=True))
    held = proxy.on("PATCH", "/nodes/a").hold()
    async with controller(rule()) as running:
        await eventually(lambda: held.hits)
        await admin.patch(target, {"spec": {"taints": [taint("theirs")]}})
        held.release()
        await expect_taints(admin, {"a": {SICK, "theirs:NoSchedule"}})
        assert running.metric("taint_write_failures_total") >= 1


async def test_a_node_that_recovers_while_the_patch_is_on_its_way_is_not_tainted(admin, proxy, controller):
    await admin.create(node("a", sick=True))
    held = proxy.on("PATCH", "/nodes/a").hold()
    async with controller(rule(effects=["NoExecute"], clearAfter="1h")) as running:
        await eventually(lambda: held.hits)
        await set_sick(admin, "a", False)
        held.release()
        await eventually(lambda: running.metric("taint_write_failures_total"))
    assert await taints(admin) == {}


async def test_delays_fire_by_themselves_and_a_new_leader_does_not_shorten_them(admin, proxy, controller):
    def long_ago(status):
        return {"conditions": [{"type": "Sick", "status": status, "lastTransitionTime": "2020-01-01T00:00:00Z"}]}

    target = await admin.create(node("a"))
    delayed = rule(hold_for="1s", clearAfter="1s")
    for status, expected in ("True", {"a": {SICK}}), ("False", {}):
        await admin.patch_status(target, long_ago(status))
        async with controller(delayed):
            await expect_taints(admin, expected)
        assert proxy.seen("PATCH", "/nodes")[-1].at - proxy.seen("GET", "/nodes")[-1].at >= 1


async def test_a_flapping_condition_does_not_flap_the_taint(admin, proxy, controller):
    await admin.create_all([node("a", sick=True), node("marker")])
    async with controller(rule(clearAfter="1h")) as running:
        await running.expect_counts(tainted=1)
        for sick in [False, True] * 5 + [False]:
            await set_sick(admin, "a", sick)
        await set_sick(admin, "marker", True)
        await running.expect_counts(tainted=2)
    assert len(proxy.seen("PATCH", "/nodes/a")) == 1


async def test_the_limit_holds_when_every_node_is_sick(admin, proxy, controller):
    # More than one page: a share of the first page alone would be a different number.
    await admin.create_all(node(f"n{index:03}", sick=True) for index in range(121))
    async with controller(rule(), maxTaintedNodes="10%") as running:
        await running.expect_counts(tainted=13, held_back=108)
        first = set(await taints(admin))
        assert len(first) == len(proxy.seen("PATCH", "/nodes")) == 13
        assert "maxTaintedNodes (10%)" in (await eventually(lambda: events(admin, "ConditionTaintHeldBack")))[0][1]
        await set_sick(admin, recovered := min(first), False)
        await running.expect_counts(tainted=13, held_back=107)
        assert first - set(await taints(admin)) == {recovered}


async def test_taints_on_the_last_page_count_against_the_limit(admin, proxy, controller):
    await admin.create_all(node(f"n{index:03}", sick=index == 0) for index in range(100))
    last = await admin.create(node("z", sick=True, taints=[taint("condition.berth/Sick")]))
    second_page = proxy.on("GET", "/nodes", where=lambda request: "continue" in request.query).hold()
    async with controller(rule(), maxTaintedNodes=1) as running:
        await eventually(lambda: second_page.hits)
        await asyncio.sleep(0.5)  # Time for a wrong write. Nothing else can show that none comes.
        second_page.release()
        await running.expect_counts(tainted=1, held_back=1)
        assert set(await taints(admin)) == {"z"}
        await admin.delete(last)
        await expect_taints(admin, {"n000": {SICK}})


async def test_a_share_holds_within_a_selector(admin, controller):
    await admin.create_all(node(f"gpu-{index}", sick=True, labels={"pool": "gpu"}) for index in range(4))
    await admin.create_all(node(f"cpu-{index}", sick=True) for index in range(6))
    async with controller(rule(nodeSelector={"pool": "gpu"}), maxTaintedNodes="50%") as running:
        await running.expect_counts(tainted=2, held_back=2)
    assert [name[:3] for name in await taints(admin)] == ["gpu", "gpu"]


async def test_a_dry_run_reports_and_writes_to_no_node(admin, proxy, controller):
    await admin.create_all([node("a", sick=True), node("b", taints=[taint("condition.berth/Forgotten")])])
    async with controller(rule(), dryRun=True):

        async def reported():
            return await events(admin, "ConditionTaintDryRun") == [
                ("a", f"Dry run, nothing written. Added {SICK}"),
                ("b", "Dry run, nothing written. Removed condition.berth/Forgotten:NoSchedule"),
            ]

        await eventually(reported)
    assert not proxy.seen("PATCH|PUT", "/nodes")


async def test_no_execute_evicts_and_is_stamped_once(plane, admin, controller):
    target = await admin.create(node("a"))
    tolerant = [{"key": "condition.berth/Sick", "operator": "Exists"}]
    evicted = await admin.create(pod("evicted", node="a"))
    stays = await admin.create(pod("stays", node="a", tolerations=tolerant))
    manager = plane.start_controller_manager(["node-lifecycle-controller", "taint-eviction-controller"])
    try:
        async with controller(rule(effects=["NoExecute"]), rule("Worse")):
            await set_sick(admin, "a", True)

            async def terminating():
                return (await admin.get(evicted))["metadata"].get("deletionTimestamp")

            await eventually(terminating, timeout=90)
            [stamped] = (await admin.get(target))["spec"]["taints"]
            await eventually(lambda: time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()) > stamped["timeAdded"])
            await admin.patch_status(target, conditions(Ready=True, Sick=True, Worse=True))
            await expect_taints(admin, {"a": {"condition.berth/Sick:NoExecute", "condition.berth/Worse:NoSchedule"}})
    finally:
        manager.stop()
    assert (await admin.list(NODES))[0]["spec"]["taints"][0] == stamped
    assert "deletionTimestamp" not in (await admin.get(stays))["metadata"]
