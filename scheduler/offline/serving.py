"""What the offline commands all ask about a pod: which profile schedules it, and what keeps it from being tried."""

from collections.abc import Iterable, Iterator, Sequence

from scheduler.engine.profile import Profile
from scheduler.framework import Claim, Cluster, Pod, StorageClass
from scheduler.model.groups import POD_GROUP_LABEL
from scheduler.plugins.volumes.claims import SELECTED_NODE

PROMPT_SECONDS = 10.0
"""A running scheduler has bound a pod, or said why not, well within this time."""


def profile_for(pod: Pod, profiles: Sequence[Profile]) -> Profile:
    return next((profile for profile in profiles if profile.name == pod.scheduler_name), profiles[0])


def unbound_claims(pod: Pod, cluster: Cluster) -> Iterator[str]:
    """The details behind `pod has unbound immediate PersistentVolumeClaims`."""
    for claim in filter(None, (cluster.get(Claim, use.name, pod.namespace) for use in pod.claims)):
        storage_class = cluster.get(StorageClass, claim.class_name)
        if claim.bound or (storage_class and storage_class.delays_binding and not claim.spec.volume_name):
            continue
        if claim.spec.volume_name:
            why = f"it asks for the volume {claim.spec.volume_name}"
        elif storage_class:
            why = f"{storage_class.provisioner} has provided no volume of class {storage_class.name}"
        else:
            why = f"there is no StorageClass {claim.class_name}" if claim.class_name else "it has no StorageClass"
        yield f"The claim {pod.namespace}/{claim.name} is not bound: {why}."


def provisioning_claims(pod: Pod, cluster: Cluster) -> Iterator[tuple[str, str]]:
    """The name and the node of each of its claims for which a scheduler has asked for a volume."""
    for claim in filter(None, (cluster.get(Claim, use.name, pod.namespace) for use in pod.claims)):
        if not claim.bound and (node := claim.metadata.annotations.get(SELECTED_NODE)):
            yield claim.name, node


def served_names(pods: Iterable[Pod]) -> set[str]:
    """The scheduler names under which some pod has been bound or answered. The API server itself marks a gated pod."""
    return {
        pod.scheduler_name
        for pod in pods
        if pod.node_name or (pod.unscheduled and pod.unscheduled.reason != "SchedulingGated")
    }


def gang_notes(pods: Iterable[Pod], profiles: Sequence[Profile]) -> list[str]:
    """Warns when a gang's pods are scheduled one by one, because their profile has no gang plugin."""
    if any(POD_GROUP_LABEL in pod.labels and "Coscheduling" not in profile_for(pod, profiles).plugins for pod in pods):
        return [f"The label {POD_GROUP_LABEL} is ignored: pass a --config that enables Coscheduling."]
    return []


def is_node_bound(pod: Pod) -> bool:
    """A DaemonSet's pod or a static one, which comes and goes with its node."""
    return pod.controller is not None and pod.controller.kind in ("DaemonSet", "Node")
