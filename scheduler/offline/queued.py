"""Loads a snapshot into an engine, so that its queue, its gangs and its held room are the daemon's."""

import time
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import msgspec

from scheduler.engine.profile import Profile
from scheduler.engine.results import ScheduleResult, Unplaced
from scheduler.framework import FairSharePlugin, HoldPlugin, Pod
from scheduler.offline.blind_spots import without_blind_plugins
from scheduler.offline.engine import OfflineEngine
from scheduler.offline.snapshot import Snapshot
from scheduler.offline.workloads import needs_node

STAND_IN = "(stand-in)"
"""The name under which the engine knows the profile for other schedulers' pods."""


class QueuedCluster:
    """An engine in whose queue are all pods that wait for Berth, and those of other schedulers that are asked about."""

    def __init__(self, snapshot: Snapshot, asked: Sequence[Pod]) -> None:
        """`asked` are the pods that the answer is about. They need not be among the snapshot's objects."""
        self._rules = rules = snapshot.rules
        self._own = {profile.name for profile in rules.profiles}
        self.unchecked: list[str] = []
        self.certain = True
        """Whether those of `asked` that pass every rule here really fit."""
        profiles = [self._restricted(each, each.name, asked, snapshot) for each in rules.profiles]
        stand_in = self._restricted(rules.stand_in, STAND_IN, asked, snapshot)
        # Another scheduler neither holds room nor takes turns in Berth's queue.
        background = [each for each in stand_in.background if not isinstance(each, HoldPlugin | FairSharePlugin)]
        profiles.append(replace(stand_in, name=STAND_IN, background=background))
        self._offline = OfflineEngine(profiles, rules.config, now=time.time())
        self.engine = self._offline.engine
        self._note_unsupported(asked)
        self._load(snapshot, asked)

    def _name_for(self, pod: Pod) -> str:
        return pod.scheduler_name if pod.scheduler_name in self._own else STAND_IN

    def _restricted(self, profile: Profile, name: str, asked: Sequence[Pod], snapshot: Snapshot) -> Profile:
        pods = [pod for pod in asked if self._name_for(pod) == name]
        restricted = without_blind_plugins(profile, pods, snapshot)
        if pods:
            self.unchecked += [each for each in restricted.unchecked if each not in self.unchecked]
            self.certain &= restricted.certain
        return restricted.profile

    def _note_unsupported(self, asked: Sequence[Pod]) -> None:
        foreign = (pod for pod in asked if pod.unsupported and self._name_for(pod) == STAND_IN)
        if fields := sorted({name for pod in foreign for name in self._rules.stand_in.unsupported(pod)}):
            self.unchecked.append(f"{', '.join(fields)}, which Berth does not support")
            self.certain = False

    def _load(self, snapshot: Snapshot, asked: Sequence[Pod]) -> None:
        engine, now = self.engine, self._offline.now
        for kind, reason in snapshot.unavailable.items():
            engine.set_unavailable(kind, reason)
        waiting, names = {pod.uid: pod.on("") for pod in asked}, self._own | {pod.scheduler_name for pod in asked}
        for item in snapshot.objects:
            if isinstance(item, Pod) and needs_node(item) and item.scheduler_name in names:
                waiting.setdefault(item.uid, item)
            elif not (isinstance(item, Pod) and item.uid in waiting):
                engine.put(item)
        # Each pod joins the queue at the time when it was created, which sets its place and how long it has waited.
        for pod in sorted(waiting.values(), key=lambda pod: (pod.created or now, pod.namespace, pod.name)):
            self._offline.now = min(pod.created or now, now)
            engine.put(self.as_scheduled(pod))
        self._offline.now = now
        engine.update_holds()

    def as_scheduled(self, pod: Pod) -> Pod:
        """The pod as the engine is handed it. Fields that only a left-out plugin or another scheduler honours go."""
        name = self._name_for(pod)
        if pod.unsupported:
            refused = () if name == STAND_IN else self._rules.profile_for(name).unsupported(pod)
            ignored = set(self.engine.profiles[name].unsupported(pod)).difference(refused)
            pod = msgspec.structs.replace(pod, unsupported=tuple(n for n in pod.unsupported if n not in ignored))
        return pod if name == pod.scheduler_name else msgspec.structs.replace(pod, scheduler_name=name)

    def holds_for(self, pod: Pod) -> AbstractContextManager[None]:
        """Schedule a pod inside this: room that Berth holds in memory means nothing to another scheduler."""
        return self.engine.cycle_of(pod).filters.ignoring_holds() if pod.scheduler_name == STAND_IN else nullcontext()

    def schedule(self, unit: Sequence[Pod], *, preempting: bool = True) -> list[ScheduleResult]:
        with self.holds_for(unit[0]):
            return self.engine.schedule(unit, preempting=preempting)


class Failures:
    """Remembers pods that found no node, so that 5,000 replicas cost one attempt."""

    def __init__(self, cluster: QueuedCluster) -> None:
        self._engine = cluster.engine
        self._by_key: dict[Hashable, Unplaced] = {}
        self._rejectors: dict[tuple[str, frozenset[str]], None] = {}
        """Each profile and set of plugins that has rejected a pod. Those plugins decide which pods are alike."""

    def _key(self, pod: Pod, rejectors: frozenset[str]) -> Hashable:
        profile = self._engine.cycle_of(pod).profile
        plugins = profile.plugins
        if gang := self._engine.gangs.key(pod):
            # The gang's own plugin refuses all its members alike.
            others = [
                plugins[name] for name in rejectors & plugins.keys() if plugins[name] is not profile.gang_plugin(pod)
            ]
            return gang, self._engine.queue_plugins.shape_of(pod, others)
        if all(name in plugins and plugins[name].judges_by_shape for name in rejectors):
            return rejectors, self._engine.queue_plugins.shape_of(pod, [plugins[name] for name in rejectors])
        return pod.uid

    def add(self, result: Unplaced) -> None:
        pod = result.pod
        if not result.error and not pod.nominated_node:
            self._rejectors[pod.scheduler_name, result.rejectors] = None
            self._by_key[self._key(pod, result.rejectors)] = result

    def like(self, pod: Pod) -> Unplaced | None:
        """The result of a pod that the plugins which rejected it cannot tell from this one."""
        if pod.nominated_node:
            return None
        keys = (self._key(pod, rejectors) for name, rejectors in self._rejectors if name == pod.scheduler_name)
        return next(filter(None, map(self._by_key.get, keys)), None)
