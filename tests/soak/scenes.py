"""The churn: short scenes with a known right outcome, each in a namespace and on nodes of its own.

No name or label is ever used twice. A scene that does not reach its outcome in time has stranded a pod.
"""

import asyncio
from collections import Counter

from scheduler.sandbox import manifests as m
from tests.support.audit import condition
from tests.support.daemon import GANG_LABEL, pod_group, required, spread
from tests.support.waiting import eventually

# Longer than a few faults in a row, and shorter than the 5 minutes after which the queue retries a forgotten pod.
STRANDED_SECONDS = 200


class Stage:
    def __init__(self, name, admin, audit, webhook, random):
        self.name = name
        self.admin = admin
        self.audit = audit
        self.webhook = webhook
        self.random = random
        self.zone = f"{name}/zone"
        self.pool = {f"{name}/pool": name}
        self._made = []

    async def create(self, *manifests):
        self._made += manifests
        await self.admin.create_all(manifests)

    def adopt(self, made):
        """Has an object that `create` did not make deleted with the rest."""
        self._made.append(made)

    def node(self, index, *, zone=None, **options):
        labels = self.pool | {self.zone: f"{self.name}-{index if zone is None else zone}"}
        return m.node(f"{self.name}-{index}", labels=labels, **options)

    def labels(self, role):
        return {f"{self.name}/role": f"{self.name}-{role}"}

    def pods(self, role, count, *, labels=None, **options):
        options |= {"labels": self.labels(role) | (labels or {}), "image": f"example.com/{self.name}"}
        options |= {"namespace": self.name, "nodeSelector": self.pool, "memory": f"{self.random.randrange(1, 10**6)}Ki"}
        return [m.pod(f"{self.name}-{role}-{index}", **options) for index in range(count)]

    def placed(self, role):
        pods = (pod for pod in self.audit.pods(self.name) if pod["metadata"]["name"].startswith(f"{self.name}-{role}-"))
        return [pod for pod in pods if pod["spec"].get("nodeName") and "deletionTimestamp" not in pod["metadata"]]

    async def until(self, outcome):
        return await eventually(outcome, timeout=STRANDED_SECONDS, interval=0.2)

    async def expect(self, **counts):
        """Waits until this many pods of each role are placed, and sees that it stays so for a moment."""

        def reached():
            found = {role: len(self.placed(role)) for role in counts}
            assert found == counts, f"placed are {found}, and should be {counts}"
            return True

        await self.until(reached)
        await asyncio.sleep(self.random.uniform(0, 1))
        assert reached()

    async def remove(self, pods):
        await self.admin.delete_all(pods)
        gone = {pod["metadata"]["uid"] for pod in pods}
        await self.until(lambda: gone.isdisjoint(pod["metadata"]["uid"] for pod in self.audit.pods(self.name)))

    async def play(self, scene):
        namespace = await self.admin.create(m.namespace(self.name, labels=self.pool))
        await scene(self)
        # Waiting pods go first, so that none takes room, or evicts for it, while the scene is taken down.
        await self.remove([pod for pod in self.audit.pods(self.name) if not pod["spec"].get("nodeName")])
        await self.admin.delete_all(self._made)
        await self.admin.delete(namespace)
        await self.admin.finalize(namespace)

    def describe(self):
        def state(pod):
            return pod["spec"].get("nodeName") or condition(pod, "PodScheduled").get("message")

        return "\n".join(f"  {pod['metadata']['name']}: {state(pod)}" for pod in self.audit.pods(self.name))


async def exact_fit(stage):
    """Nodes come and go under more pods than they hold."""
    await stage.create(stage.node(0, cpu=1), stage.node(1, cpu=1), *stage.pods("web", 14, cpu="250m"))
    await stage.expect(web=8)
    await stage.create(stage.node(2, cpu=1))
    await stage.expect(web=12)
    await stage.admin.delete(stage.node(0))
    elsewhere = [pod for pod in stage.placed("web") if pod["spec"]["nodeName"] != f"{stage.name}-0"]
    await stage.admin.patch_status(elsewhere[0], {"phase": "Succeeded"})
    await stage.remove(elsewhere[1:2])
    await stage.expect(web=13)


