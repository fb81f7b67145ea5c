"""The extension points, in the order that a pod meets them. A plugin subclasses one or several.

Plugins keep no cluster state themselves: they read the `Cluster` that they are handed, and the indexes that they
declare. Only the `async` methods may wait.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, cast

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from scheduler.cache.columns import Indexes, Mask, Numbers
from scheduler.cache.events import Event
from scheduler.cache.holds import Hold
from scheduler.framework.api import Api, Binding
from scheduler.framework.cluster import Cluster
from scheduler.framework.index import Index
from scheduler.framework.preemption import Attempt, Proposal
from scheduler.framework.results import Narrowed, Refusal, Rejection, Skip
from scheduler.framework.waiting import Waiting
from scheduler.model.change import ANY_CHANGE, Change
from scheduler.model.meta import Object
from scheduler.model.pod import Pod
from scheduler.model.resource import Permission

FilterState = TypeVar("FilterState")
ScoreState = TypeVar("ScoreState")

Hint = bool | Callable[[Pod], bool]
"""Which waiting pods an event may help: all, none, or those that the function picks."""


class PluginArgs(BaseModel):
    """The base of a plugin's `Args`. Fields are snake_case in Python and camelCase in the file."""

    model_config = ConfigDict(extra="forbid", frozen=True, alias_generator=to_camel, defer_build=True)


class Sample(NamedTuple):
    """One value of one of a plugin's `gauges`."""

    name: str
    value: float
    labels: Mapping[str, str] = {}


class Plugin(ABC):
    """The base of every extension point. Its attributes tell Berth what the plugin reads, writes and waits for."""

    name: ClassVar[str]
    """As written in the configuration. By default the class's name."""
    Args: ClassVar[type[BaseModel]] = PluginArgs
    watches: Sequence[type[Object]] = ()
    """The kinds that it reads besides pods and nodes. No other kind is watched."""
    indexes: Sequence[type[Index]] = ()
    """The indexes that it reads with `cluster.index`."""
    permissions: Sequence[Permission] = ()
    """What RBAC must allow for its calls of `Api` and for its evictions. Listing and watching need not be named."""
    gauges: ClassVar[Mapping[str, str]] = {}
    """The name and help text of each Prometheus gauge that `measure` reports."""
    pod_fields: Sequence[str] = ()
    """The entries of `Pod.unsupported` that a filter or a gang plugin honours, such as `spec.resourceClaims`."""
    wakes_on: Change = ANY_CHANGE
    """The changes that may help a pod that it rejected. A new node, and its own custom kinds, count in any case."""
    judges_by_shape: ClassVar[bool] = False
    """Promises the same answer for all pods with an equal `Pod.shape`, so that only one of them need be retried."""
    shape_ignores: Collection[str] = ()
    """Those of `labels`, `annotations`, `claims` and `device_claims` in which pods may differ and still be alike to it.

    Labels count in any case as far as some pod's required affinity term or spread constraint selects by them.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" not in cls.__dict__:
            cls.name = cls.__name__

    def __init__(self, args: BaseModel | None = None) -> None:
        self.args: Any = self.Args() if args is None else args

    def set_profile(self, plugins: Sequence["Plugin"]) -> None:  # noqa: B027 - optional
        """Called once at start with all plugins of its profile, for a plugin that works together with another."""

    def shape_key(self, pod: Pod, cluster: Cluster) -> Hashable:
        """What it reads through the fields in `shape_ignores`, such as a claim's spec. Alike pods share it."""
        return None

    def wakes(self, event: Event, cluster: Cluster) -> Hint:
        """Narrows `wakes_on`. It must pick every pod that the event might turn from failing to passing somewhere."""
        return True

    def measure(self, cluster: Cluster) -> Iterable[Sample]:
        """The present values of its `gauges`. It is called for each scrape."""
        return ()


class PreEnqueuePlugin(Plugin):
    @abstractmethod
    def pre_enqueue(self, pod: Pod, cluster: Cluster) -> str | None:
        """Why the pod should not be tried yet, or None to let it into the queue."""


class QueueSortPlugin(Plugin):
    @abstractmethod
    def sort_key(self, pod: Pod, queued_at: float, cluster: Cluster) -> tuple[float, ...]:
        """The pod with the lowest key goes first."""


class FairSharePlugin(Plugin):
    @abstractmethod
    def share(self, namespace: str, cluster: Cluster) -> float:
        """Of the pods whose sort keys begin alike, those of the namespace with the lowest share now go first."""


