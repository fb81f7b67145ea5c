"""Sharing nodes with another scheduler."""

from scheduler.sandbox import manifests as m
from tests.support.daemon import bound, metric, pending, reaches, until

OTHER = "default-scheduler"


async def test_its_pods_and_nominations_count_and_are_left_alone(admin, berth, proxy, audit, priorities):
    await admin.create_all([m.node("n1", cpu=1), m.node("n2", cpu=1)])
    await admin.create(m.pod("placed", cpu=1, node="n1", scheduler=OTHER))
    nominee = await admin.create(m.pod("nominee", cpu=1, scheduler=OTHER, status={"nominatedNodeName": "n2"}))
    await berth(kubeconfig=proxy.kubeconfig)

    ours = await admin.create(m.pod("ours", cpu=1))
    await pending(admin, ours, "2 Insufficient cpu")
    assert await admin.get(nominee) == nominee
    await admin.patch_status(nominee, {"nominatedNodeName": None})
    assert await bound(admin, ours) == "n2"

    assert not proxy.seen(path="/pods/(placed|nominee)")
    await admin.delete(nominee)
    await audit.passes()


async def test_a_throttled_binding_is_checked_again_and_collisions_are_counted(admin, berth, proxy, audit):
    await admin.create(m.node("n1", cpu=1))
    await admin.create(m.pod("old", node="n1", status={"phase": "Failed", "reason": "OutOfcpu"}))
    daemon = await berth(kubeconfig=proxy.kubeconfig)
    throttled = proxy.on("POST", "/binding$").answer(429, retry_after=1)
    ours = await admin.create(m.pod("ours", cpu=1))
    await until(lambda: throttled.hits)

    theirs = await admin.create(m.pod("theirs", cpu=1, node="n1", scheduler=OTHER))
    await pending(admin, await admin.create(m.pod("later", cpu=2)))  # By now it has seen `theirs`.
    throttled.release()
    await pending(admin, ours, "Insufficient cpu")
    await audit.passes(waiting=2)

    await admin.patch_status(theirs, {"phase": "Failed", "reason": "OutOfcpu"})
    await bound(admin, ours)
    await admin.patch_status(ours, {"phase": "Failed", "reason": "OutOfcpu"})
    await reaches(daemon, "berth_kubelet_rejections_total", reason="OutOfcpu")
    assert await metric(daemon, "berth_kubelet_rejections_total") == 1

    newer = await admin.create(m.pod("newer", node="n1"))
    await admin.patch_status(newer, {"phase": "Failed", "reason": "PodFeatureUnsupported"})
    await reaches(daemon, "berth_kubelet_rejections_total", reason="PodFeatureUnsupported")
