"""Reads from a pod's Events whether it was preempted. They outlive the pod, by default for an hour."""

import re
from datetime import datetime

import msgspec

from scheduler.kube.client import ApiError
from scheduler.model.meta import Fields, Meta
from scheduler.model.resource import Resource
from scheduler.offline.explain.report import Preempted
from scheduler.offline.live import LiveCluster

# The core group shows the same Events as events.k8s.io, and is the one that the `view` role covers.
_EVENTS = Resource("Event", "v1", "events")
# Berth and kube-scheduler both write this, and the Event has no field for the node.
_NODE = re.compile(r" on node ([-.a-z0-9]+)")


class _Reference(Fields, frozen=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class _Source(Fields, frozen=True):
    component: str = ""


class _Event(Fields, frozen=True):
    metadata: Meta
    involved_object: _Reference = _Reference()
    related: _Reference | None = None
    message: str = ""
    reporting_component: str = ""
    source: _Source = _Source()
    event_time: datetime | None = None
    last_timestamp: datetime | None = None

    @property
    def time(self) -> str:
        when = self.event_time or self.last_timestamp or self.metadata.creation_timestamp
        return f"{when:%Y-%m-%dT%H:%M:%SZ}" if when else ""


class _Events(Fields, frozen=True):
    items: list[_Event] | None = None


async def find_preemption(live: LiveCluster, namespace: str, name: str, *, uid: str = "") -> Preempted | None:
    """The latest preemption of a pod of this name. None also if the user may not list Events."""
    selector = f"involvedObject.kind=Pod,involvedObject.name={name},reason=Preempted"
    try:
        body = await live.client.request("GET", _EVENTS, namespace=namespace, params={"fieldSelector": selector})
    except ApiError as error:
        if error.status not in (400, 403):
            raise
        return None
    events = msgspec.json.decode(body, type=_Events).items or ()
    event = max((it for it in events if uid in ("", it.involved_object.uid)), key=lambda it: it.time, default=None)
    if event is None:
        return None
    node = _NODE.search(event.message)
    return Preempted(
        time=event.time,
        by=f"{event.related.namespace}/{event.related.name}" if event.related else None,
        node=node[1] if node else None,
        scheduler=event.reporting_component or event.source.component,
        message=event.message,
    )
