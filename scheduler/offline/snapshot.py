"""One reading of a live cluster, for `explain` and `pending`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from scheduler.engine.profile import watched_kinds
from scheduler.model.groups import DisruptionBudget
from scheduler.model.kinds import AnyObject, Kind
from scheduler.model.pod import Pod
from scheduler.model.resource import NODES, PODS, Resource
from scheduler.offline.live import LiveCluster
from scheduler.offline.outside import refresh_once
from scheduler.offline.rules import Rules


@dataclass(slots=True, kw_only=True)
class Snapshot:
    rules: Rules
    objects: list[AnyObject] = field(default_factory=list)
    forbidden: set[Resource] = field(default_factory=set)
    """What this user may not list."""
    unavailable: dict[Kind, str] = field(default_factory=dict)
    """Why each optional kind that could not be listed is missing."""
    notes: list[str] = field(default_factory=list)

    @property
    def pods(self) -> list[Pod]:
        return [item for item in self.objects if isinstance(item, Pod)]


async def read_pods(live: LiveCluster) -> list[Pod]:
    """The unfinished pods of all namespaces. They come first, since they decide which installation answers."""
    return [pod for pod in await live.objects([Pod]) if isinstance(pod, Pod)]


async def read_snapshot(live: LiveCluster, rules: Rules, pods: Sequence[Pod]) -> Snapshot:
    """Adds whatever else the profiles read, and gives their plugins their outside data."""
    profiles = list(dict.fromkeys([*rules.profiles, rules.stand_in]))
    kinds = dict.fromkeys([*watched_kinds(profiles), DisruptionBudget])
    others = await live.objects(kind for kind in kinds if kind is not Pod)
    live.require([NODES, PODS])
    return Snapshot(
        rules=rules,
        objects=[*others, *pods],
        forbidden=live.forbidden | live.hidden,
        unavailable=live.unavailable,
        notes=[*rules.notes, *live.notes, *await refresh_once(profiles, live.client)],
    )
