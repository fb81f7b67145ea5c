"""Pods that wait in PreBind: they show their node, and a gang's members wait for each other."""

from scheduler.daemon.loop import MAX_WRITES_IN_FLIGHT
from scheduler.sandbox import manifests as m
from tests.support.daemon import (
    GANG_LABEL,
    SAMPLE_PLUGINS,
    bound,
    events,
    logged,
    metric,
    nominated,
    pod_group,
    pod_group_definition,
    profile,
    until,
)


def member(gang, name, wish="pass", **options):
    return m.pod(f"{gang}-{name}", labels={GANG_LABEL: gang}, annotations={"turnstile": wish}, **options)


async def test_waiting_in_pre_bind(admin, berth, proxy):
    await admin.create_all([pod_group_definition(), m.node("n1", cpu=2), m.node("n2", cpu=2)])
    config = {"profiles": [profile("Coscheduling", "Turnstile")]}
    daemon = await berth(kubeconfig=proxy.kubeconfig, config=config, args=SAMPLE_PLUGINS)

    async def wish(pod, what):
        await admin.patch(pod, {"metadata": {"annotations": {"turnstile": what}}})

    async def failed_with(pod, text):
        async def check():
            return any(text in event["note"] for event in await events(admin, pod, "FailedScheduling"))

        await until(check)

    def bindings(gang):
        return proxy.seen("POST", f"/{gang}-[^/]*/binding$")

    # A pod that does not wait gets no status write, and its log line says how close the choice was.
    node = await bound(admin, await admin.create(m.pod("quick")))
    await logged(daemon, f"runner_up={'n1' if node == 'n2' else 'n2'} runner_up_score=")
    assert not proxy.seen("PATCH", "/quick/")

    # The nomination is no reason for a conflict when the plugin patches the pod that it was given.
    signed = await admin.create(m.pod("signed", annotations={"turnstile": "sign late"}))
    node = await nominated(admin, signed)
    await admin.create(m.node("signal", taints=[m.taint("signal")]))
    assert await bound(admin, signed) == node
    assert await metric(daemon, "scheduler_schedule_attempts_total", result="error") == 0

    # More members wait than there are write slots. A late member waits too, and a spare one may fail.
    size = MAX_WRITES_IN_FLIGHT + 20
    await admin.create(pod_group("big", size))
    members = await admin.create_all([member("big", "last", "wait"), *(member("big", i) for i in range(size - 2))])
    spare = await admin.create(member("big", "spare", "wait"))
    await nominated(admin, spare)
    await nominated(admin, late := await admin.create(member("big", "late")))
    await wish(spare, "fail")
    await failed_with(spare, "turned away")
    await bound(admin, await admin.create(m.pod("bystander")))
    assert not bindings("big")
    await wish(members[0], "pass")
    for pod in (*members, late):
        await bound(admin, pod)
    await admin.delete_all([*members, late, spare])

    # A needed member fails, so the other gives its room and its nomination back.
    await admin.create(pod_group("pair", 2))
    ready, stuck = await admin.create_all([member("pair", "ready", cpu=2), member("pair", "stuck", "wait", cpu=2)])
    await nominated(admin, ready)
    await wish(stuck, "fail")
    await failed_with(ready, "the gang cannot start without its member pair-stuck")
    fillers = await admin.create_all(m.pod(f"filler-{i}", cpu=2) for i in range(2))
    for pod in fillers:
        await bound(admin, pod)
    for pod in (ready, stuck):
        await nominated(admin, pod, "")

    # A member's node is lost while it waits, so the other is not bound either.
    await wish(stuck, "wait")
    await admin.delete_all(fillers)
    await admin.patch(m.node(await nominated(admin, ready)), {"spec": {"unschedulable": True}})
    await bound(admin, await admin.create(m.pod("probe", nodeSelector={m.HOSTNAME: await nominated(admin, stuck)})))
    await wish(stuck, "pass")
    await failed_with(stuck, "without its member pair-ready: the node changed")
    assert not bindings("pair")
