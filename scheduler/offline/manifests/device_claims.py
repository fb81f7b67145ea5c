"""Does the resourceclaim controller's work for pods that wait: makes ResourceClaims from their templates."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from scheduler.config.errors import Problem
from scheduler.model.meta import Object
from scheduler.model.resource import Resource
from scheduler.offline.manifests.manifest import Key, Manifest, uid_of
from scheduler.plugins.devices.kinds import API_VERSION, DeviceClass, ResourceClaim, ResourceSlice

CLAIM, SLICE, TEMPLATE = (f"Resource{each}.resource.k8s.io" for each in ("Claim", "Slice", "ClaimTemplate"))
SCHEMAS = {(API_VERSION, kind): f"V1{kind}" for kind in ("DeviceClass", "ResourceSlice", "ResourceClaimTemplate")} | {
    (API_VERSION, "ResourceClaim"): "ResourceV1ResourceClaim"
}
"""The Kubernetes client's model of each kind."""

_ENTRY_ANNOTATION = "resource.kubernetes.io/pod-claim-name"


class ResourceClaimTemplate(Object, frozen=True):
    """The scheduler itself never reads one."""

    resource = Resource("ResourceClaimTemplate", API_VERSION, "resourceclaimtemplates")
    optional = True


DEVICE_INPUTS = [each.resource for each in (DeviceClass, ResourceSlice, ResourceClaim, ResourceClaimTemplate)]


class ClaimMaker:
    """Without a template it copies the claim that a moved pod had, as in a dump that leaves templates out."""

    def __init__(self, objects: Iterable[Manifest]) -> None:
        self._objects = {each.key: each for each in objects}
        self._made_before = {
            (each.controller, each.annotations.get(_ENTRY_ANNOTATION)): each
            for each in self._objects.values()
            if each.kind == CLAIM
        }
        self.warnings: dict[Key, Problem] = {}

    def claims_for(self, pod: Manifest) -> Iterator[Manifest]:
        """Yields the new claims, and records them in the pod's status."""
        statuses = {each.get("name"): each for each in pod.status.get("resourceClaimStatuses", ())}
        for number, entry in enumerate(() if pod.spec.get("nodeName") else pod.spec.get("resourceClaims", ())):
            name, key = entry.get("name", ""), (TEMPLATE, pod.namespace, entry.get("resourceClaimTemplateName", ""))
            if bool(key[2]) == bool(entry.get("resourceClaimName")):
                cause = "give either resourceClaimName or resourceClaimTemplateName"
                raise pod.error(("spec", "resourceClaims", number), cause)
            if not key[2] or (name in statuses and self._is_settled(pod, statuses[name].get("resourceClaimName"))):
                continue
            if template := self._objects.get(key):
                claim = _claim(pod, name, template, ("spec",))
            elif earlier := self._made_before.get((pod.key, name)):
                claim = _claim(pod, name, earlier, ())
            else:
                at, cause = ("spec", "resourceClaims", number), f"there is no ResourceClaimTemplate {key[1]}/{key[2]}"
                self.warnings.setdefault(key, pod.problem(at, cause, "add it to the input"))
                continue
            statuses[name] = {"name": name, "resourceClaimName": claim.name}
            pod.body["status"] = pod.status | {"resourceClaimStatuses": list(statuses.values())}
            yield claim

    def _is_settled(self, pod: Manifest, claim_name: str | None) -> bool:
        """Whether the pod needs no claim, or has its own already."""
        claim = self._objects.get((CLAIM, pod.namespace, claim_name or ""))
        owners = claim.metadata.get("ownerReferences", ()) if claim else ()
        return not claim_name or any(each.get("uid") == pod.metadata["uid"] for each in owners)


def _claim(pod: Manifest, entry: str, source: Manifest, at: tuple[str, ...]) -> Manifest:
    name, spec = f"{pod.name}-{entry}-{uid_of((entry, pod.namespace, pod.name))[:5]}", source.spec
    body = {"spec": spec.get("spec", {}) if at else spec}
    claim = replace(source.derive("ResourceClaim", name, body, at=at, api_version=API_VERSION), custom=True)
    pod.own(claim)
    return claim
