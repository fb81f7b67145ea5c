"""Random objects of every kind, from pools so small that they keep meeting and replacing each other."""

from scheduler.model import resource as kinds
from scheduler.model.groups import POD_GROUP_LABEL
from scheduler.plugins.volumes.claims import SELECTED_NODE
from scheduler.sandbox import manifests as m
from scheduler.testing import make_pod
from tests.support.scenes import HOST, ZONE, avoiding, near, pod_group, spread

NAMESPACES = ("default", "other")
APPS = "xyz"
CLAIMS = ("c0", "c1", "c2", "c3")
VOLUMES = ("v0", "v1", "v2", "v3")
CLASSES = ("local", "dynamic")
GANGS = ("g0", "g1")
HUGE = "9Ei"


class Churn:
    def __init__(self, random, *, nodes):
        self.random = random
        self.pick = random.choice
        self._nodes = nodes

    def chance(self, share):
        return self.random.random() < share

    def node_name(self):
        return f"n{self.random.randrange(self._nodes)}"

    def zone(self):
        return self.pick([{ZONE: "a"}, {ZONE: "b"}, None])

    def node(self):
        images = [{"names": [m.IMAGE], "sizeBytes": self.pick([10**8, 10**9])}] * self.chance(0.3)
        return m.node(
            self.node_name(),
            cpu=self.pick([1, 2, 4, 8]),
            memory=self.pick(["4Gi", "4Gi", HUGE]),
            zone=self.pick(["a", "a", "b", "b", "c", None]),
            labels={"rank": self.pick("123")},
            taints=[m.taint("busy")] * self.chance(0.15),
            unschedulable=self.chance(0.1),
            status={"images": images},
        )

    def rules(self):
        """The keywords of a pod with a few of all the rules."""
        key, app = self.pick([ZONE, HOST]), self.pick(APPS)
        scope = self.pick([{}, {}, {"namespaceSelector": {"matchLabels": {"team": "a"}}}])
        choices = {
            "namespace": "other",
            "memory": self.pick(["1Gi", "1Gi", HUGE]),
            "host_ports": [self.pick([80, 81])],
            "nodeSelector": {"rank": self.pick("123")},
            "tolerations": [{"operator": "Exists"}],
            "affinity": self.pick([avoiding, avoiding, near])(key, app, **scope),
            "topologySpreadConstraints": [spread(key, app, nodeTaintsPolicy=self.pick(["Honor", "Ignore"]))],
            "claims": self.random.sample(CLAIMS, self.pick([1, 1, 2])),
        }
        chosen = {name: value for name, value in choices.items() if self.chance(0.25)}
        if "claims" in chosen:
            chosen.pop("namespace", None)
        elif self.chance(0.1):
            chosen["volumes"] = [{"name": "disk", "awsElasticBlockStore": {"volumeID": self.pick("ab")}}]
        return chosen | {"cpu": self.pick([0, 1, 1, 2]), "priority": self.pick([0, 0, 1, 2]), "labels": self.labels()}

    def labels(self):
        return {"app": self.pick(APPS)}

    def foreign_pod(self, name):
        """Another scheduler's: bound, or now and then only nominated."""
        rules, node = self.rules(), self.node_name()
        if self.chance(0.15):
            rules["labels"][POD_GROUP_LABEL] = self.pick(GANGS)
        where = {"status": {"nominatedNodeName": node}} if self.chance(0.2) else {"node": node}
        return make_pod(name, scheduler="other", **rules, **where)

    def other(self):
        """A manifest of any kind but a pod or a node."""
        pick, chance = self.pick, self.chance
        volume, storage_class, app = pick(VOLUMES), pick(CLASSES), {"app": pick(APPS)}
        modes = pick([["ReadWriteOnce"], ["ReadWriteOnce"], ["ReadWriteOncePod"]])
        return pick(
            [
                m.namespace(pick(NAMESPACES), labels={"team": pick("ab")}),
                m.reference(kinds.SERVICES, pick("st"), namespace="default") | {"spec": {"selector": app}},
                m.disruption_budget(pick("pq"), match_labels=app, status={"disruptionsAllowed": pick([0, 1, 5])}),
                pod_group(pick(GANGS), pick([2, 3, 12]), topology=pick([None, ZONE])),
                m.storage_class(storage_class, provisioner=pick([m.DRIVER, m.DRIVER, "kubernetes.io/no-provisioner"])),
                m.volume(volume, claim=pick(CLAIMS), labels=self.zone(), node_labels=self.zone()),
                m.volume(volume, storage_class=storage_class, size=pick(["1Gi", "2Gi", HUGE]), node_labels=self.zone()),
                m.claim(pick(CLAIMS), volume=volume, access_modes=modes),
                m.claim(
                    pick(CLAIMS),
                    storage_class=storage_class,
                    size=pick(["1Gi", "2Gi"]),
                    annotations={SELECTED_NODE: self.node_name()} if chance(0.2) else None,
                ),
                m.csi_node(self.node_name(), limit=pick([None, 0, 1, 1, 2])),
                m.csi_driver(storageCapacity=chance(0.5)),
                m.storage_capacity(
                    pick("kl"),
                    storage_class=storage_class,
                    capacity=pick(["1Gi", "9Gi"]),
                    node_labels=self.zone() or {},
                ),
                m.volume_attachment(pick("uvw"), volume=volume, node=self.node_name()),
            ]
        )
