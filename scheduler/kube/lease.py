"""Leader election on a Lease, by client-go's rules, so that either kind of candidate respects the other.

The times in the Lease are for people. Only this process's monotonic clock decides when a lease has run out.
"""

import asyncio
import math
import random
import time
from contextlib import suppress
from typing import Any

import msgspec
import structlog

from scheduler.kube.client import ApiError, Client, KubeError, TransportError
from scheduler.kube.timestamps import micro_time
from scheduler.model.resource import LEASES

log = structlog.get_logger()

_Lease = dict[str, Any]  # Whole, because a PUT erases whatever it leaves out.

_LONGEST_POLL_SECONDS = 1.0
_RELEASE_SECONDS = 2.0


class LeaderLease:
    """One candidate for leadership: call `acquire`, then `hold`, and ask `held` before each write.

    Give it a client of its own, with no fence and no rate limit. Durations are in seconds.
    """

    def __init__(
        self,
        client: Client,
        *,
        namespace: str,
        name: str,
        identity: str,
        lease_duration: float,
        renew_deadline: float,
        retry_period: float,
    ) -> None:
        if not identity or not 0 < retry_period < renew_deadline < lease_duration:
            raise ValueError("a lease needs an identity, and 0 < retry_period < renew_deadline < lease_duration")
        self.problem: str | None = None  # why the last attempt failed
        self.problem_status: int | None = None  # its HTTP status, if the server answered
        self._client = client
        self._namespace = namespace
        self._name = name
        self._identity = identity
        self._lease_duration = lease_duration
        self._renew_deadline = renew_deadline
        self._retry_period = retry_period
        self._lease: _Lease = {}  # as last read or written; empty if there is none
        self._spec: dict[str, Any] = {}  # the last spec seen, kept even if the Lease is deleted
        self._spec_seen_at = -math.inf
        self._held_until = -math.inf
        self._released = asyncio.Event()

    @property
    def holder(self) -> str:
        """Who held the lease when it was last seen."""
        return self._spec.get("holderIdentity") or ""

    def held(self) -> bool:
        """Whether this process may act as the leader at this instant. Once false, it stays so until `acquire`."""
        return time.monotonic() < self._held_until

    async def acquire(self) -> None:
        """Wait for a term of leadership to begin."""
        self._released.clear()
        while True:
            try:
                await self._read()
                if self.holder in ("", self._identity) or self._has_expired():
                    self._held_until = await self._claim()
                self.problem = self.problem_status = None
            except KubeError as error:
                self._report(error)
            if self.held():
                return
            await asyncio.sleep(min(self._retry_period, _LONGEST_POLL_SECONDS) * random.uniform(0.5, 1))

    async def hold(self) -> None:
        """Keep renewing. Returns when the term is over: the deadline passed, another took over, or `release`."""
        while self.held():
            with suppress(TimeoutError):
                async with asyncio.timeout(min(self._retry_period, self._time_left())):
                    await self._released.wait()
            try:
                async with asyncio.timeout(self._time_left()):
                    await self._renew()
            except TimeoutError:
                break
            except KubeError as error:
                self._report(error)
        self._held_until = -math.inf

    async def release(self) -> None:
        """End the term, and let a standby take over without waiting. If that fails, the lease just runs out."""
        self._held_until = -math.inf
        self._released.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(_RELEASE_SECONDS):
                while True:
                    try:
                        await self._read()
                        if self._lease and self.holder == self._identity:
                            await self._write(holderIdentity="", leaseDurationSeconds=1)
                        return
                    except KubeError as error:
                        if not _lost_race(error):  # A renewal in flight can win the race.
                            self._report(error)
                            return

    async def _renew(self) -> None:
        if not self.held():
            return
        try:
            renewed_until = await self._claim()
        except ApiError as error:
            if not _lost_race(error):
                raise
            await self._read()  # A renewal whose reply was lost, an edit, or a new leader.
            still_ours = self.holder == self._identity and self.held()
            renewed_until = await self._claim() if still_ours else -math.inf
        if self.held():  # A late answer must not revive a term: writes were refused in between.
            self._held_until = renewed_until
        self.problem = self.problem_status = None

    def _time_left(self) -> float:
        return max(0.0, self._held_until - time.monotonic())

    def _has_expired(self) -> bool:
        duration: int = self._spec.get("leaseDurationSeconds") or 0
        return time.monotonic() > self._spec_seen_at + duration

    async def _claim(self) -> float:
        """Write this candidate in as the holder, and return the time until which it may lead."""
        sent_at = time.monotonic()
        fields: dict[str, object] = {"holderIdentity": self._identity}
        if self.holder != self._identity:
            fields["acquireTime"] = micro_time(time.time())
            fields["leaseTransitions"] = (self._spec.get("leaseTransitions") or 0) + 1 if self._spec else 0
        await self._write(**fields, leaseDurationSeconds=math.ceil(self._lease_duration))
        return sent_at + self._renew_deadline

    async def _read(self) -> None:
        try:
            await self._exchange("GET", None)
        except ApiError as error:
            if error.status != 404:
                raise
            self._lease = {}  # Its holder may not know yet, so the last spec still has to run out.

    async def _write(self, **fields: object) -> None:
        # PUT also creates. Unlike POST, RBAC can confine it to one name.
        lease = self._lease or {"metadata": {"name": self._name}}
        await self._exchange("PUT", lease | {"spec": self._spec | fields | {"renewTime": micro_time(time.time())}})

    async def _exchange(self, method: str, body: _Lease | None) -> None:
        # Short enough to leave time for another attempt before the deadline.
        timeout = max(self._renew_deadline / 3, 1.0)
        answer = await self._client.request(
            method, LEASES, namespace=self._namespace, name=self._name, body=body, timeout=timeout
        )
        try:
            self._lease = msgspec.json.decode(answer, type=_Lease)
        except ValueError as error:
            raise TransportError(f"the answer is not a Lease: {error}") from None
        if (spec := self._lease.get("spec") or {}) != self._spec:
            self._spec, self._spec_seen_at = spec, time.monotonic()

    def _report(self, error: KubeError) -> None:
        if _lost_race(error):
            return
        status = error.status if isinstance(error, ApiError) else None
        problem = f"cannot use the lease {self._namespace}/{self._name}: {error}"
        if self.problem is None or status != self.problem_status:
            log.warning("retrying", problem=problem)
        self.problem, self.problem_status = problem, status


def _lost_race(error: KubeError) -> bool:
    """A conflict. A create by PUT, when the Lease exists after all, is refused for lacking a version."""
    if not isinstance(error, ApiError):
        return False
    return error.status == 409 or any(cause.field == "metadata.resourceVersion" for cause in error.causes)
