"""Writes Events in the background, folding repeats into a series. Recording one never waits."""

import asyncio
import time
from collections import OrderedDict, defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import structlog

from scheduler.kube.client import MERGE_PATCH, ApiError, Client, Fenced, KubeError
from scheduler.kube.fair_queue import FairQueue
from scheduler.kube.pacing import Backoff
from scheduler.kube.timestamps import micro_time
from scheduler.model.resource import EVENTS, Resource

log = structlog.get_logger()

_WRITERS = 32
_ATTEMPTS = 12
_NOTE_BYTES = 1024
_SERIES_INTERVAL_SECONDS = 60.0
# How long after its last occurrence a repeat still joins a series. Normal events are many, and hardly ever repeat.
_WARNING_MEMORY_SECONDS = 360.0
_NORMAL_MEMORY_SECONDS = 10.0
_LOG_INTERVAL_SECONDS = 60.0


class Reference(NamedTuple):
    """The object that an Event is about."""

    resource: Resource
    namespace: str
    name: str
    uid: str


class _Content(NamedTuple):
    controller: str
    regarding: Reference
    type: str
    reason: str
    action: str
    note: str
    related: Reference | None


@dataclass(slots=True, eq=False)
class _Series:
    content: _Content
    first_ns: int
    last_seen: float
    count: int = 1
    stored_count: int = 0
    failures: int = 0
    unwritten: bool = False  # It is queued, delayed or being written.


