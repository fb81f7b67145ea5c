"""Filter, Score and Reserve for one pod: where its allocated claims let it go, and what the others can get there."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from scheduler.framework import Blockers, Cluster, Mask, Numbers, Pod, Rejection
from scheduler.plugins.devices.allocation import choices_of
from scheduler.plugins.devices.allocator import Allocator
from scheduler.plugins.devices.claims import PodClaims, alike_nodes, binding_failure, claims_on, named_claims, nodes_of
from scheduler.plugins.devices.index import Devices
from scheduler.plugins.devices.kinds import Choice
from scheduler.plugins.devices.nominees import Nominees
from scheduler.plugins.devices.reasons import CANNOT_ALLOCATE, NOT_AVAILABLE, rejections
from scheduler.plugins.devices.requests import CannotAllocate
from scheduler.plugins.devices.search import OutOfSteps

_NOBODY = partial(Blockers, None, 0)


class _Group(NamedTuple):
    """Nodes on which the pod has the same claims."""

    nodes: Mask
    claims: PodClaims


class Placement:
    """It is valid until the cluster next changes."""

    def __init__(self, pod: Pod, cluster: Cluster, binding_timeout: float) -> None:
        """Raises CannotAllocate."""
        self._pod = pod
        self._cluster = cluster
        self._binding_timeout = binding_timeout
        self._index = index = cluster.index(Devices)
        self.was_refused = pod.uid in index.refused
        named = named_claims(pod, cluster)
        self._groups = [
            _Group(nodes, PodClaims.sort(pod, claims_on(pod, index, named, int(nodes.argmax())), index))
            for nodes in alike_nodes(pod, index, cluster.nodes)
        ]

    def check(self) -> "Placement":
        """Raises CannotAllocate if the named claims can be met on no node."""
        for _, claims in self._groups[:1]:
            Allocator([each for each in claims.unallocated if not each.is_extended], self._index, self._index.usage())
        return self

    def _allocator(self, claims: PodClaims) -> Allocator:
        index, usage = self._index, self._index.usage()
        own = [each.key for each in (*claims.unallocated, *(choice.claim for choice in claims.allocated))]
        # PreBind takes back the idle allocations that are being replaced, and the pod's leftover extended claims.
        leftovers = (key for key in index.extended[self._pod.uid] if key not in own)
        for key in (*(each.key for each in claims.unallocated), *leftovers):
            if key in index.held:
                usage.ignore(key, index.held[key])
        allocator = Allocator(claims.unallocated, index, usage)
        if self._cluster.counted_nominees:
            allocator.count_nominees = Nominees(allocator, self._cluster, own).count_on
        return allocator

    def rejections(self, nodes: Mask) -> Iterator[Rejection]:
        for group, claims in self._groups:
            if not (among := nodes & group).any():
                continue
            found = list(self._rejections(claims.keeping_idle(), among))
            if not claims.idle:
                yield from found
            elif (among & ~_union(found, among)).any():
                # The pod keeps its idle allocations. Preemption may still try the other nodes, each by itself.
                yield from (replace(each, resolvable=True, blockers=_NOBODY) for each in found)
            else:
                pinned = _union([each for each in found if each.reason == NOT_AVAILABLE], among)
                for each in self._rejections(claims.replacing_idle(), among):
                    yield replace(each, nodes=each.nodes & pinned, reason=NOT_AVAILABLE)
                    yield replace(each, nodes=each.nodes & ~pinned)

    def _rejections(self, claims: PodClaims, nodes: Mask) -> Iterator[Rejection]:
        ruled_out = list(filter(None, (self._against(choice, nodes) for choice in claims.allocated)))
        if claims.unallocated:
            left = nodes & ~_union(ruled_out, nodes)
            try:
                allocator = self._allocator(claims)
            except CannotAllocate as error:
                yield Rejection(left, str(error), resolvable=False)
            else:
                verdicts = allocator.verdicts(left)
                yield from rejections(allocator, verdicts, left)
                if ruled_out and not (left & (verdicts >= 0)).any():
                    # Where a node fails in both ways, kube-scheduler's message names the unallocated claims.
                    both = rejections(allocator, allocator.verdicts(nodes & ~left), nodes & ~left)
                    yield from (replace(each, resolvable=False) for each in both)
        yield from ruled_out

    def _against(self, choice: Choice, nodes: Mask) -> Rejection | None:
        """The nodes that an allocation rules out."""
        cluster, claim, allocation = self._cluster, choice.claim, choice.allocation
        if failure := binding_failure(claim, cluster.now(), self._binding_timeout) if not choice.is_new else "":
            return Rejection(nodes, NOT_AVAILABLE, resolvable=False, detail=lambda row: failure)
        is_unproven = choice.is_new or not self._index.users(claim.key)
        if is_unproven and (clash := self._index.usage().clash(claim.key, allocation.results)):
            # A gang's first member may have chosen devices that the controller is about to free. The others wait too.
            waits = nodes_of(allocation, cluster) if choice.is_new and self._only_waits(choice) else False
            return Rejection(nodes, CANNOT_ALLOCATE, resolvable=waits, detail=lambda row: clash, blockers=_NOBODY)
        if self._is_awaited(choice):
            awaited = f"claim {claim.key} is being freed for a pod that has preempted its users"
            return Rejection(nodes, CANNOT_ALLOCATE, resolvable=False, detail=lambda row: awaited)
        if (outside := nodes & ~nodes_of(allocation, cluster)).any() and allocation.node_selector:
            detail = f"claim {claim.key} is allocated for nodes with {allocation.node_selector.canonical()}"
            return Rejection(outside, NOT_AVAILABLE, resolvable=False, detail=lambda row: detail)
        return None

    def _only_waits(self, choice: Choice) -> bool:
        """Whether all the claims that are in the way of an allocation are about to be freed."""
        index, usage = self._index, self._index.usage()
        pools = filter(None, map(index.inventory.pools.get, {each.id[:2] for each in choice.allocation.results}))
        holders = {key for pool in pools for device in pool.devices for key, _ in usage.on(device.id)}
        for key in filter(index.is_leaving, holders):
            usage.ignore(key, index.held[key])
        return not usage.clash(choice.claim.key, choice.allocation.results)

    def _is_awaited(self, choice: Choice) -> bool:
        """Whether a nominee waits for the claim's devices. A victim's successor must not keep them in use."""
        if not self._cluster.counted_nominees or not self._index.is_leaving(choice.claim.key):
            return False
        usage = self._allocator(PodClaims([choice])).with_nominees_on(nodes_of(choice.allocation, self._cluster)).usage
        return bool(usage.clash(choice.claim.key, choice.allocation.results))

    def scores(self, nodes: Mask) -> Numbers:
        """Each `firstAvailable` request adds more, the earlier the subrequest that the node can meet."""
        scores = np.zeros(len(nodes), dtype=np.int64)
        for group, claims in self._groups:
            if (among := nodes & group).any():
                scores[among] = self._allocator(claims).verdicts(among)[among]
        return np.maximum(scores, 0)

    def choices(self, row: int) -> list[Choice] | None:
        """Every claim's allocation on this node, or None if there is none."""
        only = np.arange(len(self._cluster.nodes)) == row
        claims = next(claims for nodes, claims in self._groups if nodes[row])
        for each in (claims.keeping_idle(), claims.replacing_idle()) if claims.idle else (claims,):
            if not any(self._against(choice, only) for choice in each.allocated):
                with suppress(CannotAllocate, OutOfSteps):
                    allocator = self._allocator(each).with_nominees_on(only)
                    if (picks := allocator.search(row)) is not None:
                        return [*each.allocated, *choices_of(allocator, picks, row)]
        return None


def _union(found: list[Rejection], like: Mask) -> Mask:
    union: Mask = np.logical_or.reduce([np.zeros_like(like), *(each.nodes for each in found)])
    return union
