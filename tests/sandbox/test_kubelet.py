from scheduler.sandbox import manifests as m
from tests.support.waiting import eventually


async def phase(admin, pod):
    found = await admin.find(pod)
    return found["status"]["phase"] if found else "gone"


async def reaches(admin, pod, wanted):
    async def check():
        return await phase(admin, pod) == wanted

    await eventually(check)


async def test_only_bound_pods_start(admin, kubelet):
    waiting, placed = await admin.create(m.pod("waiting")), await admin.create(m.pod("placed"))
    await admin.bind(placed, "n")

    await reaches(admin, placed, "Running")

    status = (await admin.get(placed))["status"]
    assert status["startTime"]
    assert {"PodScheduled", "Ready"} <= {each["type"] for each in status["conditions"] if each["status"] == "True"}
    assert await phase(admin, waiting) == "Pending"


async def test_a_held_pod_keeps_terminating_until_it_is_released(admin, kubelet):
    stuck, other = await admin.create_all([m.pod("stuck", node="n"), m.pod("other", node="n")])
    await reaches(admin, stuck, "Running")
    kubelet.hold("stuck")

    await admin.delete(stuck, grace_period=None)
    await admin.delete(other, grace_period=None)
    await reaches(admin, other, "gone")
    assert (await admin.get(stuck))["metadata"]["deletionTimestamp"]

    kubelet.release("stuck")
    await reaches(admin, stuck, "gone")
