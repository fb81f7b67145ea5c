from collections.abc import Iterator
from typing import NamedTuple

from scheduler.framework import (
    SKIP,
    Change,
    Claim,
    Cluster,
    Event,
    FilterPlugin,
    Hint,
    Mask,
    NodeSelector,
    NodeTerm,
    Pod,
    Refusal,
    Rejection,
    Requirement,
    Selector,
    Skip,
    StorageClass,
    Volume,
)
from scheduler.plugins.node_labels import BETA_REGION, BETA_ZONE, REGION, ZONE
from scheduler.plugins.volumes.claim_events import concerned_by, not_found

# Each label, and the one that stands in for it on a node that lacks it.
_LABELS = {BETA_ZONE: ZONE, BETA_REGION: REGION, ZONE: ZONE, REGION: REGION}
_UNLABELLED = NodeTerm(Selector.of({}, (Requirement(key, "DoesNotExist") for key in _LABELS)))


class _Place(NamedTuple):
    volume: str
    key: str
    values: tuple[str, ...]


class VolumeZone(FilterPlugin[list[_Place]]):
    """Keeps a pod in the zones and regions that its volumes are labelled with."""

    watches = (Claim, Volume, StorageClass)
    wakes_on = Change.NODE_LABELS | Change.CLAIM | Change.VOLUME | Change.STORAGE_CLASS
    judges_by_shape = True
    shape_ignores = ("labels", "annotations", "device_claims")

    def pre_filter(self, pod: Pod, cluster: Cluster) -> list[_Place] | Refusal | Skip:
        places = []
        for use in pod.claims:
            volume = None if use.ephemeral else _bound_volume(pod.namespace, use.name, cluster)
            if isinstance(volume, str):
                return Refusal(volume)
            for key in _LABELS:
                if volume and key in volume.metadata.labels:
                    values = tuple(value.strip() for value in volume.metadata.labels[key].split("__"))
                    if all(values):
                        places.append(_Place(volume.name, key, values))
        return places or SKIP

    def filter(self, places: list[_Place], cluster: Cluster, nodes: Mask) -> Iterator[Rejection]:
        for place in places:
            yield _outside(place, cluster)

    def wakes(self, event: Event, cluster: Cluster) -> Hint:
        return concerned_by(event, cluster)


def _bound_volume(namespace: str, name: str, cluster: Cluster) -> Volume | str | None:
    """The claim's volume, why there is none, or None for a claim that waits for its pod."""
    if not name:
        return "PersistentVolumeClaim had no name"
    if (claim := cluster.get(Claim, name, namespace)) is None:
        return not_found("persistentvolumeclaim", name)
    if claim.spec.volume_name:
        return cluster.get(Volume, claim.spec.volume_name) or not_found("persistentvolume", claim.spec.volume_name)
    if not claim.class_name:
        return "PersistentVolumeClaim had no pv name and storageClass name"
    if (storage_class := cluster.get(StorageClass, claim.class_name)) is None:
        return not_found("storageclass.storage.k8s.io", claim.class_name)
    if storage_class.volume_binding_mode is None:
        return f'VolumeBindingMode not set for StorageClass "{claim.class_name}"'
    return None if storage_class.delays_binding else "PersistentVolume had no name"


def _outside(place: _Place, cluster: Cluster) -> Rejection:
    inside = NodeTerm(Selector((Requirement(place.key, "In", place.values),)))
    by_stand_in = Selector(
        (Requirement(place.key, "DoesNotExist"), Requirement(_LABELS[place.key], "In", place.values))
    )

    def detail(row: int) -> str:
        labels = cluster.node(row).labels
        own = labels.get(place.key) or labels.get(_LABELS[place.key]) or "none"
        return f"volume {place.volume} is in {' or '.join(place.values)}, the node in {own}"

    allowed = cluster.matching(NodeSelector((inside, NodeTerm(by_stand_in), _UNLABELLED)))
    return Rejection(~allowed, "node(s) had no available volume zone", resolvable=False, detail=detail)
