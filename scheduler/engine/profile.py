"""A scheduler name with the plugins that serve it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from scheduler.framework import (
    BindPlugin,
    FilterPlugin,
    GangPlugin,
    Index,
    Node,
    Permission,
    Plugin,
    Pod,
    PostBindPlugin,
    PostFilterPlugin,
    PreBindPlugin,
    PreEnqueuePlugin,
    QueueSortPlugin,
    RefreshPlugin,
    ReservePlugin,
    ScorePlugin,
)
from scheduler.model.kinds import Kind


@dataclass(frozen=True, kw_only=True, eq=False)
class Profile:
    """Each list is in running order. A plugin that serves several extension points is one object."""

    name: str
    queue_sort: QueueSortPlugin
    pre_enqueue: Sequence[PreEnqueuePlugin] = ()
    gangs: Sequence[GangPlugin] = ()
    """A pod belongs to the first that names a gang for it."""
    filters: Sequence[FilterPlugin[Any]] = ()
    post_filters: Sequence[PostFilterPlugin] = ()
    scores: Sequence[tuple[ScorePlugin[Any], int]] = ()
    """Each with its weight."""
    reserve: Sequence[ReservePlugin] = ()
    pre_bind: Sequence[PreBindPlugin] = ()
    bind: Sequence[BindPlugin] = ()
    post_bind: Sequence[PostBindPlugin] = ()
    background: Sequence[Plugin] = ()
    """The plugins at the points that a configuration has no list for, such as `refresh` and `holds`."""
    indexes: Sequence[type[Index]] = ()
    missing_data: dict[str, str] = field(default_factory=dict)
    """For each plugin whose required `refresh` has not succeeded yet, why. The profile schedules nothing meanwhile."""

    @cached_property
    def plugins(self) -> dict[str, Plugin]:
        found: list[Plugin] = [*self.pre_enqueue, self.queue_sort, *self.gangs, *self.filters, *self.post_filters]
        found += [*(plugin for plugin, _ in self.scores), *self.reserve, *self.pre_bind, *self.bind, *self.post_bind]
        return {plugin.name: plugin for plugin in (*found, *self.background)}

    def at(self, point: type) -> list[Any]:
        """Those of `background` that implement an extension point."""
        return [plugin for plugin in self.background if isinstance(plugin, point)]

    @property
    def refreshing(self) -> list[RefreshPlugin]:
        return self.at(RefreshPlugin)

    def gang_plugin(self, pod: Pod) -> GangPlugin | None:
        return next((plugin for plugin in self.gangs if plugin.gang_name(pod)), None)

    def unsupported(self, pod: Pod) -> list[str]:
        """What the pod asks for that none of these plugins honours."""
        plugins = (*self.filters, *self.gangs)
        return [name for name in pod.unsupported if not any(name in plugin.pod_fields for plugin in plugins)]

    @property
    def permissions(self) -> list[Permission]:
        """Those of the plugins that run at a point where they can call the API or have pods evicted."""
        active = (*self.post_filters, *self.pre_bind, *self.bind, *self.post_bind, *self.background)
        return [permission for plugin in active for permission in declared(plugin, "permissions")]

    @property
    def waiting_for(self) -> list[str]:
        return [
            f"profile {self.name} is waiting for the data of {name}: {why}" for name, why in self.missing_data.items()
        ]

    def without(self, names: Collection[str], *, still_filtering: Collection[str] = ()) -> "Profile":
        """The profile with some plugins left out of the scheduling cycle."""
        return replace(
            self,
            pre_enqueue=[each for each in self.pre_enqueue if each.name not in names],
            gangs=[each for each in self.gangs if each.name not in names],
            filters=[each for each in self.filters if each.name not in names or each.name in still_filtering],
            post_filters=[each for each in self.post_filters if each.name not in names],
            scores=[(each, weight) for each, weight in self.scores if each.name not in names],
            reserve=[each for each in self.reserve if each.name not in names],
            background=[each for each in self.background if each.name not in names],
        )


def declared(plugin: Plugin | type[Plugin], attribute: Literal["indexes", "permissions", "gauges"]) -> Any:
    """A plugin may use one of these attribute names for data of its own, which is then no declaration."""
    value = getattr(plugin, attribute)
    if attribute == "gauges":
        return (
            value
            if isinstance(value, dict) and all(isinstance(each, str) for each in (*value, *value.values()))
            else {}
        )
    items = value if isinstance(value, list | tuple) else [value]
    if attribute == "permissions":
        return [each for each in items if isinstance(each, Permission)]
    return [each for each in items if isinstance(each, type) and issubclass(each, Index)]


def watched_kinds(profiles: Iterable[Profile]) -> list[Kind]:
    """Nodes, pods, and every kind that a plugin of these profiles reads."""
    plugins = (plugin for profile in profiles for plugin in profile.plugins.values())
    return list(dict.fromkeys([Node, Pod, *(kind for plugin in plugins for kind in plugin.watches)]))
