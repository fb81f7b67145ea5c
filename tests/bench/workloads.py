"""The clusters that the benchmark drains. Each is a function that yields manifests."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from scheduler.model.groups import POD_GROUP_LABEL
from scheduler.sandbox import devices as d
from scheduler.sandbox import manifests as m
from tests.bench import production
from tests.support import daemon
from tests.support.daemon import pod_group, required, spread

NODES = 5000
ZONES = 10
_PRODUCTION_RUNNING = 15_000
SCHEDULER = "contender"
"""Every contender answers to this name, so all get the very same objects."""


def node(i):
    return m.node(f"node-{i}", cpu=4, memory="32Gi", zone=f"zone-{i % ZONES}")


def pod(name, **options):
    return m.pod(name, **{"scheduler": SCHEDULER, "cpu": "100m", "memory": "500Mi", **options})


def nodes():
    yield m.priority_class("high", 1000)
    yield from map(node, range(NODES))


def basic():
    return (pod(f"pod-{i}") for i in range(5000))


def mixed_pod(i, *, group_size=20):
    labels = {"app": f"app-{i // group_size}"}
    rules = {"affinity": required("podAntiAffinity", labels), "topologySpreadConstraints": spread(labels)}
    return pod(f"pod-{i}", cpu=f"{50 + i % 500}m", memory=f"{100_000 + i}Ki", labels=labels, **rules)


def mixed():
    return map(mixed_pod, range(5000))


def one_spread():
    labels = {"app": "web"}
    return (pod(f"pod-{i}", labels=labels, topologySpreadConstraints=spread(labels)) for i in range(5000))


def anti():
    labels = {"app": "web"}
    return (pod(f"pod-{i}", labels=labels, affinity=required("podAntiAffinity", labels)) for i in range(2000))


def csi():
    yield from (m.csi_node(f"node-{i}", limit=16) for i in range(NODES))
    for i in range(2000):
        yield m.volume(f"volume-{i}", node_labels={m.ZONE: f"zone-{i % ZONES}"}, claim=f"claim-{i}")
        yield m.claim(f"claim-{i}", volume=f"volume-{i}")
        yield pod(f"pod-{i}", claims=[f"claim-{i}"], host_ports=[8080])


def gpu_nodes():
    yield d.device_class()
    for i in range(500):
        attributes = ({"model": "big", "numa": n // 4, "uuid": f"GPU-{i}-{n}"} for n in range(8))
        yield node(i)
        yield d.resource_slice(f"node-{i}", [d.device(f"gpu-{n}", a, memory="80Gi") for n, a in enumerate(attributes)])


def devices():
    large = f"device.capacity['{d.DRIVER}'].memory.compareTo(quantity('40Gi')) >= 0"
    for i in range(2000):
        yield d.claim(f"claim-{i}", d.request("gpu", large))
        yield pod(f"pod-{i}", **d.using(f"claim-{i}"))


def preempt():
    # With no kubelet to finish a graceful deletion, the victims must go at once.
    for i in range(4 * NODES):
        yield pod(f"victim-{i}", cpu="900m", node=f"node-{i % NODES}", terminationGracePeriodSeconds=0)
    yield from (pod(f"pod-{i}", cpu=3, priority_class="high") for i in range(1000))


def running_pod(i, *, node_count=NODES, apps=1500):
    status = production.running_status(i)
    return pod(f"running-{i}", node=f"node-{i % node_count}", labels={"app": f"old-{i % apps}"}, status=status)


def running():
    return map(running_pod, range(150_000))


def production_nodes():
    yield from production.namespaces(_PRODUCTION_RUNNING + 5000)
    yield from map(production.node, range(NODES))


def production_pods():
    yield from (production.running_pod(i, NODES) for i in range(_PRODUCTION_RUNNING))
    yield from (production.pod(_PRODUCTION_RUNNING + i, scheduler=SCHEDULER) for i in range(5000))


def production_owners():
    return production.stateful_sets(_PRODUCTION_RUNNING + 5000)


def pod_group_definition():
    return [daemon.pod_group_definition()]


def gangs():
    for gang in range(50):
        yield pod_group(f"gang-{gang}", 100)
        yield from (pod(f"pod-{gang}-{i}", labels={POD_GROUP_LABEL: f"gang-{gang}"}) for i in range(100))


@dataclass(frozen=True)
class Workload:
    layers: tuple[Callable[[], Iterable[dict]], ...]
    """Created in this order."""
    contenders: tuple[str, ...] = ("Berth", "kube-scheduler", "blind binder")
    plugins: dict = field(default_factory=dict)
    meanwhile: Callable[..., Awaitable] = lambda admin: asyncio.sleep(0)
    """Runs until the last Event."""


WORKLOADS = {
    "basic": Workload((nodes, basic)),
    "mixed": Workload((nodes, mixed)),
    "spread": Workload((nodes, one_spread)),
    "anti": Workload((nodes, anti)),
    "csi": Workload((nodes, csi)),
    "devices": Workload((gpu_nodes, devices), ("Berth", "kube-scheduler")),
    "preempt": Workload((nodes, preempt), ("Berth", "kube-scheduler")),
    "full": Workload((nodes, running, basic)),
    "production": Workload(
        (production_nodes, production_pods, production_owners),
        meanwhile=partial(production.update_statuses, pods=_PRODUCTION_RUNNING),
    ),
    "gangs": Workload(
        (nodes, pod_group_definition, gangs),
        ("Berth",),
        {"multiPoint": {"enabled": [{"name": "Coscheduling"}], "disabled": [{"name": "PrioritySort"}]}},
    ),
}
