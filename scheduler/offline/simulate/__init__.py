"""Schedules manifests with the daemon's engine and no cluster."""

import asyncio
from collections.abc import Callable, Sequence
from itertools import chain, count

from scheduler.config import Config, Problem
from scheduler.engine.profile import Profile
from scheduler.offline.manifests import Manifest, expand
from scheduler.offline.outside import extender_notes
from scheduler.offline.simulate.new_nodes import parse_request
from scheduler.offline.simulate.report import AddedNodes, Incurable, LeftOut, Rescheduling, Simulation
from scheduler.offline.simulate.simulator import Progress, Simulator
from scheduler.offline.simulate.sizing import Trial, fewest_copies
from scheduler.offline.simulate.sources import Sources, read_sources, refresh_plugins
from scheduler.offline.simulate.what_if import WhatIf, apply_what_if

__all__ = ["Simulation", "Sources", "WhatIf", "simulate"]

Answer = tuple[Simulation, list[Problem]]


def simulate(
    sources: Sources,
    what_if: WhatIf,
    *,
    config: Config,
    profiles: Sequence[Profile],
    new_profiles: Callable[[], Sequence[Profile]],
    progress: Progress,
) -> Answer:
    """Also returns the warnings about its input. Raises `InputError` and `live.Unreadable`.

    Plugins may keep state, so each run after the first gets `new_profiles()`.
    """
    is_sizing = any(parse_request(argument).number is None for argument in what_if.add_nodes)
    progress("Reading", 0, None)
    reading, notes = asyncio.run(read_sources(sources, profiles))
    unused_profiles = chain([profiles], (new_profiles() for _ in count()))

    def run(copies: int) -> Trial[Answer]:
        def report(stage: str, done: int, total: int | None) -> None:
            progress(f"{stage}, with {copies:,} more" if is_sizing else stage, done, total)

        own = next(unused_profiles)
        refresh_notes = asyncio.run(refresh_plugins(sources, own))
        trial = _run_once(reading.manifests, what_if, copies, config, own, report)
        trial.result[0].notes += refresh_notes
        return trial

    if is_sizing:
        (simulation, warnings), (with_most, _) = fewest_copies(run)
        simulation.incurable = _incurable(simulation, with_most)
    else:
        simulation, warnings = run(0).result
    simulation.skipped = dict(sorted(reading.skipped.items()))
    simulation.incomplete[:0] = [
        LeftOut(each.kind, each.namespace, each.name, f"its pods are not simulated; --skip-kind {each.kind} waives it")
        for each in {each.key: each for each in reading.unexpanded}.values()
    ]
    simulation.fits = simulation.fits and not simulation.incomplete
    simulation.notes += [*notes, *extender_notes(config)]
    return simulation, reading.warnings + warnings


def _incurable(chosen: Simulation, with_most_copies: Simulation) -> list[Incurable]:
    messages = {(pod.namespace, pod.name): pod.message for pod in with_most_copies.pods}
    return [
        Incurable(
            pod.namespace,
            pod.name,
            messages.get((pod.namespace, pod.name)) or pod.message or "it is placed on an unreachable node",
        )
        for pod in chosen.not_running
    ]


def _run_once(
    manifests: Sequence[Manifest],
    what_if: WhatIf,
    copies: int,
    config: Config,
    profiles: Sequence[Profile],
    progress: Progress,
) -> Trial[Answer]:
    progress("Expanding workloads", 0, None)
    taint_prefix = config.condition_taints.prefix if config.condition_taints else None
    changed = apply_what_if(manifests, what_if, auto=copies, taint_prefix=taint_prefix)
    expansion = expand(changed.manifests)
    simulator = Simulator([*expansion.objects, *expansion.finished], config, profiles, changed)
    simulation = simulator.run(progress)
    simulation.notes += [*changed.notes, *expansion.notes]
    idle = {node.name for node in simulation.nodes if node.idle or node.unreachable}
    if what_if.reschedule or what_if.reschedule_all:
        moved = sum(pod.node not in (None, pod.previous_node) for pod in simulation.pods if pod.previous_node)
        simulation.rescheduling = Rescheduling(changed.nodes_in_use, len(simulation.nodes) - len(idle), moved)
    spare = []
    for (original, number), names in zip(map(parse_request, what_if.add_nodes), changed.added, strict=True):
        simulation.added_nodes.append(AddedNodes(original, len(names), auto=number is None))
        if number is None:
            spare.append(len(idle.intersection(names)))
    unplaced, largest_unit, shortages = simulator.shortfall()
    return Trial((simulation, expansion.warnings), unplaced, min(spare, default=0) >= largest_unit, shortages)
