"""Makes each dimension of an object ten and a hundred times its usual size, alone, and times all that it costs."""

import gc
from functools import partial
from itertools import product

from scheduler.engine.slices import LIMIT_SECONDS
from scheduler.framework import Service
from scheduler.sandbox import manifests as m
from tests.bench.clusters import progress
from tests.bench.hostile.in_memory import seconds
from tests.bench.hostile.objects import INDEX, exists_terms, expression, indexed_pod, preferring, term
from tests.support.daemon import GANG_LABEL, spread
from tests.support.scenes import PREFERRED, REQUIRED, bound_claim, pod_group, scene

_USUAL = 10
"""The size of every dimension on a large but ordinary object."""


def _keys(n):
    return {f"example.com/key-{i}": str(i) for i in range(n)}


def _pod(**fields):
    return [m.pod("costly", **{"cpu": 1, "priority": 10, **fields})]


def _avoiding(terms):
    return _pod(affinity={"podAntiAffinity": {REQUIRED: list(terms)}})


def _node_terms(n):
    return [{"matchExpressions": [expression("rank", "Gt", str(i))]} for i in range(n)]


def _nodes(**fields):
    return [m.node(f"large-{i}", **fields) for i in range(100)]


def _service(name, selector):
    return m.reference(Service.resource, name, namespace="default") | {"spec": {"selector": selector}}


def _budget(name, *expressions):
    made = m.disruption_budget(name, match_labels={}, status={"disruptionsAllowed": 5})
    made["spec"]["selector"]["matchExpressions"] = list(expressions)
    return made


def _claiming(n, **fields):
    """Claims that wait for their pod. `fields` holds functions of a claim's number."""
    claims = [m.claim(f"c{i}", storage_class="late", **{k: of(i) for k, of in fields.items()}) for i in range(n)]
    return [m.storage_class("late"), *claims, *_pod(claims=[f"c{i}" for i in range(n)])]


def _free(n, **fields):
    return [m.volume(f"v{i}", storage_class="late", **{k: of(i) for k, of in fields.items()}) for i in range(n)]


def _metered(n):
    fields = {"storage_class": "late", "capacity": "1Pi", "node_labels": {m.ZONE: "zone-1"}}
    return [m.csi_driver(storageCapacity=True), *(m.storage_capacity(f"s{i}", **fields) for i in range(n))]


def _gang(n, *, topology=None, **fields):
    def member(i):
        own = {"cpu": 1, "priority": 10, "labels": {GANG_LABEL: "big"}} | {key: of(i) for key, of in fields.items()}
        return m.pod(f"member-{i}", **own)

    return [pod_group("big", n, topology=topology), *map(member, range(n))]


