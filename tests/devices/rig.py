"""The test kit's harness with devices, and with the resourceclaim controller's part played on request."""

import numpy as np

from scheduler.plugins.devices.kinds import ResourceClaim
from scheduler.sandbox import devices as d
from scheduler.testing import Harness, make_node, make_pod

ATTRIBUTE = f"device.attributes['{d.DRIVER}']"


def gpus(count, **fields):
    return [d.device(f"g{n}", {"model": "big", "numa": n % 2}, **fields) for n in range(count)]


class Rig(Harness):
    """Each keyword is a node with its devices."""

    def __init__(self, config="", **nodes):
        super().__init__(config=config)
        self.pods = {}
        self.add(d.device_class())
        for name, devices in nodes.items():
            self.add(make_node(name), d.resource_slice(name, devices))

    def ask(self, name, *requests, constraints=(), config=(), claim=None, **pod):
        """Adds a pod, with a claim of the same name unless it shares `claim`."""
        if claim is None:
            self.add(d.claim(name, *requests, constraints=list(constraints), config=list(config)))
        self.pods[name] = make_pod(name, **d.using(claim or name), **pod)
        self.add(self.pods[name])
        return self.pods[name]

    def ask_by_template(self, name, *requests):
        status = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": name}]}
        pod, claim = make_pod(name, **d.using(templates=["gpu"]), status=status), d.claim(name, *requests)
        claim["metadata"]["ownerReferences"] = [{"uid": pod.uid, "controller": True}]
        self.pods[name] = pod
        self.add(claim, pod)

    def run(self, **options):
        placed = super().run(**options)
        assert not self.errors
        return placed

    def claim(self, name):
        return self.cluster.get(ResourceClaim, name, "default")

    def devices(self, name):
        allocation = self.claim(name).status.allocation
        return [each.device for each in allocation.results] if allocation else []

    def finish(self, name):
        self.remove(self.pods[name])
        self.release()

    def release(self):
        self._offline.release_unused()

    def details(self, pod):
        """What `explain` says of each node that the pod does not fit on."""
        findings = self._engine.cycle_of(pod).filters.run(pod, self.cluster.nodes, every_rule=True).findings
        return {
            self.cluster.node(row).name: each.rejection.detail(row)
            for each in findings
            for row in np.flatnonzero(each.nodes).tolist()
        }
