"""The comparison for pods with ResourceClaims: the same feasible nodes, and an allocation that is valid.

Each of Berth's allocations is checked by rules that share no code with it, and then stored, so that the API server
validates it and both schedulers meet it in later decisions.
"""

import re
from collections import Counter
from dataclasses import dataclass, field

import msgspec

from scheduler.plugins.devices.binding import chosen
from scheduler.sandbox import devices as d
from scheduler.sandbox import manifests as m
from tests.devices.exhaustive import Device, best_options, is_valid, random_claim
from tests.parity.dice import ZONES, Dice
from tests.parity.pair import Offer
from tests.parity.store import name_of

PROFILES = [{"schedulerName": "berth"}]
VERDICTS_PER_CLUSTER = 50
_NAMESPACE = "parity-devices"


@dataclass
class DeviceTally:
    verdicts: Counter = field(default_factory=Counter)
    devices: int = 0
    restarts: int = 0
    misjudged: int = 0
    unlisted: list = field(default_factory=list)

    def __str__(self):
        return (
            f"{self.verdicts.total()} verdicts on pods with claims: {self.verdicts['placed']} placed with "
            f"{self.devices} valid devices, {self.verdicts['refused']} refused, {self.restarts} agreed only after "
            f"kube-scheduler was restarted, {self.misjudged} with an All subrequest were decided for Berth by an "
            f"exhaustive search, {len(self.unlisted)} unlisted differences"
        )


async def compare_devices(pair, *, seed, count):
    tally = DeviceTally()
    await pair.store.admin.create(m.namespace(_NAMESPACE, labels={"resource.kubernetes.io/admin-access": "true"}))
    for first in range(0, count, VERDICTS_PER_CLUSTER):
        cluster = _Cluster(pair, Dice(f"{seed}/devices/{first}"), tally)
        await cluster.build()
        for number in range(first, min(first + VERDICTS_PER_CLUSTER, count)):
            if problem := await cluster.compare(f"p{number}"):
                tally.unlisted.append(f"DIFFERENCE in device verdict {number + 1} of seed {seed}: {problem}")
            await cluster.change()
        await pair.store.delete_all(pair.store.everything())
    return tally


def _summary(outcome):
    """1.34 has no score for subrequests and does not preempt for devices, so neither is compared."""
    return sorted(outcome.feasible), outcome.message.partition(". ")[0].rstrip(".")


