"""Plugins that the daemon tests load. Each acts only on pods with its annotation."""

import asyncio
from contextlib import suppress
from pathlib import Path

import aiohttp

from scheduler.framework import (
    BindError,
    BindPlugin,
    ControllerPlugin,
    NodeFilter,
    Permission,
    PreBindPlugin,
    RefreshPlugin,
    RequestError,
    Sample,
)
from scheduler.model.resource import Resource

CONFIG_MAPS = Resource("ConfigMap", "v1", "configmaps")


class Faulty(NodeFilter, PreBindPlugin):
    def check(self, pod, node):
        if pod.annotations.get("raise") == "filter":
            raise RuntimeError("broken filter \udc80")
        while (flag := pod.annotations.get("block-while")) and Path(flag).exists():
            sum(range(10_000))  # Unlike a sleep, this holds the interpreter's lock.

    async def pre_bind(self, binding):
        match binding.pod.annotations.get("raise"):
            case "pre-bind":
                raise RuntimeError("broken step")
            case "refusal":
                raise BindError("not today")
            case "cancellation":
                raise asyncio.CancelledError
            case "nothing, ever":
                with suppress(asyncio.CancelledError):
                    await asyncio.Event().wait()


class Approval(PreBindPlugin):
    """Asks for approval in an annotation, and holds the pod back until its node has the label `approved`."""

    async def pre_bind(self, binding):
        if "needs-approval" in binding.pod.annotations:
            await binding.api.patch(binding.pod, {"metadata": {"annotations": {"asked-for": binding.node_name}}})
            await binding.api.wait_until(
                lambda: "approved" in binding.cluster.find_node(binding.node_name).labels, timeout=600
            )


class Turnstile(PreBindPlugin, ControllerPlugin):
    """Holds a pod in PreBind until its annotation `turnstile` says `pass` or `fail`."""

    async def pre_bind(self, binding):
        def wish():
            pods = binding.cluster.pending_pods()
            return next((pod.annotations.get("turnstile") for pod in pods if pod.uid == binding.pod.uid), None)

        await binding.api.wait_until(lambda: wish() != "wait", timeout=600)
        if wish() == "fail":
            raise BindError("turned away")
        if wish() == "sign late":
            await binding.api.wait_until(lambda: binding.cluster.find_node("signal"), timeout=600)
            await binding.api.patch(binding.pod, {"metadata": {"annotations": {"signed": "yes"}}})

    async def control(self, cluster, api):
        """Keeps writing to the node `scratch`, and counts the writes that Berth held back."""
        self.held_back = 0
        while True:
            await asyncio.sleep(0.05)
            try:
                if node := cluster.find_node("scratch"):
                    await api.patch_status(node, {"nodeInfo": {"machineID": "x"}}, if_unchanged=False)
            except RequestError as error:
                self.held_back += "cache is behind" in str(error)

    gauges = {"sample_held_back": "Writes that were not sent."}

    def measure(self, cluster):
        yield Sample("sample_held_back", getattr(self, "held_back", 0))


class HttpBinder(BindPlugin):
    async def bind(self, binding):
        body = {"PodName": binding.pod.name, "Node": binding.node_name}
        async with aiohttp.request("POST", binding.pod.annotations["bind-at"], json=body):
            pass


class OpenNodes(NodeFilter, RefreshPlugin):
    """Allows the nodes that the ConfigMap `open-nodes` lists."""

    refresh_seconds = 0.2
    open = frozenset()

    async def refresh(self, api):
        old, self.open = self.open, frozenset((await api.get(CONFIG_MAPS, "open-nodes", "default"))["data"])
        return old != self.open

    def check(self, pod, node):
        return "node(s) were closed" if "needs-open" in pod.annotations and node.name not in self.open else None


class Census(ControllerPlugin, NodeFilter, RefreshPlugin):
    """Needs the ConfigMaps labelled `census`, and writes how many it found into the status of node n1."""

    refresh_required = True
    permissions = (Permission("list", Resource("ConfigMap", "v1", "configmaps")),)
    gauges = {"sample_config_maps": "How many there are."}

    async def refresh(self, api):
        self.count = len(await api.list(self.permissions[0].resource, label_selector="census"))

    def check(self, pod, node):
        return None

    async def control(self, cluster, api):
        await api.wait_until(lambda: hasattr(self, "count"), timeout=60)
        status = {"nodeInfo": {"machineID": str(self.count)}}
        await api.patch_status(cluster.find_node("n1"), status, if_unchanged=False)

    def measure(self, cluster):
        yield Sample("sample_config_maps", self.count, {"selector": "census"})
