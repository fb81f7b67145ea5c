"""The extension points, in the order that a pod meets them. A plugin subclasses one or several.

Plugins keep no cluster state: they read the `Cluster` that they are handed. Only `pre_bind`, `bind`, `post_bind` and
`refresh` may wait.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, cast

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from scheduler.cache.changes import ANY_CHANGE, Change, Event
from scheduler.cache.columns import Indexes, Mask, Numbers
from scheduler.framework.api import Api, Binding
from scheduler.framework.cluster import Cluster
from scheduler.framework.preemption import Attempt, Proposal
from scheduler.framework.results import Narrowed, Refusal, Rejection, Skip
from scheduler.model.meta import Object
from scheduler.model.pod import Pod

FilterState = TypeVar("FilterState")
ScoreState = TypeVar("ScoreState")

Hint = bool | Callable[[Pod], bool]
"""Which waiting pods an event may help: all, none, or those that the function picks."""


class PluginArgs(BaseModel):
    """The base of a plugin's `Args`. Fields are snake_case in Python and camelCase in the file."""

    model_config = ConfigDict(extra="forbid", frozen=True, alias_generator=to_camel, defer_build=True)


class Plugin(ABC):
    name: ClassVar[str]
    """As written in the configuration. By default the class's name."""
    Args: ClassVar[type[BaseModel]] = PluginArgs
    watches: Sequence[type[Object]] = ()
    """The kinds that it reads besides pods and nodes. No other kind is watched."""
    wakes_on: Change = ANY_CHANGE
    """The changes that may help a pod that it turned away. A new node counts in any case."""
    judges_by_shape: ClassVar[bool] = False
    """Promises one verdict for all pods with an equal `Pod.shape`, so that one retry speaks for them all."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" not in cls.__dict__:
            cls.name = cls.__name__

    def __init__(self, args: BaseModel | None = None) -> None:
        self.args: Any = self.Args() if args is None else args

    def wakes(self, event: Event, cluster: Cluster) -> Hint:
        """Narrows `wakes_on`. It must pick every pod that the event might turn from failing to passing somewhere."""
        return True


class PreEnqueuePlugin(Plugin):
    @abstractmethod
    def pre_enqueue(self, pod: Pod, cluster: Cluster) -> str | None:
        """Why the pod should not be tried yet, or None to let it into the queue."""


class QueueSortPlugin(Plugin):
    @abstractmethod
    def sort_key(self, pod: Pod, queued_at: float, cluster: Cluster) -> tuple[float, ...]:
        """The pod with the lowest key goes first."""


class Area(NamedTuple):
    """Nodes that must hold a whole gang."""

    name: str
    nodes: Mask


@dataclass(frozen=True, slots=True, kw_only=True)
class Gang:
    name: str
    min_members: int
    placed: Sequence[Pod]
    """The members that are already on nodes, and staying."""
    areas: Callable[[Sequence[Pod]], Iterable[Area]]
    """Given the members that still need a node, where to try them, best first."""


class GangPlugin(Plugin):
    """Has pods placed together or not at all."""

    @abstractmethod
    def gang_name(self, pod: Pod) -> str | None:
        """The pod's gang within its namespace, read from the pod alone."""

    @abstractmethod
    def gang(self, pod: Pod, cluster: Cluster) -> Gang | Refusal: ...


class FilterPlugin(Plugin, Generic[FilterState]):
    reports_all: ClassVar[bool] = False
    """Whether the message counts each of its rejections of a node, or just the first."""
    judges_node_alone: ClassVar[bool] = False
    """Promises that a verdict rests only on that node and its pods. `wakes` is then asked about each new node too."""

    def pre_filter(self, pod: Pod, cluster: Cluster) -> FilterState | Narrowed[FilterState] | Refusal | Skip:
        """Prepares what `filter` gets. By default that is the pod."""
        return cast("FilterState", pod)

    @abstractmethod
    def filter(self, state: FilterState, cluster: Cluster, nodes: Mask, /) -> Iterable[Rejection]:
        """Judges all nodes at once. Only the verdicts on `nodes` are used."""


class PostFilterPlugin(Plugin):
    @abstractmethod
    def post_filter(self, pod: Pod, attempt: Attempt) -> Proposal:
        """Runs when no node passed. Berth checks each candidate with the filters before it evicts anyone."""


class ScorePlugin(Plugin, Generic[ScoreState]):
    def pre_score(self, pod: Pod, cluster: Cluster) -> ScoreState | Skip:
        """Prepares what `score` gets. By default that is the pod."""
        return cast("ScoreState", pod)

    @abstractmethod
    def score(self, state: ScoreState, cluster: Cluster, rows: Indexes, /) -> Numbers | int:
        """From 0 to 100 for each of the feasible `rows`, or one number for them all."""


class ReservePlugin(Plugin):
    @abstractmethod
    def reserve(self, pod: Pod, cluster: Cluster, row: int) -> Mapping[Hashable, object]:
        """What to set aside for the pod. `Cluster.reserved` shows it until the pod is bound or its attempt fails."""


class PreBindPlugin(Plugin):
    @abstractmethod
    async def pre_bind(self, binding: Binding) -> None:
        """May wait as long as it needs. The pod keeps its room and holds up no other."""


class BindPlugin(Plugin):
    @abstractmethod
    async def bind(self, binding: Binding) -> Skip | None:
        """Binds the pod, or leaves it to the next plugin with SKIP."""


class PostBindPlugin(Plugin):
    @abstractmethod
    async def post_bind(self, binding: Binding) -> None: ...


class RefreshPlugin(Plugin):
    refresh_seconds: float = 30.0

    @abstractmethod
    async def refresh(self, api: Api) -> bool | None:
        """Fetches outside data: before the first pod, then periodically. Return False if nothing changed."""
