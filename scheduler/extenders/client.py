"""The four verbs of the extender protocol: what is sent, and what a reply means."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import msgspec
from msgspec import Raw

from scheduler.config import ExtenderConfig
from scheduler.extenders import replies
from scheduler.extenders.transport import ExtenderError, Transport

T = TypeVar("T")

_SCORE_SCALE = 10  # Extenders score out of 10, plugins out of 100.
_NO_REASON = "node(s) were rejected by an extender"


@dataclass(frozen=True, slots=True)
class Victims:
    pods: Mapping[str, bytes | None]
    """Each pod's JSON by its UID."""
    violations: int
    """How many disruption budgets evicting them would break."""


class Extender:
    """One extender; use it as an async context manager. JSON of nodes and victims may be None unless `needs_nodes`.

    Every verb raises `ExtenderError` when the call fails or the reply makes no sense.
    """

    _transport: Transport

    def __init__(self, config: ExtenderConfig) -> None:
        self._config = config
        self._managed = frozenset(resource.name for resource in config.managed_resources)
        self.name = config.name
        self.ignorable = config.ignorable
        self.needs_nodes = not config.node_cache_capable
        self.filters = bool(config.filter_verb)
        self.prioritizes = bool(config.prioritize_verb)
        self.preempts = bool(config.preempt_verb)
        self.binds = bool(config.bind_verb)

    async def __aenter__(self) -> Self:
        """Raises `InputError` if the TLS files cannot be used."""
        self._transport = Transport(self._config)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._transport.close()

    def wants(self, resource_names: Collection[str]) -> bool:
        """Whether a pod that requests or limits these resources is this extender's business."""
        return not self._managed or not self._managed.isdisjoint(resource_names)

    async def filter(self, pod_json: bytes, nodes: Mapping[str, bytes | None]) -> dict[str, str]:
        """The nodes that the extender rejects, each with a reason."""
        verb = self._config.filter_verb
        reply = await self._call(verb, self._offer(pod_json, nodes), replies.FilterReply)
        if reply.error:
            raise ExtenderError(self.name, verb, reply.error, outcome_unknown=False)
        if not self.needs_nodes and reply.nodenames is not None:
            passed = set(reply.nodenames)
        else:
            passed = {node.metadata.name for node in reply.nodes.items}
        reasons = reply.failednodes | reply.failedandunresolvablenodes
        self._require_offered(verb, passed, nodes)
        return {name: reasons.get(name) or _NO_REASON for name in nodes if name not in passed}

    async def prioritize(self, pod_json: bytes, nodes: Mapping[str, bytes | None]) -> dict[str, int]:
        """What to add to the nodes' total scores. One that is left out gets nothing, and unknown ones are ignored."""
        verb = self._config.prioritize_verb
        scores: dict[str, int] = {}
        for each in await self._call(verb, self._offer(pod_json, nodes), list[replies.HostPriority]):
            if each.host in nodes:
                scores[each.host] = scores.get(each.host, 0) + each.score * self._config.weight * _SCORE_SCALE
        return scores

    async def preempt(self, pod_json: bytes, victims: Mapping[str, Victims]) -> dict[str, list[str]]:
        """The nodes that the extender accepts, each with its victims' UIDs.

        An extender may add victims, so the caller must check that each is a pod on that node.
        """
        verb = self._config.preempt_verb
        by_node = {
            node: {
                "Pods": [_whole(pod) if self.needs_nodes else {"UID": uid} for uid, pod in chosen.pods.items()],
                "NumPDBViolations": chosen.violations,
            }
            for node, chosen in victims.items()
        }
        request = {
            "Pod": Raw(pod_json),
            "NodeNameToVictims": by_node if self.needs_nodes else None,
            "NodeNameToMetaVictims": None if self.needs_nodes else by_node,
        }
        accepted = (await self._call(verb, request, replies.PreemptReply)).nodenametometavictims
        self._require_offered(verb, accepted, victims)
        return {node: list(dict.fromkeys(pod.uid for pod in chosen.pods)) for node, chosen in accepted.items()}

    async def bind(self, namespace: str, name: str, uid: str, node: str) -> None:
        verb = self._config.bind_verb
        request = {"PodName": name, "PodNamespace": namespace, "PodUID": uid, "Node": node}
        reply = await self._call(verb, request, replies.BindReply, repeatable=False)
        if reply.error:
            raise ExtenderError(self.name, verb, reply.error, outcome_unknown=False)

    def _offer(self, pod_json: bytes, nodes: Mapping[str, bytes | None]) -> dict[str, Any]:
        if not self.needs_nodes:
            return {"Pod": Raw(pod_json), "Nodes": None, "NodeNames": list(nodes)}
        node_list = {"metadata": {}, "items": [_whole(node) for node in nodes.values()]}
        return {"Pod": Raw(pod_json), "Nodes": node_list, "NodeNames": None}

    async def _call(self, verb: str, request: dict[str, Any], shape: type[T], *, repeatable: bool = True) -> T:
        reply = await self._transport.post(verb, request, repeatable=repeatable)
        try:
            return replies.read(reply, shape)
        except msgspec.ValidationError as error:
            raise ExtenderError(self.name, verb, f"the reply makes no sense: {error}", outcome_unknown=True) from None

    def _require_offered(self, verb: str, names: Iterable[str], offered: Collection[str]) -> None:
        for name in names:
            if name not in offered:
                cause = f"the reply names the node {name!r}, which was not offered"
                raise ExtenderError(self.name, verb, cause, outcome_unknown=False)


def _whole(json: bytes | None) -> Raw:
    if json is None:
        raise ValueError("an extender that is not nodeCacheCapable needs the JSON of each node and victim")
    return Raw(json)
