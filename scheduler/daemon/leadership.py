"""Decides when this replica leads: always, or for as long as it holds the lease."""

import asyncio
import socket
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog

from scheduler.config import LeaderElection
from scheduler.daemon.metrics import Metrics
from scheduler.daemon.side_loop import SideLoop
from scheduler.daemon.tasks import background
from scheduler.kube.client import Client
from scheduler.kube.lease import LeaderLease

log = structlog.get_logger()

_FIRST_TRY_SECONDS = 0.4
_LONGEST_WRITE_SECONDS = 5.0


class Leadership:
    def __init__(self, client: Client, election: LeaderElection, metrics: Metrics, side: SideLoop) -> None:
        """`client` must be the lease's alone, and is used on `side`, so that no request or step delays a renewal."""
        self._side = side
        self._renewing: asyncio.Task[None] | None = None
        self._lease: LeaderLease | None = None
        self.write_timeout = _LONGEST_WRITE_SECONDS
        if election.leader_elect:
            self._lease = LeaderLease(
                client,
                namespace=election.resource_namespace or client.credentials.namespace,
                name=election.resource_name,
                identity=f"{socket.gethostname()}_{uuid.uuid4()}",
                lease_duration=election.lease_duration,
                renew_deadline=election.renew_deadline,
                retry_period=election.retry_period,
            )
            # A leader's last write must be over before a standby can take the lease.
            self.write_timeout = min(max(election.lease_duration - election.renew_deadline, 1), self.write_timeout)
        metrics.leader.labels(election.resource_name).set_function(self.held)

    @property
    def elected(self) -> bool:
        return self._lease is not None

    def held(self) -> bool:
        return self._lease is None or self._lease.held()

    async def try_at_once(self) -> None:
        """A replica that leads before its first list need not list twice."""
        if self._lease:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._side.run(self._acquire(self._lease)), _FIRST_TRY_SECONDS)

    async def _acquire(self, lease: LeaderLease) -> None:
        """Runs on the side loop, and starts the renewals there without waiting for the main loop."""
        if self._renewing:
            self._renewing.cancel()
        await lease.acquire()
        self._renewing = asyncio.create_task(lease.hold())

    async def _until_term_ends(self) -> None:
        """Runs on the side loop. Cancelling it ends the renewals."""
        if self._renewing:
            await self._renewing

    async def resign(self) -> None:
        """Works on either loop."""
        if self._lease and self._lease.held():
            await self._side.run(self._lease.release())

    async def run(
        self, *, wait_for_cache: Callable[[], Awaitable[None]], lead: Callable[[bool], Awaitable[bool]]
    ) -> None:
        """Runs `lead` while this replica leads. It is told whether to relist, and returns whether its writes ended."""
        if self._lease is None:
            await lead(False)
            return
        lease, behind = self._lease, False
        while True:
            if not lease.held():
                behind = True
                await wait_for_cache()
                log.info("standing by", leader=lease.holder)
                await self._side.run(self._acquire(lease))
            log.info("leading")
            clean = await self._while_leading(lead(behind))
            if clean is not None:
                # With a write still unaccounted for, the next leader had better wait for the lease to run out.
                if clean:
                    await self.resign()
                return
            log.warning("lost the lease, and stopped writing", problem=lease.problem)
            await asyncio.sleep(self.write_timeout)

    async def _while_leading(self, lead: Awaitable[bool]) -> bool | None:
        """None if the lease ended first."""
        ended: asyncio.Queue[bool | None] = asyncio.Queue()

        async def tell(work: Awaitable[bool | None]) -> None:
            ended.put_nowait(await work)

        async with background() as tasks:
            tasks.start(tell(self._side.run(self._until_term_ends())))
            tasks.start(tell(lead))
            return await ended.get()
