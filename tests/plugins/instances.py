"""Small random clusters with a pod that does not fit, described in plain values and then turned into objects."""

from dataclasses import dataclass, field
from random import Random

from scheduler.model.groups import POD_GROUP_LABEL
from scheduler.sandbox import manifests as m
from scheduler.testing import make_pod
from tests.support.scenes import HOST, REQUIRED, ZONE, bound_claim, pod_group, spread, term, timestamp

PRIORITY = 10
MAX_EVICTABLE = 12
NOW = 1_700_000_000.0


@dataclass
class Machine:
    name: str
    zone: str | None
    cpu: int
    max_pods: int
    attach_limit: int | None
    tainted: bool
    cordoned: bool
    fast: bool

    def domain(self, key):
        return self.name if key == HOST else self.zone


@dataclass
class Tenant:
    name: str
    node: Machine | None
    priority: int
    cpu: int
    app: str
    started: int | None = None
    state: str = "running"
    """Or "terminating", or "nominated"."""
    port: bool = False
    disk: bool = False
    claims: list[str] = field(default_factory=list)
    """The claim "only" is ReadWriteOncePod."""
    team: bool = False
    in_gang: bool = False
    avoids: list[tuple[str, str]] = field(default_factory=list)
    needs: tuple[str, str] | None = None
    spreads: list[tuple[str, str, int, int]] = field(default_factory=list)
    """Key, app, maxSkew and minDomains."""
    wants_fast: bool = False

    @property
    def evictable(self):
        return self.state == "running" and self.priority < PRIORITY

    @property
    def labels(self):
        gang = {POD_GROUP_LABEL: "gang"} if self.in_gang else {}
        return {"app": self.app, "team": str(self.team), **gang}


@dataclass
class Instance:
    nodes: list[Machine]
    tenants: list[Tenant]
    pod: Tenant
    budgets: dict[tuple[str, str], int]
    """Disruptions allowed, by the label that each budget selects."""
    disrupted: set[str]
    gang_minimum: int
    volume_zone: str | None
    """Where the claim "own" is."""
    volume_has_affinity: bool
    strict: bool


def random_instance(random: Random) -> Instance:
    def chance(share):
        return random.random() < share

    def key():
        return ZONE if chance(0.75) else HOST

    def app():
        return random.choice("xxxyz")

    zones = "abc"[: random.choice([1, 2, 2, 3])]
    nodes = [
        Machine(
            name=f"n{number}",
            zone=None if chance(0.03) else zones[number % len(zones)],
            cpu=random.randint(2, 7),
            max_pods=random.choice([2, 3, 110, 110, 110]),
            attach_limit=random.choice([None, 1, 2]),
            tainted=chance(0.12),
            cordoned=chance(0.08),
            fast=chance(0.7),
        )
        for number in range(random.randint(3, 7))
    ]
    tenants = []
    priorities = [random.choice([-3, 0, 0, 1, 1, 2, 5]) for _ in range(random.randint(5, MAX_EVICTABLE))]
    for number, priority in enumerate(priorities + random.choices([PRIORITY, 20], k=random.randint(0, 3))):
        states = ["running", "terminating", "nominated"]
        tenants.append(
            Tenant(
                name=f"p{number:02}",
                node=random.choice(nodes),
                priority=priority,
                cpu=random.choice([0, 1, 1, 2, 3]),
                app=app() if priority < PRIORITY else random.choice("xyzzz"),
                started=random.choice([None, *range(6)]),
                state=random.choices(states, [16, 1, 0 if priority < PRIORITY else 5])[0],
                port=chance(0.2),
                disk=chance(0.15),
                claims=random.choices(["only", "v1", "v2", "v3", "v4"], k=random.choice([0, 0, 0, 1, 1, 2])),
                team=chance(0.3),
                in_gang=chance(0.25),
                avoids=[(key(), app())] if chance(0.1) else [],
            )
        )
    pod = Tenant(
        name="preemptor",
        node=None,
        priority=PRIORITY,
        cpu=random.randint(0, 4),
        app=app(),
        port=chance(0.3),
        disk=chance(0.15),
        claims=[name for name in ("only", "own", "v1") if chance(0.2)],
        avoids=[(key(), app()) for _ in range(random.choice([0, 1, 1, 2]))],
        needs=(key(), app()) if chance(0.2) else None,
        spreads=[
            (each, app(), random.choice([1, 1, 2]), random.choice([1, 1, 1, 3]))
            for each, share in ((ZONE, 0.5), (HOST, 0.2))
            if chance(share)
        ],
        wants_fast=chance(0.2),
    )
    labels = [("app", "x"), ("app", "y"), ("team", "True")]
    return Instance(
        nodes=nodes,
        tenants=tenants,
        pod=pod,
        budgets={label: random.randint(0, 4) for label in labels if chance(0.25)},
        disrupted={tenant.name for tenant in tenants if chance(0.1)},
        gang_minimum=random.randint(1, 3),
        volume_zone=random.choice([None, *zones]),
        volume_has_affinity=chance(0.5),
        strict=chance(0.4),
    )


def objects_of(instance: Instance):
    """Everything but the preemptor."""
    for node in instance.nodes:
        taints = [m.taint("busy")] if node.tainted else []
        sizes = {"cpu": node.cpu, "pods": node.max_pods, "zone": node.zone}
        yield m.node(node.name, **sizes, labels={"fast": str(node.fast)}, taints=taints, unschedulable=node.cordoned)
        yield m.csi_node(node.name, limit=node.attach_limit)
    yield from bound_claim("only", access_modes=["ReadWriteOncePod"])
    zone = instance.volume_zone and {ZONE: instance.volume_zone}
    yield from bound_claim("own", **{"node_labels" if instance.volume_has_affinity else "labels": zone})
    for name in ("v1", "v2", "v3", "v4"):
        yield from bound_claim(name)
    for (key, value), allowed in instance.budgets.items():
        status = {"disruptionsAllowed": allowed, "disruptedPods": dict.fromkeys(instance.disrupted)}
        yield m.disruption_budget(f"{key}-{value}", match_labels={key: value}, status=status)
    yield pod_group("gang", instance.gang_minimum)
    for tenant in instance.tenants:
        yield pod_of(tenant)
        for claim in tenant.claims if tenant.state != "nominated" else ():
            yield m.volume_attachment(f"{claim}-{tenant.node.name}", volume=claim, node=tenant.node.name)


def pod_of(tenant: Tenant):
    volumes = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in tenant.claims]
    status = {} if tenant.started is None else {"startTime": timestamp(tenant.started)}
    if tenant.state == "nominated":
        status["nominatedNodeName"] = tenant.node.name
    return make_pod(
        tenant.name,
        node=tenant.node.name if tenant.node and tenant.state != "nominated" else None,
        priority=tenant.priority,
        cpu=tenant.cpu,
        labels=tenant.labels,
        host_ports=[80] * tenant.port,
        volumes=volumes + [{"name": "disk", "iscsi": {"iqn": "shared"}}] * tenant.disk,
        nodeSelector={"fast": "True"} if tenant.wants_fast else {},
        affinity={
            "podAntiAffinity": {REQUIRED: [term(*each) for each in tenant.avoids]},
            "podAffinity": {REQUIRED: [term(*tenant.needs)] if tenant.needs else []},
        },
        topologySpreadConstraints=[spread(k, app, maxSkew=skew, minDomains=n) for k, app, skew, n in tenant.spreads],
        metadata={"deletionTimestamp": timestamp(NOW + 30)} if tenant.state == "terminating" else {},
        status=status,
    )
