"""Holds a gang's Bindings back until enough of its members are through PreBind."""

import asyncio
from collections.abc import Callable

from scheduler.daemon.attempt import NO_LONGER_FITS, Attempt
from scheduler.engine.engine import Engine


class Quorum:
    """The assumed members of one gang, until `needed` of them may be bound or all have given their room back.

    A member that is placed meanwhile joins them, since the engine has counted on the others for it.
    """

    def __init__(self, engine: Engine, needed: int, *, on_end: Callable[[], object]) -> None:
        self._engine = engine
        self._needed = needed
        self._on_end = on_end
        self._members: dict[Attempt, None] = {}
        """Those that have not failed."""
        self._through: set[Attempt] = set()
        self._undoing: set[Attempt] = set()
        self._failure = ""
        self._reached = asyncio.Event()
        self._all_undone = asyncio.Event()

    @property
    def reached(self) -> bool:
        return self._reached.is_set()

    def admits(self, attempt: Attempt) -> bool:
        """Whether the member is one of those with which the gang reached its quorum."""
        return self.reached and attempt in self._through

    def join(self, attempt: Attempt) -> None:
        if self._failure:
            self._undoing.add(attempt)
            attempt.cancel(self._failure)
        else:
            self._members[attempt] = None

    async def wait(self, attempt: Attempt) -> None:
        """Says that a member is through PreBind, and returns when it may be bound. If it may not, it is cancelled."""
        if attempt in self._members and not self.reached:
            self._through.add(attempt)
            if len(self._through) >= self._needed:
                self._check()
        await self._reached.wait()

    def _check(self) -> None:
        """Nodes may have changed during the wait, and members that were bound before may have gone."""
        for attempt in list(self._through):
            if not self._failure and (attempt.cancelled or not self._engine.still_fits(attempt.pod)):
                attempt.cancel(NO_LONGER_FITS)
                self.leave(attempt, NO_LONGER_FITS)
        if self._failure:
            return
        members = [each.pod for each in self._members if not each.cancelled]
        self._needed = max(self._needed, self._engine.members_needed(members) if members else 0)
        if len(self._through) >= self._needed:
            self._reached.set()
            self._on_end()
        elif len(self._members) < self._needed:
            self._fail("the gang lost members while the others were in PreBind")

    def leave(self, attempt: Attempt, why: str) -> None:
        """Says that a member has failed. If it was not a spare one, the others are cancelled."""
        if attempt in self._members and not self.reached:
            del self._members[attempt]
            self._through.discard(attempt)
            self._undoing.add(attempt)
            if len(self._members) < self._needed:
                self._fail(f"the gang cannot start without its member {attempt.pod.name}: {why}")

    def _fail(self, why: str) -> None:
        self._failure = why
        self._undoing.update(self._members)
        for attempt in self._members:
            attempt.cancel(why)
        self._members.clear()

    async def undone(self, attempt: Attempt) -> None:
        """Returns when the member may give its room back. A failed gang's members all do so at the same moment."""
        self._undoing.discard(attempt)
        if not self._failure:
            return
        if not self._undoing and not self._all_undone.is_set():
            self._all_undone.set()
            self._on_end()
        await self._all_undone.wait()
