"""Sorts a pod's claims by what is left to do for each."""

from dataclasses import dataclass
from typing import NamedTuple

from scheduler.framework import Claim, Cluster, Pod, Refusal, StorageClass
from scheduler.plugins.volumes.claim_events import not_found

SELECTED_NODE = "volume.kubernetes.io/selected-node"


@dataclass(frozen=True, slots=True)
class SelectedNode:
    """The key that reserves a claim's provisioning. Its value is the node's name."""

    namespace: str
    claim: str

    @classmethod
    def of(cls, claim: Claim) -> "SelectedNode":
        return cls(claim.namespace, claim.name)


class PodClaims(NamedTuple):
    bound: list[Claim]
    selected: list[tuple[Claim, str]]
    """Already being provisioned, each for a node."""
    delayed: list[Claim]
    """Waiting for the pod's node to be chosen. Smallest first."""
    shared: list[tuple[Claim, str]]
    """Like `selected`, but several nodes can mount them, and the pod is in a gang, so it need not take that node."""


def sort_claims(pod: Pod, cluster: Cluster, *, in_gang: bool) -> PodClaims | Refusal:
    found = [_usable_claim(pod, use.name, cluster, ephemeral=use.ephemeral) for use in pod.claims]
    if problem := next((each for each in found if isinstance(each, str)), None):
        return Refusal(problem)
    claims = PodClaims([], [], [], [])
    for claim in (each for each in found if isinstance(each, Claim)):
        if claim.bound:
            claims.bound.append(claim)
            continue
        storage_class = cluster.get(StorageClass, claim.class_name)
        if claim.spec.volume_name or not (storage_class and storage_class.delays_binding):
            return Refusal("pod has unbound immediate PersistentVolumeClaims")
        node_name = claim.metadata.annotations.get(SELECTED_NODE, cluster.reserved(SelectedNode.of(claim)))
        if not isinstance(node_name, str):
            claims.delayed.append(claim)
        elif cluster.find_node(node_name):
            shared = in_gang and not claim.spec.access_modes.isdisjoint(("ReadWriteMany", "ReadOnlyMany"))
            (claims.shared if shared else claims.selected).append((claim, node_name))
        else:
            return Refusal(
                f'persistentvolumeclaim "{claim.name}" is being provisioned for node "{node_name}", which does not '
                f"exist; remove its {SELECTED_NODE} annotation"
            )
    claims.delayed.sort(key=lambda claim: claim.size)
    return claims


def _usable_claim(pod: Pod, name: str, cluster: Cluster, *, ephemeral: bool) -> Claim | str:
    claim = cluster.get(Claim, name, pod.namespace)
    if claim is None:
        if ephemeral:
            return f'waiting for ephemeral volume controller to create the persistentvolumeclaim "{name}"'
        return not_found("persistentvolumeclaim", name)
    if claim.status.phase == "Lost":
        return f'persistentvolumeclaim "{name}" bound to non-existent persistentvolume "{claim.spec.volume_name}"'
    if claim.metadata.deletion_timestamp:
        return f'persistentvolumeclaim "{name}" is being deleted'
    if ephemeral:
        owner = claim.controller
        if owner is None or owner.uid != pod.uid:
            return f"PVC {pod.namespace}/{name} was not created for pod {pod} (pod is not owner)"
    return claim
