"""Returns a shared control plane to its empty state after a test."""

from scheduler.kube.client import ApiError
from scheduler.model import resource as kinds
from scheduler.sandbox.admin import Admin, concurrently
from tests.support.waiting import eventually

# What schedulers and controllers create behind the test's back, and what most tests create.
SWEPT = (kinds.PODS, kinds.CLAIMS, kinds.VOLUMES, kinds.NODES, kinds.LEASES, kinds.EVENTS)


class WipingAdmin(Admin):
    """An `Admin` that remembers what it created."""

    def __init__(self, client):
        super().__init__(client)
        self._created = []

    async def create(self, manifest):
        created = await super().create(manifest)
        if not any(created["kind"] == resource.kind for resource in SWEPT):
            self._created.append(created)
        return created

    async def token(self, service_account, *, namespace="default"):
        """A token, good for a day, of an existing ServiceAccount."""
        metadata = {"name": service_account, "namespace": namespace}
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}
        issued = await self._send("POST", account, subresource="token", body={"spec": {"expirationSeconds": 86400}})
        return issued["status"]["token"]

    async def wipe(self):
        # Newest first, so admission policies go before they can refuse the sweep. Namespaces go after their content.
        namespaces = [created for created in self._created if created["kind"] == "Namespace"]
        for created in reversed(self._created):
            if created["kind"] != "Namespace":
                await self._remove(await self.find(created))
        for resource in SWEPT:
            await concurrently(
                self._remove, await self.list(resource, label_selector="!apiserver.kubernetes.io/identity")
            )
        for namespace in namespaces:
            await self._remove_namespace(namespace)

    async def _remove(self, found):
        if found is None:
            return
        if found["metadata"].get("finalizers") and found["kind"] != "CustomResourceDefinition":
            try:
                await self.patch(found, {"metadata": {"finalizers": None}})
            except ApiError as error:
                if error.status != 404:
                    raise
        await self.delete(found)
        if found["kind"] == "CustomResourceDefinition":  # The API server removes its objects first.
            await eventually(lambda: self._is_gone(found))

    async def _is_gone(self, target):
        return await self.find(target) is None

    async def _remove_namespace(self, namespace):
        """Do the namespace controller's last step, since it does not run."""
        await self.delete(namespace)
        if found := await self.find(namespace):
            name = found["metadata"]["name"]
            await self.client.request(
                "PUT", kinds.NAMESPACES, name=name, subresource="finalize", body=found | {"spec": {}}
            )
