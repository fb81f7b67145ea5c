"""The objects that the scheduling loop and its background tasks share."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from scheduler.assembly.plugin_api import PluginApi
from scheduler.daemon.informers import Informers
from scheduler.daemon.metrics import Metrics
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
    write_timeout: float
    """After this long the server drops a binding or an eviction, so none is stored once another replica leads."""

    def api(self, bind: Callable[[Pod, str], Awaitable[None]] | None = None) -> PluginApi:
        return PluginApi(
            self.client,
            self.recorder,
            scheduler_name=next(iter(self.engine.profiles)),
            bind=bind,
            served=self.informers.served,
        )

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
