"""Manifests of Kubernetes' own PodGroup and its members."""

from scheduler.sandbox import manifests as m

V1BETA1 = "scheduling.k8s.io/v1beta1"


def native_group(name, min_count=None, *, version=V1BETA1, **spec):
    """It is `basic` without a `min_count`."""
    policy = {"gang": {"minCount": min_count}} if min_count else {"basic": {}}
    metadata = {"name": name, "namespace": "default"}
    return {
        "apiVersion": version,
        "kind": "PodGroup",
        "metadata": metadata,
        "spec": {"schedulingPolicy": policy, **spec},
    }


def native_members(group, count, *, first=0, **fields):
    joins = {"schedulingGroup": {"podGroupName": group}}
    return [m.pod(f"{group}-{number}", **{"cpu": 1, **joins, **fields}) for number in range(first, first + count)]
