"""The fields of a node that condition taints depend on, and the guarded patch that writes the taints."""

import time
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import msgspec

from scheduler.kube.client import JSON_PATCH, Client
from scheduler.kube.timestamps import timestamp
from scheduler.model.meta import Fields
from scheduler.model.node import Taint
from scheduler.model.resource import NODES

Taints = frozenset[Taint]
"""Keys and effects. Berth gives its taints no value, and leaves a value that someone else gave alone."""


class TaintUpdate(NamedTuple):
    before: Taints
    after: Taints


class _Metadata(Fields, frozen=True):
    name: str
    uid: str
    resource_version: str
    labels: dict[str, str] = {}


class _Spec(Fields, frozen=True):
    taints: list[dict[str, Any]] | None = None  # whole, because they are written back


class _Condition(Fields, frozen=True):
    type: str = ""
    status: str = ""


class _Status(Fields, frozen=True):
    conditions: tuple[_Condition, ...] = ()


class ConditionStatus(NamedTuple):
    """A condition's status, and its place in the node's list."""

    status: str
    position: int


class Node(Fields, frozen=True):
    metadata: _Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()

    def owned(self, prefix: str) -> Taints:
        return frozenset(_identity(entry) for entry in self.spec.taints or () if _is_owned(entry, prefix))

    def conditions_of(self, types: Collection[str]) -> dict[str, ConditionStatus]:
        """If a condition is listed twice, the first entry counts, as it does for Kubernetes."""
        found: dict[str, ConditionStatus] = {}
        for position, condition in enumerate(self.status.conditions):
            if condition.type in types:
                found.setdefault(condition.type, ConditionStatus(condition.status, position))
        return found


decode_node = msgspec.json.Decoder(Node).decode


async def write_taints(
    client: Client, node: Node, wanted: Taints, *, prefix: str, expected_conditions: Mapping[str, ConditionStatus]
) -> Node:
    """Make `wanted` the node's taints under the prefix, and return the stored node.

    The server answers 422 unless the node, all its taints and the `expected_conditions` are still as given.
    A resourceVersion would guard as well, but every heartbeat would then be a conflict.
    """
    taints = [entry for entry in node.spec.taints or () if not _is_owned(entry, prefix) or _identity(entry) in wanted]
    taints += (_new_entry(taint) for taint in sorted(wanted - node.owned(prefix), key=str))
    expected: dict[str, object] = {"/metadata/uid": node.metadata.uid, "/spec/taints": node.spec.taints}
    for condition, (status, position) in expected_conditions.items():
        expected[f"/status/conditions/{position}/type"] = condition
        expected[f"/status/conditions/{position}/status"] = status
    patch = [{"op": "test", "path": path, "value": value} for path, value in expected.items()]
    patch.append({"op": "add", "path": "/spec/taints", "value": taints})
    stored = await client.request("PATCH", NODES, name=node.metadata.name, body=patch, content_type=JSON_PATCH)
    return decode_node(stored)


def listed(taints: Taints) -> str:
    return ", ".join(sorted(map(str, taints)))


def _is_owned(entry: Mapping[str, Any], prefix: str) -> bool:
    return bool(entry["key"].startswith(f"{prefix}/"))


def _identity(entry: Mapping[str, Any]) -> Taint:
    return Taint(key=entry["key"], effect=entry["effect"])


def _new_entry(taint: Taint) -> dict[str, str]:
    entry = {"key": taint.key, "effect": taint.effect}
    if taint.effect == "NoExecute":
        entry["timeAdded"] = timestamp(time.time())
    return entry
