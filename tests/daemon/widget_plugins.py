"""A plugin whose kind is optional, and whose PreBind writes something that must be undone."""

import asyncio

from scheduler.daemon import optional_kinds
from scheduler.framework import BindError, FilterPlugin, Object, Permission, PreBindPlugin, Refusal, Resource, Sample

optional_kinds.LOOK_AGAIN_SECONDS = 0.2


class Widget(Object):
    resource = Resource("Widget", "widgets.example.com/v2", "widgets")
    optional = True
    other_versions = ("widgets.example.com/v1",)
    label_selector = "usable"


class Named(Object):
    resource = Resource("Pod", "v1", "pods")
    field_selector = "metadata.name=plain"


class Widgets(FilterPlugin, PreBindPlugin):
    watches = (Widget, Named)
    permissions = (Permission("patch", Widget.resource, "status"),)
    gauges = {"sample_objects": "How many are known."}

    def pre_filter(self, pod, cluster):
        return Refusal(why) if "widget" in pod.annotations and (why := cluster.unavailable(Widget)) else pod

    def filter(self, pod, cluster, nodes):
        return ()

    async def pre_bind(self, binding):
        if wish := binding.pod.annotations.get("widget"):
            await self._record(binding, "taken")
            if wish == "fail":
                raise BindError("no widget today")
            if wish == "wait":
                await asyncio.Event().wait()

    async def undo_pre_bind(self, binding):
        if "widget" in binding.pod.annotations:
            await self._record(binding, "undone" if binding.cluster.is_assumed(binding.pod) else "undone too late")

    async def _record(self, binding, what):
        [widget] = binding.cluster.all(Widget)
        await binding.api.patch_status(widget, {binding.pod.name: what}, if_unchanged=False)

    def measure(self, cluster):
        for kind in self.watches:
            yield Sample("sample_objects", len(cluster.all(kind)), {"kind": kind.__name__})
