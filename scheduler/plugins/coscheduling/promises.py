"""The part of a started gang's minResources that its members do not use yet. Other gangs may not count on it."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from scheduler.framework import Pod, PodGroup, parse_amount
from scheduler.plugins.gangs.members import GangState, Key, Members


class Promise(NamedTuple):
    group: PodGroup
    member: Pod
    """A placed or nominated member, which stands for the gang's priority and for the nodes that it can use."""
    amounts: dict[str, int]
    until: float


def min_resources(group: PodGroup) -> dict[str, int]:
    return {name: parse_amount(name, quantity) for name, quantity in group.spec.min_resources.items()}


def _unused(group: PodGroup, requested: Mapping[str, int]) -> dict[str, int]:
    left = {name: amount - requested.get(name, 0) for name, amount in min_resources(group).items()}
    return {name: amount for name, amount in left.items() if amount > 0}


def to_nominees(nominees: Sequence[Pod], members: Members[PodGroup]) -> Iterator[Promise]:
    """A gang that is waiting for its victims has its promise already, or a second gang would evict in vain."""
    by_gang: dict[GangState[PodGroup], tuple[Pod, Counter[str]]] = {}
    for pod in nominees:
        if (gang := members.find(pod)) and not gang.staying:
            by_gang.setdefault(gang, (pod, Counter()))[1].update(pod.requests.amounts)
    for gang, (member, requested) in by_gang.items():
        if gang.group and not gang.run.totals.succeeded and (amounts := _unused(gang.group, requested)):
            yield Promise(gang.group, member, amounts, math.inf)


class Promises:
    """A promise begins with a gang's first placed member. It ends for good when it is used, or at the time-out."""

    def __init__(self) -> None:
        self.open: dict[Key, Promise] = {}
        self.version = 0
        self.blocked: set[Key] = set()
        """The gangs that were refused because of a promise, to be tried again when one ends."""
        self._started: set[Key] = set()
        self._next_end = math.inf

    def update(self, members: Members[PodGroup]) -> None:
        keys, now = members.changes("promises"), members.cluster.now()
        if now >= self._next_end:
            keys, self._next_end = [*keys, *self.open], math.inf
        for key in keys:
            old, new = self.open.get(key), self._promise(key, members.gangs.get(key), now)
            if new:
                self.open[key], self._next_end = new, min(self._next_end, new.until)
            elif old:
                del self.open[key]
                while self.blocked:
                    members.wake(self.blocked.pop())
            self.version += old != new

    def _promise(self, key: Key, gang: GangState[PodGroup] | None, now: float) -> Promise | None:
        if not (gang and (group := gang.group) and group.spec.min_resources and gang.staying):
            self._started.discard(key)
            return None
        if old := self.open.get(key):
            member, until = old.member, old.until
        elif key in self._started or gang.run.totals.succeeded:
            return None
        else:
            self._started.add(key)
            member = min(gang.placed, key=lambda pod: pod.started or now)
            until = min(member.started or now, now) + gang.timeout
        amounts = _unused(group, gang.requested)
        return Promise(group, member, amounts, until) if amounts and now < until else None
