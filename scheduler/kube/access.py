"""Asks the API server what it serves, and which of the permissions that Berth needs it lacks."""

import asyncio
from collections.abc import Iterable

import msgspec

from scheduler.kube.client import ApiError, Client, TransportError
from scheduler.model.resource import Permission, Resource

_REVIEWS = Resource("SelfSubjectAccessReview", "authorization.k8s.io/v1", "selfsubjectaccessreviews")


class _Served(msgspec.Struct):
    name: str


class _Discovery(msgspec.Struct):
    resources: list[_Served] | None = None


async def first_served(client: Client, candidates: Iterable[Resource]) -> Resource | None:
    """The first of the resources that discovery lists, which every authenticated user may read."""
    for resource in candidates:
        try:
            found = msgspec.json.decode(await client.get_path(resource.path().rpartition("/")[0]), type=_Discovery)
        except ApiError as error:
            if error.status == 404:
                continue
            raise
        except ValueError as error:
            raise TransportError(f"the answer is not a list of resources: {error}") from None
        if any(each.name == resource.plural for each in found.resources or ()):
            return resource
    return None


async def missing_permissions(client: Client, needs: Iterable[Permission]) -> list[Permission]:
    """The needs that are not granted, in order. A review is a POST, so a closed fence on `client` stops it."""
    distinct = list(dict.fromkeys(needs))
    granted = await asyncio.gather(*(_is_granted(client, need) for need in distinct))
    return [need for need, allowed in zip(distinct, granted, strict=True) if not allowed]


async def _is_granted(client: Client, need: Permission) -> bool:
    attributes = {
        "verb": need.verb,
        "group": need.resource.group,
        "resource": need.resource.plural,
        "subresource": need.subresource,
        "namespace": need.namespace,
        "name": need.name,
    }
    answer = await client.request("POST", _REVIEWS, body={"spec": {"resourceAttributes": attributes}})
    return bool(msgspec.json.decode(answer)["status"]["allowed"])
