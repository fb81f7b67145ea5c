"""Runs one informer for each kind that some plugin reads, and passes every change to the engine."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

import msgspec
import structlog

from scheduler.daemon.metrics import Metrics
from scheduler.daemon.optional_kinds import OptionalKind
from scheduler.daemon.permissions import permissions_for
from scheduler.engine.engine import Engine
from scheduler.engine.profile import watched_kinds
from scheduler.extenders import Extender
from scheduler.kube.client import Client
from scheduler.kube.informer import Informer
from scheduler.kube.objects import reader
from scheduler.kube.wire import Json
from scheduler.model.kinds import UNFINISHED_PODS, AnyObject, Kind, is_optional, watched_with
from scheduler.model.meta import Object
from scheduler.model.node import Node
from scheduler.model.pod import Pod
from scheduler.model.resource import PODS, Resource

log = structlog.get_logger()

_POLL_SECONDS = 0.05


class Informers:
    """Lists and watches the cluster, on a standby too, and says whether the cache can be trusted."""

    def __init__(self, client: Client, engine: Engine, extenders: Sequence[Extender], metrics: Metrics) -> None:
        self._engine = engine
        self._metrics = metrics
        self._extenders = extenders
        self._whole_nodes = any(each.needs_nodes and (each.filters or each.prioritizes) for each in extenders)
        self._whole_victims = any(each.needs_nodes and each.preempts for each in extenders)
        self.on_pod: Callable[[Pod], None] = lambda pod: None
        self.keeps_deleted: Callable[[Pod], bool] = lambda pod: False
        """Whether the caller takes over removing a deleted pod from the engine."""
        profiles = engine.profiles.values()
        kinds = watched_kinds(profiles)
        self._required = [self._informer(client, kind, kind.resource) for kind in kinds if not is_optional(kind)]
        self._optional = {
            kind: OptionalKind(
                kind,
                permissions_for(kind, profiles),
                client=client,
                engine=engine,
                informer_for=partial(self._informer, client, kind),
            )
            for kind in kinds
            if is_optional(kind)
        }
        for kind, each in self._optional.items():
            each.depends_on = self._optional.get(watched_with(kind) or Pod)
        engine.cache.is_behind = self.behind
        self._by_resource = {kind.resource: each for kind, each in self._optional.items()}

    def _informer(self, client: Client, kind: Kind, resource: Resource) -> Informer[AnyObject]:
        fields, labels = UNFINISHED_PODS if kind is Pod else "", ""
        if issubclass(kind, Object):
            fields, labels = kind.field_selector, kind.label_selector
        return Informer(
            client,
            resource,
            decode=self._decoder(kind),
            on_update=self._put_pod if kind is Pod else self._engine.put,
            on_delete=self._remove_pod if kind is Pod else self._engine.remove,
            known=partial(self._engine.known, kind),
            field_selector=fields,
            label_selector=labels,
            observer=self._metrics,
            optional=is_optional(kind),
        )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for informer in self._required:
                tasks.create_task(informer.run())
            for optional in self._optional.values():
                tasks.create_task(optional.run())

    async def synced(self) -> None:
        for informer in self._required:
            await informer.synced.wait()
        for optional in self._optional.values():
            await optional.settled.wait()

    def behind(self) -> bool:
        """Whether the cache is known to lack changes. Nothing may be decided, bound or evicted meanwhile."""
        for informer in self._required:
            if informer.behind:
                return True
        return any(each.informer.behind for each in self._optional.values() if each.informer)

    async def current(self) -> None:
        """Waits until the cache is not `behind`."""
        while self.behind():
            await asyncio.sleep(_POLL_SECONDS)

    async def catch_up(self) -> None:
        """Lists what an earlier leader may have written, since a watch cannot say that it is up to date."""
        needs = (need for profile in self._engine.profiles.values() for need in profile.permissions)
        written = {str(PODS), *(str(need.resource) for need in needs if need.verb not in ("get", "list", "watch"))}
        for informer in (*self._required, *(each.informer for each in self._optional.values())):
            if informer and str(informer.resource) in written:
                informer.request_list()
        await self.current()

    def served(self, resource: Resource) -> Resource:
        """The version of a kind's own resource that the server has."""
        return self._by_resource[resource].served if resource in self._by_resource else resource

    def problems(self) -> list[str]:
        """Why the replica is not ready. An optional kind is never a reason, once it has been looked for."""
        return [
            informer.problem or f"still listing {informer.resource}"
            for informer in self._required
            if informer.problem or not informer.synced.is_set()
        ] + [f"still listing {each.served}" for each in self._optional.values() if not each.settled.is_set()]

    def _put_pod(self, pod: AnyObject) -> None:
        assert isinstance(pod, Pod)
        self._engine.put(pod)
        self.on_pod(pod)

    def _remove_pod(self, pod: AnyObject) -> None:
        assert isinstance(pod, Pod)
        if not self.keeps_deleted(pod):
            self._engine.remove(pod)
        self.on_pod(pod)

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
