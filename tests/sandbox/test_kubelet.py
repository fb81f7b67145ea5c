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


async def test_a_terminating_pod_goes_away(admin, kubelet):
    pod = await admin.create(m.pod("leaving", node="n"))
    await reaches(admin, pod, "Running")
    await admin.delete(pod, grace_period=None)
    await reaches(admin, pod, "gone")
