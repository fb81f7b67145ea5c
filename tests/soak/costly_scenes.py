"""The scenes that could hold up all the others: costly pods, large gangs, slow webhooks and slow volumes."""

from scheduler.daemon.loop import MAX_WRITES_IN_FLIGHT
from scheduler.sandbox import manifests as m
from tests.bench.hostile.objects import expression, preferring, term
from tests.support.daemon import GANG_LABEL, pod_group
from tests.support.provisioner import provision
from tests.support.webhook import LABEL


async def costly_pod(stage):
    """Each of its terms is new to the replicas, and half of them select every peer."""
    (role,) = stage.labels("peer")
    terms = (
        term(stage.zone, expression(role, "Exists"), expression(f"{stage.name}/key-{i}", operator))
        for i in range(150)
        for operator in ("Exists", "DoesNotExist")
    )
    await stage.create(*map(stage.node, range(3)), *stage.pods("peer", 9))
    await stage.expect(peer=9)
    await stage.create(*stage.pods("costly", 1, affinity=preferring(terms)))
    await stage.expect(costly=1)


async def large_gang(stage):
    """It has more members than there are write slots, and needs all but two nodes emptied."""
    needed = MAX_WRITES_IN_FLIGHT // 8 + 2
    size, nodes = 8 * needed, needed + 2
    await stage.create(*(stage.node(index, cpu=8) for index in range(nodes)), *stage.pods("low", nodes, cpu=8))
    await stage.expect(low=nodes)
    await stage.create(pod_group(stage.name, size, namespace=stage.name))
    *others, last = stage.pods("member", size, cpu=1, priority_class="high", labels={GANG_LABEL: stage.name})
    await stage.create(*others)
    await stage.expect(member=0, low=nodes)
    stage.audit.evictions_needed[stage.name] = needed
    await stage.create(last)
    await stage.expect(member=size, low=2)


async def slow_webhook(stage):
    """Each Binding outlasts the usual time-out, and perhaps its leader, and no node has room to spare."""
    stage.webhook.delays[stage.name] = stage.random.uniform(4, 12)
    await stage.admin.patch(m.namespace(stage.name), {"metadata": {"labels": {LABEL: ""}}})
    await stage.create(stage.node(0, cpu=2), stage.node(1, cpu=2), *stage.pods("web", 11, cpu="500m"))
    await stage.expect(web=8)
    del stage.webhook.delays[stage.name]


async def gang_with_volumes(stage):
    """The last member's volume is late."""
    name, size = stage.name, 3
    claims = [m.claim(f"{name}-{index}", namespace=name, storage_class=name) for index in range(size)]
    await stage.create(m.storage_class(name), pod_group(name, size, namespace=name), *claims)
    pods = (
        stage.pods("member", size, cpu=1, claims=[f"{name}-{index}"], labels={GANG_LABEL: name})[index]
        for index in range(size)
    )
    await stage.create(*(stage.node(index, cpu=1) for index in range(size)), *pods)
    for claim in claims:
        await stage.expect(member=0)
        stage.adopt(await provision(stage.admin, claim, until=stage.until))
    await stage.expect(member=size)
    await stage.audit.check_volumes(name)


COSTLY_SCENES = (costly_pod, large_gang, slow_webhook, gang_with_volumes)
