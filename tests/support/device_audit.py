"""Sees to it, from a watch of its own, that no device is ever in two claims."""

from collections import defaultdict

from scheduler.kube.informer import Informer
from scheduler.plugins.devices.kinds import ResourceClaim
from tests.support.audit import decode_seen

CLAIMS = ResourceClaim.resource


def devices_of(claim):
    """The (driver, pool, device) of each device that a claim has to itself."""
    results = claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", [])
    exclusive = (each for each in results if not each.get("adminAccess") and not each.get("shareID"))
    return [(each["driver"], each["pool"], each["device"]) for each in exclusive]


def claims_named_by(pod):
    named = [each.get("resourceClaimName") for each in pod["spec"].get("resourceClaims", [])]
    made = [each.get("resourceClaimName") for each in pod["status"].get("resourceClaimStatuses", [])]
    return list(filter(None, named + made))


class DeviceAudit:
    """Adds to `violations` while `run` runs. Each pool must have the name of its node."""

    def __init__(self, client, violations):
        self.violations = violations
        self._claims = {}
        self._from_watch = False
        self._informer = Informer(
            client,
            CLAIMS,
            decode=decode_seen,
            on_update=self._stored,
            on_delete=lambda seen: self._claims.pop(seen.uid, None),
            known=self._claims.values,
            observer=self,
        )
        self.run = self._informer.run

    def claims(self, namespace="default"):
        kind = {"apiVersion": CLAIMS.api_version, "kind": CLAIMS.kind}
        return {seen.name: kind | seen.body for seen in self._claims.values() if seen.namespace == namespace}

    async def check(self, pods):
        """Each bound pod's claims are reserved for it, and have devices of its node."""
        await self._informer.request_list().wait()
        for pod in (each for each in pods if each["spec"].get("nodeName")):
            meta, claims = pod["metadata"], self.claims(pod["metadata"]["namespace"])
            for name in claims_named_by(pod):
                if meta["uid"] not in {each["uid"] for each in claims[name]["status"].get("reservedFor", [])}:
                    self.violations.append(f"{meta['name']} is bound, but claim {name} is not reserved for it")
                elif {pool for _, pool, _ in devices_of(claims[name])} != {pod["spec"]["nodeName"]}:
                    self.violations.append(f"{meta['name']} is bound away from the devices of claim {name}")

    def _stored(self, seen):
        self._claims[seen.uid] = seen
        # Only the end of a list is a state that the cluster was really in.
        if self._from_watch:
            self._count()

    def _count(self):
        holders = defaultdict(list)
        for seen in self._claims.values():
            for device in devices_of(seen.body):
                holders[device].append(seen.name)
        texts = (f"{'/'.join(device)} was given to {sorted(names)}" for device, names in holders.items() if names[1:])
        self.violations += [text for text in texts if text not in self.violations]
        self._from_watch = False

    # What an informer tells its observer.

    def event(self, resource, kind):
        self._from_watch = kind != "DELETED"

    def listed(self, resource, seconds):
        self._count()

    def watch_restarted(self, resource):
        self._from_watch = False

    def undecodable(self, resource):
        self.violations.append("cannot read a claim")
