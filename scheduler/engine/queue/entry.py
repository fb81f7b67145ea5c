"""The queue's record of one pod."""

from collections import Counter
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from enum import StrEnum

from scheduler.framework import Pod


class State(StrEnum):
    ACTIVE = "active"
    BACKOFF = "backoff"
    UNSCHEDULABLE = "unschedulable"
    GATED = "gated"
    IN_FLIGHT = "in flight"
    """Being scheduled, being bound, or having its victims evicted."""


@dataclass(eq=False, slots=True)
class Entry:
    pod: Pod
    queued_at: float
    first_active: float | None = None
    state: State = State.IN_FLIGHT
    attempts: int = 0
    refusals: int = 0
    errors: int = 0
    """How many attempts in a row ended in an error."""
    ready_at: float = 0.0
    """When its backoff ends."""
    edited: bool = False
    """Its spec or metadata changed after its latest attempt began."""
    rounds: Counter[str] = field(default_factory=Counter)
    """How often each plugin has had pods evicted for it."""
    was_nominated: bool = False
    """Whether it had a nomination when it was last assumed."""
    key: tuple[float, ...] = ()
    """Its sort key, as of when it last became active or began to back off."""
    rejectors: Collection[str] = ()
    """The plugins that rejected it in its last attempt, or the one that gates it."""
    gang: Hashable = None
    inherited: bool = False
    seconds: float = 0.0
    """How long its last attempt took, if that failed."""
    set_aside: int = 0
    """How many attempts in a row were stopped for taking too long."""

    @property
    def waiting_since(self) -> float | None:
        """A pod that was already marked unschedulable when Berth first saw it has waited since it was created."""
        return self.pod.created if self.inherited and self.pod.created else self.first_active