class EventRecorder:
    """Queues Events for `run` to write. It holds up to `capacity` unwritten ones, and drops new ones beyond that."""

    def __init__(self, client: Client, *, instance: str, capacity: int = 100_000) -> None:
        self.backlog = 0
        self.dropped = 0
        self._client = client
        self._instance = instance
        self._capacity = capacity
        self._recent: defaultdict[str, OrderedDict[_Content, _Series]] = defaultdict(OrderedDict)  # by type
        self._ready: FairQueue[_Series] = FairQueue(_WRITERS)
        self._delayed: deque[tuple[float, _Series]] = deque()  # with the time at which each is due
        self._last_ns = 0
        self._quiet_until = 0.0

    def record(
        self,
        *,
        controller: str,
        regarding: Reference,
        type: str,
        reason: str,
        action: str,
        note: str,
        related: Reference | None = None,
    ) -> None:
        """Note that something happened. The first repeat is written at once, and later ones once a minute."""
        content = _Content(controller, regarding, type, reason, action, _shorten(note), related)
        recent = self._recent[type]
        series = recent.get(content)
        if self.backlog >= self._capacity and not (series and series.unwritten):
            self.dropped += 1
            return
        if series is None:
            self._last_ns = max(time.time_ns(), self._last_ns + 1)  # It names the Event, so it must be unique.
            series = recent[content] = _Series(content, self._last_ns, time.time())
            if len(recent) > self._capacity:
                recent.popitem(last=False)
        else:
            series.count += 1
            series.last_seen = time.time()
            recent.move_to_end(content)
        if not series.unwritten:
            self._schedule(series)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as writers:
            for _ in range(_WRITERS):
                writers.create_task(self._write_for_ever())
            while True:
                await asyncio.sleep(1)
                self._queue_delayed(due_by=time.monotonic())
                self._forget_old()

    async def flush(self, timeout: float) -> None:
        """Write everything now, or as much as `timeout` seconds allow. Works with or without `run`."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout), asyncio.TaskGroup() as group:
                writers = [group.create_task(self._write_for_ever()) for _ in range(_WRITERS)]
                while self.backlog:
                    self._queue_delayed(due_by=float("inf"))
                    await self._ready.join()
                for writer in writers:
                    writer.cancel()

    def _schedule(self, series: _Series) -> None:
        series.unwritten = True
        self.backlog += 1
        if series.stored_count > 1:
            self._delayed.append((time.monotonic() + _SERIES_INTERVAL_SECONDS, series))
        else:
            self._queue(series)

    def _queue(self, series: _Series) -> None:
        self._ready.put(series.content.regarding.namespace, series)

    def _queue_delayed(self, *, due_by: float) -> None:
        while self._delayed and self._delayed[0][0] <= due_by:
            self._queue(self._delayed.popleft()[1])

    def _forget_old(self) -> None:
        for kind, recent in self._recent.items():
            horizon = time.time() - (_WARNING_MEMORY_SECONDS if kind == "Warning" else _NORMAL_MEMORY_SECONDS)
            while recent and next(iter(recent.values())).last_seen < horizon:
                recent.popitem(last=False)

    async def _write_for_ever(self) -> None:
        backoff = Backoff(first=0.2, longest=10.0)
        while True:
            namespace, series = await self._ready.get()
            finished = False
            try:
                if finished := await self._attempt(series):
                    backoff.reset()
                # A fenced write fails without ever waiting, and a long run of those must not hold the loop.
                await asyncio.sleep(0 if finished else backoff.next_delay())
            finally:
                if not finished:
                    self._queue(series)
                self._ready.done(namespace)

    async def _attempt(self, series: _Series) -> bool:
        """Write once, and say whether the Event is done with: stored or dropped."""
        written = False
        try:
            await self._write(series)
            written = True
        except Fenced:
            self.dropped += 1
        except Exception as error:
            series.failures += 1
            transient = error.transient if isinstance(error, ApiError) else isinstance(error, KubeError)
            if transient and series.failures < _ATTEMPTS:
                return False
            self.dropped += 1
            if time.monotonic() >= self._quiet_until:
                self._quiet_until = time.monotonic() + _LOG_INTERVAL_SECONDS
                log.warning("dropped an Event", reason=series.content.reason, error=str(error), so_far=self.dropped)
        series.failures = 0
        series.unwritten = False
        self.backlog -= 1
        if written and series.count > series.stored_count:
            self._schedule(series)
        return True

    async def _write(self, series: _Series) -> None:
        regarding = series.content.regarding
        namespace = regarding.namespace or "default"
        name = f"{regarding.name[:236].rstrip('.-')}.{series.first_ns:x}"
        count = series.count
        repeats = {"series": {"count": count, "lastObservedTime": micro_time(series.last_seen)}} if count > 1 else {}
        if series.stored_count:
            try:
                await self._client.request(
                    "PATCH", EVENTS, namespace=namespace, name=name, body=repeats, content_type=MERGE_PATCH
                )
            except ApiError as error:
                if error.status != 404:
                    raise
                series.stored_count = 0  # It expired, so create it again.
        if not series.stored_count:
            try:
                await self._client.request(
                    "POST", EVENTS, namespace=namespace, body=self._event(name, series) | repeats
                )
            except ApiError as error:
                if error.status != 409:
                    raise
                count = 1  # An earlier attempt was stored after all, perhaps without the repeats.
        series.stored_count = count

    def _event(self, name: str, series: _Series) -> dict[str, object]:
        content = series.content
        return {
            "metadata": {"name": name},
            "eventTime": micro_time(series.first_ns / 1e9),
            "reportingController": content.controller,
            "reportingInstance": f"{content.controller}-{self._instance}"[:128],
            "type": content.type,
            "reason": content.reason,
            "action": content.action,
            "note": content.note,
            "regarding": _object_reference(content.regarding),
            "related": content.related and _object_reference(content.related),
        }


def _object_reference(target: Reference) -> dict[str, str]:
    return {
        "apiVersion": target.resource.api_version,
        "kind": target.resource.kind,
        "namespace": target.namespace,
        "name": target.name,
        "uid": target.uid,
    }


def _shorten(note: str) -> str:
    encoded = note.encode(errors="replace")
    if len(encoded) > _NOTE_BYTES:
        return encoded[: _NOTE_BYTES - 4].decode(errors="ignore") + " ..."
    return encoded.decode()