class _Cluster:
    def __init__(self, pair, dice, tally):
        self._pair, self._store, self._dice, self._tally = pair, pair.store, dice, tally
        self._zones = {f"node-{number}": dice.choice(ZONES) for number in range(dice.randint(2, 8))}
        self._pools = {}
        """By name, the devices and the nodes that they reach."""
        self._picks = {}
        """By the name of each allocated claim."""

    async def build(self):
        await self._store.create_all([d.device_class(), *(m.node(name, zone=z) for name, z in self._zones.items())])
        for name in self._zones:
            await self._publish(name, self._dice.randint(0, 6), {name}, nodeName=name)
        zone = self._dice.choice(ZONES)
        term = {"matchExpressions": [{"key": m.ZONE, "operator": "In", "values": [zone]}]}
        inside = {name for name, its in self._zones.items() if its == zone}
        await self._publish("zonal", 2, inside, nodeSelector={"nodeSelectorTerms": [term]})
        await self._publish("everywhere", self._dice.one(0, 1), set(self._zones), allNodes=True)

    async def _publish(self, pool, count, nodes, **reach):
        """A pool of two slices, beside a slice of an older generation."""
        dice = self._dice

        def device(name):
            attributes = {"model": dice.randrange(3), "numa": dice.randrange(2)} | dice.fields(
                link=(0.85, dice.one(0, 1))
            )
            return Device(f"{pool}-{name}", attributes, tainted=False, shareable=False, card="", draws=0)

        def part(name, devices, **pool_fields):
            listed = [d.device(each.name, each.attributes) for each in devices]
            return d.resource_slice(f"{pool}-{name}", listed, pool={"name": pool, **pool_fields}, **reach)

        devices = [device(number) for number in range(count)]
        self._pools[pool] = devices, nodes
        halves = (part(n, devices[n::2], generation=2, resourceSliceCount=2) for n in range(2))
        await self._store.create_all([*halves, part("old", [device("old")], generation=1)])

    def _claim(self, name):
        """Only what 1.34 has on by default. With All, a constraint that fails is an error there."""
        claim = random_claim(self._dice, name, most_requests=2)
        takes_all = any(not option.count for options in claim.requests for option in options)
        rules = [] if takes_all else [each for each in claim.constraints if each[0] == "matchAttribute"]
        return claim._replace(constraints=rules)

    async def compare(self, name):
        """Returns what is wrong, if anything is."""
        pair, dice = self._pair, self._dice
        claims = [self._claim(f"{name}-{number}") for number in range(dice.one(1, 1, 1, 2))]
        shared = dice.sample(sorted(self._picks), 1) if self._picks and dice.chance(0.2) else []
        for claim in claims:
            await self._store.create(claim.manifest() | {"metadata": {"name": claim.name, "namespace": _NAMESPACE}})
        offer = Offer(m.pod(name, namespace=_NAMESPACE, **d.using(*shared, *(claim.name for claim in claims))))
        answers = await pair.offer(offer)
        if _summary(answers.theirs) != _summary(answers.ours):
            await pair.withdraw(answers)
            await pair.restart_kube_scheduler()
            answers = await pair.offer(offer)
            self._tally.restarts += _summary(answers.theirs) == _summary(answers.ours)
        self._tally.verdicts[answers.theirs.kind] += 1
        if (theirs := _summary(answers.theirs)) == (ours := _summary(answers.ours)) and answers.ours.feasible:
            return await self._place(answers, claims)
        await pair.withdraw(answers)
        await self._store.delete_all(self._stored(claim.name) for claim in claims)
        if theirs != ours and not self._is_misjudged(claims, answers):
            return f"kube-scheduler {theirs}, Berth {ours}, for {claims} on {self._pools}"
        self._tally.misjudged += theirs != ours
        return ""

    def _is_misjudged(self, claims, answers):
        """The one listed difference. An exhaustive search must side with Berth on every node in dispute."""
        subrequests = (option for claim in claims for options in claim.requests if options[1:] for option in options)
        if all(each.count for each in subrequests):
            return False
        fitting = {node for node in self._zones if best_options(claims, self._within_reach(node), self._in_use())}
        if disputed := answers.theirs.feasible ^ answers.ours.feasible:
            return fitting & disputed == disputed & answers.ours.feasible
        # Only the reasons differ, on nodes that an allocated claim rules out anyway.
        counted = re.search(r"(\d+) cannot allocate all claims", _summary(answers.ours)[1])
        return (int(counted[1]) if counted else 0) == len(self._zones) - len(fitting)

    def _within_reach(self, node):
        return [each for devices, nodes in self._pools.values() if node in nodes for each in devices]

    def _in_use(self):
        return [each for picks in self._picks.values() for each in picks]

    def _stored(self, claim):
        return self._store.get("ResourceClaim", claim, _NAMESPACE)

    async def _place(self, answers, claims):
        (placement,) = self._pair.subject.engine.schedule([answers.pod])
        allocations = {choice.claim.name: choice.allocation for choice in chosen(placement.reserved)}
        within_reach, earlier, picks, problem = self._within_reach(placement.node_name), self._in_use(), [], ""
        for claim in claims:
            results, own = allocations[claim.name].results, []
            for options in claim.requests:
                named = [(o, [each.device for each in results if each.request == o.name]) for o in options]
                ((option, names),) = (each for each in named if each[1])
                own.append((claim, option, tuple(each for each in within_reach if each.name in names)))
                if len(own[-1][2]) != len(names) or own[-1][2] not in option.sets(within_reach):
                    problem = f"{names} do not meet {option} on {placement.node_name}"
            self._tally.devices += len(results)
            self._picks[claim.name], picks = own, picks + own
        consumer = {"resource": "pods", "name": answers.pod.name, "uid": answers.pod.uid}
        for name, allocation in allocations.items():
            status = self._stored(name).get("status") or {"allocation": msgspec.to_builtins(allocation)}
            status["reservedFor"] = [*status.get("reservedFor", []), consumer]
            await self._store.patch_status(self._stored(name), status)
        await self._store.admin.bind(answers.manifest, placement.node_name)
        await self._store.patch_status(answers.manifest, {"phase": "Running"})
        return problem or ("" if is_valid(picks, earlier) else f"{picks} is not valid beside {earlier}")

    async def change(self):
        """Now and then a claim goes, with its pods."""
        if self._picks and self._dice.chance(0.45):
            name = self._dice.choice(sorted(self._picks))
            users = {each["name"] for each in self._stored(name)["status"]["reservedFor"]}
            pods = [pod for pod in self._store.all("Pod") if name_of(pod) in users]
            await self._store.delete_all([*pods, self._stored(name)])
            del self._picks[name]
