"""The small vocabulary that all random objects draw from, so that they often bear on each other."""

from random import Random

from scheduler.model.node import HOSTNAME, ZONE

GPU = "example.com/gpu"
LICENCE = "licences.example.com/seat"
HUGE_PAGES = "hugepages-2Mi"
ZONES = ("eu-west-a", "eu-west-b", "eu-west-c")
NAMESPACES = ("parity-a", "parity-b", "parity-c")
POD_LABELS = {"app": ("web", "db", "cache", "batch"), "tier": ("front", "back"), "rev": ("1", "2")}
NODE_LABELS = {ZONE: ZONES, "rack": ("r1", "r2", "r3", "r4", ""), "disk": ("ssd", "hdd"), "rank": ("1", "5", "10", "x")}
NAMESPACE_LABELS = {"team": ("red", "blue")}
TAINT_KEYS = ("dedicated", "spot", "draining")
EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")
IMAGE_MIB = {
    "web:1": 180,
    "db:latest": 900,
    "registry.example.com:5000/ml:latest": 2600,
    "tiny:1": 12,
    "job@sha256:0": 410,
}


class Dice(Random):
    def chance(self, probability):
        return self.random() < probability

    def one(self, *choices):
        return self.choice(choices)

    def some(self, make, most):
        return [make() for _ in range(self.randint(1, most))]

    def subset(self, choices, most):
        return self.sample(list(choices), self.randint(1, min(most, len(choices))))

    def fields(self, **makers):
        """Each maker is a probability and a value, or a function that gives one."""
        return {key: make() if callable(make) else make for key, (p, make) in makers.items() if self.chance(p)}

    def labels(self, vocabulary, probability):
        return {key: self.choice(values) for key, values in vocabulary.items() if self.chance(probability)}

    def namespace(self):
        return self.choices(NAMESPACES, (6, 2, 1))[0]

    def topology_key(self):
        return self.choices((HOSTNAME, ZONE, "rack", "disk"), (5, 5, 2, 1))[0]

    def requirement(self, vocabulary):
        key = self.choice(list(vocabulary))
        operator = self.choices(("In", "NotIn", "Exists", "DoesNotExist"), (6, 2, 2, 1))[0]
        values = {"values": self.subset(vocabulary[key], 2)} if operator.endswith("In") else {}
        return {"key": key, "operator": operator, **values}

    def selector(self, vocabulary):
        if self.chance(0.06):
            return {}
        if self.chance(0.6):
            return {
                "matchLabels": {key: self.choice(vocabulary[key]) for key in self.subset(vocabulary, self.one(1, 2))}
            }
        return {"matchExpressions": self.some(lambda: self.requirement(vocabulary), 2)}
