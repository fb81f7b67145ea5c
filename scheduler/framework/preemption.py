"""What a PostFilter plugin is given, and what it answers. It only proposes: the daemon evicts."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from random import Random
from typing import NamedTuple, Protocol

from scheduler.cache.columns import Mask
from scheduler.framework.cluster import Cluster
from scheduler.framework.findings import Finding
from scheduler.model.pod import Pod


class Trial(Protocol):
    def remove(self, pod: Pod) -> None:
        """Takes a placed pod away, with its volume attachments and whatever else only it held, until the trial ends."""

    def restore(self, pod: Pod) -> None:
        """Puts back a pod that this trial removed."""


class Attempt(Protocol):
    """A pod's failed attempt, with the means to ask what would happen if some pods were gone."""

    @property
    def cluster(self) -> Cluster: ...

    @property
    def unit(self) -> Sequence[Pod]:
        """The pod, or all the members of its gang that are being scheduled. Some may be placed in a trial already."""

    @property
    def random(self) -> Random: ...

    @property
    def resolvable(self) -> Mask:
        """The nodes whose first failure an eviction might cure."""

    @property
    def evictable(self) -> Mask:
        """By slot of `cluster.placed`: the possible victims. They have a lower priority, and the pod may preempt."""

    @property
    def leaving(self) -> Mask:
        """By slot: pods of lower priority that are on their way out and not yet overdue."""

    @property
    def detaching(self) -> bool:
        """Whether volumes or other things that no pod uses are about to be released. The filters see them as free."""

    @property
    def wanted(self) -> int:
        """How many candidates are of use. More than one when an extender gets to choose."""

    @property
    def rounds(self) -> int:
        """How often this plugin has already had pods evicted for this pod."""

    def allows(self, victims: Sequence[Pod]) -> bool:
        """Whether the profile's `VictimLimitPlugin`s let these pods all be victims."""

    def trial(self) -> AbstractContextManager[Trial]: ...

    def passing(self, nodes: Mask) -> Mask:
        """Which of these nodes pass the profile's filters now."""

    def findings(self, nodes: Mask) -> list[Finding]:
        """Every rule that each of these nodes fails now, not only its first."""


class Victim(NamedTuple):
    pod: Pod
    rule: str
    """Why it must go; shown in its Event."""


@dataclass(frozen=True, slots=True)
class Candidate:
    """A node that the pod fits on once the victims, and the pods that are already leaving, are gone."""

    node_name: str
    victims: Sequence[Victim] = ()
    awaited: Sequence[Pod] = ()
    """The leaving pods that it counts on."""
    violations: int = 0
    """How many victims go beyond a disruption budget."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Proposal:
    candidates: Sequence[Candidate] = ()
    """Best first."""
    reason: str = ""
    """Added to the pod's message when there is no candidate."""
    respect_budgets: bool = False
    """Evict through the Eviction API, which refuses to violate a disruption budget."""
    dry_run: bool = False
    """Only say whom the best candidate would evict."""
    guard: bool = False
    """While the pod waits, keep pods of its priority or lower from blocking it again, also from other nodes."""
    exhausted: bool = False
    """The search stopped at its budget, so there may be a better answer."""
