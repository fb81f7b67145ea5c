"""A random cluster: builds it, and draws the pods to offer."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from itertools import count

from scheduler.sandbox import manifests
from tests.parity import profiles, random_nodes, random_pods, random_volumes
from tests.parity.dice import NAMESPACES
from tests.parity.pair import Offer
from tests.parity.store import name_of

CLAIM, VOLUME = "PersistentVolumeClaim", "PersistentVolume"
EPOCH = datetime(2025, 1, 1, tzinfo=UTC)
_NODE_COUNTS = (3, 5, 8, 8, 12, 12, 16, 24, 70)


def claims_of(pod):
    sources = (source.get("persistentVolumeClaim") for source in pod["spec"].get("volumes", ()))
    return [source["claimName"] for source in sources if source]


def _containers(pod):
    return pod["spec"]["containers"] + pod["spec"].get("initContainers", [])


def _host_ports(pod):
    return [port["hostPort"] for each in _containers(pod) for port in each.get("ports", ()) if "hostPort" in port]


def _names_its_nodes(pod):
    required = pod["spec"]["affinity"].get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
    return bool(required) and all("matchFields" in term for term in required["nodeSelectorTerms"])


class World:
    def __init__(self, pair, dice):
        self._pair, self._store, self._dice = pair, pair.store, dice
        self._serial = count(1)
        self.size = dice.choice(_NODE_COUNTS)
        self.node_names = [f"node-{i}" for i in range(self.size + 2)]
        self._crowd = self.size * (dice.one(2, 3, 5) if self.size < 50 else 2)
        self.roomy = dice.one(0.1, 0.5, 1, 1)
        self._sizes = set()
        self._latest = None

    def name(self, stem):
        return f"{stem}-{next(self._serial)}"

    def pick(self, kind, where=lambda manifest: True):
        found = [each for each in self._store.all(kind) if where(each)]
        return self._dice.choice(found) if found else None

    async def build(self):
        """Pods come first, so that the indexes meet names before they meet the nodes and claims."""
        dice, nodes = self._dice, self.node_names[: self.size]
        claims = [each for _ in range(24) for each in self.claim()]
        pods = []
        for _ in range(self._crowd):
            pods.append(self.placed(claims, pods))
        objects = pods + claims
        objects += [self.free_volume() for _ in range(14)]
        objects += [random_nodes.node(dice, name, roomy=self.roomy) for name in nodes]
        objects += [random_nodes.csi_node(dice, name) for name in nodes if dice.chance(0.85)]
        objects += [random_volumes.storage_class(dice, name) for name in random_volumes.PROVISIONERS]
        objects += [random_volumes.capacity(dice, self.name("capacity")) for _ in range(4)]
        objects += [manifests.csi_driver(random_nodes.METERED_DRIVER, storageCapacity=True)]
        objects += [random_pods.service(dice, self.name("service")) for _ in range(4)]
        objects += [random_pods.budget(dice, self.name("budget")) for _ in range(4)]
        objects += [random_pods.controller(dice, kind, "one", NAMESPACES[0]) for kind in random_pods.CONTROLLERS]
        await self._store.create_all(objects)
        await self.recount_images()

    async def clear(self):
        await self._store.delete_all(each for each in self._store.everything() if each["kind"] != "Namespace")

    def pod(self, claims, strictness):
        names = defaultdict(list)
        for claim in claims:
            if claim["kind"] == CLAIM and "ownerReferences" not in claim["metadata"]:
                names[claim["metadata"]["namespace"]].append(name_of(claim))
        options = {"node_names": self.node_names, "claims": names, "strictness": strictness}
        pod = random_pods.pod(self._dice, self.name("pod"), **options)
        pod["spec"]["schedulerName"] = self._dice.choices(profiles.NAMES, (4, 2, 2, 2))[0]
        return pod

    def _running(self):
        """Start times all differ, so that no two sets of victims tie."""
        started = EPOCH + timedelta(days=self._dice.randrange(300), seconds=next(self._serial))
        return {"phase": "Running", "startTime": started.isoformat()}

    def placed(self, claims, others):
        """On any node, fit or not. But no host port or ReadWriteOncePod claim gets two holders."""
        held = {name for other in others for name in claims_of(other)}
        claims = [c for c in claims if "ReadWriteOncePod" not in c["spec"]["accessModes"] or name_of(c) not in held]
        pod = self.pod(claims, strictness=0.25)
        node = pod["spec"]["nodeName"] = self._dice.choice(self.node_names[: self.size])
        taken = {port for other in others if other["spec"].get("nodeName") == node for port in _host_ports(other)}
        if taken.intersection(_host_ports(pod)):
            for container in _containers(pod):
                container.pop("ports", None)
        return pod | {"status": self._running()}

    def claim(self):
        dice, name, namespace = self._dice, self.name("claim"), self._dice.namespace()
        if dice.chance(0.5):
            return [random_volumes.claim(dice, name, namespace)]
        return [random_volumes.claim(dice, name, namespace, volume=name), self.volume_of(name, namespace)]

    def volume_of(self, claim, namespace):
        options = {"node_names": self.node_names, "claim": claim, "claim_namespace": namespace}
        return random_volumes.volume(self._dice, claim, **options)

    def free_volume(self, name=None, **options):
        name = name or self.name("free")
        volume = random_volumes.free_volume(self._dice, name, node_names=self.node_names, **options)
        # Of two volumes of one size kube-scheduler takes either, which could decide what is left for the next claim.
        size = int(volume["spec"]["capacity"]["storage"].removesuffix("Gi")) * 2**30
        self._sizes.add(size := next(each for each in count(size, 1000) if each not in self._sizes))
        volume["spec"]["capacity"]["storage"] = str(size)
        return volume

    def offer(self):
        """Sometimes a replica of the last pod, which finds every memoised answer still there."""
        dice = self._dice
        if self._latest and dice.chance(0.2):
            return self._latest
        pod, ephemeral = self.pod(self._store.all(CLAIM), strictness=dice.one(0.4, 1.0, 1.5)), {}
        if dice.chance(0.04):
            claim = random_volumes.claim(dice, "", pod["metadata"]["namespace"])
            source = {"ephemeral": {"volumeClaimTemplate": {"spec": claim["spec"]}}}
            pod["spec"].setdefault("volumes", []).append({"name": "scratch", **source})
            ephemeral = {"scratch": claim} if dice.chance(0.9) else {}
        nominated = dice.chance(0.04) and pod["spec"].get("priorityClassName") != random_pods.NEVER_PREEMPTS
        node = dice.choice(self.node_names) if nominated else ""
        self._latest = Offer(pod, "" if _names_its_nodes(pod) else node, ephemeral)
        return self._latest

    async def carry_out(self, answers):
        """Now and then does what kube-scheduler wanted. Ties are broken here, so that a seed always gives one run."""
        dice, store, outcome = self._dice, self._store, answers.theirs
        if outcome.kind == "refused" or not dice.chance(0.2):
            await self._pair.withdraw(answers)
            return
        for victim in sorted(outcome.victims):
            await store.delete(store.get("Pod", *reversed(victim.split("/"))))
        await store.admin.bind(answers.manifest, outcome.nominated or dice.choice(outcome.best))
        await store.patch_status(answers.manifest, self._running())
        while len(store.all("Pod")) > self._crowd + 4:
            await store.delete(self.pick("Pod"))

    async def recount_images(self):
        """kube-scheduler counts the nodes that have a node's images again only when that node changes."""
        await self._pair.touch(node for node in self._store.all("Node") if node["status"].get("images"))
