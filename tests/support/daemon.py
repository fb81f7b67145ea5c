"""Real `berth run` processes for tests, and questions about the pods that they schedule."""

from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from scheduler.model import resource as kinds
from scheduler.sandbox import manifests as m
from scheduler.sandbox.berth import Berth
from tests.support.waiting import eventually

PATIENCE = 90
"""Seconds. Only a failing test waits this long, and it stays below the queue's 5-minute retry."""
GANG_LABEL = "scheduling.x-k8s.io/pod-group"
SAMPLE_PLUGINS = ["--plugin", str(Path(__file__).parents[1] / "daemon/sample_plugins.py")]


class Daemons:
    """`await berth(...)` starts one and waits until it is ready. It takes the options of `Berth`."""

    def __init__(self, kubeconfig, directory):
        self._kubeconfig = kubeconfig
        self._directory = directory
        self._started = []

    def start(self, *, kubeconfig=None, **options):
        self._started.append(Berth(kubeconfig or self._kubeconfig, self._directory, **options))
        return self._started[-1]

    async def __call__(self, **options):
        daemon = self.start(**options)
        await daemon.ready()
        return daemon

    def stop(self):
        for daemon in self._started:
            daemon.stop()
            print(daemon.output()[-6000:])


async def until(check, *, timeout=PATIENCE, interval=0.05):
    __tracebackhide__ = True
    return await eventually(check, timeout=timeout, interval=interval)


def profile(*plugins, name="berth", **args):
    """A profile with these plugins beside the default ones, and `args` by plugin name."""
    multi_point = {"enabled": [{"name": plugin} for plugin in plugins]}
    if "Coscheduling" in plugins:
        multi_point["disabled"] = [{"name": "PrioritySort"}]
    plugin_config = [{"name": plugin, "args": given} for plugin, given in args.items()]
    return {"schedulerName": name, "plugins": {"multiPoint": multi_point}, "pluginConfig": plugin_config}


def required(kind, labels, topology_key=m.HOSTNAME, **term):
    """An `affinity` with one required term. `kind` is podAffinity or podAntiAffinity."""
    term = {"labelSelector": {"matchLabels": labels}, "topologyKey": topology_key, **term}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def spread(labels, topology_key=m.ZONE, **fields):
    rule = {"maxSkew": 1, "topologyKey": topology_key, "whenUnsatisfiable": "DoNotSchedule"}
    return [{**rule, "labelSelector": {"matchLabels": labels}, **fields}]


def pod_group_definition():
    """The chart's CustomResourceDefinition."""
    return yaml.safe_load((Path(__file__).parents[2] / "helm/berth/files/podgroup-crd.yaml").read_text())


async def define(admin, resource):
    """Installs a CustomResourceDefinition that accepts any fields."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": resource.api_version.split("/")[1], "served": True, "storage": True, "schema": schema}
    spec = {
        "group": resource.group,
        "names": {"kind": resource.kind, "plural": resource.plural},
        "scope": "Namespaced" if resource.namespaced else "Cluster",
        "versions": [version | {"subresources": {"status": {}}}],
    }
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    await admin.create(head | {"metadata": {"name": str(resource)}, "spec": spec})


def pod_group(name, min_member, *, namespace="default", **spec):
    return m.reference(kinds.POD_GROUPS, name, namespace=namespace) | {"spec": {"minMember": min_member, **spec}}


async def exit_code(daemon):
    await until(lambda: not daemon.running)
    return daemon.exit_code


async def logged(daemon, text):
    await until(lambda: text in daemon.output())


async def reaches(daemon, name, least=1, /, **labels):
    """Waits until a metric is at least this."""

    async def check():
        assert await metric(daemon, name, **labels) >= least
        return True

    await until(check)


async def events(admin, target, reason):
    """Waits until the object has Events with this reason, and returns them."""

    async def check():
        found = await admin.list(kinds.EVENTS, field_selector=f"regarding.name={target['metadata']['name']}")
        return [event for event in found if event["reason"] == reason]

    return await until(check)


async def nominated(admin, pod, node=None):
    """Waits until the pod is nominated to `node` ("" for none, None for any), and returns the name."""

    async def check():
        found = (await admin.get(pod))["status"].get("nominatedNodeName", "")
        assert found if node is None else found == node
        return [found]

    return (await until(check))[0]


async def metric(daemon, name, /, **labels):
    """The sum of the samples that have this name and these labels."""
    status, text = await daemon.get("/metrics", timeout=PATIENCE)
    assert status == 200, text
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())


async def bound(admin, pod, **waiting):
    """Waits until the pod is bound, and returns its node's name."""

    async def check():
        stored = await admin.get(pod)
        assert stored["spec"].get("nodeName"), f"not bound: {stored['status']}"
        return stored["spec"]["nodeName"]

    return await until(check, **waiting)


async def pending(admin, pod, text="", **waiting):
    """Waits until the pod is marked as not scheduled with `text` in the message, and returns that condition."""

    async def check():
        stored = await admin.get(pod)
        assert not stored["spec"].get("nodeName"), f"bound to {stored['spec']['nodeName']}"
        found = [each for each in stored["status"].get("conditions", []) if each["type"] == "PodScheduled"]
        assert found, "no PodScheduled condition"
        assert text in found[0].get("message", "")
        return found[0]

    return await until(check, **waiting)
