"""The cases that are about the engine's own work, in CPU time and with no API server."""

import time
from statistics import median

from scheduler.sandbox import manifests as m
from scheduler.testing import Harness, make_node, make_pod
from scheduler.testing.objects import decode
from tests.bench.hostile.objects import expression, indexed_pod, preferring, term
from tests.support.daemon import spread

_ROUNDS = 40


def seconds(action):
    began = time.process_time()
    action()
    return time.process_time() - began


def cluster(nodes, **fields):
    harness = Harness()
    harness.add(*(make_node(f"node-{i}", zone=f"zone-{i % 10}", **fields) for i in range(nodes)))
    return harness


def cost_of_placing(harness, pod, *, before=lambda i: None, rounds=_ROUNDS):
    """The median time to add a pod, place it and remove it."""

    def place():
        harness.add(pod)
        assert pod.name in harness.run()
        harness.remove(pod)

    def once(i):
        before(i)
        return seconds(place)

    return median(map(once, range(rounds)))


async def index_labels(scaled):
    nodes, rules = scaled(1000), spread({"batch.kubernetes.io/job-name": "job"})
    for name, fields in (("no rules", {}), ("a spread constraint", {"topologySpreadConstraints": rules})):
        harness = cluster(nodes, cpu=4)
        harness.add(*(holders := [make_pod(f"holder-{i}", cpu=3, node=f"node-{i}") for i in range(nodes)]))
        alone = cost_of_placing(harness, make_pod("unrelated"))
        harness.add(*(indexed_pod(i, cpu=3, **fields) for i in range(scaled(5000))))
        harness.run()
        before = len(harness.attempts)
        harness.remove(holders[0])
        assert len(harness.run()) == 1
        yield f"attempts for one freed slot, with {name}", len(harness.attempts) - before, 20
        yield "an unrelated pod, times its cost alone", cost_of_placing(harness, make_pod("unrelated")) / alone, 5


async def running_terms(scaled):
    harness, plain = cluster(scaled(5000)), make_pod("plain", cpu="10m", labels={"app": "plain"})
    alone = cost_of_placing(harness, plain)
    for name, terms, most in (
        ("keys that no node has", (term(f"example.com/key-{i}") for i in range(1000)), 10),
        ("a key that all have", (term(m.ZONE, expression(f"key-{i}", "DoesNotExist")) for i in range(1000)), None),
    ):
        harness.add(make_pod("costly", node="node-0", affinity=preferring(terms)))
        yield f"a pod beside 1,000 terms with {name}, times its cost", cost_of_placing(harness, plain) / alone, most


async def local_volumes(scaled):
    nodes = scaled(5000)
    harness = cluster(nodes)
    harness.add(m.storage_class("local", provisioner="kubernetes.io/no-provisioner"))
    for i in range(2 * nodes):
        harness.add(m.volume(f"volume-{i}", storage_class="local", node_labels={m.HOSTNAME: f"node-{i % nodes}"}))
    harness.add(decode(m.claim("data", storage_class="local")))
    pod = make_pod("db", claims=["data"])

    def attempt_after(change):
        harness.add(*change)
        return seconds(lambda: harness.verdict(pod))

    assert harness.verdict(pod).node
    quiet = median(attempt_after([]) for _ in range(_ROUNDS))
    for name, nodes in (
        ("a node's label changed", [make_node("node-0", labels={"changed": str(i)}) for i in range(_ROUNDS)]),
        ("a node arrived", [make_node(f"new-{i}") for i in range(_ROUNDS)]),
    ):
        yield f"a pod with a claim after {name}, times its cost", median(attempt_after([n]) for n in nodes) / quiet, 5
