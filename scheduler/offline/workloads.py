"""Names the workload or the gang that a pod belongs to, from the pod alone and as kubectl would."""

from typing import NamedTuple

from scheduler.framework import Pod
from scheduler.model.groups import POD_GROUP_LABEL

POD, GANG = "pod", "podgroup"
_SHORT_NAMES = {"deployment": "deploy", "statefulset": "sts", "daemonset": "ds", "replicaset": "rs", "pg": GANG}


class Workload(NamedTuple):
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


def short_kind(written: str) -> str:
    """`deploy` for each of `Deployment`, `deployments` and `deployment.apps`. Other kinds are only lower-cased."""
    kind = written.lower().partition(".")[0]
    singular = kind.removesuffix("s")
    return _SHORT_NAMES.get(singular, singular if singular in (POD, GANG, "job") else kind)


def workloads_of(pod: Pod) -> list[Workload]:
    """Its gang, its Deployment and its controller, as far as it has them, and last the pod itself."""
    found = [Workload(GANG, name) for name in (pod.scheduling_group, pod.labels.get(POD_GROUP_LABEL)) if name]
    if owner := pod.controller:
        # A Deployment names each ReplicaSet after itself and the hash that the pods carry as a label.
        suffix = f"-{pod.labels.get('pod-template-hash')}"
        if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
            found.append(Workload("deploy", owner.name.removesuffix(suffix)))
        found.append(Workload(short_kind(owner.kind), owner.name))
    return [*found, Workload(POD, pod.name)]


def needs_node(pod: Pod) -> bool:
    return not pod.node_name and pod.deleted is None and not pod.finished
