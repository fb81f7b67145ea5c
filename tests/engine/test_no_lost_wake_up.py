"""Once changes are drained, and long before the five-minute flush, every parked pod really does not fit."""

from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from scheduler.engine.queue import State
from scheduler.engine.results import Placement
from scheduler.model.node import Node
from scheduler.model.pod import Pod
from scheduler.testing import make_pod
from scheduler.testing.objects import decode
from tests.support.churn import GANGS, Churn
from tests.support.scenes import changed, engine_of, member, scene


class World:
    def __init__(self, churn, **options):
        self.harness = scene(Coscheduling={}, **options)
        self.engine = engine_of(self.harness)
        self.churn = churn
        self.objects = {}
        self.made = 0
        # Equal members make a gang's result independent of the order that they are placed in.
        self.gang_rules = {name: {"cpu": 1, "priority": churn.pick([0, 2])} for name in GANGS}

    def put(self, manifest):
        item = decode(manifest)
        self.objects[type(item), item.namespace, item.name] = item
        self.harness.add(item)

    def number(self):
        self.made += 1
        return self.made

    def pods(self):
        return list(self.engine.cache.pods.values())


def add_node(world, churn):
    world.put(churn.node())


def change_node(world, churn):
    """One field at a time, so that no hint can lean on another's event."""
    if nodes := [item for item in world.objects.values() if isinstance(item, Node)]:
        node, model = churn.pick(nodes), decode(churn.node())
        field = churn.pick(["labels", "taints", "unschedulable", "allocatable"])
        world.put(changed(node, **{field: getattr(model, field)}))


def add_other(world, churn):
    world.put(churn.other())


def remove_object(world, churn):
    if world.objects:
        world.harness.remove(world.objects.pop(churn.pick(list(world.objects))))


def add_foreign_pod(world, churn):
    world.harness.add(churn.foreign_pod(f"f{world.number()}"))


def add_replicas(world, churn):
    rules = churn.rules()
    world.harness.add(*(make_pod(f"p{world.number()}", **rules) for _ in range(churn.pick([1, 1, 1, 2, 14]))))


def add_members(world, churn):
    name = churn.pick(GANGS)
    world.harness.add(*(member(name, world.number(), **world.gang_rules[name]) for _ in range(churn.pick([1, 2, 12]))))


def change_pod(world, churn):
    if pods := [pod for pod in world.pods() if pod.node_name or not pod.name.startswith(GANGS)]:
        pod, model = churn.pick(pods), make_pod("model", **churn.rules())
        fields = [{"labels": model.labels}, {"requests": model.requests}, {"deleted": world.harness.cluster.now() + 30}]
        world.harness.add(changed(pod, **churn.pick(fields)))


def remove_pods(world, churn):
    cache = world.engine.cache
    holding = [pod for pod in world.pods() if cache.placed.get(pod.uid) or cache.nominated_node(pod.uid)]
    pods: list[Pod] = churn.pick([holding, holding, [pod for pod in holding if pod.deleted], world.pods()])
    world.harness.remove(*churn.random.sample(pods, min(len(pods), churn.pick([1, 1, 3]))))


def fail_a_binding(world, churn):
    if assumed := sorted(world.engine.cache.assumed):
        world.engine.bind_failed(world.engine.cache.pods[churn.pick(assumed)], error=False)


def check(world):
    engine, units = world.engine, {}
    for entry in engine.queue.entries.values():
        assert entry.state in (State.UNSCHEDULABLE, State.IN_FLIGHT), entry
        if entry.state is State.UNSCHEDULABLE:
            pod = entry.pod
            nominated = engine.cache.nominated_node(pod.uid) and pod.uid
            units.setdefault(engine.gangs.key(pod) or nominated or pod.shape, []).append(pod)
    for unit in units.values():
        placements = [result for result in engine.schedule(unit) if isinstance(result, Placement)]
        assert not placements, world.harness.pending[placements[0].pod.name]


STEPS = [add_node, change_node, change_node, remove_object, add_foreign_pod, add_foreign_pod, add_members]
STEPS += [add_other, add_other, add_other, add_replicas, add_replicas, change_pod, change_pod, fail_a_binding]
STEPS += [remove_pods] * 3


def play(seed, *, options):
    churn = Churn(Random(seed), nodes=4)
    world = World(churn, **options)
    began = world.harness.cluster.now()
    for step in [add_node] * 4 + [add_other] * 25:
        step(world, churn)
    for step in churn.random.choices(STEPS, k=50):
        step(world, churn)
        if churn.chance(0.8):
            world.harness.run(victims_linger=churn.chance(0.7))
            check(world)
    assert world.harness.cluster.now() - began < 300


PROFILES = [{}, {"CrossNodePreemption": {}}, {"without": ["DefaultPreemption"]}]


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.sampled_from(PROFILES))
def test_no_parked_pod_fits(seed, options):
    play(seed, options=options)
