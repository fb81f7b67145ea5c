"""Reads a whole collection, a page at a time, as one consistent snapshot."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

import msgspec

from scheduler.kube.client import Client, TransportError
from scheduler.kube.wire import at_any_depth
from scheduler.model.resource import Resource

PAGE_SIZE = 2000
"""The size of the first page. Each page costs the server a walk over all that remains, so later ones grow."""
_LARGEST_PAGE_BYTES = 8 * 2**20
"""A list raises the peak memory by about four times this."""
_PAGE_TIMEOUT_SECONDS = 60.0


class _PageMeta(msgspec.Struct):
    resource_version: str = msgspec.field(name="resourceVersion")
    next_page: str = msgspec.field(name="continue", default="")


class Page(msgspec.Struct):
    """An item is a view of its page's bytes: to keep one without keeping the page, copy it."""

    metadata: _PageMeta
    items: list[msgspec.Raw] | None = None


_decode_page = at_any_depth(msgspec.json.Decoder(Page).decode)


async def list_pages(
    client: Client,
    resource: Resource,
    *,
    field_selector: str = "",
    label_selector: str = "",
    page_size: int = PAGE_SIZE,
) -> AsyncGenerator[Page, None]:
    """Fetches one page ahead of the caller. Raises a 410 `ApiError` if the snapshot expires on the way."""

    async def fetch(token: str) -> Page:
        nonlocal page_size
        # No resourceVersion: any value could be answered from a stale cache, and "0" would ignore the limit.
        params = {
            "limit": str(page_size),
            "fieldSelector": field_selector,
            "labelSelector": label_selector,
            "continue": token,
        }
        params = {name: value for name, value in params.items() if value}
        body = await client.request("GET", resource, params=params, timeout=_PAGE_TIMEOUT_SECONDS)
        page_size = max(1, min(2 * page_size, page_size * _LARGEST_PAGE_BYTES // max(len(body), 1)))
        try:
            return _decode_page(body)
        except ValueError as error:
            raise TransportError(f"the answer is not a list of {resource}: {error}") from None

    page = await fetch("")
    while page.metadata.next_page:
        ahead = asyncio.create_task(fetch(page.metadata.next_page))
        try:
            yield page
            page = await ahead
        finally:
            ahead.cancel()  # Also marks a failure that nobody will read as handled.
    yield page


async def list_all(
    client: Client,
    resource: Resource,
    *,
    field_selector: str = "",
    label_selector: str = "",
    page_size: int = PAGE_SIZE,
) -> AsyncGenerator[msgspec.Raw, None]:
    """The JSON of every object, in every namespace. Built-in kinds come without `kind` and `apiVersion`."""
    pages = list_pages(
        client, resource, field_selector=field_selector, label_selector=label_selector, page_size=page_size
    )
    async with aclosing(pages):
        async for page in pages:
            for item in page.items or ():
                yield item


async def current_version(client: Client, resource: Resource) -> str:
    """The resourceVersion that the server's storage has reached."""
    async with aclosing(list_pages(client, resource, page_size=1)) as pages:
        return (await anext(pages)).metadata.resource_version
