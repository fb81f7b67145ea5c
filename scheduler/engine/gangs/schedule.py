"""Schedules the waiting members of a gang, which get nodes together or not at all."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from scheduler.engine.cycle import Cycle
from scheduler.engine.gangs.draft import Draft, Outdated, Sliced
from scheduler.engine.gangs.filling import Filler, Overtaken
from scheduler.engine.gangs.members import Members
from scheduler.engine.gangs.pending import PendingGangs
from scheduler.engine.gangs.search import GangSearch
from scheduler.engine.preemption.attempt import PreemptionLimits
from scheduler.engine.results import ExtenderResult, ScheduleResult, Unplaced
from scheduler.framework import Area, Gang, Pod, Refusal


def schedule_gang(
    unit: Sequence[Pod],
    gang: Gang | Refusal,
    cycle: Cycle,
    gangs: PendingGangs,
    limits: PreemptionLimits | None,
    extenders: Mapping[str, ExtenderResult],
    should_pause: Callable[[], bool],
) -> Sliced[list[ScheduleResult]]:
    """`unit` is what `PendingGangs.unit_of` gives, and `extenders` is by pod UID. Raises PluginError.

    It yields, with no trial open, soon after `should_pause` says so. The cluster may then change before it goes on.
    """
    first, plugin = unit[0], cycle.profile.gang_plugin(unit[0])
    assert plugin
    if isinstance(gang, Gang) and len(gang.placed) + len(unit) < gang.min_members:
        gang = Refusal(f"gang {gang.name} is waiting until {gang.min_members} of its pods exist and are ungated")
    if isinstance(gang, Refusal):
        cycle.cache.focus(first)
        message = " ".join([f"{gang.reason}.", *held]) if (held := cycle.held_for(first)) else gang.reason
        return [Unplaced(pod=pod, message=message, rejectors=frozenset([plugin.name])) for pod in unit]
    areas = gangs.areas(gang, unit)
    limits = limits and replace(limits, spared={*limits.spared, *(member.uid for member in gang.placed)})
    if len(gang.placed) >= gang.min_members:
        # A spare member may go to any of the areas. There are several only while no member is in one.
        if len(areas) > 1:
            areas = [Area("domains", np.logical_or.reduce([area.nodes for area in areas]))]
        return [cycle.schedule(first, limits, extenders.get(first.uid), next(iter(areas), None))]
    try:
        with Draft(cycle, extenders, gangs.changes, should_pause) as draft:
            draft.rejectors.add(plugin.name)
            gang = replace(gang, placed=tuple(gang.placed))
            members = Members(unit, cycle, extenders)
            filler = Filler(cycle, gangs, gang, members, draft)
            return (yield from GangSearch(cycle, gang, members, areas, limits, draft, filler).run())
    except Overtaken as error:
        return [Unplaced(pod=pod, message=str(error), error=True) for pod in unit]
    except Outdated:
        return [Unplaced(pod=pod, message="its gang changed during the search", stale=True) for pod in unit]
