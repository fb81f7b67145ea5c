"""What the engine decides, and what extenders may tell it first."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from scheduler.framework import Area, Candidate, Event, Finding, Pod, Victim


class Ranking(NamedTuple):
    """The chosen node's total score, and the best of the other feasible nodes."""

    score: float
    runner_up: str
    runner_up_score: float


@dataclass(frozen=True, slots=True)
class Placement:
    pod: Pod
    node_name: str
    reserved: Mapping[Hashable, object]
    area: Area | None = None
    """The nodes that its gang confined it to."""
    ranking: Ranking | None = None
    """None if the nodes were not scored, because only one was feasible or the pod took its nominated node."""


@dataclass(frozen=True, slots=True)
class Plan:
    """How a pod gets room: on the first candidate's node, once its victims and awaited pods are gone."""

    plugin: str
    candidates: Sequence[Candidate]
    respect_budgets: bool
    dry_run: bool
    guard: bool
    expires: float | None
    """When the first pod or volume that it waits for counts as stuck."""

    @property
    def chosen(self) -> Candidate:
        return self.candidates[0]

    def as_dry_run(self) -> str:
        victims = ", ".join(sorted(str(victim.pod) for victim in self.chosen.victims)) or "nobody"
        return f"{self.plugin} (dry run): would evict {victims} to make room on {self.chosen.node_name}."


@dataclass(frozen=True, slots=True, kw_only=True)
class Unplaced:
    pod: Pod
    message: str
    error: bool = False
    """The attempt failed, and says nothing on whether the pod fits."""
    stale: bool = False
    """The cluster changed while an extender was asked, so the pod deserves another attempt."""
    rejectors: frozenset[str] = frozenset()
    """The plugins whose events wake the pod. With a name that is not a plugin's, any change does."""
    findings: Sequence[Finding] = field(default=(), compare=False)
    """The first rule that each node failed, in the order in which the plugins ran."""
    holds: Sequence[tuple[str, str]] = ()
    """The plugin and the description of each hold without which the pod would fit."""
    post_filter_message: str = ""
    """What the PostFilter plugins added to `message`."""
    retry_at: float | None = None
    plan: Plan | None = None
    area: Area | None = None
    may_help: Callable[[Event], bool] | None = None
    """For a gang, whose rejectors' hints cannot be used: a cheap test that an event must also pass to wake it."""
    set_aside: bool = False
    """The attempt was stopped because it took too long. It counts as an error."""
    shortfall: "GangPlacement | None" = None
    """For a gang that does not fit, the try that placed the most members."""

    @property
    def nominated_node(self) -> str:
        return self.plan.chosen.node_name if self.plan and not self.plan.dry_run else ""

    @property
    def victims(self) -> Sequence[Victim]:
        return self.plan.chosen.victims if self.plan and not self.plan.dry_run else ()


ScheduleResult = Placement | Unplaced


@dataclass(slots=True)
class GangPlacement:
    """One try at placing the members of a gang in one area."""

    area: Area
    placed: list[Placement] = field(default_factory=list)
    plans: dict[str, Plan] = field(default_factory=dict)
    """By UID, the plans of the placed members that need other pods to leave."""
    blocked: Unplaced | None = None
    """The first member that found no node."""

    @property
    def leaving(self) -> list[Pod]:
        return [pod for plan in self.plans.values() for pod in pods_to_leave(plan.chosen)]


def pods_to_leave(candidate: Candidate) -> tuple[Pod, ...]:
    """The pods that are already terminating and that the candidate counts on, and then its victims."""
    return (*candidate.awaited, *(victim.pod for victim in candidate.victims))


@dataclass(frozen=True, slots=True)
class ApprovedVictims:
    """An extender's answer on one node's victims, by their UIDs."""

    asked: frozenset[str]
    approved: Sequence[str]


@dataclass(slots=True, kw_only=True)
class ExtenderResult:
    """What extenders said about one pod."""

    offered: frozenset[str] | None = None
    """The nodes that they were asked to filter. None if none of them filters."""
    failed: Mapping[str, str] = field(default_factory=dict)
    """The reason for each offered node that they turned down."""
    scores: Mapping[str, int] = field(default_factory=dict)
    approves_victims: bool = False
    approved: dict[str, dict[str, ApprovedVictims]] = field(default_factory=dict)
    """For each PostFilter plugin whose candidates they have seen, the nodes that they accept."""
