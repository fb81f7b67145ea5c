"""Gives new claims their default StorageClass, and binds those that do not wait for a pod."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from scheduler.config.errors import Problem
from scheduler.model.selectors import Selector
from scheduler.model.storage import BETA_CLASS, Claim, StorageClass, Volume
from scheduler.offline.manifests.manifest import Manifest

_IS_DEFAULT = ("storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")
_NO_PROVISIONER = "kubernetes.io/no-provisioner"


def ephemeral_claims(pod: Manifest) -> Iterator[Manifest]:
    for index, volume in enumerate(pod.spec.get("volumes", ())):
        if "ephemeral" in volume:
            at = ("spec", "volumes", index, "ephemeral", "volumeClaimTemplate")
            if not (template := volume["ephemeral"].get("volumeClaimTemplate")):
                raise pod.error(at, "this field is required")
            claim = pod.derive("PersistentVolumeClaim", f"{pod.name}-{volume.get('name', '')}", template, at=at)
            pod.own(claim)
            yield claim


def apply_default_class(claims: Iterable[Manifest], classes: Iterable[Manifest]) -> None:
    """Of several default classes the newest wins, and then the first by name."""
    defaults = [
        each
        for each in sorted(classes, key=lambda each: each.name)
        if any(each.metadata.get("annotations", {}).get(key) == "true" for key in _IS_DEFAULT)
    ]
    if defaults:
        newest = max(defaults, key=lambda each: (not each.stored, each.metadata.get("creationTimestamp", "")))
        for claim in claims:
            if not claim.stored and BETA_CLASS not in claim.metadata.get("annotations", {}):
                claim.body.setdefault("spec", {}).setdefault("storageClassName", newest.name)


class ClaimBinder:
    """Does the work of the volume controller and the provisioners for claims that come from files."""

    def __init__(self, volumes: Iterable[Manifest], classes: Iterable[Manifest]) -> None:
        self._classes = {each.name: msgspec.convert(each.body, StorageClass) for each in classes}
        self._free: defaultdict[str, list[tuple[Volume, Manifest]]] = defaultdict(list)
        for manifest in volumes:
            volume = msgspec.convert(manifest.body, Volume)
            if volume.status.phase in ("Available", "Bound"):
                self._free[volume.class_name].append((volume, manifest))
        self.provisioned: list[Manifest] = []
        self._warnings: dict[str, Problem] = {}

    @property
    def warnings(self) -> Sequence[Problem]:
        return list(self._warnings.values())

    def bind(self, manifest: Manifest) -> None:
        claim = msgspec.convert(manifest.body, Claim)
        if manifest.stored or claim.bound:
            return
        storage_class = self._classes.get(claim.class_name)
        immediate = not (storage_class and storage_class.delays_binding)
        provisions = storage_class and storage_class.provisioner != _NO_PROVISIONER
        free = self._free[claim.class_name]
        if fitting := [each for each in free if _fits(claim, each[0], immediate=immediate)]:
            chosen = min(fitting, key=lambda each: (not each[0].spec.claim_ref, each[0].size, each[0].name))
            free.remove(chosen)
            _mark_bound(manifest, chosen[1])
        elif immediate and provisions and not claim.spec.volume_name:
            self._provision(manifest, claim)

    def _provision(self, manifest: Manifest, claim: Claim) -> None:
        spec = {
            "capacity": {"storage": str(claim.size)},
            "accessModes": sorted(claim.spec.access_modes),
            "storageClassName": claim.class_name,
            "volumeMode": claim.spec.volume_mode,
            "csi": {"driver": self._classes[claim.class_name].provisioner, "volumeHandle": claim.uid},
        }
        volume = manifest.derive("PersistentVolume", f"pvc-{claim.uid}", {"spec": spec}, at=())
        del volume.metadata["namespace"]
        _mark_bound(manifest, volume)
        self.provisioned.append(volume)
        if claim.class_name not in self._warnings:
            cause = f"StorageClass {claim.class_name} provisions at once; its volumes are assumed to reach every node"
            self._warnings[claim.class_name] = manifest.problem((), cause)


def _fits(claim: Claim, volume: Volume, *, immediate: bool) -> bool:
    reserved = claim.is_named_by(volume.spec.claim_ref)
    if volume.spec.claim_ref and not reserved:
        return False
    if claim.spec.volume_name not in ("", volume.name) or not (immediate or reserved or claim.spec.volume_name):
        return False
    return (
        volume.size >= claim.size
        and claim.spec.access_modes <= volume.spec.access_modes
        and claim.spec.volume_mode == volume.spec.volume_mode
        and (reserved or not claim.spec.selector or Selector.parse(claim.spec.selector).matches(volume.metadata.labels))
    )


def _mark_bound(claim: Manifest, volume: Manifest) -> None:
    claim.body.setdefault("spec", {})["volumeName"] = volume.name
    claim.metadata.setdefault("annotations", {})["pv.kubernetes.io/bind-completed"] = "yes"
    reference = {key: claim.metadata[key] for key in ("namespace", "name", "uid")}
    volume.body.setdefault("spec", {})["claimRef"] = reference
    claim.body["status"], volume.body["status"] = {"phase": "Bound"}, {"phase": "Bound"}
