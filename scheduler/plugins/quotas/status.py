"""Writes each ElasticQuota's `status.used`."""

import asyncio

import structlog

from scheduler.framework import Api, Cluster, RequestError, format_amount
from scheduler.plugins.quotas.kinds import ElasticQuota
from scheduler.plugins.quotas.usage import Quotas, Usage

log = structlog.get_logger()

_SECONDS_BETWEEN_PASSES = 1.0


class StatusWriter:
    """It writes when its own view changes, not when the object does, so it cannot fight another controller."""

    def __init__(self, cluster: Cluster, api: Api) -> None:
        self._cluster = cluster
        self._api = api
        self._written: dict[str, dict[str, str]] = {}
        self._warned: dict[str, str] = {}

    async def run(self) -> None:
        while True:
            items = {item.uid: item for item in self._cluster.all(ElasticQuota)}
            self._written = {uid: used for uid, used in self._written.items() if uid in items}
            self._warned = {uid: note for uid, note in self._warned.items() if uid in items}
            for item in items.values():
                self._warn(item)
                await self._write(item)
            await asyncio.sleep(_SECONDS_BETWEEN_PASSES)

    def _warn(self, item: ElasticQuota) -> None:
        quota = self._cluster.index(Quotas).of(item.namespace)
        reason, note = "Invalid", quota.problem
        if quota.name and quota.name != item.name:
            reason, note = "Ignored", f"only the oldest ElasticQuota of a namespace counts, which is {quota.name}"
        if note and note != self._warned.get(item.uid):
            self._api.event(item, reason, note, warning=True)
        self._warned[item.uid] = note

    async def _write(self, item: ElasticQuota) -> None:
        usage = self._cluster.index(Usage).of[item.namespace]
        used = {name: format_amount(name, usage.get(name, 0)) for name in (*item.spec.min, *item.spec.max)}
        known = self._written.get(item.uid, item.status.used)
        if used != known:
            # A merge patch removes only the entries that it sets to null.
            changes = {"used": dict.fromkeys([*item.status.used, *known]) | used}
            try:
                await self._api.patch_status(item, changes, if_unchanged=False)
            except RequestError as error:
                name = f"{item.namespace}/{item.name}"
                log.warning("cannot write an ElasticQuota's status", quota=name, error=str(error))
                if error.transient:
                    return
        self._written[item.uid] = used
