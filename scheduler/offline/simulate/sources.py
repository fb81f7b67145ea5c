"""Reads a simulation's objects: the live cluster first, and then the files that are applied over it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from scheduler.engine.profile import Profile, watched_kinds
from scheduler.model import resource as kinds
from scheduler.model.kinds import is_optional, resources_of
from scheduler.model.resource import Resource
from scheduler.offline.live import DEFAULTING_INPUTS, Access, connect, permissions
from scheduler.offline.manifests import Reading, leave_out_owners, read_manifests
from scheduler.offline.manifests.device_claims import DEVICE_INPUTS, ResourceClaimTemplate
from scheduler.offline.outside import refresh_once

_FOR_EXPANDING = (
    *DEFAULTING_INPUTS,
    Resource("Deployment", "apps/v1", "deployments"),
    Resource("DaemonSet", "apps/v1", "daemonsets"),
    Resource("Job", "batch/v1", "jobs"),
    kinds.REPLICA_SETS,
    kinds.STATEFUL_SETS,
    kinds.REPLICATION_CONTROLLERS,
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Sources:
    files: Sequence[str] = ()
    cluster: Access | None = None
    namespace: str | None = None
    """For the objects in files that name none."""
    skip_kinds: Sequence[str] = ()


async def read_sources(sources: Sources, profiles: Sequence[Profile]) -> tuple[Reading, list[str]]:
    """Also returns notes on what could not be had."""
    watched = [resource for kind in watched_kinds(profiles) for resource in resources_of(kind)]
    read_files = partial(read_manifests, sources.files, watched=watched, skip_kinds=sources.skip_kinds)
    if sources.cluster is None:
        reading = read_files(namespace=sources.namespace or "default")
        return reading, leave_out_owners(reading)
    async with connect(sources.cluster) as live:
        reading = read_files(namespace=sources.namespace or live.namespace)
        reading.manifests[:0] = await live.manifests(
            _FOR_EXPANDING, kinds=[*watched_kinds(profiles), ResourceClaimTemplate]
        )
        live.require(kind.resource for kind in watched_kinds(profiles) if not is_optional(kind))
        specs = (each.spec.get("template", {}).get("spec", each.spec) for each in reading.manifests if not each.custom)
        if (hidden := live.hidden.intersection(DEVICE_INPUTS)) and any("resourceClaims" in spec for spec in specs):
            live.notes.append(f"Pods with ResourceClaims may be misjudged; missing permission: {permissions(hidden)}.")
        if live.forbidden:
            live.notes.append(
                f"New pods may lack defaults or peers; missing permission: {permissions(live.forbidden)}."
            )
        return reading, live.notes + leave_out_owners(reading)


async def refresh_plugins(sources: Sources, profiles: Sequence[Profile]) -> list[str]:
    """Gives the plugins their outside data. Returns notes on what could not be had."""
    if sources.cluster is None or not any(profile.refreshing for profile in profiles):
        return await refresh_once(profiles, None)
    async with connect(sources.cluster) as live:
        return await refresh_once(profiles, live.client)
