"""Checks a gang's victims as a whole, since they were chosen for one member at a time."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from scheduler.engine.cycle import Cycle
from scheduler.engine.gangs.draft import Draft
from scheduler.engine.results import GangPlacement, Placement
from scheduler.framework import Pod

_MOST_REPRIEVES = 200
# Each try to move a member costs a step for every member and victim.
_MOVING_STEPS = 2000


class _Reprieve(NamedTuple):
    victims: list[Pod]
    """One pod, or a gang that is evicted together."""
    affected: list[Placement]
    """The member that they were chosen for, and the members on their nodes."""


def settle_victims(draft: Draft, cycle: Cycle) -> GangPlacement | None:
    """The draft without the victims that it can spare. None if some member does not fit in the end."""
    found, filters = _move_members(draft, cycle), cycle.filters
    preemptors = [each.pod for each in found.placed]
    with filters.trial_without((), preemptors=preemptors):
        # A later member's victim may have been the pod that an earlier one has affinity to.
        if not _fit_in_turn(found.placed, cycle):
            return None
        reprieves = list(islice(_possible_reprieves(found, cycle), _MOST_REPRIEVES))
    if not reprieves:
        return found
    draft.clear()
    spared: set[Pod] = set()
    with filters.trial_without(found.leaving, preemptors=preemptors, placing=found.placed) as (trial, _):
        for victims, affected in reprieves:
            for pod in victims:
                trial.restore(pod)
            if _all_fit(affected, cycle):
                spared.update(victims)
            else:
                for pod in victims:
                    trial.remove(pod)
        if not spared or not _fit_in_turn(found.placed, cycle):
            return found
    plans = {
        uid: replace(plan, candidates=[replace(plan.chosen, victims=needed)])
        for uid, plan in found.plans.items()
        if len(needed := [each for each in plan.chosen.victims if each.pod not in spared]) < len(plan.chosen.victims)
    }
    return replace(found, plans=found.plans | plans)


def _move_members(draft: Draft, cycle: Cycle) -> GangPlacement:
    """Spares a member's victims if the room that later members' victims leave holds it too, on any node."""
    found = draft.result()
    evicting = [each.pod for each in found.placed if (plan := found.plans.get(each.pod.uid)) and plan.chosen.victims]
    tries = _MOVING_STEPS // (len(found.placed) + len(found.leaving))
    if not (movable := evicting[:-1][:tries]):
        return found
    for pod in movable:
        others = [each for each in found.placed if each.pod is not pod]
        draft.restore(replace(found, placed=others))
        if isinstance(draft.add(pod, preempting=False), Placement):
            with cycle.filters.trial_without((), preemptors=[each.pod for each in found.placed]):
                if _fit_in_turn(draft.result().placed, cycle):
                    found = draft.result()
    draft.restore(found)
    return found


def _fit_in_turn(members: Sequence[Placement], cycle: Cycle) -> bool:
    """Whether members that a trial has placed each pass the filters beside the earlier ones, as they will be bound."""
    with cycle.filters.trial_without(()) as (trial, _):
        for each in reversed(members):
            trial.remove(each.pod)
            if not cycle.filters.on_node(each.pod, each.node_name).passing.any():
                return False
    return True


def _all_fit(members: Iterable[Placement], cycle: Cycle) -> bool:
    """Whether members that a trial has placed each pass the filters beside all the others."""
    return all(cycle.filters.fits(each.pod, each.node_name, without=[each.pod]) for each in members)


def _possible_reprieves(found: GangPlacement, cycle: Cycle) -> Iterator[_Reprieve]:
    """A later member's victims may free enough room for an earlier one too. Those that plainly must go are left out."""
    cluster, on_node = cycle.cluster, dict[str, list[Placement]]()
    groups: dict[Hashable, tuple[Placement, list[Pod]]] = {}
    indexes = cluster.gangs
    for member in found.placed:
        on_node.setdefault(member.node_name, []).append(member)
        for victim, _ in plan.chosen.victims if (plan := found.plans.get(member.pod.uid)) else ():
            gangs = ((index, n) for index in indexes if (n := index.number_of(victim)) and index.evicted_together(n))
            groups.setdefault(next(gangs, victim.uid), (member, []))[1].append(victim)
    free = {
        name: cluster.allocatable(name) - cluster.requested(name)
        for name in {name for member in found.placed for name in member.pod.requests.amounts}
        if any(nodes is True for nodes in cycle.filters.enforcing(name).values())
    }

    def overfills(victim: Pod) -> bool:
        row, there = cluster.row(victim.node_name), on_node.get(victim.node_name, ())
        short = (name for name, amount in victim.requests.amounts.items() if name in free and amount > free[name][row])
        return any(name in member.pod.requests.amounts for name in short for member in there)

    for member, victims in groups.values():
        if not any(map(overfills, victims)):
            nodes = dict.fromkeys(pod.node_name for pod in victims)
            neighbours = (each for name in nodes for each in on_node.get(name, ()) if each is not member)
            yield _Reprieve(victims, [member, *neighbours])
