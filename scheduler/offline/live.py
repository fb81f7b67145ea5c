"""Reads a live cluster once, with nothing but GETs, and notes what the user may not read."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Sequence
from contextlib import aclosing, asynccontextmanager
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from scheduler.config import InputError, Place, Problem
from scheduler.kube.client import ApiError, Client, CredentialsError, KubeError, load_credentials
from scheduler.kube.listing import list_all
from scheduler.kube.objects import reader
from scheduler.kube.wire import Json as RawJson
from scheduler.kube.wire import at_any_depth
from scheduler.model.kinds import (
    UNFINISHED_PODS,
    AnyObject,
    Kind,
    is_optional,
    is_over_pods,
    resources_of,
    watched_with,
)
from scheduler.model.meta import Object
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


class Absent(Enum):
    FORBIDDEN = auto()
    NOT_SERVED = auto()


class LiveCluster:
    """Lists objects for the offline commands. A kind that is forbidden or not served is noted, and is no error."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.namespace = client.credentials.namespace
        self.forbidden: set[Resource] = set()
        self.unavailable: dict[Kind, str] = {}
        """Why each optional kind could not be listed. These are in neither `forbidden` nor `notes`."""
        self.hidden: set[Resource] = set()
        """The resources of those among them that this user may not list, but that the daemon perhaps may."""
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
        found = await self._list_kinds(list(kinds), _object_decoder)
        return [item for item in found if not isinstance(item, Object) or item.is_kept]

    async def manifests(
        self,
        resources: Iterable[Resource],
        *,
        kinds: Iterable[Kind] = (),
        where: Callable[[Json], bool] = lambda body: True,
    ) -> list[Manifest]:
        """The objects of both `kinds` and `resources`, as whole manifests."""
        by_resource: dict[Resource, Kind] = {}
        over_pods = []
        for kind in kinds:
            if is_over_pods(kind):
                over_pods.append(kind)
            # Where two plugins read one resource, the one that reads all of it decides.
            elif kind.resource not in by_resource or not any(_selectors(kind).values()):
                by_resource[kind.resource] = kind
        others = [resource for resource in dict.fromkeys(resources) if resource not in by_resource]
        lists = [self._list_kinds([*by_resource.values(), *over_pods], lambda _, served: _manifest_decoder(served))]
        lists += [self._list_or_note([resource], _manifest_decoder) for resource in others]
        watched = [*(each for kind in by_resource.values() for each in resources_of(kind)), *others]
        return adopt(filter(where, await _joined(lists)), origin="the cluster", watched=watched).manifests

    def require(self, resources: Iterable[Resource]) -> None:
        if lacking := self.forbidden.intersection(resources):
            raise Unreadable(f"missing permission: {permissions(lacking)}")

    async def _list_kinds(
        self, kinds: Sequence[Kind], decoder: Callable[[Kind, Resource], Callable[[RawJson], T]]
    ) -> list[T]:
        def lists(wanted: Iterable[Kind]) -> list[Coroutine[None, None, list[T]]]:
            return [self._list_kind(kind, partial(decoder, kind)) for kind in wanted]

        found = await _joined(lists(kind for kind in kinds if not watched_with(kind)))
        later = (kind for kind in kinds if (other := watched_with(kind)) and other not in self.unavailable)
        return found + await _joined(lists(later))

    async def _list_kind(self, kind: Kind, decoder: Callable[[Resource], Callable[[RawJson], T]]) -> list[T]:
        if not is_optional(kind):
            return await self._list_or_note(resources_of(kind), decoder, **_selectors(kind))
        found = await self._list(resources_of(kind), decoder, **_selectors(kind))
        if found is Absent.FORBIDDEN:
            self.unavailable[kind] = f"missing permission: {permissions([kind.resource])}"
            self.hidden.add(kind.resource)
        elif found is Absent.NOT_SERVED:
            self.unavailable[kind] = f"the API server does not serve {kind.resource}"
        return [] if isinstance(found, Absent) else found

    async def _list_or_note(
        self, versions: Sequence[Resource], decoder: Callable[[Resource], Callable[[RawJson], T]], **selectors: str
    ) -> list[T]:
        found = await self._list(versions, decoder, **selectors)
        if found is Absent.FORBIDDEN:
            self.forbidden.add(versions[0])
        elif found is Absent.NOT_SERVED:
            self.notes.append(f"The cluster does not serve {versions[0]}: its definition is not installed.")
        return [] if isinstance(found, Absent) else found

    async def _list(
        self,
        versions: Sequence[Resource],
        decoder: Callable[[Resource], Callable[[RawJson], T]],
        *,
        field_selector: str = "",
        label_selector: str = "",
    ) -> list[T] | Absent:
        """Lists the first of a resource's versions that is served."""
        for resource in versions:
            items, decode = [], decoder(resource)
            fields = field_selector or (UNFINISHED_PODS if resource == PODS else "")
            listing = list_all(self.client, resource, field_selector=fields, label_selector=label_selector)
            try:
                async with aclosing(listing):
                    async for raw in listing:
                        try:
                            items.append(decode(raw))
                        except ValueError as error:
                            self.notes.append(f"One of the {resource} cannot be read and is left out: {error}.")
            except ApiError as error:
                if error.status == 403:
                    return Absent.FORBIDDEN
                if error.status != 404 or resource == PODS:
                    raise
            else:
                return items
        return Absent.NOT_SERVED


async def _joined(lists: Iterable[Coroutine[None, None, list[T]]]) -> list[T]:
    tasks = [asyncio.create_task(each) for each in lists]
    try:
        return [item for items in await asyncio.gather(*tasks) for item in items]
    finally:
        for task in tasks:
            task.cancel()


def _selectors(kind: Kind) -> dict[str, str]:
    if issubclass(kind, Object):
        return {"field_selector": kind.field_selector, "label_selector": kind.label_selector}
    return {}


def _object_decoder(kind: Kind, resource: Resource) -> Callable[[RawJson], AnyObject]:
    return reader(kind)


def _manifest_decoder(resource: Resource) -> Callable[[RawJson], Json]:
    def decode(raw: RawJson) -> Json:
        body = msgspec.json.decode(raw, type=Json)
        body["metadata"].pop("managedFields", None)
        return body | {"apiVersion": resource.api_version, "kind": resource.kind}

    return at_any_depth(decode)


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
