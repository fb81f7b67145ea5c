"""Writes allocations and reservations to claims, and takes them back.

Every write is conditional on the claim's resourceVersion, and is followed by a wait until the cache shows a later
one. So whatever became of the reply, the next step starts from the truth, and no device is free in between.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

import msgspec

from scheduler.framework import Api, BindError, Cluster, Pod, RequestError
from scheduler.plugins.devices.index import Devices, Write, is_later
from scheduler.plugins.devices.kinds import FINALIZER, Allocation, Choice, ClaimKey, Consumer, ResourceClaim

_MOST_WRITES = 8
_IN_FLIGHT = 32
_WATCH_SECONDS = 60.0
_UNANSWERED_SECONDS = 1.0
_DEALLOCATED = {"allocation": None, "reservedFor": None, "devices": None}


@dataclass(slots=True)
class _Queue:
    """The tasks that want to write one claim. Whichever has the lock adds all of `joining` in one write."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    joining: dict[str, Consumer] = field(default_factory=dict)
    tasks: int = 0


class Queues:
    """Keeps this process from racing itself on a claim, and from flooding the API server in a burst."""

    def __init__(self) -> None:
        self._by_claim: dict[ClaimKey, _Queue] = {}
        self._in_flight: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    def in_flight(self, namespace: str) -> asyncio.Semaphore:
        """Each namespace has its own limit, so that its slow writes hold up no other's."""
        return self._in_flight.setdefault(namespace, asyncio.Semaphore(_IN_FLIGHT))

    @asynccontextmanager
    async def turn(self, key: ClaimKey, joining: Pod | None = None) -> AsyncIterator[Mapping[str, Consumer]]:
        queue = self._by_claim.setdefault(key, _Queue())
        queue.tasks += 1
        if joining:
            queue.joining[joining.uid] = Consumer("pods", joining.name, joining.uid)
        try:
            async with queue.lock:
                yield queue.joining
        finally:
            queue.tasks -= 1
            queue.joining.pop(joining.uid if joining else "", None)
            if not queue.tasks:
                del self._by_claim[key]


