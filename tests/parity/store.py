"""Writes to the API server, keeping a copy of each object and a note of what the schedulers have yet to see."""

from collections import defaultdict

from scheduler.sandbox.admin import concurrently
from tests.parity.subject import GONE


def name_of(manifest):
    return manifest["metadata"]["name"]


class Store:
    def __init__(self, admin):
        self.admin = admin
        self._objects = defaultdict(dict)
        self._writes = {}

    def all(self, kind):
        """Sorted, since concurrent writes finish in any order and a seed must always give the same run."""
        return [manifest for _, manifest in sorted(self._objects[kind].items())]

    def get(self, kind, name, namespace=""):
        return self._objects[kind].get((namespace, name))

    def everything(self):
        return [manifest for kind in sorted(self._objects) for manifest in self.all(kind)]

    def take_writes(self):
        writes, self._writes = self._writes, {}
        return writes

    async def create(self, manifest):
        return self._note(await self.admin.create(manifest))

    async def create_all(self, manifests):
        return await concurrently(self.create, manifests)

    async def patch(self, target, patch, **options):
        return self._note(await self.admin.patch(target, patch, **options))

    async def patch_status(self, target, status):
        return self._note(await self.admin.patch_status(target, status))

    async def terminate(self, target, *, grace_period=None):
        """For a bound pod or an object with a finalizer, which stay until `delete`."""
        await self.admin.delete(target, grace_period=grace_period)
        return self._note(await self.admin.get(target))

    async def delete(self, target):
        metadata = self._objects[target["kind"]].pop(_key(target))["metadata"]
        if metadata.get("finalizers"):
            await self.admin.patch(target, {"metadata": {"finalizers": None}})
        await self.admin.delete(target)
        self._writes[metadata["uid"]] = GONE

    async def delete_all(self, targets):
        await concurrently(self.delete, targets)

    def _note(self, manifest):
        metadata = manifest["metadata"]
        metadata.pop("managedFields", None)
        self._objects[manifest["kind"]][_key(manifest)] = manifest
        self._writes[metadata["uid"]] = int(metadata["resourceVersion"])
        return manifest


def _key(manifest):
    return manifest["metadata"].get("namespace", ""), name_of(manifest)
