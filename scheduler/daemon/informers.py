"""Runs one informer for each kind that some plugin reads, and passes every change to the engine."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

import msgspec
import structlog

from scheduler.daemon.metrics import Metrics
from scheduler.engine.engine import Engine
from scheduler.engine.profile import watched_kinds
from scheduler.extenders import Extender
from scheduler.kube.client import Client
from scheduler.kube.informer import Informer
from scheduler.kube.objects import reader
from scheduler.kube.wire import Json
from scheduler.model.kinds import UNFINISHED_PODS, AnyObject, Kind
from scheduler.model.node import Node
from scheduler.model.pod import Pod

log = structlog.get_logger()


class Informers:
    """Lists and watches the cluster, on a standby too, and says whether the cache can be trusted."""

    def __init__(self, client: Client, engine: Engine, extenders: Sequence[Extender], metrics: Metrics) -> None:
        self._engine = engine
        self._metrics = metrics
        self._extenders = extenders
        self._whole_nodes = any(each.needs_nodes and (each.filters or each.prioritizes) for each in extenders)
        self._whole_victims = any(each.needs_nodes and each.preempts for each in extenders)
        self.on_pod: Callable[[Pod], None] = lambda pod: None
        self._informers = {
            kind: Informer(
                client,
                kind.resource,
                decode=self._decoder(kind),
                on_update=partial(self._apply, engine.put),
                on_delete=partial(self._apply, engine.remove),
                known=partial(engine.known, kind),
                field_selector=UNFINISHED_PODS if kind is Pod else "",
                observer=metrics,
            )
            for kind in watched_kinds(engine.profiles.values())
        }

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for informer in self._informers.values():
                tasks.create_task(informer.run())

    async def synced(self) -> None:
        for informer in self._informers.values():
            await informer.synced.wait()

    async def catch_up(self) -> None:
        """Lists what an earlier leader may have written, since a watch cannot say that it is up to date."""
        needs = (need for profile in self._engine.profiles.values() for need in profile.permissions)
        written = {Pod.resource, *(need.resource for need in needs if need.verb not in ("get", "list", "watch"))}
        await asyncio.gather(*(each.relist() for each in self._informers.values() if each.resource in written))

    def problems(self) -> list[str]:
        """Why the cache cannot be trusted now."""
        return [
            informer.problem or f"still listing {informer.resource}"
            for informer in self._informers.values()
            if informer.problem or not informer.synced.is_set()
        ]

    def _apply(self, change: Callable[[AnyObject], None], item: AnyObject) -> None:
        change(item)
        if isinstance(item, Pod):
            self.on_pod(item)

    def _decoder(self, kind: Kind) -> Callable[[Json], AnyObject]:
        read = reader(kind, self._report_placeholder)

        def read_for_extenders(raw: Json) -> AnyObject:
            item = read(raw)
            return msgspec.structs.replace(item, raw=bytes(raw)) if self._extenders_need(item) else item

        return read_for_extenders if self._extenders else read

    def _extenders_need(self, item: AnyObject) -> bool:
        if isinstance(item, Pod):
            return self._whole_victims or (not item.node_name and item.scheduler_name in self._engine.profiles)
        return isinstance(item, Node) and self._whole_nodes

    def _report_placeholder(self, item: AnyObject, error: ValueError) -> None:
        self._metrics.undecodable(item.resource)
        if isinstance(item, Pod):
            if self._engine.find_pod(item.uid) is None:
                log.warning("cannot read a pod, so its node counts as full", pod=str(item), error=str(error))
        elif (known := self._engine.cluster.find_node(item.name)) is None or known.allocatable:
            log.warning("cannot read a node, so it gets no pods", node=item.name, error=str(error))
