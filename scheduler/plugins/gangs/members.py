"""Each gang's waiting, placed and finished members, which decide its quorum, its status and its cost as a victim."""

import math
from abc import abstractmethod
from collections import Counter, deque
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import ClassVar, Generic, TypeVar, cast

from scheduler.framework import Cluster, GangIndex, Numbers, Object, Pod, Rows, Waiting
from scheduler.plugins.gangs.finished import FinishedPod
from scheduler.plugins.gangs.run import Run, Successes

Group = TypeVar("Group", bound=Object)
Key = tuple[str, str]
"""A PodGroup's namespace and name."""

DEFAULT_TIMEOUT_SECONDS = 60
# Only a leader reads the lost members and the changes, so a standby must not collect them for ever.
_MOST_UNREAD = 20_000


def _alike(pod: Pod) -> Hashable:
    return pod.scheduler_name, pod.priority, pod.may_preempt, pod.tolerations, pod.node_selector, pod.node_affinity


class GangState(Generic[Group]):
    """One gang. It exists while its PodGroup or any member does. Members are kept by UID."""

    def __init__(self, key: Key, *, settled: bool) -> None:
        self.key = key
        self.group: Group | None = None
        self.number = 0
        self.minimum = 0
        self.timeout = DEFAULT_TIMEOUT_SECONDS
        self.run = Run(settled=settled)
        self.scheduler_name = ""
        """A profile of Berth's that some member has named, if any has."""
        self.waiting: dict[str, Pod] = {}
        """The pending members, the assumed ones included."""
        self.waiting_alike: dict[Hashable, dict[str, Pod]] = {}
        """The same, grouped by their priority and their rules about nodes."""
        self.on_nodes: dict[str, tuple[Pod, int]] = {}
        """Every placed member, with its slot."""
        self.staying: dict[str, Pod] = {}
        """Those of them that are not terminating, being evicted or finished."""
        self.bound: set[str] = set()
        """Those of `staying` that the API server shows as bound."""
        self.running = 0
        self.requested: Counter[str] = Counter()
        """The sum over `staying`."""
        self.finished: dict[str, FinishedPod] = {}
        self.evicted: set[str] = set()
        """The members on nodes that Berth is evicting."""
        self.seen_bound: set[str] = set()
        """The members on nodes that have been in `bound`."""
        self.preempted = False
        """Whether Berth has evicted a member since one was last bound."""
        self.traits: Counter[tuple[str, bool, int]] = Counter()
        """How many members in `waiting` and `bound` have each scheduler name, preemption policy and priority."""
        self.left_at = -math.inf
        """When a member last left its node for a reason that was not known yet."""
        self._placed: tuple[Pod, ...] | None = ()

    def __str__(self) -> str:
        return "/".join(self.key)

    @property
    def placed(self) -> Sequence[Pod]:
        if self._placed is None:
            self._placed = tuple(self.staying.values())
        return self._placed

    @property
    def missing(self) -> int:
        """How many more members it needs on nodes. Negative if it has some to spare."""
        return self.minimum - len(self.staying) - self.run.totals.succeeded

    @property
    def is_partial(self) -> bool:
        """Whether too few members are bound, while others wait."""
        return bool(self.bound and self.waiting) and len(self.bound) + self.run.totals.succeeded < self.minimum

    def needed(self, pod: Pod) -> int:
        """How many members must be on nodes for this one to be placed. It need not have been created."""
        starts_run = not self.staying and not self.run.knows(pod)
        return self.minimum if starts_run else max(self.minimum - self.run.totals.succeeded, 0)

    def _count(self, pod: Pod, *, waiting: int = 0, bound: int = 0) -> None:
        self.run.count(pod, waiting=waiting, bound=bound)
        traits = pod.scheduler_name, pod.may_preempt, pod.priority
        self.traits[traits] += waiting + bound
        if not self.traits[traits]:
            del self.traits[traits]

    def add_staying(self, pod: Pod, *, bound: bool) -> None:
        if bound:
            self.run.arrive(pod, idle=not self.staying)
            self._count(pod, bound=1)
            self.preempted &= pod.uid in self.seen_bound
            self.bound.add(pod.uid)
            self.seen_bound.add(pod.uid)
        self.staying[pod.uid], self._placed = pod, None
        self.running += pod.phase == "Running"
        self.requested.update(pod.requests.amounts)

    def discard_staying(self, uid: str) -> None:
        if pod := self.staying.pop(uid, None):
            self._placed = None
            self.running -= pod.phase == "Running"
            self.requested.subtract(pod.requests.amounts)
            if uid in self.bound:
                self.bound.remove(uid)
                self._count(pod, bound=-1)

    def add_waiting(self, pod: Pod) -> None:
        self.run.arrive(pod, idle=not self.staying)
        self._count(pod, waiting=1)
        self.waiting[pod.uid] = self.waiting_alike.setdefault(_alike(pod), {})[pod.uid] = pod

    def remove_waiting(self, pod: Pod) -> None:
        self._count(pod, waiting=-1)
        alike = self.waiting_alike[_alike(pod)]
        del self.waiting[pod.uid], alike[pod.uid]
        if not alike:
            del self.waiting_alike[_alike(pod)]

    def samples(self, pod: Pod | None = None) -> list[Pod]:
        """One of each kind of waiting member, and `pod` if it is not among them."""
        samples = [next(iter(alike.values())) for alike in self.waiting_alike.values()]
        return [*samples, pod] if pod and pod.uid not in self.waiting else samples


