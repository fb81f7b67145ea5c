"""Objects and profiles for tests of quotas, backfill and packing."""

from pathlib import Path

import yaml

from scheduler.sandbox import manifests as m
from scheduler.testing import Harness
from tests.support.commands import CONFIG, pod_group

GPU = "nvidia.com/gpu"
CHART = Path(__file__).parents[2] / "helm/berth"
EXAMPLE = yaml.safe_load((CHART / "examples/gpu-cluster.yaml").read_text())
ONLY_POST_FILTER = {
    "plugins": {
        "multiPoint": {"enabled": [{"name": "CapacityScheduling"}]},
        "postFilter": {"enabled": [{"name": "CapacityScheduling"}], "disabled": [{"name": "*"}]},
    }
}
"""The profile that the scheduler-plugins project gives for CapacityScheduling."""


def example_profile(**args):
    """The chart example's profile, with more `args` by plugin name."""
    profile = EXAMPLE["config"]["profiles"][0]
    more = [{"name": plugin, "args": given} for plugin, given in args.items()]
    return profile | {"pluginConfig": [*profile["pluginConfig"], *more]}


def harness_with(profile, *objects):
    harness = Harness(config=yaml.safe_dump(CONFIG | {"profiles": [profile]}))
    harness.add(*objects)
    return harness


def quota(namespace, least=None, most=None, *, name="quota", **metadata):
    """A number stands for that many GPUs."""
    given = {"min": least, "max": most}
    spec = {key: each if isinstance(each, dict) else {GPU: each} for key, each in given.items() if each is not None}
    head = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "ElasticQuota"}
    return head | {"metadata": {"name": name, "namespace": namespace, **metadata}, "spec": spec}


def gpu_node(name, gpus=8, **options):
    return m.node(name, **{"cpu": 64, "memory": "256Gi", "resources": {GPU: gpus}, **options})


def gpu_pod(name, gpus=1, **options):
    """Its namespace is its name up to the first hyphen."""
    return m.pod(name, namespace=name.partition("-")[0], requests={GPU: gpus} if gpus else {}, **options)


def gpu_pods(prefix, count, gpus=1, **options):
    return [gpu_pod(f"{prefix}-{number}", gpus, **options) for number in range(count)]


def gang(name, count, gpus=8, *, min_member=None, annotations=None, spec=None, **options):
    """A PodGroup, and then its pods."""
    group = pod_group(name, min_member or count, namespace=name.partition("-")[0], annotations=annotations or {})
    group["spec"] |= spec or {}
    return [group, *gpu_pods(name, count, gpus, labels={"scheduling.x-k8s.io/pod-group": name}, **options)]


def owned_by(kind, name="owner"):
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": True}
    return {"ownerReferences": [owner]}
