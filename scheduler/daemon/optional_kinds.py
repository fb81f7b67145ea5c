"""Follows a kind that the API server may not serve, or that RBAC may not allow. Berth runs on without it."""

import asyncio
import time
from collections.abc import Callable, Sequence

import structlog

from scheduler.daemon.tasks import background
from scheduler.engine.engine import Engine
from scheduler.kube.access import first_served, missing_permissions
from scheduler.kube.client import Client, KubeError
from scheduler.kube.informer import Informer
from scheduler.kube.pacing import Backoff
from scheduler.model.kinds import AnyObject, Kind, resources_of
from scheduler.model.resource import Permission, Resource

log = structlog.get_logger()

LOOK_AGAIN_SECONDS = 10.0
_RECHECK_SECONDS = 60.0
_POLL_SECONDS = 0.5
# A watch that fails for other reasons than 403 and 404 pauses scheduling for this long, as any other kind's does.
_FAILING_SECONDS = 30.0


class _Unavailable(Exception):
    def __init__(self, reason: str, *, expected: bool = False) -> None:
        super().__init__(reason)
        self.expected = expected


class OptionalKind:
    """Runs an informer while the kind can be used, and otherwise tells the engine why it cannot."""

    def __init__(
        self,
        kind: Kind,
        needs: Sequence[Permission],
        *,
        client: Client,
        engine: Engine,
        informer_for: Callable[[Resource], Informer[AnyObject]],
    ) -> None:
        self._kind = kind
        self._needs = needs
        self._client = client
        self._engine = engine
        self._informer_for = informer_for
        self._reported = ""
        self.informer: Informer[AnyObject] | None = None
        """Set while the kind is available."""
        self.served = kind.resource
        self.depends_on: OptionalKind | None = None
        self.settled = asyncio.Event()
        """Set once the kind has been listed, or found to be unavailable."""
        engine.set_unavailable(kind, f"Berth has not listed {kind.resource} yet")

    async def run(self) -> None:
        backoff = Backoff(first=1.0, longest=LOOK_AGAIN_SECONDS)
        while True:
            pause = LOOK_AGAIN_SECONDS
            try:
                await self._check()
                await self._follow()
            except _Unavailable as error:
                self._give_up(error)
            except KubeError as error:
                self._give_up(_Unavailable(f"cannot look for {self._kind.resource}: {error}"))
                pause = backoff.next_delay()
            await asyncio.sleep(pause)

    async def _check(self) -> None:
        """Discovery comes first, because RBAC answers 403 for a kind that is not served, too."""
        if self.depends_on:
            await self.depends_on.settled.wait()
            if self.depends_on.informer is None:
                raise _Unavailable(f"it is read only together with {self.depends_on.served}", expected=True)
        served = await first_served(self._client, resources_of(self._kind))
        if served is None:
            raise _Unavailable(f"the API server does not serve {self._kind.resource}", expected=True)
        if missing := await missing_permissions(self._client, self._needs):
            raise _Unavailable(f"RBAC does not allow Berth to {', '.join(map(str, missing))}")
        if self.informer is None:
            self.served = served

    async def _follow(self) -> None:
        """Raises _Unavailable in the end."""
        informer = self._informer_for(self.served)
        async with background() as tasks:
            tasks.start(informer.run())
            tasks.start(self._announce(informer))
            error = await self._until_unavailable(informer)
            self.informer = None
            self._engine.set_unavailable(self._kind, str(error))
        raise error

    async def _announce(self, informer: Informer[AnyObject]) -> None:
        await informer.synced.wait()
        if self._reported:
            log.info("an optional kind is available", resource=str(self.served), version=self.served.api_version)
        self.informer, self._reported = informer, ""
        self._engine.set_unavailable(self._kind, "")
        self.settled.set()

    async def _until_unavailable(self, informer: Informer[AnyObject]) -> _Unavailable:
        checked_at = worked_at = time.monotonic()
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            now, problem, refused = time.monotonic(), informer.problem, informer.problem_status in (403, 404)
            if refused or now - checked_at > _RECHECK_SECONDS:
                checked_at = now
                try:
                    await self._check()
                except _Unavailable as error:
                    return error
                except KubeError as error:
                    log.debug("cannot check an optional kind", resource=str(self.served), error=str(error))
            # While the server does not answer at all, nothing is scheduled anyway.
            if not problem or (informer.problem_status is None and self.informer):
                worked_at = now
            elif refused or not self.informer or now - worked_at > _FAILING_SECONDS:
                return _Unavailable(problem)

    def _give_up(self, error: _Unavailable) -> None:
        reason = str(error)
        self._engine.set_unavailable(self._kind, reason)
        for item in list(self._engine.known(self._kind)):
            self._engine.remove(item)
        if reason != self._reported:
            self._reported = reason
            (log.debug if error.expected else log.warning)("going on without an optional kind", why=reason)
        self.settled.set()
