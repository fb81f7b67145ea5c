"""Keeps a caller's copy of one kind of object up to date by list and watch. The caller stores the objects."""

import asyncio
import random
import time
from collections.abc import Callable, Coroutine, Iterable
from contextlib import aclosing, suppress
from typing import Generic, Protocol, TypeVar

import structlog

from scheduler.kube.client import ApiError, Client, KubeError, TransportError
from scheduler.kube.listing import PAGE_SIZE, current_version, list_pages
from scheduler.kube.pacing import Backoff
from scheduler.kube.wire import Json, LineSplitter, at_any_depth, identify, open_event
from scheduler.model.resource import Resource

log = structlog.get_logger()

# Half of the scheduling loop's batch, so that a watch gets a third of the time while both are busy.
_YIELD_AFTER_SECONDS = 0.01
_HEALTHY_WATCH_SECONDS = 1.0
_LONG_LIST_SECONDS = 1.0
_MOST_LOGGED_UIDS = 1000
# A resumed watch that has been silent for this long has delivered what it missed. On a quiet cluster, nothing says so.
_CAUGHT_UP_SECONDS = 0.25


class Versioned(Protocol):
    @property
    def uid(self) -> str: ...
    @property
    def namespace(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def resource_version(self) -> str: ...


class InformerObserver(Protocol):
    """Receives what the informer does, for metrics."""

    def listed(self, resource: Resource, seconds: float) -> None: ...
    def watch_restarted(self, resource: Resource) -> None: ...
    def event(self, resource: Resource, kind: str) -> None: ...
    def undecodable(self, resource: Resource) -> None: ...


T = TypeVar("T", bound=Versioned)


class Informer(Generic[T]):
    """Calls `on_update` for each new or changed object and `on_delete` for each that is gone.

    `known` returns what the caller holds, so that a list can find what was deleted unseen. An object that `decode`
    refuses is skipped, and the caller keeps the version it had. A watch lasts `watch_seconds` to half as long again,
    which bounds how long one that silently stopped can go unnoticed.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource,
        *,
        decode: Callable[[Json], T],
        on_update: Callable[[T], None],
        on_delete: Callable[[T], None],
        known: Callable[[], Iterable[T]],
        field_selector: str = "",
        label_selector: str = "",
        observer: InformerObserver | None = None,
        page_size: int = PAGE_SIZE,
        watch_seconds: int = 30,
        optional: bool = False,
    ) -> None:
        self.resource = resource
        self.synced = asyncio.Event()
        self.problem: str | None = None  # why the informer is not following the server now
        self.problem_status: int | None = None  # its HTTP status, if the server answered
        self._client = client
        self._decode = at_any_depth(decode)
        self._on_update = on_update
        self._on_delete = on_delete
        self._known = known
        self._field_selector = field_selector
        self._label_selector = label_selector
        self._observer = observer
        self._page_size = page_size
        self._watch_seconds = watch_seconds
        self._optional = optional  # The caller reports a kind that is forbidden or not served.
        self._version: str | None = None  # where to resume; None calls for a list
        self._must_catch_up = False  # whether the next watch begins with a backlog of changes
        self._missed_until: str | None = None  # the version that such a watch has yet to reach
        self._silence: asyncio.TimerHandle | None = None
        self._backoff = Backoff(first=0.1, longest=5.0)
        self._awaiting_list: list[asyncio.Event] = []
        self._interruptible: asyncio.Timeout | None = None
        self._logged_uids: set[str] = set()
        self._yield_at = 0.0

    @property
    def behind(self) -> bool:
        """Whether the caller's copy is known to lack changes: it is being listed, or its watch has to catch up."""
        return self._version is None or self._must_catch_up or bool(self._missed_until or self._awaiting_list)

    async def run(self) -> None:
        while True:
            listing = self._version is None or bool(self._awaiting_list)
            try:
                await (self._list() if listing else self._until_relist_requested(self._watch()))
            except Exception as error:
                self._report("list" if listing else "watch", error)
                asked = error.retry_after if isinstance(error, ApiError) else None
                pause = asyncio.sleep(max(self._backoff.next_delay(), min(asked or 0, 60)))
                await (pause if listing and self._awaiting_list else self._until_relist_requested(pause))

    def request_list(self) -> asyncio.Event:
        """Gives an event that is set once a consistent list that began after this call has been applied.

        The informer is `behind` until then. Needs `run` to be running.
        """
        applied = asyncio.Event()
        self._awaiting_list.append(applied)
        if self._interruptible is not None:
            self._interruptible.reschedule(0)
            self._interruptible = None
        return applied

    async def _until_relist_requested(self, work: Coroutine[None, None, None]) -> None:
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(0 if self._awaiting_list else None) as scope:
                    self._interruptible = None if self._awaiting_list else scope
                    await work
        finally:
            self._interruptible = None

    async def _list(self) -> None:
        started = time.monotonic()
        self._version = None
        served = len(self._awaiting_list)
        unseen: dict[str, T] = {}
        uid_by_name: dict[tuple[str, str], str] = {}
        for held in list(self._known()):
            unseen[held.uid] = held
            uid_by_name[held.namespace, held.name] = held.uid
            await self._yield_to_loop()
        pages = list_pages(
            self._client,
            self.resource,
            field_selector=self._field_selector,
            label_selector=self._label_selector,
            page_size=self._page_size,
        )
        async with aclosing(pages):
            async for page in pages:
                for raw in page.items or ():
                    if (
                        not (unseen and self._match_listed(raw, unseen, uid_by_name))
                        and (item := self._read(raw)) is not None
                    ):
                        self._deliver(self._on_update, item)
                    await self._yield_to_loop()
        for gone in unseen.values():
            self._deliver(self._on_delete, gone)
            await self._yield_to_loop()
        self._version = page.metadata.resource_version
        # A list shows the moment at which it began.
        self._must_catch_up = time.monotonic() - started > _LONG_LIST_SECONDS
        self._recover()
        if self._observer:
            self._observer.listed(self.resource, time.monotonic() - started)
        self.synced.set()
        for applied in self._awaiting_list[:served]:
            applied.set()
        del self._awaiting_list[:served]

    def _match_listed(self, raw: Json, unseen: dict[str, T], uid_by_name: dict[tuple[str, str], str]) -> bool:
        """Mark a listed object as seen, delete an older object of the same name, and say whether it is unchanged."""
        listed = identify(raw)
        held = unseen.pop(listed.uid, None)
        predecessor = unseen.pop(uid_by_name.get((listed.namespace, listed.name), listed.uid), None)
        if predecessor is not None:
            self._deliver(self._on_delete, predecessor)
        return held is not None and held.resource_version == listed.resource_version

    async def _watch(self) -> None:
        resumed_at = self._version or ""
        started = time.monotonic()
        opened = False
        params = {"resourceVersion": resumed_at, "allowWatchBookmarks": "true", "fieldSelector": self._field_selector}
        params |= {"labelSelector": self._label_selector} if self._label_selector else {}
        seconds = random.randint(self._watch_seconds, self._watch_seconds * 3 // 2)
        try:
            if self._must_catch_up:
                self._missed_until = await current_version(self._client, self.resource)
                if _is_older(self._missed_until, resumed_at):
                    # After etcd is restored, a watch from a version in its future is accepted and stays silent.
                    raise ApiError(410, message="the server's storage went back in time")
            async with self._client.watch(self.resource, params=params, seconds=seconds) as chunks:
                opened = True
                self._must_catch_up = False
                splitter = LineSplitter()
                self._recover()
                self._note_progress()
                async for chunk in chunks:
                    for line in splitter.feed(chunk):
                        self._apply(*open_event(line))
                        if self._missed_until:
                            self._note_progress()
                        await self._yield_to_loop()
        except Exception as error:
            self._must_catch_up = True
            if not _can_resume(error, opened=opened):
                self._version = None
            raise
        finally:
            self._must_catch_up |= bool(self._missed_until)
            self._stop_catching_up()
            lasted = time.monotonic() - started >= _HEALTHY_WATCH_SECONDS
            progressed = opened and (lasted or self._version not in (None, resumed_at))
            if progressed:
                self._backoff.reset()
            if self._observer:
                self._observer.watch_restarted(self.resource)
        if not progressed:
            self._must_catch_up = True
            raise TransportError("the watch ended at once, and delivered nothing")

    def _note_progress(self) -> None:
        """A resumed watch has caught up when it reaches the version that the server had, or falls silent."""
        target = self._missed_until
        self._stop_catching_up()
        if target and _is_older(self._version or "", target):
            self._missed_until = target
            self._silence = asyncio.get_running_loop().call_later(_CAUGHT_UP_SECONDS, self._stop_catching_up)

    def _stop_catching_up(self) -> None:
        if self._silence:
            self._silence.cancel()
        self._missed_until = self._silence = None

    def _apply(self, kind: str, raw: Json) -> None:
        if kind == "ERROR":
            raise ApiError.parse(raw)
        if kind not in ("ADDED", "MODIFIED", "DELETED"):
            self._version = identify(raw).resource_version  # a bookmark
            return
        if self._observer:
            self._observer.event(self.resource, kind)
        if (item := self._read(raw)) is not None:
            self._version = item.resource_version
            self._deliver(self._on_delete if kind == "DELETED" else self._on_update, item)
            return
        identity = identify(raw)
        self._version = identity.resource_version
        if kind == "DELETED":
            for held in [held for held in self._known() if held.uid == identity.uid]:
                self._deliver(self._on_delete, held)

    def _read(self, raw: Json) -> T | None:
        try:
            return self._decode(raw)
        except Exception as error:
            if self._observer:
                self._observer.undecodable(self.resource)
            self._log_once(log.warning, "skipping an object that cannot be decoded", identify(raw), error=str(error))
            return None

    def _deliver(self, callback: Callable[[T], None], item: T) -> None:
        try:
            callback(item)
        except Exception:
            self._log_once(log.exception, "failed to apply a change", item)

    def _log_once(self, write: Callable[..., object], message: str, item: Versioned, **fields: str) -> None:
        if item.uid not in self._logged_uids:
            if len(self._logged_uids) >= _MOST_LOGGED_UIDS:
                self._logged_uids.clear()
            self._logged_uids.add(item.uid)
            write(message, resource=str(self.resource), namespace=item.namespace, name=item.name, **fields)

    async def _yield_to_loop(self) -> None:
        if time.monotonic() > self._yield_at:
            await asyncio.sleep(0)
            self._yield_at = time.monotonic() + _YIELD_AFTER_SECONDS

    def _report(self, verb: str, error: Exception) -> None:
        status = error.status if isinstance(error, ApiError) else None
        if status == 410:
            log.info("listing again", resource=str(self.resource), cause=str(error))
            return
        cause = {403: "forbidden by RBAC", 404: "the API server does not serve it (is its CRD installed?)"}
        problem = f"cannot {verb} {self.resource}: {cause.get(status or 0, error)}"
        if self.problem is None or status != self.problem_status:
            write = log.debug if self._optional and status in cause else log.warning
            write("retrying", problem=problem, exc_info=not isinstance(error, KubeError))
        self.problem, self.problem_status = problem, status

    def _recover(self) -> None:
        if self.problem is not None:
            log.info("following the API server again", resource=str(self.resource))
            self.problem = self.problem_status = None


def _can_resume(error: Exception, *, opened: bool) -> bool:
    """Whether the watch can go on without a list. A server that was unreachable may have been restored."""
    if isinstance(error, ApiError):
        return error.status in (401, 403, 429)
    return opened and isinstance(error, TransportError)


def _is_older(version: str, than: str) -> bool:
    return version.isdecimal() and than.isdecimal() and int(version) < int(than)
