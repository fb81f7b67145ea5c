"""What the asynchronous extension points may do to the API server."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from scheduler.framework.cluster import Cluster
from scheduler.model.meta import Object
from scheduler.model.node import Node
from scheduler.model.pod import Pod
from scheduler.model.resource import Resource


class BindError(Exception):
    """Raise it from PreBind or Bind to fail the attempt with this message. The pod is tried again."""


class RequestError(BindError):
    """A call of `Api` failed. `status` is the HTTP status, or None if the server did not answer."""

    def __init__(self, message: str, *, status: int | None = None, transient: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.transient = transient
        """Whether the same call may work later."""


class Api(Protocol):
    """Calls raise `RequestError` when the server refuses or does not answer. A standby's writes are refused too."""

    async def get(self, resource: Resource, name: str, namespace: str = "") -> dict[str, Any]:
        """One whole object, fresh from the server."""

    async def list(
        self, resource: Resource, namespace: str = "", *, label_selector: str = ""
    ) -> Sequence[dict[str, Any]]:
        """Every object of a collection, whole and fresh from the server."""

    async def patch(self, item: Pod | Node | Object, changes: Mapping[str, Any]) -> dict[str, Any]:
        """Applies a JSON merge patch, unless the object has changed since `item` was read. Returns the result."""

    async def patch_status(
        self,
        item: Pod | Node | Object,
        changes: Mapping[str, Any],
        *,
        if_unchanged: bool = True,
        strategic: bool = False,
    ) -> dict[str, Any]:
        """The same for the fields of its status. Without `if_unchanged`, only the UID must still be the same.

        `strategic` makes it a strategic merge patch, which only Kubernetes' own kinds accept.
        """

    async def create(self, resource: Resource, manifest: Mapping[str, Any], namespace: str = "") -> dict[str, Any]: ...

    async def delete(self, item: Object) -> None:
        """Deletes the object, unless another has taken its name."""

    async def evict(self, pod: Pod) -> None:
        """Asks the Eviction API, which refuses with status 429 to violate a disruption budget."""

    def event(
        self, item: Pod | Node | Object, reason: str, note: str, *, warning: bool = False, scheduler_name: str = ""
    ) -> None:
        """Records an Event about an object in the background, by default in the name of the first profile."""

    async def bind(self, pod: Pod, node_name: str) -> None:
        """Posts the Binding, repeating it until its outcome is certain."""

    async def wait_until(self, condition: Callable[[], bool], *, timeout: float) -> None:
        """Polls a condition on the cluster view. Raises TimeoutError."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Binding:
    """A pod on its way to a node. `cluster` is live: read it again after each await."""

    pod: Pod
    node_name: str
    reserved: Mapping[Hashable, object]
    """All that the profile's plugins reserved for the pod."""
    cluster: Cluster
    api: Api
