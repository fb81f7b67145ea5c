"""The allocator against an exhaustive search."""

from collections import Counter
from random import Random

from scheduler.sandbox import devices as d
from scheduler.testing import make_pod
from tests.devices.exhaustive import COUNTER, best_options, is_valid, random_claim, random_devices
from tests.devices.rig import Rig

SEEDS = range(150)
CARDS = [{"name": card, "counters": {"n": {"value": COUNTER}}} for card in "ab"]


def picks_of(rig, claims, devices):
    for claim in claims:
        results = rig.claim(claim.name).status.allocation.results
        for option in (option for options in claim.requests for option in options):
            if names := [each.device for each in results if each.request == option.name]:
                assert len(set(names)) == len(names)
                yield claim, option, tuple(device for device in devices if device.name in names)


def test_it_finds_the_preferred_valid_allocation_whenever_there_is_one():
    rig, outcomes = Rig(n1=[]), Counter()
    for seed in SEEDS:
        random, earlier, made = Random(seed), [], []
        devices = random_devices(random)
        rig.add(d.resource_slice("n1", [each.manifest() for each in devices], sharedCounters=CARDS))
        for name in "abc":
            count = random.choice([1, 1, 2])
            claims = [random_claim(random, f"{name}{n}", most_requests=4 - count) for n in range(count)]
            pod = make_pod(f"{name}{seed}", **d.using(*(claim.name for claim in claims)))
            made += [pod, *(claim.manifest() for claim in claims)]
            rig.add(*made[-count:], pod)
            expected = best_options(claims, devices, earlier)
            assert bool(rig.run()) == (expected is not None), f"seed {seed}, pod {name}"
            outcomes[expected is not None] += 1
            if expected is None:
                assert rig.details(pod)["n1"]
                rig.remove(pod)
                continue
            picks = list(picks_of(rig, claims, devices))
            assert [option.name for _, option, _ in picks] == expected, f"seed {seed}, pod {name}"
            assert all(found in option.sets(devices) for _, option, found in picks), f"seed {seed}, pod {name}"
            assert is_valid(picks, earlier), f"seed {seed}, pod {name}"
            earlier += picks
        rig.remove(*made)
    assert min(outcomes.values()) > len(SEEDS) / 2
