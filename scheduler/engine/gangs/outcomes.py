"""The results for the members of a gang that is not bound now: it waits for its victims, or does not fit."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from scheduler.engine.results import GangPlacement, ScheduleResult, Unplaced
from scheduler.framework import Candidate, Gang, Pod


def nominations(
    gang: Gang, members: Sequence[Pod], found: GangPlacement, unplaced: partial[Unplaced]
) -> list[ScheduleResult]:
    """Every placed member is nominated, even one whose node is already free, so that the gang starts together."""
    plans = dict(found.plans)
    first = next(iter(plans.values()))
    times = (unplaced.keywords["retry_at"], *(plan.expires for plan in plans.values()))
    unplaced = partial(unplaced, area=found.area, retry_at=min(filter(None, times), default=None))
    if any(plan.dry_run for plan in plans.values()):
        victims = [victim for plan in plans.values() for victim in plan.chosen.victims]
        whole = replace(first, candidates=[Candidate(found.area.name or "the cluster", victims)])
        message = f"gang {gang.name} does not fit. {whole.as_dry_run()}"
        return [unplaced(pod=pod, message=message) for pod in members]
    leaving: dict[str, list[Pod]] = {}
    for pod in found.leaving:
        leaving.setdefault(pod.node_name, []).append(pod)
    for member in found.placed:
        if member.pod.uid not in plans:
            # A member with no victims of its own may count on the room that another's victims free.
            candidate = Candidate(member.node_name, awaited=leaving.get(member.node_name, ()))
            plans[member.pod.uid] = replace(first, candidates=[candidate])
    message = f"gang {gang.name} is waiting for other pods to leave."
    return [unplaced(pod=pod, message=message, plan=plans.get(pod.uid)) for pod in members]


def rejections(
    gang: Gang, members: Sequence[Pod], best: GangPlacement | None, unplaced: partial[Unplaced], *, cut_short: bool
) -> list[ScheduleResult]:
    """`best` is the try that placed the most members."""
    message = f"gang {gang.name} needs {gang.min_members} members, and "
    if best and best.blocked:
        where = f" in {best.area.name}" if best.area.name else ""
        message += f"{len(gang.placed) + len(best.placed)} fit{where}. "
        message += f"The next, {best.blocked.pod.name}: {best.blocked.message}"
    else:
        message += "found no place for them."
    if cut_short:
        message += " The search stopped at its limit."
    return [unplaced(pod=pod, message=message, shortfall=best) for pod in members]
