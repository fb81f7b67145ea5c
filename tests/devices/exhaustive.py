"""Small random allocation problems, and their solution by trying everything. It shares no code with the allocator."""

from collections import Counter
from itertools import combinations, product
from typing import NamedTuple

from scheduler.sandbox import devices as d
from tests.devices.rig import ATTRIBUTE

COUNTER = 4
CAPACITY = 3


class Device(NamedTuple):
    name: str
    attributes: dict
    tainted: bool
    shareable: bool
    card: str
    draws: int
    """From its card's counter."""

    def manifest(self):
        fields = {"allowMultipleAllocations": self.shareable}
        fields["taints"] = [{"key": "worn", "effect": "NoSchedule"}] * self.tainted
        fields["consumesCounters"] = [{"counterSet": self.card, "counters": {"n": {"value": self.draws}}}]
        if not self.draws:
            del fields["consumesCounters"]
        return d.device(self.name, self.attributes, memory=str(CAPACITY), **fields)


class Option(NamedTuple):
    name: str
    models: tuple
    count: int
    """0 for all."""
    tolerant: bool
    amount: int
    admin: bool

    def manifest(self):
        fields = {"count": self.count} if self.count else {"allocationMode": "All"}
        fields |= {"tolerations": [{"key": "worn", "operator": "Exists"}] * self.tolerant}
        fields |= {"capacity": {"requests": {"memory": self.amount}}} | ({"adminAccess": True} if self.admin else {})
        return d.subrequest(self.name.rpartition("/")[2], f"{ATTRIBUTE}.model in {list(self.models)}", **fields)

    def sets(self, devices):
        matching = [each for each in devices if each.attributes["model"] in self.models]
        found = combinations(matching, self.count or len(matching)) if matching else ()
        return [each for each in found if self.tolerant or not any(device.tainted for device in each)]


class Claim(NamedTuple):
    name: str
    requests: list
    """Each is a list of options."""
    constraints: list
    """Each is matchAttribute or distinctAttribute, the attribute, and the requests."""

    def manifest(self):
        def request(options):
            name, first = options[0].name.partition("/")[0], options[0].manifest()
            exactly = {"exactly": {key: value for key, value in first.items() if key != "name"}}
            return {"name": name} | ({"firstAvailable": [o.manifest() for o in options]} if options[1:] else exactly)

        rules = [{kind: f"{d.DRIVER}/{key}", "requests": names} for kind, key, names in self.constraints]
        return d.claim(self.name, *map(request, self.requests), constraints=rules)


def random_devices(random):
    entangled = random.random() < 0.5

    def device(number):
        attributes = {"model": random.randrange(3), "numa": random.randrange(2)}
        attributes |= {"link": random.randrange(4)} if random.random() < 0.85 else {}
        tainted, shareable = random.random() < 0.1, entangled and random.random() < 0.25
        return Device(
            f"g{number}", attributes, tainted, shareable, random.choice("ab"), entangled * random.randrange(4)
        )

    return [device(number) for number in range(random.randint(3, 7))]


def random_claim(random, name, *, most_requests):
    def option(name):
        models, admin = random.sample(range(3), random.randint(1, 3)), "/" not in name and random.random() < 0.08
        count = random.choice([0, 1, 1, 1, 1, 1, 2, 2, 3])
        return Option(name, tuple(models), count, random.random() < 0.5, random.randint(1, CAPACITY), admin)

    def request(name):
        return (
            [option(f"{name}/s{n}") for n in range(random.randint(2, 3))] if random.random() < 0.35 else [option(name)]
        )

    requests = [request(f"r{number}") for number in range(random.randint(1, most_requests))]
    names = sorted({name for options in requests for o in options for name in (o.name, o.name.partition("/")[0])})
    kinds, keys = ("matchAttribute", "distinctAttribute"), ("numa", "link")
    constraints = [
        (random.choice(kinds), random.choice(keys), random.sample(names, random.randint(0, len(names))))
        for _ in range(random.choice([0, 0, 1, 1, 2]))
    ]
    return Claim(name, requests, constraints)


def is_valid(picks, earlier):
    """Each pick is a claim, an option and its devices. `earlier` are those of the claims that are in use."""
    uses = [(claim, option, device) for claim, option, devices in (*earlier, *picks) for device in devices]
    whole = Counter((claim.name, device.name) for claim, _, device in uses if not device.shareable)
    taken, drawn, holders = Counter(), Counter(), [(option, device) for _, option, device in uses if not option.admin]
    for option, device in holders:
        taken[device.name] += option.amount if device.shareable else CAPACITY
    for device in {device.name: device for _, device in holders}.values():
        drawn[device.card] += device.draws
    within = all(
        max(each.values(), default=0) <= most for each, most in ((whole, 1), (taken, CAPACITY), (drawn, COUNTER))
    )
    watched = set()
    for _, option, devices in picks:
        names = {device.name for device in devices if not device.shareable}
        if option.admin:
            watched |= names
        elif names & watched:
            return False
    return within and all(_holds(rule, claim, picks) for claim, _, _ in picks for rule in claim.constraints)


def _holds(constraint, claim, picks):
    kind, key, names = constraint
    values = [
        device.attributes.get(key)
        for owner, option, devices in picks
        if owner is claim and (not names or {option.name, option.name.partition("/")[0]} & set(names))
        for device in devices
    ]
    return None not in values and (
        len(set(values)) <= 1 if kind == "matchAttribute" else len(set(values)) == len(values)
    )


def best_options(claims, devices, earlier):
    """The names of the most preferred options with which all claims can be met, or None."""
    requests = [[(claim, option) for option in options] for claim in claims for options in claim.requests]
    for chosen in product(*requests):
        ways = ([(claim, option, each) for each in option.sets(devices)] for claim, option in chosen)
        if any(is_valid(picks, earlier) for picks in product(*ways)):
            return [option.name for _, option in chosen]
    return None
