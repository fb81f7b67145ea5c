"""Which changes could help a gang that is waiting."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from scheduler.engine.cycle import Cycle
from scheduler.engine.gangs.bounds import Bounds, is_local
from scheduler.engine.observer import PluginError, Step
from scheduler.framework import ANY_CHANGE, Change, Event, FilterPlugin, GangPlugin, Plugin, Pod, PostFilterPlugin


class WakeTest:
    """Passes over the changes to other pods after which no area has room for enough members.

    It is asked about every pod that leaves, once for each waiting gang, so it usually looks at one node only.
    """

    def __init__(
        self,
        cycle: Cycle,
        bounds: Bounds,
        *,
        needed: int,
        rejectors: Collection[str],
        victim_rules: Sequence[Plugin],
    ) -> None:
        """`victim_rules` are the plugins that could let the gang evict more pods than `bounds` counts."""
        self._cycle = cycle
        self._bounds = bounds
        self._needed = needed
        self._victim_rules = victim_rules
        self._samples = [demand.pods[0] for demand in bounds.demands]
        self._size = len(cycle.cluster.nodes)
        self._has_room = bool((bounds.most >= needed).any())
        self._in_area = self._anywhere = Change(0)
        """The changes that some rejector waits for, on a node of the gang's own or on any node."""
        for plugin in map(cycle.profile.plugins.get, rejectors):
            if isinstance(plugin, FilterPlugin) and is_local(plugin):
                self._in_area |= plugin.wakes_on
            elif isinstance(plugin, FilterPlugin) or not isinstance(plugin, GangPlugin | PostFilterPlugin):
                self._anywhere |= plugin.wakes_on if plugin else ANY_CHANGE

    def __call__(self, event: Event) -> bool:
        cluster, bounds, pods = self._cycle.cluster, self._bounds, event.pods
        if not pods or len(cluster.nodes) != self._size or not cluster.find_node(event.node_name):
            return True
        if self._concerns_plugins(event, pods):
            return True
        row = cluster.row(event.node_name)
        if bounds.raise_node(row) and (bounds.most >= self._needed).any():
            # Other nodes may have filled up since they were counted.
            bounds.measure()
            self._has_room = bool((bounds.most >= self._needed).any())
        areas = bounds.partition.areas[bounds.partition.rows == row]
        if not len(areas) and bounds.is_usable(row) and event.change is not Change.POD_PLACED:
            return True  # The gang's plugin may now offer an area with this node.
        if not self._has_room:
            return False
        return event.change in self._anywhere or (
            event.change in self._in_area and bool((bounds.most.take(areas) >= self._needed).any())
        )

    def _concerns_plugins(self, event: Event, pods: Sequence[Pod]) -> bool:
        """Whether the pod is a member, or the change may allow other victims. A failing plugin counts as yes."""
        cycle, first = self._cycle, self._samples[0]
        with suppress(PluginError), Step(cycle.observer, "QueueingHint") as step:
            for plugin in cycle.profile.gangs if pods[0].namespace == first.namespace else ():
                step.running(plugin)
                if (name := plugin.gang_name(first)) and name in map(plugin.gang_name, pods):
                    return True
            for rule in self._victim_rules:
                if event.change in rule.wakes_on:
                    step.running(rule)
                    hint = rule.wakes(event, cycle.cluster)
                    if any(map(hint, self._samples)) if callable(hint) else hint:
                        return True
            return False
        return True
