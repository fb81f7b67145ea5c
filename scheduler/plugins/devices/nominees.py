"""Keeps devices for nominated pods and for held room. Nothing is reserved for those, so each attempt works it out."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial

import numpy as np
from msgspec.structs import replace

from scheduler.framework import Cluster, Mask, Pod
from scheduler.plugins.devices.allocation import choices_of
from scheduler.plugins.devices.allocator import Allocator
from scheduler.plugins.devices.claims import claims_on
from scheduler.plugins.devices.index import Devices
from scheduler.plugins.devices.kinds import Choice, ClaimKey, ResourceClaim
from scheduler.plugins.devices.requests import CannotAllocate
from scheduler.plugins.devices.search import OutOfSteps


class Nominees:
    """Adds what a view's nominees will take to the usage of one pod's allocator, only for the nodes asked about."""

    def __init__(self, asker: Allocator, cluster: Cluster, own: Collection[ClaimKey]) -> None:
        """`own` are the claims of the pod that asks."""
        self._asker = asker
        self._index = asker.index
        self._seen = set(own)
        self._wanted = asker.relevant()
        self._is_usual = not asker.usage.changed
        self._criteria = tuple(option.criteria for option in asker.matches)
        self._left = [pod for pod in cluster.counted_nominees if pod.device_claims or pod.containers]

    def count_on(self, nodes: Mask) -> None:
        index, cluster = self._index, self._index.cluster
        if index.inventory.any_beyond_a_node(self._wanted):
            nodes = cluster.nodes
        rows, left = defaultdict[int, list[str]](list), self._left
        due = [pod for pod in left if nodes[row := cluster.row(pod.node_name)] and cluster.nodes[row]]
        if due:
            self._left = [pod for pod in left if not nodes[cluster.row(pod.node_name)]]
        for nominee in sorted(due, key=lambda pod: (-pod.priority, pod.uid)):
            row = cluster.row(nominee.node_name)
            claims = claims_on(nominee, index, list(_claims_of(nominee, index)), row)
            if wanted := [each for each in claims if each.key not in self._seen and not _has_devices(each, index)]:
                self._seen.update(each.key for each in wanted)
                rows[row] += (each.uid or each.name for each in wanted)
                for choice in self._choices(wanted, row, tuple(rows[row])):
                    self._asker.usage.promise(choice.claim.key, choice.allocation.results)

    def _choices(self, claims: list[ResourceClaim], row: int, so_far: tuple[str, ...]) -> list[Choice]:
        """They are remembered until the node changes, unless other nodes draw on the same devices."""
        if self._is_usual:
            key = row, int(self._index.versions.by_row[row]), self._criteria, so_far
            choices, is_local = self._index.set_aside.get(key, partial(self._choose, claims, row))
            if is_local:
                return choices
        return self._choose(claims, row)[0]

    def _choose(self, claims: list[ResourceClaim], row: int) -> tuple[list[Choice], bool]:
        """Takes free devices first, then those whose holders are leaving, and then any. It spares the asker's."""
        index, usage, is_local = self._index, self._asker.usage, True
        devices = (index.inventory.devices[slot] for slot in index.inventory.slots_on(row).tolist())
        holders = {key for device in devices for key, _ in usage.on(device.id) if key in index.held}
        own = {claim.key for claim in claims} & index.held.keys()
        hoped, reluctance = usage.copy(), usage.taken * np.int8(2) + self._wanted
        with suppress(CannotAllocate, OutOfSteps):
            allocator = Allocator(claims, index, hoped)
            is_local = not index.inventory.any_beyond_a_node(allocator.relevant())
            for ignored in (own, set(filter(index.is_leaving, holders)), holders):
                for key in ignored:
                    hoped.ignore(key, index.held[key])
                if (picks := allocator.search(row, reluctance=reluctance)) is not None:
                    return list(choices_of(allocator, picks, row)), is_local
        return [], is_local


def _has_devices(claim: ResourceClaim, index: Devices) -> bool:
    return claim.key in index.choices or bool(claim.status.allocation and index.users(claim.key))


def _claims_of(pod: Pod, index: Devices) -> Iterator[ResourceClaim]:
    for use in pod.device_claims:
        if claim := index.claim(ClaimKey(pod.namespace, use.claim_name)):
            yield claim
        elif use.template and (like := _made_from(use.template, pod.namespace, index)):
            # Room is held for the replacement of a pod whose claim went with it.
            yield ResourceClaim(replace(like.metadata, name=f"{pod.uid}/{use.name}"), like.spec)


def _made_from(template: str, namespace: str, index: Devices) -> ResourceClaim | None:
    uses = (use for pod in index.pods.values() if pod.namespace == namespace for use in pod.device_claims)
    claims = (index.claim(ClaimKey(namespace, use.claim_name)) for use in uses if use.template == template)
    return next(filter(None, claims), None)
