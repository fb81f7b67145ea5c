"""Reads an object from the API server's JSON, with a placeholder for a pod or a node that will not decode."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from scheduler.kube.wire import Json, at_any_depth
from scheduler.model.kinds import AnyObject, Kind, decoder
from scheduler.model.node import Node, opaque_node
from scheduler.model.pod import Pod
from scheduler.model.pod_json import opaque_pod

T = TypeVar("T", bound=AnyObject)


def reader(
    kind: type[T], on_placeholder: Callable[[T, ValueError], None] = lambda item, error: None
) -> Callable[[Json], T]:
    """To skip a pod would give its room away, and to skip a node could miss a cordon. Others raise ValueError."""
    decode: Callable[[Json], Any] = at_any_depth(decoder(cast("Kind", kind)))

    def read(raw: Json) -> Any:
        try:
            return decode(raw)
        except ValueError as error:
            if kind not in (Pod, Node):
                raise
            problem = str(error)
            item: Any = at_any_depth(lambda raw: opaque_pod(raw, problem) if kind is Pod else opaque_node(raw))(raw)
            on_placeholder(item, error)
            return item

    return read
