"""What a configuration needs RBAC to allow, and the check that it does."""

import asyncio
from collections.abc import Collection, Sequence

import structlog

from scheduler.config import Config
from scheduler.engine.profile import Profile, watched_kinds
from scheduler.kube.access import missing_permissions
from scheduler.kube.client import Client, KubeError
from scheduler.model import resource
from scheduler.model.kinds import Kind, is_optional
from scheduler.model.resource import Permission

log = structlog.get_logger()

BINDING = Permission("create", resource.PODS, "binding")
_RECHECK_SECONDS = 300.0
_RETRY_SECONDS = 2.0


def needed_permissions(config: Config, profiles: Sequence[Profile], *, own_namespace: str) -> list[Permission]:
    needs = [Permission(verb, kind.resource) for kind in watched_kinds(profiles) for verb in ("list", "watch")]
    needs += [BINDING, Permission("get", resource.PODS), Permission("patch", resource.PODS, "status")]
    needs += [Permission("create", resource.EVENTS), Permission("patch", resource.EVENTS)]
    needs += [need for profile in profiles for need in profile.permissions]
    if config.condition_taints and not config.condition_taints.dry_run:
        needs.append(Permission("patch", resource.NODES))
    election = config.scheduler.leader_election
    if election.leader_elect:
        namespace = election.resource_namespace or own_namespace
        for verb in ("get", "create", "update"):
            needs.append(Permission(verb, resource.LEASES, namespace=namespace, name=election.resource_name))
    return list(dict.fromkeys(needs))


def required_permissions(config: Config, profiles: Sequence[Profile], *, own_namespace: str) -> list[Permission]:
    """Those without which Berth is not ready: all but the ones on optional kinds."""
    optional = _optional_resources(profiles)
    needs = needed_permissions(config, profiles, own_namespace=own_namespace)
    return [need for need in needs if str(need.resource) not in optional]


def permissions_for(kind: Kind, profiles: Collection[Profile]) -> list[Permission]:
    """Those without which an optional kind is unavailable."""
    needs = [Permission(verb, kind.resource) for verb in ("list", "watch")]
    if (name := str(kind.resource)) in _optional_resources(profiles):
        needs += [need for profile in profiles for need in profile.permissions if str(need.resource) == name]
    return needs


def _optional_resources(profiles: Collection[Profile]) -> set[str]:
    """By their names in RBAC, which knows no versions."""
    kinds = watched_kinds(profiles)
    return {str(kind.resource) for kind in kinds} - {str(kind.resource) for kind in kinds if not is_optional(kind)}


class PermissionCheck:
    def __init__(self, client: Client, needs: Sequence[Permission]) -> None:
        self._client = client
        self._needs = needs
        self.missing: list[Permission] = []
        self.tried = asyncio.Event()

    async def run(self) -> None:
        while True:
            try:
                missing = await missing_permissions(self._client, self._needs)
            except KubeError as error:
                log.debug("cannot check permissions", error=str(error))
                pause = _RETRY_SECONDS
            else:
                for permission in missing:
                    if permission not in self.missing:
                        log.error(f"RBAC does not allow Berth to {permission}")
                self.missing = missing
                pause = _RETRY_SECONDS if missing else _RECHECK_SECONDS
            self.tried.set()
            await asyncio.sleep(pause)
