"""Runs the API calls that gangs need, such as status writes, looking only at the gangs that have changed."""

import asyncio
import heapq
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Generic

import structlog

from scheduler.framework import Api, Cluster, RequestError
from scheduler.plugins.gangs.members import GangState, Group, Key, Members

log = structlog.get_logger()

Action = Callable[[], Awaitable[None]]

PASS_SECONDS = 0.5
_CALLS_AT_ONCE = 8
# A call that takes longer than this stops counting towards `_CALLS_AT_ONCE`.
_SLOW_SECONDS = 0.25
_LONGEST_RETRY_SECONDS = 60


class GangController(ABC, Generic[Group]):
    """Each namespace has one call under way at most, so that slow or failing ones hold up no other namespace.

    Nothing is decided while the cache is behind, and each action is chosen again just before it is carried out.
    """

    task: str
    """What it does, for the log."""

    def __init__(self, cluster: Cluster, api: Api, index: type[Members[Group]]) -> None:
        self.cluster = cluster
        self.api = api
        self._index = index
        self._due: dict[Key, float] = {}
        self._timers: list[tuple[float, Key]] = []
        self._failures: dict[Key, tuple[int, float]] = {}
        """How often a gang's action has failed in a row, and when to try again."""
        self._queues: dict[str, dict[Key, None]] = {}
        self._slots = asyncio.Semaphore(_CALLS_AT_ONCE)

    @abstractmethod
    def plan(self, gang: GangState[Group], group: Group) -> Action | None:
        """What the gang needs now, if anything. It is asked after each change, and after each action."""

    @abstractmethod
    def forget(self, key: Key) -> None:
        """The PodGroup is gone."""

    def look_again(self, key: Key, at: float) -> None:
        if key not in self._due or at < self._due[key]:
            self._due[key] = at
            heapq.heappush(self._timers, (at, key))

    async def run(self) -> None:
        first = True
        async with asyncio.TaskGroup() as tasks:
            while True:
                if self._is_current():
                    changed = self.cluster.index(self._index).changes(self.task, everything=first)
                    first = False
                    for count, key in enumerate([*changed, *self._expired()], 1):
                        if self._action(key):
                            if key[0] not in self._queues:
                                tasks.create_task(self._serve(key[0], tasks))
                            self._queues.setdefault(key[0], {})[key] = None
                        if count % 500 == 0:
                            await asyncio.sleep(0)
                await asyncio.sleep(PASS_SECONDS)

    def _is_current(self) -> bool:
        return not self.cluster.is_behind and self.cluster.index(self._index).is_listed

    def _expired(self) -> list[Key]:
        now, keys = self.cluster.now(), []
        while self._timers and self._timers[0][0] <= now:
            at, key = heapq.heappop(self._timers)
            if self._due.get(key) == at:
                del self._due[key]
                keys.append(key)
        return keys

    def _action(self, key: Key) -> Action | None:
        gang = self.cluster.index(self._index).gangs.get(key)
        if gang is None or gang.group is None:
            self._failures.pop(key, None)
            self.forget(key)
            return None
        _, not_before = self._failures.get(key, (0, 0.0))
        if not self._is_current() or self.cluster.now() < not_before:
            self.look_again(key, not_before)
            return None
        return self.plan(gang, gang.group)

    async def _serve(self, namespace: str, tasks: asyncio.TaskGroup) -> None:
        queue = self._queues[namespace]
        while queue:
            del queue[key := next(iter(queue))]
            async with self._slots:
                call = tasks.create_task(self._act(key))
                await asyncio.wait([call], timeout=_SLOW_SECONDS)
            await call
        del self._queues[namespace]

    async def _act(self, key: Key) -> None:
        if (action := self._action(key)) is None:
            return
        try:
            await action()
        except RequestError as error:
            failures, _ = self._failures.get(key, (0, 0.0))
            pause = min(PASS_SECONDS * 2 ** min(failures, 10), _LONGEST_RETRY_SECONDS)
            self._failures[key] = failures + 1, self.cluster.now() + pause
            if error.status not in (404, 409) and not failures:
                log.warning(f"cannot {self.task}", gang="/".join(key), error=str(error))
        else:
            self._failures.pop(key, None)
        self.look_again(key, 0.0)