@dataclass(frozen=True, slots=True)
class Writer:
    cluster: Cluster
    api: Api
    queues: Queues

    @property
    def _index(self) -> Devices:
        return self.cluster.index(Devices)

    async def create(self, manifest: Mapping[str, Any], key: ClaimKey) -> None:
        if self._index.claim(key) is None:
            try:
                async with self.queues.in_flight(key.namespace):
                    await self.api.create(ResourceClaim.resource, manifest, key.namespace)
            except RequestError as error:
                if error.status != 409:
                    raise
            await self._until(lambda: self._index.claim(key) is not None, key)

    async def reserve(self, pod: Pod, choice: Choice) -> None:
        """Gives the claim the chosen allocation, if it lacks it, and adds the pod to `reservedFor`."""
        key = choice.claim.key
        async with self.queues.turn(key, pod) as joining:
            for _ in range(_MOST_WRITES):
                claim = self._index.claim(key)
                if claim is None or claim.metadata.deletion_timestamp or choice.claim.uid not in ("", claim.uid):
                    raise BindError(f"claim {key} got deleted in the meantime")
                stored = claim.status.allocation
                if choice.allocation.has_devices_of(stored):
                    if claim.is_reserved_for(pod.uid):
                        return
                    await self._write(self._join, claim, joining, None)
                elif not choice.is_new:
                    raise BindError(f"claim {key} got deallocated in the meantime")
                elif stored is None:
                    await self._write(self._join, claim, joining, choice.allocation)
                elif stored.has_devices_of(choice.claim.status.allocation) and self._is_replaceable(claim):
                    await self._write(self._set_status, claim, _DEALLOCATED)
                else:
                    raise BindError(f"claim {key} got allocated elsewhere in the meantime")
        raise BindError(f"claim {key} could not be written in {_MOST_WRITES} tries")

    def _is_replaceable(self, claim: ResourceClaim) -> bool:
        """Whether only pods that Berth has yet to bind have the allocation reserved."""
        pods = (self.cluster.find_pod(each.uid) for each in claim.status.reserved_for)
        return all(pod and not pod.node_name and pod.scheduler_name in self.cluster.scheduler_names for pod in pods)

    async def _join(
        self, claim: ResourceClaim, joining: Mapping[str, Consumer], allocation: Allocation | None
    ) -> ResourceClaim:
        if allocation and FINALIZER not in claim.metadata.finalizers:
            claim = await self._set_finalizers(claim, [*claim.metadata.finalizers, FINALIZER])
        consumers = {each.uid: each for each in (*claim.status.reserved_for, *joining.values())}
        status = {"reservedFor": msgspec.to_builtins(list(consumers.values()))}
        if allocation is None:
            return await self._set_status(claim, status)
        key, earlier = claim.key, self._index.writes.get(claim.key)
        self._index.set_write(key, Write(allocation, claim.resource_version, self.cluster.now()))
        try:
            # The server sorts the keys of opaque parameters in some patches, and would then see them as changed.
            return await self._set_status(
                claim, status | {"allocation": msgspec.to_builtins(allocation, order="sorted")}
            )
        except RequestError as error:
            if error.status and not error.transient and key in self._index.writes:
                self._index.set_write(key, earlier)
            raise

    async def release(self, key: ClaimKey, uid: str) -> None:
        """Takes a pod off the claim. If nobody else has or wants it, frees it as the controller would."""

        def is_abandoned(claim: ResourceClaim) -> bool:
            return self._index.consumers(claim) <= {uid}

        async with self.queues.turn(key):
            for _ in range(_MOST_WRITES):
                if (claim := self._index.claim(key)) is None:
                    return
                if key in self._index.writes:
                    await self._write(self._void_write, claim)
                elif self._is_in_use_by(claim, uid):
                    return
                elif is_abandoned(claim) and claim.status.allocation and FINALIZER in claim.metadata.finalizers:
                    await self._write(self._set_status, claim, _DEALLOCATED)
                elif claim.is_reserved_for(uid):
                    rest = [each for each in claim.status.reserved_for if each.uid != uid]
                    await self._write(self._set_status, claim, {"reservedFor": msgspec.to_builtins(rest)})
                elif is_abandoned(claim) and FINALIZER in claim.metadata.finalizers:
                    await self._write(self._drop_finalizer, claim)
                else:
                    if claim.is_extended and is_abandoned(claim):
                        await self.api.delete(claim)
                    return

    def _is_in_use_by(self, claim: ResourceClaim, uid: str) -> bool:
        """Whether somebody else, such as an earlier leader, has bound the pod with this allocation."""
        pod = self.cluster.find_pod(uid)
        return bool(pod and pod.node_name and claim.status.allocation and claim.is_reserved_for(uid))

    async def free_if_idle(self, key: ClaimKey) -> None:
        async with self.queues.turn(key):
            if (claim := self._index.claim(key)) and claim.status.allocation and self._index.is_idle(claim):
                await self._write(self._set_status, claim, _DEALLOCATED)

    async def _void_write(self, claim: ResourceClaim) -> ResourceClaim:
        """A write with no answer may still be stored, until some other change makes its condition false."""
        if FINALIZER not in claim.metadata.finalizers:
            return claim  # The cache has yet to show the finalizer, which was written first.
        return await self._drop_finalizer(claim)

    async def _drop_finalizer(self, claim: ResourceClaim) -> ResourceClaim:
        return await self._set_finalizers(claim, [each for each in claim.metadata.finalizers if each != FINALIZER])

    async def _set_finalizers(self, claim: ResourceClaim, finalizers: list[str]) -> ResourceClaim:
        return ResourceClaim.of(await self.api.patch(claim, {"metadata": {"finalizers": finalizers}}))

    async def _set_status(self, claim: ResourceClaim, status: Mapping[str, Any]) -> ResourceClaim:
        return ResourceClaim.of(await self.api.patch_status(claim, status))

    async def _write(
        self, send: Callable[..., Awaitable[ResourceClaim]], before: ResourceClaim, *changes: object
    ) -> None:
        """Returns when the cache shows the write or a conflicting one, or soon after a write that got no answer."""
        key, version = before.key, before.resource_version

        def has_moved_on() -> bool:
            claim = self._index.claim(key)
            return claim is None or claim.uid != before.uid or is_later(claim, version)

        try:
            async with self.queues.in_flight(key.namespace):
                after = await send(before, *changes)
            version = max(version, str(int(after.resource_version) - 1), key=int)
        except RequestError as error:
            if error.status not in (404, 409):
                if not error.transient:
                    raise
                await asyncio.sleep(_UNANSWERED_SECONDS)
                return
        await self._until(has_moved_on, key)

    async def _until(self, condition: Callable[[], bool], key: ClaimKey) -> None:
        try:
            await self.api.wait_until(condition, timeout=_WATCH_SECONDS)
        except TimeoutError:
            raise BindError(f"the watch did not show the change to claim {key} within {_WATCH_SECONDS:g}s") from None
