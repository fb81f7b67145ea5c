"""Runs one informer for each kind that some plugin reads, and passes every change to the engine."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

import msgspec
import structlog

from scheduler.daemon.metrics import Metrics
from scheduler.engine.engine import Engine
from scheduler.extenders import Extender
from scheduler.kube.client import Client
from scheduler.kube.informer import Informer
from scheduler.kube.wire import Json, at_any_depth
from scheduler.model.kinds import DECODERS, RESOURCES, UNFINISHED_PODS, AnyObject
from scheduler.model.node import Node, decode_node, opaque_node
from scheduler.model.pod import Pod
from scheduler.model.pod_json import decode_pod, opaque_pod
from scheduler.model.storage import Claim, Volume

log = structlog.get_logger()


class Informers:
    def __init__(self, client: Client, engine: Engine, extenders: Sequence[Extender], metrics: Metrics) -> None:
        self._engine = engine
        self._metrics = metrics
        self._extenders = extenders
        self._whole_nodes = any(each.needs_nodes and (each.filters or each.prioritizes) for each in extenders)
        self._whole_victims = any(each.needs_nodes and each.preempts for each in extenders)
        self._read_pod = at_any_depth(decode_pod)
        self.on_pod: Callable[[Pod], None] = lambda pod: None
        kinds: list[type[AnyObject]] = [Node, Pod, *(k for each in engine.profiles.values() for k in each.watches)]
        decoders = {**DECODERS, Pod: self._decode_pod, Node: self._decode_node}
        self._informers = {
            kind: Informer(
                client,
                RESOURCES[kind],
                decode=decoders[kind],
                on_update=partial(self._apply, engine.put),
                on_delete=partial(self._apply, engine.remove),
                known=partial(engine.known, kind),
                field_selector=UNFINISHED_PODS if kind is Pod else "",
                observer=metrics,
            )
            for kind in kinds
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
        await asyncio.gather(
            *(self._informers[kind].relist() for kind in (Pod, Volume, Claim) if kind in self._informers)
        )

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

    def _decode_node(self, raw: Json) -> Node:
        try:
            node = decode_node(raw)
        except ValueError as error:
            # Keeping the last copy that could be read would miss a cordon or a taint.
            node = opaque_node(raw)
            self._metrics.undecodable(RESOURCES[Node])
            if (known := self._engine.cluster.find_node(node.name)) is None or known.allocatable:
                log.warning("cannot read a node, so it gets no pods", node=node.name, error=str(error))
        return msgspec.structs.replace(node, raw=bytes(raw)) if self._whole_nodes else node

    def _decode_pod(self, raw: Json) -> Pod:
        try:
            pod = self._read_pod(raw)
        except ValueError as error:
            pod = opaque_pod(raw, str(error))
            self._metrics.undecodable(RESOURCES[Pod])
            if self._engine.find_pod(pod.uid) is None:
                log.warning("cannot read a pod, so its node counts as full", pod=str(pod), error=str(error))
        if self._extenders and (
            self._whole_victims or (not pod.node_name and pod.scheduler_name in self._engine.profiles)
        ):
            return msgspec.structs.replace(pod, raw=bytes(raw))
        return pod
