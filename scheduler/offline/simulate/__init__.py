"""Schedules manifests with the daemon's engine and no cluster."""

import asyncio
from collections.abc import Sequence

from scheduler.config import Config, Problem
from scheduler.engine.profile import Profile
from scheduler.offline.manifests import expand
from scheduler.offline.outside import extender_notes
from scheduler.offline.serving import job_notes
from scheduler.offline.simulate.report import Simulation
from scheduler.offline.simulate.simulator import Progress, Simulator
from scheduler.offline.simulate.sources import Sources, read_sources
from scheduler.offline.simulate.what_if import WhatIf, apply_what_if

__all__ = ["Simulation", "Sources", "WhatIf", "simulate"]


def simulate(
    sources: Sources,
    what_if: WhatIf,
    *,
    config: Config,
    profiles: Sequence[Profile],
    progress: Progress,
) -> tuple[Simulation, list[Problem]]:
    """Also returns the warnings about its input. Raises `InputError` and `live.Unreadable`."""
    progress("Reading", 0, None)
    reading, notes = asyncio.run(read_sources(sources, profiles))
    progress("Expanding workloads", 0, None)
    changed = apply_what_if(reading.manifests, what_if)
    expansion = expand(changed.manifests)
    objects = [*expansion.objects, *expansion.finished]
    simulation = Simulator(objects, config, profiles, previous_nodes=changed.previous_nodes).run(progress)
    simulation.skipped = dict(sorted(reading.skipped.items()))
    simulation.notes += [*notes, *changed.notes, *job_notes(changed.manifests), *extender_notes(config)]
    return simulation, reading.warnings + expansion.warnings
