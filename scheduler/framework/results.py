"""What filters and scores answer."""

from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass
from enum import Enum
from typing import Final, Generic, TypeVar

import numpy as np

from scheduler.cache.columns import Indexes, Mask, Numbers
from scheduler.cache.pod_table import PodSet

S = TypeVar("S")

MAX_SCORE = 100


class Skip(Enum):
    """The plugin has nothing to say about this pod."""

    SKIP = "skip"


SKIP: Final = Skip.SKIP


@dataclass(frozen=True, slots=True)
class Refusal:
    """No node will do, and no eviction would help."""

    reason: str


@dataclass(frozen=True, slots=True)
class Narrowed(Generic[S]):
    """A PreFilter's state, with the only nodes that are worth filtering."""

    state: S
    node_names: Collection[str]


@dataclass(frozen=True, slots=True)
class Blockers:
    """The pods behind a rejection: for a node to pass, `excess` of them must leave its domain.

    Preemption uses this to skip hopeless nodes and to choose what to try. The filters have the last word, so
    wrong blockers can hide an answer but never cause a wrong eviction.
    """

    pods: PodSet | None = None
    """None for all of a node's pods."""
    excess: Numbers | int = 1
    """By node."""
    _: KW_ONLY
    domains: Indexes | None = None
    """Each node's domain, such as `Topology.domains`. None where only a node's own pods matter."""
    weights: Callable[[Indexes], Numbers] | None = None
    """How much each of some slots of `Cluster.placed` takes off the excess. By default 1."""
    exact: Mask | bool = False
    """Where removing the excess is not only necessary but enough."""


@dataclass(frozen=True, slots=True)
class Rejection:
    """Nodes that fail one rule."""

    nodes: Mask
    reason: str
    """Counted in the pod's message, as in `3 node(s) were unschedulable`. Keep specifics for `detail`."""
    _: KW_ONLY
    resolvable: Mask | bool = True
    """Where evicting pods could help."""
    detail: Callable[[int], str] | None = None
    """The specifics for one row, for `berth explain`."""
    blockers: Callable[[], Blockers] = Blockers
    """By default, at least one of the node's own pods must go."""


def normalized(raw: Numbers) -> Numbers:
    """Scales whole, non-negative scores so that the highest is 100, rounding down."""
    highest = raw.max()
    return np.floor(raw * float(MAX_SCORE) / highest) if highest else raw