DIMENSIONS = {
    "pod: labels": lambda n: _pod(labels=_keys(n)),
    "pod: annotations": lambda n: _pod(annotations=_keys(n)),
    "pod: containers": lambda n: _pod(containers=[m.container(f"c{i}", requests={f"a.io/r{i}": 1}) for i in range(n)]),
    "pod: resources": lambda n: _pod(requests=dict.fromkeys(_keys(n), 1)),
    "pod: host ports": lambda n: _pod(host_ports=range(1, n + 1)),
    "pod: tolerations": lambda n: _pod(
        tolerations=[{"key": "sla", "operator": "Gt", "value": str(i)} for i in range(n)]
    ),
    "pod: node selector": lambda n: _pod(nodeSelector=_keys(n)),
    "pod: required node terms": lambda n: _pod(
        affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": _node_terms(n)}}}
    ),
    "pod: preferred node terms": lambda n: _pod(
        affinity={"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": each} for each in _node_terms(n)]}}
    ),
    "pod: preferred pod terms": lambda n: _pod(affinity=preferring(exists_terms(n))),
    "pod: required affinity terms": lambda n: _pod(affinity={"podAffinity": {REQUIRED: list(exists_terms(n))}}),
    "pod: required anti-affinity terms": lambda n: _avoiding(exists_terms(n)),
    "pod: a term's expressions": lambda n: _avoiding(
        [term(m.ZONE, *(expression(k, "DoesNotExist") for k in _keys(n)))]
    ),
    "pod: a term's values": lambda n: _avoiding([term(m.HOSTNAME, expression(INDEX, "NotIn", *map(str, range(n))))]),
    "pod: a term's namespaces": lambda n: _avoiding([term(m.ZONE, namespaces=[f"team-{i}" for i in range(n)])]),
    "pod: spread constraints": lambda n: _pod(topologySpreadConstraints=[spread({"a": "b"}, k)[0] for k in _keys(n)]),
    "pod: claims": lambda n: [
        *(each for i in range(n) for each in bound_claim(f"c{i}")),
        *_pod(claims=[f"c{i}" for i in range(n)]),
    ],
    "pod: unbound claims": lambda n: [*_free(n), *_claiming(n)],
    "pod: unbound claims of many sizes": lambda n: [
        *_free(n, size=lambda i: i + 1),
        *_claiming(n, size=lambda i: i + 1),
    ],
    "pod: claims to provision": lambda n: [*_metered(3), *_claiming(n)],
    "pod: inline disks": lambda n: _pod(
        volumes=[{"name": f"d{i}", "gcePersistentDisk": {"pdName": f"d{i}"}} for i in range(n)]
    ),
    "node: pods": lambda n: [
        m.node("large", cpu=n, pods=2 * n),
        *(m.pod(f"tenant-{i}", cpu=1, node="large") for i in range(n)),
        *_pod(cpu=n),
    ],
    "node: attached volumes": lambda n: [
        m.csi_node("node-1", limit=n),
        *(m.volume(f"v{i}", claim="gone") for i in range(n)),
        *(m.volume_attachment(f"a{i}", volume=f"v{i}", node="node-1") for i in range(n)),
        *bound_claim("data"),
        *_pod(claims=["data"]),
    ],
    "node: labels": lambda n: [*_nodes(labels=_keys(n)), *_pod(nodeSelector=_keys(n))],
    "node: taints": lambda n: [
        *(m.node(f"large-{i}", taints=[m.taint(key, str(i)) for key in _keys(n)]) for i in range(100)),
        *_pod(tolerations=[{"key": key, "operator": "Exists"} for key in _keys(n)]),
    ],
    "node: resources": lambda n: [*_nodes(resources=_keys(n)), *_pod(requests=_keys(n))],
    "node: images": lambda n: [
        *_nodes(status={"images": [{"names": [f"i{i}:v1"], "sizeBytes": 10**8} for i in range(n)]}),
        *_pod(containers=[m.container(f"c{i}", image=f"i{i}:v1") for i in range(n)]),
    ],
    "volume: node terms": lambda n: [
        *bound_claim("data", nodeAffinity={"required": {"nodeSelectorTerms": _node_terms(n)}}),
        *_pod(claims=["data"]),
    ],
    "volume: zones": lambda n: [
        *bound_claim("data", labels={m.ZONE: "__".join(f"zone-{i}" for i in range(n))}),
        *_pod(claims=["data"]),
    ],
    "volume: pods that share it": lambda n: [
        *(m.pod(f"reader-{i}", claims=["data"], node=f"node-{i % 10}") for i in range(n)),
        *bound_claim("data"),
        *_pod(claims=["data"]),
    ],
    "volume: free ones on a node": lambda n: [*_free(n, node_labels=lambda i: {m.HOSTNAME: "node-2"}), *_claiming(2)],
    "volume: capacities of its class": lambda n: [*_metered(n), *_claiming(2)],
    "gang: members": _gang,
    "gang: members in one zone": lambda n: _gang(n, topology=m.ZONE),
    "gang: members, no two alike": lambda n: _gang(n, memory=lambda i: f"{1 + i}Ki"),
    "gang: members that spread": lambda n: _gang(n, topologySpreadConstraints=lambda i: spread({GANG_LABEL: "big"})),
    "gang: members with a claim each": lambda n: [
        *(each for i in range(n) for each in bound_claim(f"c{i}")),
        *_gang(n, claims=lambda i: [f"c{i}"]),
    ],
    "budget: expressions": lambda n: [_budget("b", *(expression(k, "DoesNotExist") for k in _keys(n))), *_pod()],
    "budget: over one pod": lambda n: [*(_budget(f"b{i}", expression(INDEX, "Exists")) for i in range(n)), *_pod()],
    "Service: selector": lambda n: [_service("s", _keys(n)), *_pod(labels=_keys(n))],
    "Service: over one pod": lambda n: [*(_service(f"s{i}", {"a": "b"}) for i in range(n)), *_pod(labels={"a": "b"})],
    "namespace: labels": lambda n: [
        m.namespace("default", labels=_keys(n)),
        *_avoiding([term(m.ZONE, namespaceSelector={"matchLabels": _keys(n)})]),
    ],
}


def full_cluster(nodes):
    """Its nodes have no cpu left, so a pod that asks for some preempts, and one that does not is scored."""
    harness = scene(Coscheduling={})
    harness.add(*(m.node(f"node-{i}", cpu=5, zone=f"zone-{i % 10}", labels={"rank": str(i)}) for i in range(nodes)))
    harness.add(*(indexed_pod(i, cpu=1, node=f"node-{i % nodes}") for i in range(5 * nodes)))
    return harness


def life(harness, manifests, measure, *, preempts):
    """Measures each step: to apply the objects, to try the pod, to serve others beside it, and to remove it all."""
    if not preempts:
        for pod in (each for each in manifests if each["kind"] == "Pod"):
            pod["spec"]["containers"][0].get("resources", {}).get("requests", {}).pop("cpu", None)
    costly = manifests[-1]
    running = costly | {"metadata": costly["metadata"] | {"name": "running"}}
    running["spec"] = costly["spec"] | {"nodeName": "node-1"}
    # The pods arrive before their claims and leave after them, which costs the most.
    everything = [running, *reversed(manifests)]

    def serve(pod):
        harness.add(pod)
        harness.run(victims_linger=True)
        harness.remove(pod)

    steps = (
        partial(harness.add, *everything),
        partial(harness.run, victims_linger=True),
        *(partial(serve, m.pod(f"small-{i}", priority=20 * i)) for i in range(2)),
        partial(harness.remove, *reversed(everything)),
    )
    costs = [measure(step) for step in steps]
    assert not harness.errors
    return costs


async def growth(scaled, names=DIMENSIONS):
    steepest, longest = (0.0, ""), (0.0, "")
    for name, preempts in product(names, (True, False)):
        lives = []
        for times in (10, 100):
            harness, manifests = full_cluster(scaled(250)), DIMENSIONS[name](times * _USUAL)
            gc.collect()
            lives.append(life(harness, manifests, seconds, preempts=preempts))
        progress(f"  {name}, ms: " + " and ".join("/".join(f"{1000 * s:.0f}" for s in each) for each in lives))
        steepest = max(steepest, (sum(lives[1]) / sum(lives[0]), name))
        # The daemon searches for a gang in slices, and applies objects one at a time.
        if not name.startswith("gang"):
            longest = max(longest, (max(lives[1][1:-1]), name))
    yield f"steepest growth from 10 to 100 times the size ({steepest[1]})", steepest[0], 20
    # The daemon never finishes an attempt that takes longer than this.
    yield f"longest attempt at 100 times the size ({longest[1]}), s", longest[0], LIMIT_SECONDS[-1]
