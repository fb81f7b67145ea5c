"""Removes every taint under a prefix, for `berth untaint`."""

from collections.abc import AsyncIterator
from typing import NamedTuple

from scheduler.kube.client import ApiError, Client
from scheduler.kube.listing import list_all
from scheduler.model.resource import NODES
from scheduler.taints.nodes import Node, Taints, decode_node, write_taints

_ATTEMPTS = 20


class Outcome(NamedTuple):
    node: str
    taints: Taints
    refusal: ApiError | None = None


async def untaint(client: Client, *, prefix: str, dry_run: bool) -> AsyncIterator[Outcome]:
    """One outcome for each node that has such taints. A refused patch does not stop the others."""
    tainted = [node async for raw in list_all(client, NODES) if (node := decode_node(raw)).owned(prefix)]
    for node in tainted:
        outcome = Outcome(node.metadata.name, node.owned(prefix))
        try:
            if not dry_run:
                await _clear(client, node, prefix)
        except ApiError as refusal:
            if refusal.status == 404:
                continue
            outcome = outcome._replace(refusal=refusal)
        yield outcome


async def _clear(client: Client, node: Node, prefix: str) -> None:
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            await write_taints(client, node, frozenset(), prefix=prefix, expected_conditions={})
            return
        except ApiError as refusal:
            if refusal.status != 422 or not attempts_left:  # 422 is also a lost race with another writer.
                raise
        node = decode_node(await client.request("GET", NODES, name=node.metadata.name))