class HoldPlugin(Plugin):
    @abstractmethod
    def holds(self, waiting: Waiting) -> Iterable[Hold]:
        """The room to hold from now on. To keep a hold, give the same object again.

        It is called before each attempt and at least once a second, so it must be quick when nothing has changed. It
        is never called in a trial, and only on the first profile's instance, so it may keep state on the plugin.
        """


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
    shortage: str = ""
    """If set, the gang is refused with this message. Unlike a Refusal, it says that only free room is missing."""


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
    """Promises that its answer rests only on that node and its pods. `wakes` is then asked about each new node too."""

    def pre_filter(self, pod: Pod, cluster: Cluster) -> FilterState | Narrowed[FilterState] | Refusal | Skip:
        """Prepares what `filter` gets. By default that is the pod."""
        return cast("FilterState", pod)

    @abstractmethod
    def filter(self, state: FilterState, cluster: Cluster, nodes: Mask, /) -> Iterable[Rejection]:
        """Checks all nodes at once. Only the answers for `nodes` are used."""

    def serves_resource(self, resource: str, cluster: Cluster) -> bool:
        """Whether it answers for an extended resource on nodes that lack it, which NodeResourcesFit then passes."""
        return False

    def enforces_allocatable(self, resource: str, cluster: Cluster) -> Mask | bool:
        """The nodes that it rejects whenever a pod asks for more of the resource than is free there."""
        return False


class VictimLimit(NamedTuple):
    protected: Mask | None = None
    """By slot of `cluster.placed`: the pods that may not be victims at all."""
    allows: Callable[[Sequence[Pod]], bool] | None = None
    """Whether these pods may all be victims at once. It may be called in a trial that has removed them."""


class VictimLimitPlugin(Plugin):
    @abstractmethod
    def victim_limit(self, pod: Pod, attempt: Attempt) -> VictimLimit:
        """Restricts the victims of every PostFilter plugin of its profile. It is asked before any of them runs."""


class PostFilterPlugin(Plugin):
    @abstractmethod
    def post_filter(self, pod: Pod, attempt: Attempt) -> Proposal:
        """Runs when no node passed. Berth checks each candidate with the filters before it evicts anyone."""

    def reclaimable(self, pod: Pod, attempt: Attempt) -> Mask | None:
        """By slot: the pods that this plugin, and no other, may evict or wait for whatever their priority."""
        return None


class ScorePlugin(Plugin, Generic[ScoreState]):
    def pre_score(self, pod: Pod, cluster: Cluster) -> ScoreState | Skip:
        """Prepares what `score` gets. By default that is the pod."""
        return cast("ScoreState", pod)

    @abstractmethod
    def score(self, state: ScoreState, cluster: Cluster, rows: Indexes, /) -> Numbers | int:
        """From 0 to 100 for each of the feasible `rows`, or one number for them all."""


class ReservePlugin(Plugin):
    @abstractmethod
    def reserve(self, pod: Pod, cluster: Cluster, row: int) -> Mapping[Hashable, object] | Refusal:
        """What to set aside for the pod. `Cluster.reserved` shows it until the pod is bound or its attempt fails.

        After a `Refusal`, the next best node is tried.
        """


class PreBindPlugin(Plugin):
    @abstractmethod
    async def pre_bind(self, binding: Binding) -> None:
        """May wait as long as it needs. The pod keeps its room and holds up no other."""

    async def undo_pre_bind(self, binding: Binding) -> None:
        """Takes back what `pre_bind` wrote, if it had begun and the pod is certainly not bound by this attempt."""

    def simulate_pre_bind(
        self, pod: Pod, node_name: str, reserved: Mapping[Hashable, object], cluster: Cluster
    ) -> Iterable[Object]:
        """The objects as `pre_bind` would leave them. `simulate` and the test kit store these instead of running it."""
        return ()


class BindPlugin(Plugin):
    @abstractmethod
    async def bind(self, binding: Binding) -> Skip | None:
        """Binds the pod, or leaves it to the next plugin with SKIP."""


class PostBindPlugin(Plugin):
    @abstractmethod
    async def post_bind(self, binding: Binding) -> None: ...


class RefreshPlugin(Plugin):
    refresh_seconds: float = 30.0
    refresh_required: bool = False
    """Whether its profile schedules nothing, and Berth is not ready, until a `refresh` has succeeded."""

    @abstractmethod
    async def refresh(self, api: Api) -> bool | None:
        """Fetches outside data: before the first pod, then periodically. Return False if nothing changed."""


class ControllerPlugin(Plugin):
    @abstractmethod
    async def control(self, cluster: Cluster, api: Api) -> None:
        """Runs on the leader until it is cancelled, to write status for example. It is started again if it raises.

        However many profiles enable the plugin, only the first one's instance runs.
        """