async def host_ports(stage):
    port = stage.random.randrange(1024, 65536)
    await stage.create(*map(stage.node, range(3)), *stage.pods("edge", 5, host_ports=[port]))
    await stage.expect(edge=3)
    await stage.remove(stage.placed("edge")[:2])
    await stage.expect(edge=3)


async def volumes(stage):
    """Four pods want the three volumes that two nodes can reach."""
    name = stage.name
    await stage.create(
        m.storage_class(name, provisioner="kubernetes.io/no-provisioner"),
        *(m.csi_node(f"{name}-{index}", limit=2) for index in range(2)),
        *(m.volume(f"{name}-{i}", storage_class=name, node_labels={stage.zone: f"{name}-{i % 2}"}) for i in range(3)),
    )
    await stage.create(*(m.claim(f"{name}-{index}", namespace=name, storage_class=name) for index in range(4)))
    pods = [stage.pods("db", index + 1, claims=[f"{name}-{index}"])[index] for index in range(4)]
    await stage.create(stage.node(0), stage.node(1), *pods)
    await stage.expect(db=3)
    await stage.audit.check_volumes(name)


async def affinity(stage):
    apart = required("podAntiAffinity", stage.labels("main"), stage.zone)
    near = required("podAffinity", stage.labels("main"))
    await stage.create(*stage.pods("helper", 3, affinity=near), *stage.pods("main", 3, affinity=apart))
    await stage.create(*(stage.node(index, zone=index % 2) for index in range(4)))
    await stage.expect(main=2, helper=3)
    mains, helpers = ({pod["spec"]["nodeName"] for pod in stage.placed(role)} for role in ("main", "helper"))
    assert {int(node[-1]) % 2 for node in mains} == {0, 1}, f"two pods that repel each other share a zone: {mains}"
    assert helpers <= mains, f"a pod is away from its peer: {helpers}"


async def even_spread(stage):
    rule = spread(stage.labels("api"), stage.zone, minDomains=3)
    await stage.create(*map(stage.node, range(3)), *stage.pods("api", 6, topologySpreadConstraints=rule))
    await stage.expect(api=6)
    counts = Counter(pod["spec"]["nodeName"] for pod in stage.placed("api"))
    assert set(counts.values()) == {2}, f"the spread is uneven: {counts}"


async def preemption(stage):
    await stage.create(*(stage.node(index, cpu=2) for index in range(3)), *stage.pods("low", 6, cpu=1))
    await stage.expect(low=6)
    stage.audit.evictions_needed[stage.name] = 2
    await stage.create(*stage.pods("high", 1, cpu=2, priority_class="high"))
    await stage.expect(high=1, low=4)


async def preemption_across_nodes(stage):
    apart = required("podAntiAffinity", stage.labels("low"))
    await stage.create(stage.node(0, zone=0), stage.node(1, zone=0), *stage.pods("low", 2, affinity=apart))
    await stage.create(*stage.pods("bystander", 2))
    await stage.expect(low=2, bystander=2)
    stage.audit.evictions_needed[stage.name] = 2
    alone = required("podAntiAffinity", stage.labels("low"), stage.zone)
    await stage.create(*stage.pods("high", 1, affinity=alone, priority_class="high"))
    await stage.expect(high=1, low=0, bystander=2)


async def gangs(stage):
    """Two gangs, and room for one and a half."""
    await stage.create(*(stage.node(index, cpu=2) for index in range(3)))
    for role in "ab":
        await stage.create(pod_group(f"{stage.name}-{role}", 4, namespace=stage.name))
    await stage.create(*(p for r in "ab" for p in stage.pods(r, 4, cpu=1, labels={GANG_LABEL: f"{stage.name}-{r}"})))
    await stage.until(lambda: any(len(stage.placed(role)) == 4 for role in "ab"))
    first, second = sorted("ab", key=lambda role: -len(stage.placed(role)))
    await stage.expect(**{first: 4, second: 0})
    await stage.remove(stage.placed(first))
    await stage.expect(**{second: 4})


SCENES = (exact_fit, host_ports, volumes, affinity, even_spread, preemption, preemption_across_nodes, gangs)
