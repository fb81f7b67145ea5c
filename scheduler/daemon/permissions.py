"""What a configuration needs RBAC to allow, and the check that it does."""

import asyncio
from collections.abc import Sequence

import structlog

from scheduler.config import Config
from scheduler.engine.profile import Profile, watched_kinds
from scheduler.kube.access import missing_permissions
from scheduler.kube.client import Client, KubeError
from scheduler.model import resource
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
