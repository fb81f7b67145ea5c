"""A random cluster: builds it, draws the pods to offer, and changes it between them."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from itertools import count

from scheduler.kube.client import STRATEGIC_MERGE_PATCH
from scheduler.model.storage import SELECTED_NODE
from scheduler.sandbox import manifests
from tests.parity import profiles, random_nodes, random_pods, random_volumes
from tests.parity.dice import NAMESPACE_LABELS, NAMESPACES, POD_LABELS
from tests.parity.pair import GATE, Offer
from tests.parity.store import name_of

CLAIM, VOLUME = "PersistentVolumeClaim", "PersistentVolume"
_EPOCH = datetime(2025, 1, 1, tzinfo=UTC)
_NODE_COUNTS = (3, 5, 8, 8, 12, 12, 16, 24, 70)
_FINALIZER = {"metadata": {"finalizers": ["example.com/hold"]}}
_YEARS = 10**8


def _replacing(old, new):
    """A merge patch from one map to another."""
    return dict.fromkeys(old) | new


def _claims_of(pod):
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
        self._size = dice.choice(_NODE_COUNTS)
        self._node_names = [f"node-{i}" for i in range(self._size + 2)]
        self._crowd = self._size * (dice.one(2, 3, 5) if self._size < 50 else 2)
        self._roomy = dice.one(0.1, 0.5, 1, 1)
        self._sizes = set()
        self._latest = None

    def _name(self, stem):
        return f"{stem}-{next(self._serial)}"

    def _pick(self, kind, where=lambda manifest: True):
        found = [each for each in self._store.all(kind) if where(each)]
        return self._dice.choice(found) if found else None

    def _placed_pod(self):
        return self._pick("Pod", lambda pod: "nodeName" in pod["spec"] and "deletionTimestamp" not in pod["metadata"])

    async def build(self):
        """Pods come first, so that the indexes meet names before they meet the nodes and claims."""
        dice, nodes = self._dice, self._node_names[: self._size]
        claims = [each for _ in range(24) for each in self._claim()]
        pods = []
        for _ in range(self._crowd):
            pods.append(self._placed(claims, pods))
        objects = pods + claims
        objects += [self._free_volume() for _ in range(14)]
        objects += [random_nodes.node(dice, name, roomy=self._roomy) for name in nodes]
        objects += [random_nodes.csi_node(dice, name) for name in nodes if dice.chance(0.85)]
        objects += [random_volumes.storage_class(dice, name) for name in random_volumes.PROVISIONERS]
        objects += [random_volumes.capacity(dice, self._name("capacity")) for _ in range(4)]
        objects += [manifests.csi_driver(random_nodes.METERED_DRIVER, storageCapacity=True)]
        objects += [random_pods.service(dice, self._name("service")) for _ in range(4)]
        objects += [random_pods.budget(dice, self._name("budget")) for _ in range(4)]
        objects += [random_pods.controller(dice, kind, "one", NAMESPACES[0]) for kind in random_pods.CONTROLLERS]
        await self._store.create_all(objects)
        await self._recount_images()

    async def clear(self):
        await self._store.delete_all(each for each in self._store.everything() if each["kind"] != "Namespace")

    def _pod(self, claims, strictness):
        names = defaultdict(list)
        for claim in claims:
            if claim["kind"] == CLAIM and "ownerReferences" not in claim["metadata"]:
                names[claim["metadata"]["namespace"]].append(name_of(claim))
        options = {"node_names": self._node_names, "claims": names, "strictness": strictness}
        pod = random_pods.pod(self._dice, self._name("pod"), **options)
        pod["spec"]["schedulerName"] = self._dice.choices(profiles.NAMES, (4, 2, 2, 2))[0]
        return pod

    def _running(self):
        """Start times all differ, so that no two sets of victims tie."""
        started = _EPOCH + timedelta(days=self._dice.randrange(300), seconds=next(self._serial))
        return {"phase": "Running", "startTime": started.isoformat()}

    def _placed(self, claims, others):
        """On any node, fit or not. But no host port or ReadWriteOncePod claim gets two holders."""
        held = {name for other in others for name in _claims_of(other)}
        claims = [c for c in claims if "ReadWriteOncePod" not in c["spec"]["accessModes"] or name_of(c) not in held]
        pod = self._pod(claims, strictness=0.25)
        node = pod["spec"]["nodeName"] = self._dice.choice(self._node_names[: self._size])
        taken = {port for other in others if other["spec"].get("nodeName") == node for port in _host_ports(other)}
        if taken.intersection(_host_ports(pod)):
            for container in _containers(pod):
                container.pop("ports", None)
        return pod | {"status": self._running()}

    def _claim(self):
        dice, name, namespace = self._dice, self._name("claim"), self._dice.namespace()
        if dice.chance(0.5):
            return [random_volumes.claim(dice, name, namespace)]
        return [random_volumes.claim(dice, name, namespace, volume=name), self._volume_of(name, namespace)]

    def _volume_of(self, claim, namespace):
        options = {"node_names": self._node_names, "claim": claim, "claim_namespace": namespace}
        return random_volumes.volume(self._dice, claim, **options)

    def _free_volume(self, name=None, **options):
        name = name or self._name("free")
        volume = random_volumes.free_volume(self._dice, name, node_names=self._node_names, **options)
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
        pod, ephemeral = self._pod(self._store.all(CLAIM), strictness=dice.one(0.4, 1.0, 1.5)), {}
        if dice.chance(0.04):
            claim = random_volumes.claim(dice, "", pod["metadata"]["namespace"])
            source = {"ephemeral": {"volumeClaimTemplate": {"spec": claim["spec"]}}}
            pod["spec"].setdefault("volumes", []).append({"name": "scratch", **source})
            ephemeral = {"scratch": claim} if dice.chance(0.9) else {}
        nominated = dice.chance(0.04) and pod["spec"].get("priorityClassName") != random_pods.NEVER_PREEMPTS
        node = dice.choice(self._node_names) if nominated else ""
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
            await store.delete(self._pick("Pod"))

    async def change(self):
        weights = {
            self._add_pod: 5,
            self._remove_pod: 2,
            self._finish_pod: 2,
            self._relabel_pod: 5,
            self._resize_pod: 3,
            self._report_resize: 4,
            self._terminate_pod: 3,
            self._nominate: 3,
            self._relabel_node: 4,
            self._retaint_node: 3,
            self._reallocate_node: 2,
            self._change_images: 0.5,
            self._add_or_remove_node: 1.5,
            self._replace_csi_node: 2,
            self._relabel_namespace: 2,
            self._replace_claim: 3,
            self._change_claim: 3,
            self._replace_volume: 2,
            self._attach: 5,
            self._replace_class: 1,
            self._replace_capacity: 1,
            self._replace_group: 3,
            self._change_budget: 2,
        }
        await self._dice.choices(list(weights), list(weights.values()))[0]()

    async def _remove(self, manifest):
        if manifest:
            await self._store.delete(manifest)

    async def _replace(self, new):
        await self._remove(self._store.get(new["kind"], name_of(new), new["metadata"].get("namespace", "")))
        await self._store.create(new)

    async def _add_pod(self):
        await self._store.create(self._placed(self._store.all(CLAIM), self._store.all("Pod")))

    async def _remove_pod(self):
        await self._remove(self._pick("Pod"))

    async def _finish_pod(self):
        if pod := self._placed_pod():
            await self._store.patch_status(pod, {"phase": self._dice.one("Succeeded", "Failed")})
            # The schedulers must drop it for its phase, before it is deleted.
            await self._pair.catch_up()
            await self._store.delete(pod)

    async def _relabel(self, manifest, labels):
        await self._store.patch(
            manifest, {"metadata": {"labels": _replacing(manifest["metadata"].get("labels", {}), labels)}}
        )

    async def _relabel_pod(self):
        if pod := self._pick("Pod"):
            await self._relabel(pod, self._dice.labels(POD_LABELS, 0.8))

    async def _resize_pod(self):
        def resizable(pod):
            cpu = pod["spec"]["containers"][0]["resources"].get("requests", {}).get("cpu", "0")
            return cpu != "0" and "resources" not in pod["spec"] and "nodeName" in pod["spec"]

        if pod := self._pick("Pod", resizable):
            resized = manifests.container("main-0", cpu=self._dice.choice(random_pods.CPUS[1:]))
            patch = {"spec": {"containers": [{"name": "main-0", "resources": resized["resources"]}]}}
            await self._store.patch(pod, patch, subresource="resize", content_type=STRATEGIC_MERGE_PATCH)

    async def _report_resize(self):
        if pod := self._placed_pod():
            await self._store.patch_status(pod, random_pods.resized_status(self._dice, pod["spec"]))

    async def _terminate_pod(self):
        if pod := self._placed_pod():
            await self._store.terminate(pod, grace_period=_YEARS)

    async def _nominate(self):
        """The gate keeps kube-scheduler from trying the pod, so that its nomination stands."""
        waiting = [pod for pod in self._store.all("Pod") if "nodeName" not in pod["spec"]]
        if len(waiting) > 2:
            await self._store.delete(self._dice.choice(waiting))
        pod = self._pod(self._store.all(CLAIM), strictness=0.5)
        pod["spec"]["schedulingGates"] = GATE
        await self._store.create(pod | {"status": {"nominatedNodeName": self._dice.choice(self._node_names)}})

    async def _relabel_node(self):
        node = self._pick("Node")
        await self._relabel(node, random_nodes.labels(self._dice, name_of(node)))

    async def _retaint_node(self):
        spec = {"taints": random_nodes.taints(self._dice), "unschedulable": self._dice.chance(0.08)}
        await self._store.patch(self._pick("Node"), {"spec": spec})

    async def _reallocate_node(self):
        node = self._pick("Node")
        allocatable = _replacing(node["status"]["allocatable"], random_nodes.allocatable(self._dice, roomy=self._roomy))
        await self._store.patch_status(node, {"allocatable": allocatable})

    async def _change_images(self):
        await self._store.patch_status(self._pick("Node"), {"images": random_nodes.images(self._dice)})
        await self._recount_images()

    async def _add_or_remove_node(self):
        present = self._store.all("Node")
        absent = [name for name in self._node_names if not self._store.get("Node", name)]
        if len(present) > self._size or (len(present) == self._size and self._dice.chance(0.5)):
            await self._store.delete(self._dice.choice(present))
        else:
            await self._store.create(random_nodes.node(self._dice, self._dice.choice(absent), roomy=self._roomy))
        await self._recount_images()

    async def _recount_images(self):
        """kube-scheduler counts the nodes that have a node's images again only when that node changes."""
        await self._pair.touch(node for node in self._store.all("Node") if node["status"].get("images"))

    async def _replace_csi_node(self):
        if self._dice.chance(0.15):
            await self._remove(self._pick("CSINode"))
        else:
            await self._replace(random_nodes.csi_node(self._dice, self._dice.choice(self._node_names)))

    async def _relabel_namespace(self):
        await self._relabel(self._pick("Namespace"), self._dice.labels(NAMESPACE_LABELS, 0.7))

    async def _replace_claim(self):
        claim = self._pick(CLAIM)
        await self._store.delete(claim)
        if self._dice.chance(0.7):
            await self._remove(self._store.get(VOLUME, name_of(claim)))
        for manifest in self._claim():
            await self._store.create(manifest)

    async def _change_claim(self):
        dice, store, claim = self._dice, self._store, self._pick(CLAIM)
        name, namespace, action = name_of(claim), claim["metadata"]["namespace"], dice.random()
        if "deletionTimestamp" in claim["metadata"]:
            return
        if action < 0.05:
            await store.terminate(await store.patch(claim, _FINALIZER))
        elif "volumeName" in claim["spec"]:
            if action < 0.1:
                await store.patch_status(claim, {"phase": "Lost"})
            elif action < 0.25:
                await self._remove(store.get(VOLUME, name))
            else:
                await self._replace(self._volume_of(name, namespace))
        elif action < 0.4:
            selected = dice.choice(self._node_names) if dice.chance(0.8) else None
            await store.patch(claim, {"metadata": {"annotations": {SELECTED_NODE: selected}}})
        elif action < 0.7:
            promised = self._free_volume(name, claim=name, claim_namespace=namespace)
            promised["spec"]["storageClassName"] = claim["spec"]["storageClassName"]
            await self._replace(promised)
        else:
            await self._replace(self._volume_of(name, namespace))
            done = dice.fields(annotations=(0.9, {"pv.kubernetes.io/bind-completed": "yes"}))
            await store.patch(claim, {"metadata": done, "spec": {"volumeName": name}})

    async def _replace_volume(self):
        await self._remove(self._pick(VOLUME, lambda volume: "claimRef" not in volume["spec"]))
        volume = await self._store.create(self._free_volume())
        if self._dice.chance(0.1):
            await self._store.terminate(await self._store.patch(volume, _FINALIZER))

    async def _attach(self):
        """Mostly a volume of a placed pod, on its node. The attachment may outlive the pod."""
        dice, store = self._dice, self._store
        used = [
            (volume, pod["spec"]["nodeName"])
            for pod in store.all("Pod")
            for claim in _claims_of(pod)
            if "nodeName" in pod["spec"] and (volume := store.get(VOLUME, claim))
        ]
        volume, node = dice.choice(used) if used and dice.chance(0.6) else (self._pick(VOLUME), None)
        node = node or dice.choice(self._node_names)
        if len(store.all("VolumeAttachment")) > self._size:
            await self._remove(self._pick("VolumeAttachment"))
        driver = volume["spec"].get("csi", {}).get("driver", random_nodes.PLAIN_DRIVER)
        name = f"{name_of(volume)}-on-{node}"
        await self._replace(manifests.volume_attachment(name, volume=name_of(volume), node=node, driver=driver))

    async def _replace_class(self):
        dice = self._dice
        if dice.chance(0.25):
            await self._replace(manifests.csi_driver(random_nodes.METERED_DRIVER, storageCapacity=dice.chance(0.8)))
        elif dice.chance(0.1):
            await self._remove(self._pick("StorageClass"))
        else:
            await self._replace(random_volumes.storage_class(dice, dice.choice(list(random_volumes.PROVISIONERS))))

    async def _replace_capacity(self):
        await self._remove(self._pick("CSIStorageCapacity"))
        await self._store.create(random_volumes.capacity(self._dice, self._name("capacity")))

    async def _replace_group(self):
        dice = self._dice
        if dice.chance(0.5):
            await self._remove(self._pick("Service"))
            await self._store.create(random_pods.service(dice, self._name("service")))
        else:
            kind = dice.choice(random_pods.CONTROLLERS)
            await self._replace(random_pods.controller(dice, kind, dice.one("one", "two"), dice.namespace()))

    async def _change_budget(self):
        dice, budget = self._dice, self._pick("PodDisruptionBudget")
        if dice.chance(0.4):
            await self._store.delete(budget)
            await self._store.create(random_pods.budget(dice, self._name("budget")))
        else:
            disrupted = {name_of(pod): _EPOCH.isoformat() for pod in self._store.all("Pod") if dice.chance(0.1)}
            await self._store.patch_status(
                budget, {"disruptionsAllowed": dice.one(0, 1, 2), "disruptedPods": disrupted}
            )
