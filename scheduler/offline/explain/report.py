"""The structure of an explanation. It is also the JSON output, so fields may be added but never changed."""

from typing import Literal

import msgspec

Verdict = Literal["fits", "does-not-fit", "unknown", "bound", "ended"]
Order = Literal["any", "cordon", "waiting-first"]


class Record(msgspec.Struct, rename="camel"):
    pass


class Condition(Record):
    reason: str
    message: str


class Failure(msgspec.Struct, frozen=True):
    plugin: str
    reason: str
    detail: str


class NodeResult(Record):
    name: str
    failures: list[Failure] = []
    score: float | None = None
    scores: dict[str, float] = {}
    lacks: str | None = None
    """A resource that the pod needs, and of which the node has none at all."""


class Cause(Record):
    """The nodes that fail exactly these rules."""

    reasons: list[str]
    nodes: list[str]


class Remedy(Record):
    node: str
    changes: list[str]


class Move(Record):
    namespace: str
    name: str
    node: str
    new_node: str
    """Where its replacement was placed when the plan was played."""
    has_controller: bool


class Admitted(Record):
    name: str
    node: str


class MovePlan(Record):
    moves: list[Move]
    admitted: list[Admitted]
    order: Order
    """What keeps a replacement from taking the freed room: nothing, a cordon, or creating it after the unit's start."""
    cordon: list[str]


class WorkloadResult(Record):
    kind: str
    name: str
    pods: int
    pending: int


class Preempted(Record):
    """What the Event of a pod's preemption says."""

    time: str
    by: str | None
    node: str | None
    scheduler: str
    message: str


class Victim(Record):
    namespace: str
    name: str
    node: str
    priority: int
    rule: str


class Preemption(Record):
    node: str
    victims: list[Victim]
    awaited: list[str]
    budget_violations: int
    dry_run: bool


class GangResult(Record):
    name: str
    min_members: int
    placed: int
    waiting: int
    fit: int | None = None
    """How many members fit, including those already placed. None if there are too few to try."""
    next: str | None = None
    """The member that found no room, which `nodes` is then about."""


class Explanation(Record, kw_only=True):
    namespace: str
    name: str
    verdict: Verdict = "unknown"
    message: str = ""
    node: str | None = None
    scheduler_name: str
    profile: str
    configuration: str = ""
    priority: int
    requests: dict[str, str]
    condition: Condition | None
    waiting: list[str] = []
    workload: WorkloadResult | None = None
    gang: GangResult | None = None
    nodes: list[NodeResult] = []
    causes: list[Cause] = []
    weights: dict[str, int] = {}
    remedies: list[Remedy] = []
    plan: MovePlan | None = None
    preemption: Preemption | None = None
    no_preemption: str | None = None
    """Why preemption would not help, if it was tried."""
    preempted: Preempted | None = None
    unchecked: list[str] = []
    notes: list[str] = []

    @property
    def positive(self) -> bool:
        return self.verdict in ("fits", "bound") or (self.verdict == "ended" and self.node is not None)
