"""Compares CrossNodePreemption with a search of all victim sets: `python -m tests.plugins.exhaustive 10000`."""

import sys
from collections import Counter
from functools import cache
from itertools import count, islice
from random import Random

from scheduler.engine.engine import Engine
from scheduler.engine.results import Unplaced
from scheduler.testing.objects import decode
from tests.plugins.instances import MAX_EVICTABLE, NOW, objects_of, pod_of, random_instance
from tests.plugins.oracle import Oracle
from tests.support.scenes import engine_of, scene

UNLIMITED = 10**9


def blocked_instances(how_many):
    """Each seed whose pod does not fit as things are, with its oracle."""
    oracles = ((seed, Oracle(random_instance(Random(seed)))) for seed in count())
    for seed, oracle in islice((each for each in oracles if not each[1].fits_now.any()), how_many):
        oracle.search()
        yield seed, oracle


@cache
def _profile(plugin, **args):
    without = [] if plugin == "DefaultPreemption" else ["DefaultPreemption"]
    return engine_of(scene(without=without, **{plugin: args})).cycles["berth"].profile


def answer(instance, plugin, **args):
    """The position of the chosen node and the names of the victims, or None."""
    profile = _profile(plugin, respectDisruptionBudgets=instance.strict, **args)
    engine = Engine([profile], clock=lambda: NOW, random=Random(0))
    for item in objects_of(instance):
        engine.put(decode(item))
    [verdict] = engine.schedule([pod_of(instance.pod)])
    assert isinstance(verdict, Unplaced) and not verdict.error, verdict
    if not verdict.plan:
        return None
    return [node.name for node in instance.nodes].index(verdict.nominated_node), {v.pod.name for v in verdict.victims}


def sound_answer(oracle, *, max_trials):
    """CrossNodePreemption's answer, once it has proved permitted, sufficient and minimal."""
    found = answer(oracle.instance, "CrossNodePreemption", maxVictims=MAX_EVICTABLE, maxTrials=max_trials)
    if found:
        node, victims = found
        assert victims <= {tenant.name for tenant in oracle.evictable}, f"may not evict all of {victims}"
        assert oracle.permitted[oracle.number(victims)], f"{victims} go beyond a budget"
        assert oracle.fits[oracle.number(victims), node], f"{victims} are not enough"
        spare = [name for name in victims if oracle.fits[oracle.number(victims - {name}), node]]
        assert not spare, f"{spare} could be spared"
    return found


def compare(how_many):
    """Raises AssertionError at the first difference, and otherwise counts the kinds of instance."""
    tally = Counter()
    for seed, oracle in blocked_instances(how_many):
        try:
            tally.update(_compare(oracle))
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}\n{oracle.instance}") from error
    return tally


def _compare(oracle):
    found = sound_answer(oracle, max_trials=UNLIMITED)
    cost = found and tuple(oracle.costs[oracle.number(found[1])].tolist())
    best, required = oracle.cheapest(oracle.fits), oracle.cheapest(oracle.fits_beside_peers)
    yield "instances"
    if cost != best:
        # Berth need not evict every peer of a self-affine pod to make it the first of its kind.
        assert required is None or (cost and cost <= required), f"found {found} at {cost}, not {required}"
        yield "cheapest only by becoming the first of its kind"
    if not found:
        yield "no answer"
        return
    node = oracle.instance.nodes[found[0]]
    elsewhere = sum(tenant.name in found[1] and tenant.node is not node for tenant in oracle.evictable)
    yield "answered"
    yield f"victims on other nodes: {min(elsewhere, 2)}{' or more' * (elsewhere > 1)}"


if __name__ == "__main__":
    for kind, number in sorted(compare(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000).items()):
        print(f"{number:6} {kind}")
