"""The kinds that scheduling can watch: where each lives in the API and how it is decoded."""

from collections.abc import Callable
from typing import Any

import msgspec

from scheduler.model import groups, resource, storage
from scheduler.model.meta import Object
from scheduler.model.node import Node, decode_node
from scheduler.model.pod import Pod
from scheduler.model.pod_json import decode_pod
from scheduler.model.resource import Resource

AnyObject = Pod | Node | Object

RESOURCES: dict[type[AnyObject], Resource] = {
    Pod: resource.PODS,
    Node: resource.NODES,
    groups.Namespace: resource.NAMESPACES,
    groups.Service: resource.SERVICES,
    groups.ReplicationController: resource.REPLICATION_CONTROLLERS,
    groups.ReplicaSet: resource.REPLICA_SETS,
    groups.StatefulSet: resource.STATEFUL_SETS,
    groups.DisruptionBudget: resource.DISRUPTION_BUDGETS,
    groups.PodGroup: resource.POD_GROUPS,
    storage.Volume: resource.VOLUMES,
    storage.Claim: resource.CLAIMS,
    storage.StorageClass: resource.STORAGE_CLASSES,
    storage.CsiNode: resource.CSI_NODES,
    storage.CsiDriver: resource.CSI_DRIVERS,
    storage.StorageCapacity: resource.STORAGE_CAPACITIES,
    storage.Attachment: resource.ATTACHMENTS,
}

UNFINISHED_PODS = "status.phase!=Succeeded,status.phase!=Failed"
"""The field selector for the pods that hold, or may come to hold, room on a node."""

DECODERS: dict[type[AnyObject], Callable[[bytes | msgspec.Raw], AnyObject]] = {
    **{kind: msgspec.json.Decoder(kind).decode for kind in RESOURCES if issubclass(kind, Object)},
    Pod: decode_pod,
    Node: decode_node,
}

_BY_NAME = {(where.api_version, where.kind): kind for kind, where in RESOURCES.items()}


def from_manifest(manifest: dict[str, Any]) -> AnyObject | None:
    """Decodes a manifest that has the API server's defaults. None for a kind that scheduling does not read."""
    kind = _BY_NAME.get((manifest.get("apiVersion", ""), manifest.get("kind", "")))
    return DECODERS[kind](msgspec.json.encode(manifest)) if kind else None
