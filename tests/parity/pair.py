"""Both schedulers on one cluster, and the way to put one pod before both."""

import json
from collections import Counter
from contextlib import asynccontextmanager
from copy import deepcopy
from typing import NamedTuple

from scheduler.assembly import build_profiles
from scheduler.config import load_config
from scheduler.engine.profile import watched_kinds
from scheduler.framework import Pod
from scheduler.kube.access import first_served
from tests.parity.oracle import Oracle
from tests.parity.outcome import Outcome
from tests.parity.store import Store, name_of
from tests.parity.subject import Subject
from tests.support.proxy import Proxy
from tests.support.waiting import running

GATE = [{"name": "example.com/hold"}]


class Offer(NamedTuple):
    manifest: dict
    nominated_node: str = ""
    ephemeral_claims: dict = {}
    """By the name of the pod's volume. Each gets its name and owner once the pod exists."""


class Answers(NamedTuple):
    theirs: Outcome
    ours: Outcome
    pod: Pod
    manifest: dict
    rejections: Counter


class Pair:
    def __init__(self, store, subject, oracle):
        self.store = store
        self.subject = subject
        self._oracle = oracle
        self._offers = 0

    async def catch_up(self):
        await self.subject.has_seen(self.store.take_writes())
        await self._oracle.was_sent(self.subject.versions)

    async def restart_kube_scheduler(self):
        """The one way to be sure that it has applied every change. No offered pod may be pending."""
        await self.subject.has_seen(self.store.take_writes())
        await self._oracle.start(self.subject.versions)
        # It notes a gated pod's nomination on an update, but not when it first sees the pod.
        await self.touch(pod for pod in self.store.all("Pod") if "nodeName" not in pod["spec"])

    async def touch(self, manifests):
        for manifest in manifests:
            note = {"example.com/after": manifest["metadata"]["resourceVersion"]}
            await self.store.patch(manifest, {"metadata": {"annotations": note}})

    async def offer(self, offer):
        """Leaves the pod pending, under a name of its own. Bind or delete it before the next offer."""
        self._offers += 1
        manifest = deepcopy(offer.manifest)
        manifest["metadata"]["name"] += f"-{self._offers}"
        if offer.nominated_node or offer.ephemeral_claims:
            manifest["spec"]["schedulingGates"] = GATE
            manifest = await self.store.create(manifest)
            if offer.nominated_node:
                await self.store.patch_status(manifest, {"nominatedNodeName": offer.nominated_node})
            await self.store.create_all(_owned(manifest, *each) for each in offer.ephemeral_claims.items())
            await self.catch_up()
            manifest = await self.store.patch(manifest, {"spec": {"schedulingGates": None}})
        else:
            await self.catch_up()
            manifest = await self.store.create(manifest)
        await self.catch_up()
        pod = self.subject.engine.cache.pods[manifest["metadata"]["uid"]]
        ours, rejections = self.subject.verdict(pod)
        return Answers(await self._oracle.verdict(manifest), ours, pod, manifest, rejections)

    async def withdraw(self, answers):
        await self.store.delete(answers.manifest)
        for use in answers.pod.claims:
            if use.ephemeral and (claim := self.store.get("PersistentVolumeClaim", use.name, answers.pod.namespace)):
                await self.store.delete(claim)


def _owned(pod, volume, claim):
    owner = {"apiVersion": "v1", "kind": "Pod", "name": name_of(pod), "uid": pod["metadata"]["uid"], "controller": True}
    return claim | {"metadata": claim["metadata"] | {"name": f"{name_of(pod)}-{volume}", "ownerReferences": [owner]}}


@asynccontextmanager
async def both_schedulers(plane, admin, profiles, *, alter=lambda profile: profile):
    """Both read the same `profiles`. `alter` may replace each of Berth's once it is built."""
    path = plane.directory / "parity.json"
    header = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    path.write_text(json.dumps(header | {"profiles": profiles}))
    built = [alter(profile) for profile in build_profiles(load_config(path))]
    # Finished pods matter only to gangs, and a second watch on pods would confuse the record of what has been seen.
    kinds = [kind for kind in watched_kinds(built) if kind is Pod or kind.resource != Pod.resource]
    served = [kind for kind in kinds if await first_served(admin.client, [kind.resource])]
    subject = Subject(admin.client, built, served)
    async with running(subject.run()), Proxy(plane, record=False) as proxy:
        await subject.synced()
        oracle = Oracle(plane, proxy, profiles, subject.resources)
        pair = Pair(Store(admin), subject, oracle)
        try:
            await pair.restart_kube_scheduler()
            yield pair
        finally:
            oracle.stop()
