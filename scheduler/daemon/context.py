"""The objects that the scheduling loop and its background tasks share."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from scheduler.daemon.informers import Informers
from scheduler.daemon.metrics import Metrics
from scheduler.daemon.write_slots import WriteSlots
from scheduler.engine.engine import Engine
from scheduler.extenders import Extender
from scheduler.kube.client import Client
from scheduler.kube.events import EventRecorder, Reference
from scheduler.model.pod import Pod
from scheduler.model.resource import PODS


@dataclass(frozen=True, kw_only=True)
class Context:
    engine: Engine
    informers: Informers
    client: Client
    """Fenced: its writes fail unless this replica leads."""
    recorder: EventRecorder
    metrics: Metrics
    extenders: Sequence[Extender]
    plugin_writes: WriteSlots
    """Apart from the slots for Bindings, because a Bind plugin may write while it holds one of those."""
    write_timeout: float
    """After this long the server drops a binding or an eviction, so none is stored once another replica leads."""

    def binding_lane(self, pod: Pod) -> Hashable:
        """Each namespace has a lane for gangs and one for other pods, so that those do not wait behind a large gang."""
        return "gangs" if self.engine.is_in_gang(pod) else "pods", pod.namespace

    def event(
        self, pod: Pod, reason: str, action: str, note: str, *, warning: bool = False, because_of: Pod | None = None
    ) -> None:
        self.recorder.record(
            controller=(because_of or pod).scheduler_name,
            regarding=_reference(pod),
            type="Warning" if warning else "Normal",
            reason=reason,
            action=action,
            note=note,
            related=_reference(because_of) if because_of else None,
        )


def _reference(pod: Pod) -> Reference:
    return Reference(PODS, pod.namespace, pod.name, pod.uid)
