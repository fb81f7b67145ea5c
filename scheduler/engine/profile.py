"""A scheduler name with the plugins that serve it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from scheduler.framework import (
    BindPlugin,
    FilterPlugin,
    GangPlugin,
    Plugin,
    PostBindPlugin,
    PostFilterPlugin,
    PreBindPlugin,
    PreEnqueuePlugin,
    QueueSortPlugin,
    ReservePlugin,
    ScorePlugin,
)
from scheduler.model.meta import Object


@dataclass(frozen=True, kw_only=True, eq=False)
class Profile:
    """Each list is in running order. A plugin that serves several points is one object."""

    name: str
    queue_sort: QueueSortPlugin
    pre_enqueue: Sequence[PreEnqueuePlugin] = ()
    gangs: GangPlugin | None = None
    filters: Sequence[FilterPlugin[Any]] = ()
    post_filters: Sequence[PostFilterPlugin] = ()
    scores: Sequence[tuple[ScorePlugin[Any], int]] = ()
    """Each with its weight."""
    reserve: Sequence[ReservePlugin] = ()
    pre_bind: Sequence[PreBindPlugin] = ()
    bind: Sequence[BindPlugin] = ()
    post_bind: Sequence[PostBindPlugin] = ()

    @cached_property
    def plugins(self) -> dict[str, Plugin]:
        found: list[Plugin | None] = [*self.pre_enqueue, self.queue_sort, self.gangs, *self.filters, *self.post_filters]
        found += [*(plugin for plugin, _ in self.scores), *self.reserve, *self.pre_bind, *self.bind, *self.post_bind]
        return {plugin.name: plugin for plugin in found if plugin is not None}

    @property
    def watches(self) -> list[type[Object]]:
        """The kinds that its plugins read, besides pods and nodes."""
        return list(dict.fromkeys(kind for plugin in self.plugins.values() for kind in plugin.watches))
