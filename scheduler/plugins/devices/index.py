"""The index behind DynamicResources: the inventory, who holds which device, and which placed pods use which claim."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from scheduler.framework import Cluster, Mask, MultiMap, Node, Numbers, Object, Pod, ReleaseIndex
from scheduler.plugins.devices.device import Device
from scheduler.plugins.devices.inventory import Inventory
from scheduler.plugins.devices.kinds import (
    FINALIZER,
    Allocation,
    Choice,
    ClaimKey,
    Consumer,
    DeviceClass,
    DeviceId,
    DeviceTaintRule,
    ResourceClaim,
    ResourceSlice,
    Result,
)
from scheduler.plugins.devices.matching import Matcher, Recent
from scheduler.plugins.devices.usage import Usage, is_taken

_CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"


class Write(NamedTuple):
    """An allocation that was sent to the API server, on the condition that the claim still had this version."""

    allocation: Allocation
    resource_version: str
    sent: float


@dataclass(slots=True)
class Versions:
    """Numbers that change whenever the answer of a search might."""

    by_row: Numbers
    latest: int = 1

    def touch(self, rows: int | list[int] | Mask | slice = slice(None)) -> None:
        self.latest += 1
        self.by_row[rows] = self.latest


class Devices(ReleaseIndex):
    """A claim holds the devices in its status, those that Reserve chose for it, and those of a write under way.

    A chosen allocation counts only while a pod that uses the claim is placed, so that a trial can take it away.
    """

    kind = ResourceClaim
    counts_nominees = False

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.inventory = Inventory(cluster)
        self.matcher = Matcher(cluster, self.inventory)
        self.searches: Recent[Any] = Recent(64)
        """What the filter remembers of its searches."""
        self.by_layout: Recent[int] = Recent(256)
        """Their verdicts again, for any node whose devices are laid out alike."""
        self.set_aside: Recent[tuple[list[Choice], bool]] = Recent(4096)
        """What it remembers of the devices that nominees will take."""
        self.by_pod = cluster.placed.columns()
        """Numbers that follow from a placed pod's claims and their other users."""
        self._waiting: MultiMap[ClaimKey, str] = MultiMap()
        self.choices: dict[ClaimKey, Choice] = {}
        self.writes: dict[ClaimKey, Write] = {}
        self.refused: dict[str, float] = {}
        """By UID, the pods whose claims the API server recently refused to store, and when."""
        self.held: dict[ClaimKey, list[Result]] = {}
        self.pods: dict[str, Pod] = {}
        """The placed pods that may have claims, by UID."""
        self.extended: MultiMap[str, ClaimKey] = MultiMap()
        """The claims for extended resources, by their pod's UID."""
        self._holders: dict[DeviceId, dict[ClaimKey, list[Result]]] = {}
        self._taken: Mask = np.zeros(0, dtype=np.bool_)
        self._users: MultiMap[ClaimKey, str] = MultiMap()
        self._owners: dict[ClaimKey, str] = {}
        self._classes: dict[str, str] | None = None
        self._versions = Versions(np.zeros(0, dtype=np.int64))

    def claim(self, key: ClaimKey) -> ResourceClaim | None:
        return self.cluster.get(ResourceClaim, key.name, key.namespace)

    def usage(self) -> Usage:
        return Usage(self.inventory, self._holders, self._taken)

    @property
    def versions(self) -> Versions:
        if more := len(self.cluster.nodes) - len(self._versions.by_row):
            self._versions.by_row = np.pad(self._versions.by_row, (0, more), constant_values=1)
        return self._versions

    def class_for(self, resource: str) -> str | None:
        """The class that serves an extended resource. On a clash that is the newest, and then the first by name."""
        if self._classes is None:
            classes = sorted(self.cluster.all(DeviceClass), key=lambda each: each.name, reverse=True)
            classes.sort(key=lambda each: at.timestamp() if (at := each.metadata.creation_timestamp) else 0)
            self._classes = {_CLASS_PREFIX + each.name: each.name for each in classes}
            self._classes |= {name: each.name for each in classes if (name := each.spec.extended_resource_name)}
        return self._classes.get(resource)

    def keys_of(self, pod: Pod) -> list[ClaimKey]:
        return [*_named_by(pod), *self.extended[pod.uid]]

    def users(self, key: ClaimKey) -> list[Pod]:
        """The placed pods that use a claim."""
        uids = [self._owners[key]] if key in self._owners else []
        return [self.pods[uid] for uid in dict.fromkeys([*uids, *self._users[key]]) if uid in self.pods]

    def waiting_for(self, keys: Iterable[ClaimKey]) -> set[str]:
        """The UIDs of the pods in Berth's queue that name one of the claims."""
        return {uid for key in keys for uid in self._waiting[key] if uid not in self.pods}

    def consumers(self, claim: ResourceClaim) -> set[str]:
        """The UIDs of all that have the claim reserved, or are about to."""
        return {each.uid for each in claim.status.reserved_for} | {pod.uid for pod in self.users(claim.key)}

    def is_waiting(self, consumer: Consumer) -> bool:
        """Whether a consumer is a pod that waits in Berth's queue, so that nobody is about to bind it."""
        pod = self.cluster.find_pod(consumer.uid)
        if pod is None or pod.node_name or self.cluster.is_assumed(pod):
            return False
        return pod.scheduler_name in self.cluster.scheduler_names

    def is_idle(self, claim: ResourceClaim) -> bool:
        """Whether no pod uses the claim's allocation or is about to, as after a crash between PreBind and Bind."""
        return not self.users(claim.key) and all(map(self.is_waiting, claim.status.reserved_for))

    def is_leaving(self, key: ClaimKey) -> bool:
        """Whether the claim's users have all gone or are on their way out."""
        placed = self.cluster.placed
        if users := self.users(key):
            return all((slot := placed.slot(pod)) is not None and np.isfinite(placed.due[slot]) for pod in users)
        return (claim := self.claim(key)) is not None and self.released(claim) is not claim

    def can_be_freed(self, claim: ResourceClaim) -> bool:
        """Whether the controller will deallocate the claim once the pods that are on nodes have gone."""
        for consumer in claim.status.reserved_for:
            pod = self.cluster.find_pod(consumer.uid)
            if not consumer.is_pod or (pod and not pod.node_name and not self.cluster.is_assumed(pod)):
                return False
        return FINALIZER in claim.metadata.finalizers and bool(claim.status.reserved_for)

    def held_by(self, pod: Pod) -> Iterable[Object]:
        return filter(None, map(self.claim, self.keys_of(pod))) if pod.device_claims or pod.containers else ()

    def released(self, item: Object) -> Object | None:
        assert isinstance(item, ResourceClaim)
        if item.status.allocation and not self.users(item.key) and self.can_be_freed(item):
            return item.deallocated()
        return item

    def concerns(self, pod: Pod) -> bool:
        return bool(pod.device_claims or (pod.containers and any(map(self.class_for, pod.requests.amounts))))

    def pod_added(self, pod: Pod, row: int) -> None:
        if (slot := self.cluster.placed.slot(pod)) is not None:
            self.by_pod.touch(slot)
        if pod.device_claims or pod.containers:
            self.pods[pod.uid] = pod
            for key in _named_by(pod):
                self._users.add(key, pod.uid)
            self._users_changed(pod)

    def pod_removed(self, pod: Pod, row: int) -> None:
        if self.pods.pop(pod.uid, None):
            for key in _named_by(pod):
                self._users.discard(key, pod.uid)
            self._users_changed(pod)

    def _users_changed(self, pod: Pod) -> None:
        for key in self.keys_of(pod):
            if key in self.choices:
                self._recount(key)
            else:
                self._touch(key, self.held.get(key, ()))

    def pending_changed(self, old: Pod | None, new: Pod | None) -> None:
        for pod, change in (old, self._waiting.discard), (new, self._waiting.add):
            if pod and pod.device_claims:
                for key in _named_by(pod):
                    change(key, pod.uid)

    def node_changed(self, old: Node | None, new: Node | None, row: int) -> None:
        if not (old and new and old.labels == new.labels) and (node := new or old):
            self.inventory.node_moved(node.name, row if new else -1)
            self.versions.touch(row)

    def reservation_changed(self, key: Hashable) -> None:
        if isinstance(key, ClaimKey):
            self.choices.pop(key, None)
            if isinstance(choice := self.cluster.reserved(key), Choice):
                self.choices[key] = choice
            self._recount(key)

    def set_write(self, key: ClaimKey, write: Write | None) -> None:
        """Keeps devices taken while a write may still be stored, even if its pod has been deleted meanwhile."""
        self.writes.pop(key, None)
        if write:
            self.writes[key] = write
        self._recount(key)

    def object_changed(self, old: Object | None, new: Object | None) -> None:
        match subject := new or old:
            case ResourceClaim():
                # The write was conditional, so any later version of the claim shows what came of it.
                if (write := self.writes.get(subject.key)) and (not new or is_later(new, write.resource_version)):
                    del self.writes[subject.key]
                self._recount(subject.key)
            case ResourceSlice():
                assert isinstance(old, ResourceSlice | None) and isinstance(new, ResourceSlice | None)
                self._slice_changed(old, new)
            case DeviceClass() | DeviceTaintRule():
                self._classes = None
                self.matcher.forget()
                self.versions.touch()

    def _slice_changed(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        if old and new and old.spec == new.spec:
            return
        pools = list(self.inventory.slice_changed(old, new))
        self.matcher.forget()
        self.by_pod = self.cluster.placed.columns()
        if more := len(self.inventory.serial) - len(self._taken):
            self._taken = np.pad(self._taken, (0, more))
        for pool in pools:
            self.versions.touch(pool.nodes(self.cluster))
            for device in pool.devices:
                self._mark(device.id)

    def _recount(self, key: ClaimKey) -> None:
        claim, choice, write = self.claim(key), self.choices.get(key), self.writes.get(key)
        self.extended.discard(self._owners.pop(key, ""), key)
        if (known := claim or (choice and choice.claim)) and known.is_extended:
            self._owners[key] = known.owner_uid
            self.extended.add(known.owner_uid, key)
        is_used = key in self._users or self._owners.get(key) in self.pods
        sources = (
            claim and claim.status.allocation,
            is_used and choice and choice.allocation,
            write and write.allocation,
        )
        results = (each for source in sources if source for each in source.results if not each.admin_access)
        old, new = self.held.pop(key, []), list({(each.id, each.share_id): each for each in results}.values())
        if new:
            self.held[key] = new
        self._touch(key, (*old, *new))
        if old == new:
            return
        for device in {each.id for each in old}:
            del self._holders[device][key]
            if not self._holders[device]:
                del self._holders[device]
        for result in new:
            self._holders.setdefault(result.id, {}).setdefault(key, []).append(result)
        for device in {each.id for each in (*old, *new)}:
            self._mark(device)

    def _touch(self, key: ClaimKey, results: Iterable[Result]) -> None:
        """Drops what is remembered about a claim's users, and about the nodes of its devices."""
        for pod in self.users(key):
            if (slot := self.cluster.placed.slot(pod)) is not None:
                self.by_pod.touch(slot)
        for device in {each.id for each in results}:
            if (slot := self.inventory.slot_of.get(device)) is not None:
                self.versions.touch(self.rows_affected_by(slot))

    def _mark(self, device: DeviceId) -> None:
        if (slot := self.inventory.slot_of.get(device)) is not None:
            results = (each for held in self._holders.get(device, {}).values() for each in held)
            self._taken[slot] = is_taken(self.inventory.devices[slot], results)

    def rows_affected_by(self, slot: int) -> Mask | list[int]:
        """The nodes on which a search may end differently when this device is taken or freed."""
        device: Device = self.inventory.devices[slot]
        if device.counters and self.inventory.widespread[slot]:
            return self.inventory.pools[device.id[:2]].nodes(self.cluster)
        if device.node_name:
            return [row] if (row := int(self.inventory.row[slot])) >= 0 else []
        return self.inventory.reach(device.selector.canonical() if device.selector else None)


def _named_by(pod: Pod) -> Iterator[ClaimKey]:
    return (ClaimKey(pod.namespace, each.claim_name) for each in pod.device_claims if each.claim_name)


def is_later(item: Object, resource_version: str) -> bool:
    """The versions of one resource are whole numbers that only grow."""
    return int(item.resource_version) > int(resource_version)
