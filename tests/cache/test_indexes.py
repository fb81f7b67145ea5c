"""After any changes in any order, every index answers as one built from scratch does."""

from contextlib import ExitStack
from random import Random

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from scheduler.cache.cache import Cache
from scheduler.cache.collections import Memo
from scheduler.cache.trial import Trial
from scheduler.framework import ClaimRef, Cluster, Volume, VolumeHold
from scheduler.framework.cluster import declare_indexes
from scheduler.plugins import SHARED_INDEXES
from scheduler.plugins.volumes.kinds import Attachment
from scheduler.testing import make_pod
from scheduler.testing.objects import decode
from tests.cache.readings import readings
from tests.support.churn import CLAIMS, HUGE, VOLUMES, Churn
from tests.support.scenes import changed


def fail(name, error):
    raise error


def new_cache():
    cache = Cache(lambda: 0.0)
    declare_indexes(cache, SHARED_INDEXES, fail)
    return cache


class World:
    """A cache, and beside it a plain record of what it was told."""

    def __init__(self):
        self.cache = new_cache()
        self.objects = {}
        self.pods = {}
        self.assumed = {}
        self.nominated = {}
        self.made = 0

    def rebuilt(self, *, removed=(), placed=()):
        cache, gone = new_cache(), {pod.uid for pod in removed}
        for item in (*self.objects.values(), *self.pods.values()):
            if item.uid not in gone and not any(self.serves(item, pod) for pod in removed):
                cache.put(item)
        for uid, node in self.nominated.items():
            if uid not in gone:
                cache.nominate(self.pods[uid], node)
        for uid, (node, reserved) in self.assumed.items():
            if uid in gone:
                cache.reservations.set(uid, reserved)
            else:
                cache.assume(self.pods[uid], node, reserved)
        for pod in placed:
            cache.put(pod)
        return cache

    def serves(self, item, pod):
        if not isinstance(item, Attachment) or item.spec.node_name != pod.node_name:
            return False
        volume = self.cache.store.get(Volume, item.spec.source.persistent_volume_name)
        return volume is not None and volume.id in Cluster(self.cache).storage.volumes_of(pod)

    def put(self, item):
        self.objects[type(item), item.namespace, item.name] = item
        self.cache.put(item)

    def put_pod(self, pod):
        self.pods[pod.uid] = pod
        if pod.node_name:
            self.settle(pod.uid)
        self.cache.put(pod)

    def settle(self, uid):
        self.assumed.pop(uid, None)
        self.nominated.pop(uid, None)

    def pending(self):
        return [p for p in self.pods.values() if not p.node_name and p.uid not in self.assumed and p.deleted is None]


def add_nodes(world, churn):
    for _ in range(churn.pick([1, 1, 8])):
        world.put(decode(churn.node()))


def add_others(world, churn):
    for _ in range(4):
        world.put(decode(churn.other()))


def remove_object(world, churn):
    if world.objects:
        world.cache.remove(world.objects.pop(churn.pick(list(world.objects))))


def add_pods(world, churn):
    for _ in range(churn.pick([1, 2, 10])):
        world.made += 1
        name = f"p{world.made}"
        world.put_pod(churn.foreign_pod(name) if churn.chance(0.7) else make_pod(name, **churn.rules()))


def change_pod(world, churn):
    if world.pods:
        pod, model = churn.pick(list(world.pods.values())), make_pod("model", **churn.rules())
        fields = [
            {"labels": model.labels},
            {"requests": make_pod("model", cpu=3, memory=churn.pick([1, HUGE])).requests},
            {"started": churn.random.random()},
            {"deleted": 30.0},
            {"node_name": churn.node_name()},
            {"node_name": ""},
        ]
        world.put_pod(changed(pod, **churn.pick(fields)))
        if world.pods[pod.uid].deleted is not None and pod.uid in world.nominated:
            world.nominated[pod.uid] = ""


def remove_pod(world, churn):
    if world.pods:
        pod = world.pods.pop(churn.pick(list(world.pods)))
        world.settle(pod.uid)
        if churn.chance(0.5):
            world.cache.remove(pod)
        else:
            world.cache.put(changed(pod, phase="Succeeded"))


