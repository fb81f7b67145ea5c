"""Reads a live cluster once, with nothing but GETs, and notes what the user may not read."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from scheduler.config import InputError, Place, Problem
from scheduler.kube.client import ApiError, Client, CredentialsError, KubeError, load_credentials
from scheduler.kube.listing import list_all
from scheduler.kube.objects import reader
from scheduler.kube.wire import Json as RawJson
from scheduler.kube.wire import at_any_depth
from scheduler.model.kinds import UNFINISHED_PODS, AnyObject, Kind
from scheduler.model.pod import Pod
from scheduler.model.resource import PODS, PRIORITY_CLASSES, Resource
from scheduler.offline.manifests import Manifest, adopt
from scheduler.offline.manifests.manifest import Json

T = TypeVar("T")

RUNTIME_CLASSES = Resource("RuntimeClass", "node.k8s.io/v1", "runtimeclasses")
DEFAULTING_INPUTS = (PRIORITY_CLASSES, Resource("LimitRange", "v1", "limitranges"), RUNTIME_CLASSES)
"""What the API server consults when it admits a pod."""


class Unreadable(Exception):
    """The cluster cannot be read, so there is no answer."""


class Access(NamedTuple):
    kubeconfig: Path | None = None
    context: str | None = None


class LiveCluster:
    """Lists objects for the offline commands. A kind that is forbidden or not served is noted, and is no error."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.namespace = client.credentials.namespace
        self.forbidden: set[Resource] = set()
        self.notes: list[str] = []

    async def pod(self, namespace: str, name: str) -> Pod | None:
        try:
            return reader(Pod)(await self.client.request("GET", PODS, namespace=namespace, name=name))
        except ApiError as error:
            if error.status == 403:
                raise Unreadable(f"missing permission: get pods in namespace {namespace}") from None
            if error.status not in (400, 404):
                raise
        return None

    async def objects(self, kinds: Iterable[Kind]) -> list[AnyObject]:
        """As the scheduler reads them. A kind that may not be listed is left out, and added to `forbidden`."""
        return await self._list_each([(kind.resource, reader(kind)) for kind in kinds])

    async def manifests(
        self, resources: Iterable[Resource], *, where: Callable[[Json], bool] = lambda body: True
    ) -> list[Manifest]:
        """The same as whole manifests."""

        resources = list(dict.fromkeys(resources))

        def decoder(resource: Resource) -> Callable[[RawJson], Json]:
            def decode(raw: RawJson) -> Json:
                body = msgspec.json.decode(raw, type=Json)
                body["metadata"].pop("managedFields", None)
                return body | {"apiVersion": resource.api_version, "kind": resource.kind}

            return at_any_depth(decode)

        bodies = await self._list_each([(resource, decoder(resource)) for resource in resources])
        return adopt(filter(where, bodies), origin="the cluster", watched=resources).manifests

    def require(self, resources: Iterable[Resource]) -> None:
        if lacking := self.forbidden.intersection(resources):
            raise Unreadable(f"missing permission: {permissions(lacking)}")

    async def _list_each(self, decoders: list[tuple[Resource, Callable[[RawJson], T]]]) -> list[T]:
        tasks = [asyncio.create_task(self._list(resource, decode)) for resource, decode in decoders]
        try:
            return [item for items in await asyncio.gather(*tasks) for item in items]
        finally:
            for task in tasks:
                task.cancel()

    async def _list(self, resource: Resource, decode: Callable[[RawJson], T]) -> list[T]:
        items = []
        selector = UNFINISHED_PODS if resource == PODS else ""
        try:
            async with aclosing(list_all(self.client, resource, field_selector=selector)) as listing:
                async for raw in listing:
                    try:
                        items.append(decode(raw))
                    except ValueError as error:
                        self.notes.append(f"One of the {resource} cannot be read and is left out: {error}.")
        except ApiError as error:
            if error.status == 403:
                self.forbidden.add(resource)
            elif error.status == 404 and resource != PODS:
                self.notes.append(f"The cluster does not serve {resource}: its definition is not installed.")
            else:
                raise
            return []
        return items


@asynccontextmanager
async def connect(access: Access) -> AsyncIterator[LiveCluster]:
    """Raises `InputError` for an unusable kubeconfig, and `Unreadable` for whatever goes wrong after that."""
    try:
        credentials = await load_credentials(access.kubeconfig, context=access.context)
    except CredentialsError as error:
        raise InputError(Problem(Place("cannot connect"), str(error))) from None
    async with Client(credentials) as client:
        client.fence = lambda: False
        try:
            yield LiveCluster(client)
        except KubeError as error:
            raise Unreadable(f"cannot read the cluster at {credentials.server}: {error}") from None


def permissions(resources: Iterable[Resource]) -> str:
    return ", ".join(sorted(f"list {resource}" for resource in resources))
