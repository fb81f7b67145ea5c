"""Makes each dimension of an object ten and a hundred times its usual size, alone, and times all that it costs."""

import gc

from scheduler.framework import Service
from scheduler.sandbox import manifests as m
from tests.bench.clusters import progress
from tests.bench.hostile.in_memory import cluster, seconds
from tests.bench.hostile.objects import INDEX, exists_terms, expression, indexed_pod, preferring, term
from tests.support.daemon import spread
from tests.support.scenes import PREFERRED, REQUIRED, bound_claim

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
    "pod: unbound claims": lambda n: [
        m.storage_class("late"),
        *(m.volume(f"v{i}", storage_class="late") for i in range(n)),
        *(m.claim(f"c{i}", storage_class="late") for i in range(n)),
        *_pod(claims=[f"c{i}" for i in range(n)]),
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
    "budget: expressions": lambda n: [_budget("b", *(expression(k, "DoesNotExist") for k in _keys(n))), *_pod()],
    "budget: over one pod": lambda n: [*(_budget(f"b{i}", expression(INDEX, "Exists")) for i in range(n)), *_pod()],
    "Service: selector": lambda n: [_service("s", _keys(n)), *_pod(labels=_keys(n))],
    "Service: over one pod": lambda n: [*(_service(f"s{i}", {"a": "b"}) for i in range(n)), *_pod(labels={"a": "b"})],
    "namespace: labels": lambda n: [
        m.namespace("default", labels=_keys(n)),
        *_avoiding([term(m.ZONE, namespaceSelector={"matchLabels": _keys(n)})]),
    ],
}


def _life(harness, manifests):
    """The time to decode and apply the objects, to try the pod, to serve others beside it, and to remove it all."""
    small, costly = [m.pod(f"small-{i}", priority=20 * (i % 2)) for i in range(10)], manifests[-1]
    running = costly | {"metadata": costly["metadata"] | {"name": "running"}}
    running["spec"] = costly["spec"] | {"nodeName": "node-1"}

    def others():
        for pod in small:
            harness.add(pod)
            harness.run(victims_linger=True)
            harness.remove(pod)

    steps = (
        lambda: harness.add(*manifests, running),
        lambda: harness.run(victims_linger=True),
        others,
        lambda: harness.remove(running, *manifests),
    )
    return [seconds(step) for step in steps]


async def growth(scaled):
    """The nodes are full, so a pod that asks for cpu preempts, and one that does not is scored."""
    nodes, worst_growth, worst_step = scaled(1000), (0.0, ""), (0.0, "")
    harness = cluster(0)
    harness.add(*(m.node(f"node-{i}", cpu=5, zone=f"zone-{i % 10}", labels={"rank": str(i)}) for i in range(nodes)))
    harness.add(*(indexed_pod(i, cpu=1, node=f"node-{i % nodes}") for i in range(5 * nodes)))
    gc.freeze()
    for name, build in DIMENSIONS.items():
        for cpu in (1, 0):
            lives = []
            for manifests in (build(10 * _USUAL), build(100 * _USUAL)):
                if not cpu:
                    manifests[-1]["spec"]["containers"][0].get("resources", {}).get("requests", {}).pop("cpu", None)
                lives.append(_life(harness, manifests))
                harness.add(*(indexed_pod(int(pod[4:]), cpu=1, node=node) for pod, node in _evicted(harness, nodes)))
            progress(f"  {name}, ms: " + " and ".join("/".join(f"{1000 * s:.0f}" for s in life) for life in lives))
            worst_growth = max(worst_growth, (sum(lives[1]) / sum(lives[0]), name))
            worst_step = max(worst_step, (max(lives[1]), name))
    assert not harness.errors
    yield f"steepest growth from 10 to 100 times the size ({worst_growth[1]})", worst_growth[0], 20
    yield f"longest step at 100 times the size ({worst_step[1]}), s", worst_step[0], 1


def _evicted(harness, nodes):
    """The Job's pods that have been evicted since the last call, each with its node."""
    names, harness.evicted = harness.evicted, []
    return [(name, f"node-{int(name[4:]) % nodes}") for name in names if name.startswith("job-")]