class Members(GangIndex, Generic[Group]):
    """Follows the gangs of one kind of PodGroup. A subclass says how pods name them, and what they ask for.

    Finished members come through a watch of their own, which may be ahead of the pod watch or behind it. A member
    that both show counts as finished, and one that neither shows counts as lost until its end arrives.
    """

    kind: ClassVar[type[Object]]
    finished_kind: ClassVar[type[FinishedPod]]

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.gangs: dict[Key, GangState[Group]] = {}
        self.lost: deque[tuple[float, Pod]] = deque(maxlen=_MOST_UNREAD)
        """The bound members that have left their nodes, and not by Berth's doing, each with the time."""
        self.needs_settling = True
        self.is_listed = False
        """Whether it has been settled once, and so has seen the whole cluster."""
        self._unsettled: set[Key] = set()
        self._to_wake: set[Key] = set()
        self._changed: dict[str, dict[Key, None]] = {}
        self._free_numbers = Rows()
        self._by_number: dict[int, GangState[Group]] = {}
        self._slots: set[int] = set()
        self._column = cluster.placed.columns()

    @staticmethod
    @abstractmethod
    def gang_name(pod: Pod) -> str: ...

    @abstractmethod
    def minimum(self, group: Group) -> int: ...

    def timeout(self, group: Group) -> int:
        return DEFAULT_TIMEOUT_SECONDS

    def is_gang(self, group: Group) -> bool:
        """False for a group whose members are placed and evicted as if they were in none."""
        return True

    def recorded(self, group: Group) -> Mapping[str, Successes]:
        """What a leader stored of `Run.record`."""
        return {}

    def find(self, pod: Pod) -> GangState[Group] | None:
        return self.gangs.get((pod.namespace, self.gang_name(pod)))

    def changes(self, reader: str, *, everything: bool = False) -> Collection[Key]:
        """The gangs that have changed since this reader last asked. Its first call gives them all."""
        if everything or reader not in self._changed:
            self._changed[reader] = dict.fromkeys(self.gangs)
        if changed := self._changed[reader]:
            self._changed[reader] = {}
        return changed or ()

    def wake(self, key: Key) -> None:
        """Has the gang tried again when the index is next settled."""
        self._to_wake.add(key)
        self.needs_settling = True

    def settle(self, waiting: Waiting) -> None:
        """Called before an attempt, so the cluster has been listed and no trial is open."""
        for gang in filter(None, map(self.gangs.get, self._unsettled)):
            gang.run.settle()
            self._touch(gang)
        for gang in filter(None, map(self.gangs.get, sorted(self._to_wake))):
            for pod in gang.waiting.values():
                waiting.wake(pod)
        self._unsettled.clear()
        self._to_wake.clear()
        self.is_listed, self.needs_settling = True, False

    def _state(self, namespace: str, name: str) -> GangState[Group]:
        key = namespace, name
        if key not in self.gangs:
            self.gangs[key] = GangState(key, settled=self.is_listed)
        return self.gangs[key]

    def _touch(self, gang: GangState[Group]) -> None:
        """Ends every change to a gang."""
        for changed in self._changed.values():
            changed[gang.key] = None
        if gang.group is None and not (gang.on_nodes or gang.waiting or gang.finished):
            del self.gangs[gang.key]
            self._unsettled.discard(gang.key)
            self._to_wake.discard(gang.key)
            most = len(self.gangs) + _MOST_UNREAD
            self._changed = {reader: keys for reader, keys in self._changed.items() if len(keys) < most}
        elif not gang.run.settled:
            self._unsettled.add(gang.key)
            self.needs_settling = True

    def pending_changed(self, old: Pod | None, new: Pod | None) -> None:
        before = self.find(old) if old else None
        kinds = len(before.waiting_alike) if before else 0
        if old and before:
            before.remove_waiting(old)
        if new and (name := self.gang_name(new)):
            gang = self._state(new.namespace, name)
            gang.add_waiting(new)
            gang.scheduler_name = new.scheduler_name
            self._touch(gang)
        if old and before:
            # The others may have been refused because of this one, and its going is no event that would wake them.
            if 0 < len(before.waiting_alike) < kinds and old.uid not in before.on_nodes:
                self.wake(before.key)
            self._touch(before)

    def pod_added(self, pod: Pod, row: int) -> None:
        if (name := self.gang_name(pod)) and (slot := self.cluster.placed.slot(pod)) is not None:
            gang = self._state(pod.namespace, name)
            gang.on_nodes[pod.uid] = pod, slot
            self._slots.add(slot)
            self._column.touch(slot)
            self._classify(gang, pod.uid)
            self._touch(gang)

    def pod_changed(self, old: Pod, new: Pod, row: int) -> None:
        self.pod_added(new, row)

    def _classify(self, gang: GangState[Group], uid: str) -> None:
        pod, slot = gang.on_nodes[uid]
        stored = self.cluster.find_pod(uid)
        bound = bool(stored and stored.node_name)
        if bound and pod.scheduler_name in self.cluster.scheduler_names:
            gang.scheduler_name = pod.scheduler_name
        gang.discard_staying(uid)
        if self.cluster.placed.due[slot] == math.inf:
            gang.evicted.discard(uid)
            if uid not in gang.finished:
                gang.add_staying(pod, bound=bound)
        elif pod.deleted is None:
            gang.evicted.add(uid)
        elif uid in gang.evicted:
            gang.preempted = True

    def pod_removed(self, pod: Pod, row: int) -> None:
        if not (gang := self.find(pod)):
            return
        uid = pod.uid
        _, slot = gang.on_nodes.pop(uid)
        self._slots.remove(slot)
        self._column.touch(slot)
        gang.discard_staying(uid)
        stored = self.cluster.find_pod(uid)
        # A trial, or an update that is told as a removal and an addition, leaves the stored pod in its gang.
        if stored is None or not stored.node_name or self.gang_name(stored) != gang.key[1]:
            if uid in gang.seen_bound and uid in gang.evicted:
                gang.preempted = True
            elif uid in gang.seen_bound and stored is None:
                self.lost.append((self.cluster.now(), pod))
                if pod.deleted is None and uid not in gang.finished:
                    gang.left_at = self.cluster.now()
            gang.seen_bound.discard(uid)
            gang.evicted.discard(uid)
        self._touch(gang)

    def object_changed(self, old: Object | None, new: Object | None) -> None:
        subject = new or old
        if isinstance(subject, self.finished_kind):
            self._finished_changed(cast("FinishedPod | None", old), cast("FinishedPod | None", new))
        elif isinstance(subject, self.kind):
            self._group_changed(self._state(subject.namespace, subject.name), cast("Group | None", new))

    def _finished_changed(self, old: FinishedPod | None, new: FinishedPod | None) -> None:
        same = old is not None and new is not None and old.uid == new.uid
        if old and new and same and (old.gang_name, old.controller) == (new.gang_name, new.controller):
            return
        if old and (gang := self.gangs.get((old.namespace, old.gang_name))) and gang.finished.pop(old.uid, None):
            gang.run.remove_finished(old, deleted=not same)
            self._after_finished(gang, old.uid)
        if new and new.counts:
            gang = self._state(new.namespace, new.gang_name)
            gang.finished[new.uid] = new
            gang.run.add_finished(new)
            if not gang.scheduler_name and new.spec.scheduler_name in self.cluster.scheduler_names:
                gang.scheduler_name = new.spec.scheduler_name
            self._after_finished(gang, new.uid)

    def _after_finished(self, gang: GangState[Group], uid: str) -> None:
        if uid in gang.on_nodes and uid in gang.finished:
            gang.discard_staying(uid)
        self._touch(gang)

    def _group_changed(self, gang: GangState[Group], group: Group | None) -> None:
        number, gang.group = gang.number, group
        if group:
            gang.minimum = gang.run.minimum = self.minimum(group)
            gang.timeout = self.timeout(group)
            if not self.is_listed:
                gang.run.restore(self.recorded(group))
        else:
            gang.minimum = 0
        if group and self.is_gang(group):
            gang.number = number or self._free_numbers.take() + 1
            self._by_number[gang.number] = gang
        elif number:
            del self._by_number[number]
            self._free_numbers.give_back(number - 1)
            gang.number = 0
        for _, slot in gang.on_nodes.values() if number != gang.number else ():
            self._column.touch(slot)
        self._touch(gang)

    def number_of(self, pod: Pod) -> int:
        gang = self.find(pod)
        return gang.number if gang else 0

    def numbers(self) -> Numbers:
        placed = self.cluster.placed
        return self._column.get(
            "gang", lambda slot: self.number_of(placed.pod(slot)) if placed.row[slot] >= 0 else 0, nonzero=self._slots
        )

    def numbered(self, number: int) -> GangState[Group]:
        return self._by_number[number]

    def spare(self, number: int) -> int:
        gang = self._by_number[number]
        return min(-gang.missing, len(gang.staying))

    def members(self, number: int) -> Collection[Pod]:
        return self._by_number[number].staying.values()
