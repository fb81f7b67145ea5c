"""Matching claims to free volumes on all nodes at once gives what matching them on each node would."""

from random import Random

import pytest

from scheduler.framework import Claim, Selector, Volume
from scheduler.plugins.volumes.rules import match_volumes
from scheduler.sandbox import manifests as m
from scheduler.testing import make_node
from tests.support.scenes import HOST, ZONE, scene

NODES = [f"n{i}" for i in range(5)]


def random_node(random, name):
    return make_node(name, zone=random.choice("ab"))


def random_volume(random, number):
    """No two have the same size, so there is one right answer."""
    reach = random.choice([None, {ZONE: "a"}, {HOST: random.choice(NODES)}, {HOST: random.choice(NODES), ZONE: "b"}])
    labels = {"disk": random.choice(["ssd", "hdd"])}
    return m.volume(f"v{number}", size=number + 1, storage_class="local", node_labels=reach, labels=labels)


def one_by_one(claims, volumes, node):
    free = sorted((v for v in volumes if not v.reach or v.reach.matches(node.name, node.labels)), key=lambda v: v.size)
    for claim in claims:
        selector = Selector.parse(claim.spec.selector) if claim.spec.selector else Selector()
        volume = next((v for v in free if v.size >= claim.size and selector.matches(v.metadata.labels)), None)
        free = [each for each in free if each is not volume]
        yield volume


@pytest.mark.parametrize("seed", range(20))
def test_each_claim_gets_the_smallest_volume_that_is_left(seed):
    random = Random(seed)
    harness = scene(*(random_node(random, name) for name in NODES), *(random_volume(random, i) for i in range(20)))
    for i in range(8):
        selector = random.choice([None, None, {"matchLabels": {"disk": "ssd"}}])
        harness.add(m.claim(f"c{i}", size=random.choice([1, 1, 9]), storage_class="local", selector=selector))
    cluster = harness.cluster
    claims = list(cluster.all(Claim))
    for _ in range(6):
        matches, taken = list(match_volumes(claims, cluster)), []
        for claim, match in zip(claims, matches, strict=True):
            taken.append(cluster.storage.smallest_free_volumes(claim, taken=taken))
            assert taken[-1].tolist() == match.volumes.tolist()
        for node in filter(None, map(cluster.find_node, NODES)):
            found = [match.volume_for(cluster.row(node.name), cluster) for match in matches]
            assert found == list(one_by_one(claims, cluster.all(Volume), node))
        harness.remove(random_node(random, random.choice(NODES)), random_volume(random, random.randrange(20)))
        harness.add(random_node(random, random.choice(NODES)), random_volume(random, random.randrange(20)))
