"""What a request that cannot be met may cost, and what Berth does while it has not looked at every device."""

from random import Random

import pytest

from scheduler.cache.trial import Trial
from scheduler.plugins.devices import allocator, matching
from scheduler.plugins.devices.search import Search
from scheduler.sandbox import devices as d
from scheduler.testing import make_node
from tests.devices.exhaustive import random_claim, random_devices
from tests.devices.rig import ATTRIBUTE, Rig, gpus
from tests.devices.test_allocator import CARDS
from tests.devices.test_preemption import running

SAME_NUMA = [{"matchAttribute": f"{d.DRIVER}/numa"}]


@pytest.fixture
def searches(monkeypatch):
    made = []
    monkeypatch.setattr(allocator, "Search", lambda *arguments: made.append(Search(*arguments)) or made[-1])
    return made


def test_requests_that_together_want_too_many_devices_need_no_search(searches):
    rig = Rig(n1=gpus(30))
    assert not rig.verdict(rig.ask("p", *(d.request(f"r{number}") for number in range(31)))).node
    assert not searches


def test_nodes_that_are_alike_share_one_search(searches):
    rig = Rig(**{f"n{n}": [d.device(f"g{g}", {"numa": 2 * n + g % 2}) for g in range(8)] for n in range(10)})
    assert not rig.verdict(rig.ask("p", d.request(count=5), constraints=SAME_NUMA)).node
    assert len(searches) == 1


def test_a_shared_answer_is_the_one_that_the_node_would_get_by_itself():
    for seed in range(25):
        random, rig = Random(seed), Rig()
        devices = [each.manifest() for each in random_devices(random)]
        other = [each.manifest() for each in random_devices(random)]
        for number in range(4):
            own = [
                each | {key: value for key, value in twin.items() if key != "name"} if random.random() < 0.2 else each
                for each, twin in zip(devices, other * len(devices), strict=False)
            ]
            rig.add(make_node(f"n{number}"), d.resource_slice(f"n{number}", own, sharedCounters=CARDS))
        claim = random_claim(random, "c", most_requests=2).manifest()
        for number in range(6):
            rig.add(claim | {"metadata": {"name": f"c{number}", "namespace": "default"}})
            pod, index = rig.ask(f"p{number}", claim=f"c{number}"), rig.cluster.index(allocator.Devices)
            asker = allocator.Allocator([rig.claim(f"c{number}")], index, index.usage())
            failing = {f"n{n}" for n in range(4) if asker.search(rig.cluster.row(f"n{n}")) is None}
            assert rig.rejections(pod).keys() == failing, f"seed {seed}"
            rig.run()


def test_preemption_does_not_try_a_node_that_would_fail_if_it_were_empty(monkeypatch):
    rig = Rig(n1=gpus(8))
    running(rig, "low")
    monkeypatch.setattr(Trial, "remove", lambda trial, pod: pytest.fail("it was tried"))
    outcome = rig.verdict(rig.ask("p", d.request(count=5), constraints=SAME_NUMA, priority=10))
    assert "1 Preemption is not helpful" in outcome.message


def test_nobody_is_evicted_while_a_costly_selector_has_yet_to_reach_a_free_device(monkeypatch):
    rig = Rig(n1=gpus(1), n2=gpus(1))
    running(rig, "low", on="n1")
    seconds = iter(range(10**6))
    monkeypatch.setattr(matching, "time", type("Clock", (), {"thread_time": lambda: next(seconds)}))
    pod = rig.ask("p", d.request("gpu", f"{ATTRIBUTE}.model == 'big'"), priority=10)
    assert rig.verdict(pod).victims == ()
    rig.advance(10)
    assert rig.verdict(pod).node == "n2"


def cards(name, *, sizes):
    """Each card has four partitions that take 2 of its counter. No proof shows that an odd size wastes 1."""
    sets = [{"name": f"c{n}", "counters": {"memory": {"value": size}}} for n, size in enumerate(sizes)]
    uses = [{"counterSet": each["name"], "counters": {"memory": {"value": 2}}} for each in sets for _ in range(4)]
    devices = [d.device(f"g{n}", consumesCounters=[each]) for n, each in enumerate(uses)]
    return make_node(name), d.resource_slice(name, devices, sharedCounters=sets)


def test_a_node_whose_search_was_cut_short_gets_its_turn_and_nobody_is_evicted_meanwhile(monkeypatch):
    monkeypatch.setattr(allocator, "_WASTED_STEPS", 1)
    monkeypatch.setattr(allocator, "_FEW_STEPS", -200)
    rig = Rig(full=gpus(17))
    running(rig, "low")
    rig.add(*cards("hard", sizes=[3] * 16), *cards("easy", sizes=[4] * 9))
    pod = rig.ask("p", d.request(count=17), priority=10)
    outcome = rig.verdict(pod)
    assert (outcome.node, outcome.victims) == (None, ())
    rig.advance(11)
    assert rig.verdict(pod).node == "easy"
