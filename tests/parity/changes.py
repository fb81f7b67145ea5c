"""The random changes that a cluster goes through between pods."""

from scheduler.kube.client import STRATEGIC_MERGE_PATCH
from scheduler.plugins.volumes.claims import SELECTED_NODE
from scheduler.sandbox import manifests
from tests.parity import random_nodes, random_pods, random_volumes
from tests.parity.dice import NAMESPACE_LABELS, POD_LABELS
from tests.parity.pair import GATE
from tests.parity.store import name_of
from tests.parity.world import CLAIM, EPOCH, VOLUME, claims_of

_FINALIZER = {"metadata": {"finalizers": ["example.com/hold"]}}
_YEARS = 10**8


def _replacing(old, new):
    """A merge patch from one map to another."""
    return dict.fromkeys(old) | new


class Changes:
    def __init__(self, world, pair, dice):
        self._world, self._pair, self._store, self._dice = world, pair, pair.store, dice

    async def make_one(self):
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

    def _placed_pod(self):
        return self._world.pick(
            "Pod", lambda pod: "nodeName" in pod["spec"] and "deletionTimestamp" not in pod["metadata"]
        )

    async def _remove(self, manifest):
        if manifest:
            await self._store.delete(manifest)

    async def _replace(self, new):
        await self._remove(self._store.get(new["kind"], name_of(new), new["metadata"].get("namespace", "")))
        await self._store.create(new)

    async def _add_pod(self):
        await self._store.create(self._world.placed(self._store.all(CLAIM), self._store.all("Pod")))

    async def _remove_pod(self):
        await self._remove(self._world.pick("Pod"))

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
        if pod := self._world.pick("Pod"):
            await self._relabel(pod, self._dice.labels(POD_LABELS, 0.8))

    async def _resize_pod(self):
        def resizable(pod):
            cpu = pod["spec"]["containers"][0]["resources"].get("requests", {}).get("cpu", "0")
            return cpu != "0" and "resources" not in pod["spec"] and "nodeName" in pod["spec"]

        if pod := self._world.pick("Pod", resizable):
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
        pod = self._world.pod(self._store.all(CLAIM), strictness=0.5)
        pod["spec"]["schedulingGates"] = GATE
        await self._store.create(pod | {"status": {"nominatedNodeName": self._dice.choice(self._world.node_names)}})

    async def _relabel_node(self):
        node = self._world.pick("Node")
        await self._relabel(node, random_nodes.labels(self._dice, name_of(node)))

    async def _retaint_node(self):
        spec = {"taints": random_nodes.taints(self._dice), "unschedulable": self._dice.chance(0.08)}
        await self._store.patch(self._world.pick("Node"), {"spec": spec})

    async def _reallocate_node(self):
        node = self._world.pick("Node")
        allocatable = _replacing(
            node["status"]["allocatable"], random_nodes.allocatable(self._dice, roomy=self._world.roomy)
        )
        await self._store.patch_status(node, {"allocatable": allocatable})

    async def _change_images(self):
        await self._store.patch_status(self._world.pick("Node"), {"images": random_nodes.images(self._dice)})
        await self._world.recount_images()

    async def _add_or_remove_node(self):
        present = self._store.all("Node")
        absent = [name for name in self._world.node_names if not self._store.get("Node", name)]
        if len(present) > self._world.size or (len(present) == self._world.size and self._dice.chance(0.5)):
            await self._store.delete(self._dice.choice(present))
        else:
            await self._store.create(random_nodes.node(self._dice, self._dice.choice(absent), roomy=self._world.roomy))
        await self._world.recount_images()

    async def _replace_csi_node(self):
        if self._dice.chance(0.15):
            await self._remove(self._world.pick("CSINode"))
        else:
            await self._replace(random_nodes.csi_node(self._dice, self._dice.choice(self._world.node_names)))

    async def _relabel_namespace(self):
        await self._relabel(self._world.pick("Namespace"), self._dice.labels(NAMESPACE_LABELS, 0.7))

    async def _replace_claim(self):
        claim = self._world.pick(CLAIM)
        await self._store.delete(claim)
        if self._dice.chance(0.7):
            await self._remove(self._store.get(VOLUME, name_of(claim)))
        for manifest in self._world.claim():
            await self._store.create(manifest)

    async def _change_claim(self):
        dice, store, claim = self._dice, self._store, self._world.pick(CLAIM)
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
                await self._replace(self._world.volume_of(name, namespace))
        elif action < 0.4:
            selected = dice.choice(self._world.node_names) if dice.chance(0.8) else None
            await store.patch(claim, {"metadata": {"annotations": {SELECTED_NODE: selected}}})
        elif action < 0.7:
            promised = self._world.free_volume(name, claim=name, claim_namespace=namespace)
            promised["spec"]["storageClassName"] = claim["spec"]["storageClassName"]
            await self._replace(promised)
        else:
            await self._replace(self._world.volume_of(name, namespace))
            done = dice.fields(annotations=(0.9, {"pv.kubernetes.io/bind-completed": "yes"}))
            await store.patch(claim, {"metadata": done, "spec": {"volumeName": name}})

    async def _replace_volume(self):
        await self._remove(self._world.pick(VOLUME, lambda volume: "claimRef" not in volume["spec"]))
        volume = await self._store.create(self._world.free_volume())
        if self._dice.chance(0.1):
            await self._store.terminate(await self._store.patch(volume, _FINALIZER))

    async def _attach(self):
        """Mostly a volume of a placed pod, on its node. The attachment may outlive the pod."""
        dice, store = self._dice, self._store
        used = [
            (volume, pod["spec"]["nodeName"])
            for pod in store.all("Pod")
            for claim in claims_of(pod)
            if "nodeName" in pod["spec"] and (volume := store.get(VOLUME, claim))
        ]
        volume, node = dice.choice(used) if used and dice.chance(0.6) else (self._world.pick(VOLUME), None)
        node = node or dice.choice(self._world.node_names)
        if len(store.all("VolumeAttachment")) > self._world.size:
            await self._remove(self._world.pick("VolumeAttachment"))
        driver = volume["spec"].get("csi", {}).get("driver", random_nodes.PLAIN_DRIVER)
        name = f"{name_of(volume)}-on-{node}"
        await self._replace(manifests.volume_attachment(name, volume=name_of(volume), node=node, driver=driver))

    async def _replace_class(self):
        dice = self._dice
        if dice.chance(0.25):
            await self._replace(manifests.csi_driver(random_nodes.METERED_DRIVER, storageCapacity=dice.chance(0.8)))
        elif dice.chance(0.1):
            await self._remove(self._world.pick("StorageClass"))
        else:
            await self._replace(random_volumes.storage_class(dice, dice.choice(list(random_volumes.PROVISIONERS))))

    async def _replace_capacity(self):
        await self._remove(self._world.pick("CSIStorageCapacity"))
        await self._store.create(random_volumes.capacity(self._dice, self._world.name("capacity")))

    async def _replace_group(self):
        dice = self._dice
        if dice.chance(0.5):
            await self._remove(self._world.pick("Service"))
            await self._store.create(random_pods.service(dice, self._world.name("service")))
        else:
            kind = dice.choice(random_pods.CONTROLLERS)
            await self._replace(random_pods.controller(dice, kind, dice.one("one", "two"), dice.namespace()))

    async def _change_budget(self):
        dice, budget = self._dice, self._world.pick("PodDisruptionBudget")
        if dice.chance(0.4):
            await self._store.delete(budget)
            await self._store.create(random_pods.budget(dice, self._world.name("budget")))
        else:
            disrupted = {name_of(pod): EPOCH.isoformat() for pod in self._store.all("Pod") if dice.chance(0.1)}
            await self._store.patch_status(
                budget, {"disruptionsAllowed": dice.one(0, 1, 2), "disruptedPods": disrupted}
            )