def assume(world, churn):
    if pending := world.pending():
        pod, volume = churn.pick(pending), churn.random.randrange(len(VOLUMES))
        reserved = {VolumeHold(VOLUMES[volume]): ClaimRef("default", CLAIMS[volume])} if churn.chance(0.5) else {}
        world.assumed[pod.uid], world.nominated[pod.uid] = (churn.node_name(), reserved), ""
        world.cache.assume(pod, *world.assumed[pod.uid])


def forget(world, churn):
    if world.assumed:
        uid = churn.pick(list(world.assumed))
        del world.assumed[uid]
        world.cache.forget(uid)


def nominate(world, churn):
    if pending := world.pending():
        pod = churn.pick(pending)
        world.nominated[pod.uid] = churn.node_name() if churn.chance(0.8) else ""
        world.cache.nominate(pod, world.nominated[pod.uid])


def drop_decisions(world, churn):
    world.assumed.clear()
    world.nominated.clear()
    world.cache.drop_decisions()


def rebuild(world, churn):
    if everything := [*world.objects.values(), *world.pods.values()]:
        world.cache.rebuild(churn.pick(everything), removed=False)


def ask(world, churn):
    readings(world.cache)


def try_things_out(world, churn):
    cache, removed, placed = world.cache, [], []
    slots, pods, pending = dict(cache.placed.table.slot_of), list(cache.placed.table.pods.values()), world.pending()
    nodes = [node.name for node in cache.nodes.nodes.values()]
    with ExitStack() as stack:
        for _ in range(churn.pick([1, 2, 3])):
            trial = stack.enter_context(Trial(cache))
            for _ in range(min(3, len(pods))):
                removed.append(pods.pop(churn.random.randrange(len(pods))))
                churn.pick([trial.remove, trial.evict])(removed[-1])
                if churn.chance(0.3):
                    trial.restore(removed.pop())
            if pending and nodes:
                placed.append(pending.pop().on(churn.pick(nodes)))
                trial.place(placed[-1], placed[-1].node_name)
        inside = readings(cache, budgets=False)
    assert inside == readings(world.rebuilt(removed=removed, placed=placed), budgets=False)
    assert cache.placed.table.slot_of == slots


STEPS = [add_nodes, add_others, add_pods, change_pod, remove_object, remove_pod] * 2
STEPS += [assume, assume, forget, nominate, nominate, drop_decisions, rebuild, ask, ask, try_things_out]
# Bounded memos, and notes of rows to redo.
KEPT = {"_answers", "_asked", "_pairs", "classes", "_touched", "_unranked"}


def leftovers(thing, path, seen):
    """The paths of the dicts and sets that still hold something."""
    if id(thing) in seen or isinstance(thing, Memo | np.ndarray):
        return
    seen.add(id(thing))
    if path.endswith("._instances"):
        for key, index in thing.items():
            yield from leftovers(index, f"{path}[{key}]", seen)
    elif isinstance(thing, dict | set):
        if thing and (isinstance(thing, set) or any(value != {} for value in thing.values())):
            yield path
    elif type(thing).__module__.startswith(("scheduler.cache", "scheduler.plugins")):
        for name in vars(thing).keys() - KEPT:
            yield from leftovers(getattr(thing, name), f"{path}.{name}", seen)


@settings(max_examples=60)
@given(st.lists(st.sampled_from(STEPS), min_size=40, max_size=90), st.integers(0, 2**32), st.sampled_from([3, 20]))
def test_every_index_equals_one_rebuilt_from_scratch_and_ends_empty(steps, seed, nodes):
    world, churn = World(), Churn(Random(seed), nodes=nodes)
    # Hypothesis likes runs of one step, which would leave most kinds out.
    for step in (add_others, add_pods, add_nodes, ask, *steps, *churn.random.sample(STEPS, len(STEPS))):
        step(world, churn)
    assert readings(world.cache) == readings(world.rebuilt())

    everything = [*world.objects.values(), *world.pods.values()]
    for item in churn.random.sample(everything, len(everything)):
        world.cache.remove(item)
    assert list(leftovers(world.cache, "cache", set())) == []
