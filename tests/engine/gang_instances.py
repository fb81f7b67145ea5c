"""Small random gangs, and a search of every way to place them that shares no code with Berth's filters.

`python -m tests.engine.gang_instances 5000` compares the two on that many instances.
"""

import sys
from collections import Counter
from random import Random
from typing import NamedTuple

from scheduler.testing import make_node, make_pod
from tests.support.scenes import HOST, ZONE, avoiding, member, near, pod_group, scene

PORT = 8080


class Node(NamedTuple):
    name: str
    cpu: int
    labels: dict


class Pod(NamedTuple):
    cpu: int
    app: str
    selector: tuple = ()
    near: tuple = ()
    avoiding: tuple = ()
    port: bool = False
    priority: int = 5

    def fields(self):
        affinity = (near(*self.near) if self.near else {}) | (avoiding(*self.avoiding) if self.avoiding else {})
        fields = {"cpu": self.cpu, "labels": {"app": self.app}, "priority": self.priority, "affinity": affinity}
        return fields | {
            "nodeSelector": dict([self.selector] if self.selector else []),
            "host_ports": [PORT] * self.port,
        }


class Instance(NamedTuple):
    nodes: list
    running: list
    """Pairs of a pod and its node."""
    members: list
    minimum: int
    in_one_zone: bool

    def harness(self, seed=0, **options):
        harness = scene(Coscheduling={}, seed=seed, **options)
        harness.add(*(make_node(node.name, cpu=node.cpu, labels=node.labels) for node in self.nodes))
        harness.add(*(make_pod(f"r{i}", node=node.name, **pod.fields()) for i, (pod, node) in enumerate(self.running)))
        harness.add(pod_group("g", self.minimum, topology=ZONE if self.in_one_zone else None))
        harness.add(*(member("g", number, **pod.fields()) for number, pod in enumerate(self.members)))
        return harness


def random_instance(random):
    def maybe(chance, *values):
        return tuple(random.choice(each) for each in values) if random.random() < chance else ()

    def pod(rules):
        selectors = [("disk", "ssd"), ("disk", "hdd"), (ZONE, "a"), (HOST, random.choice(nodes).name)]
        return Pod(
            cpu=random.choice([1, 1, 2, 2, 3, 4]),
            app=random.choice("xxyz"),
            selector=random.choice(selectors) if random.random() < rules else (),
            near=maybe(rules, [HOST, ZONE, ZONE], "xxy"),
            avoiding=maybe(rules, [HOST, HOST, ZONE], "xyz"),
            port=random.random() < rules,
            priority=random.choice([5, 5, 5, 7]),
        )

    nodes = []
    for name in (f"n{number}" for number in range(random.randint(2, 5))):
        labels = {HOST: name, ZONE: random.choice("aabbc"), "disk": random.choice(["ssd", "hdd"])}
        nodes.append(Node(name, random.choice([2, 3, 4, 4, 6]), labels))
    running = [(pod(0.15)._replace(cpu=1, near=(), priority=9), node) for node in nodes if random.random() < 0.3]
    members, rules = [], random.choice([0.1, 0.25, 0.4])
    for _ in range(random.choice([2, 3, 4, 4, 5, 5, 5])):
        members.append(random.choice(members) if members and random.random() < 0.25 else pod(rules))
    minimum = max(2, len(members) - random.choice([0, 0, 0, 1, 2]))
    return Instance(nodes, running, members, minimum, in_one_zone=random.random() < 0.15)


def fits(pod, node, placed):
    def apps_around(key):
        return [other.app for other, at in placed if at.labels[key] == node.labels[key]]

    here = [other for other, at in placed if at is node]
    if pod.cpu + sum(other.cpu for other in here) > node.cpu or (pod.port and any(other.port for other in here)):
        return False
    if pod.selector and node.labels[pod.selector[0]] != pod.selector[1]:
        return False
    if pod.avoiding and pod.avoiding[1] in apps_around(pod.avoiding[0]):
        return False
    for other, at in placed:
        key, app = other.avoiding or (HOST, None)
        if app == pod.app and at.labels[key] == node.labels[key]:
            return False
    if pod.near and pod.near[1] not in apps_around(pod.near[0]):
        return pod.app == pod.near[1] and all(other.app != pod.app for other, _ in placed)
    return True


def can_place(instance, only=None):
    """Whether enough members fit one after another, in any order. `only` gives the one node for each by its number."""
    seen = set()

    def extend(chosen):
        if len(chosen) >= (len(only) if only else instance.minimum):
            return True
        if (state := frozenset((number, node.name) for number, node in chosen)) in seen:
            return False
        seen.add(state)
        placed = [*instance.running, *((instance.members[number], node) for number, node in chosen)]
        return any(
            extend([*chosen, (number, node)])
            for number, pod in enumerate(instance.members)
            if number not in dict(chosen)
            for node in instance.nodes
            if not only or only.get(number) == node.name
            if not (instance.in_one_zone and chosen) or node.labels[ZONE] == chosen[0][1].labels[ZONE]
            if fits(pod, node, placed)
        )

    return extend([])


def nodes_by_number(placed):
    return {int(name.removeprefix("g-")): node for name, node in placed.items() if name.startswith("g-")}


def compare(seed):
    """Returns whether a placement exists."""
    instance = random_instance(Random(seed))
    placed = nodes_by_number(instance.harness(seed, without=["DefaultPreemption"]).run())
    assert bool(placed) == can_place(instance), (seed, instance)
    if placed:
        assert len(placed) >= instance.minimum, (seed, placed)
        assert can_place(instance, only=placed), (seed, placed)
    return bool(placed)


def compare_preempting(seed):
    """The same with pods of low priority added. Returns whether the gang had to evict some."""
    instance = random_instance(random := Random(seed))
    low = [
        (Pod(random.choice([1, 2]) if node.cpu > 2 else 1, "w", priority=random.choice([0, 1])), node)
        for node in instance.nodes
        for _ in range(random.choice([0, 1, 2] if node.cpu > 4 else [0, 1, 1]))
    ]
    crowded = instance._replace(running=instance.running + low)
    harness = crowded.harness(seed)
    first = harness.verdict(member("g", 0, **instance.members[0].fields()))
    placed, must_evict = nodes_by_number(harness.run()), can_place(instance) and not can_place(crowded)
    assert bool(placed) == can_place(instance), (seed, crowded)
    assert ("waiting for other pods to leave" in first.message) == must_evict, (seed, crowded)
    staying = [each for number, each in enumerate(crowded.running) if f"r{number}" not in harness.evicted]
    assert can_place(instance._replace(running=staying), only=placed) if placed else not harness.evicted, seed
    return must_evict


if __name__ == "__main__":
    counts = Counter(map(compare, range(int(sys.argv[1]))))
    evicted = sum(map(compare_preempting, range(int(sys.argv[1]))))
    print(f"With pods of low priority added, Berth evicted for just the {evicted} gangs that needed it.")
    print(f"Without them, it placed all {counts[True]} gangs that fit, and none of the {counts[False]} others.")
