"""Gives every waiting pod its turn, in the order of the queue, and sums the results up by workload."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from scheduler.engine.queue import Entry, State
from scheduler.engine.results import Placement, ScheduleResult, Unplaced
from scheduler.framework import Pod
from scheduler.offline.outside import extender_notes
from scheduler.offline.pending.causes import cause_of
from scheduler.offline.pending.report import Backlog, Cause, Waiting
from scheduler.offline.queued import STAND_IN, Failures, QueuedCluster
from scheduler.offline.serving import PROMPT_SECONDS, served_names
from scheduler.offline.snapshot import Snapshot
from scheduler.offline.workloads import GANG, Workload, needs_node, workloads_of

# A pod that gets room changes the cluster, so its replicas each need an attempt. These bound the time that takes.
_MOST_PLACEMENTS = 2000
_MOST_PREEMPTIONS = 100

_Key = tuple[str, Workload, str]
"""A row's namespace, workload and scheduler."""


def survey(snapshot: Snapshot, namespace: str | None) -> Backlog:
    """For one namespace, the pods of all others still take their turns."""
    rules, everyone = snapshot.rules, [pod for pod in snapshot.pods if needs_node(pod)]
    served = served_names(snapshot.pods) | {profile.name for profile in rules.profiles}
    shown = [pod for pod in everyone if namespace in (None, pod.namespace)]
    report = Backlog(
        namespace=namespace, configuration=rules.origin, pods=len(shown), workloads=[], unchecked=[], notes=[]
    )
    if not shown:
        if elsewhere := len(everyone):
            report.notes.append(f"Other namespaces have {elsewhere:,}; -A lists them.")
        return report
    asked = [pod for pod in shown if pod.scheduler_name in served]
    cluster = QueuedCluster(snapshot, asked)
    keys = {pod.uid: _key(pod, cluster) for pod in everyone}
    queue = cluster.engine.queue.waiting()
    in_order = dict.fromkeys(keys[entry.pod.uid] for entry in queue if entry.pod.scheduler_name != STAND_IN)
    places = {key: place for place, key in enumerate(in_order, 1)}
    turns = _Turns(cluster)
    turns.play(queue)

    now, members = cluster.engine.cluster.now(), dict[_Key, list[Pod]]()
    for pod in shown:
        members.setdefault(keys[pod.uid], []).append(pod)
    for key, pods in members.items():
        counts = Counter(_as_shown(turns.causes.get(pod.uid), pod, cluster, now) for pod in pods)
        causes = sorted(counts, key=lambda cause: (cause.type == "fits", -counts[cause]))
        report.workloads.append(
            Waiting(
                namespace=key[0],
                kind=key[1].kind,
                name=key[1].name,
                scheduler_name=key[2],
                pods=len(pods),
                longest_wait_seconds=max(0, int(now - min(pod.created or now for pod in pods))),
                place=places.get(key),
                causes=[replace(cause, pods=counts[cause]) for cause in causes],
            )
        )
    report.workloads.sort(key=lambda row: (row.place is None, row.place, -row.longest_wait_seconds))
    report.unchecked = cluster.unchecked
    report.notes = [*snapshot.notes, *rules.gang_notes(asked), *extender_notes(rules.config)]
    if others := sorted({pod.scheduler_name for pod in asked} - {profile.name for profile in rules.profiles}):
        judge = f"the profile {rules.stand_in.name}" if rules.stand_in in rules.profiles else "the default plugins"
        report.notes.append(f"Pods of {', '.join(others)} are judged by {judge}, and have no place in Berth's queue.")
    if turns.guessed:
        report.notes.append(f"So many pods get room that {turns.guessed:,} were only taken to fare as their replicas.")
    return report


def _key(pod: Pod, cluster: QueuedCluster) -> _Key:
    gang = cluster.engine.gangs.key(entry.pod) if (entry := cluster.engine.entry_of(pod)) else None
    return pod.namespace, Workload(GANG, gang[-1]) if gang else workloads_of(pod)[0], pod.scheduler_name


def _as_shown(cause: Cause | None, pod: Pod, cluster: QueuedCluster, now: float) -> Cause:
    """`cause` is None for a pod that is in no queue."""
    if cause is None:
        return Cause("unserved", f'no scheduler serves schedulerName "{pod.scheduler_name}"')
    if cause.type != "fits":
        return cause
    if not cluster.certain:
        return replace(cause, text="may fit, but not every rule was checked")
    if pod.unscheduled is None and now - pod.created > PROMPT_SECONDS:
        return replace(cause, text=f"fits now, but {pod.scheduler_name} has not answered: is it running?")
    if pod.unscheduled and pod.unscheduled.reason == "SchedulerError":
        return Cause("error", pod.unscheduled.message)
    return cause


class _Turns:
    """Schedules and commits as the daemon's loop does, so that a pod takes its room from those behind it."""

    def __init__(self, cluster: QueuedCluster) -> None:
        self._cluster = cluster
        self._engine = cluster.engine
        self._failures = Failures(cluster)
        self._placements = self._preemptions = 0
        self._last_success: dict[tuple[str, Workload], Cause] = {}
        self.causes: dict[str, Cause] = {}
        """By UID."""
        self.guessed = 0

    def play(self, queue: Sequence[Entry]) -> None:
        for entry in self._engine.queue.entries.values():
            if entry.state is State.GATED and (gate := self._engine.queue_plugins.gate_of(entry.pod)):
                self.causes[entry.pod.uid] = Cause("gated", gate.reason, gate.plugin.name)
        for entry in queue:
            # A spare member of a gang may get no result when the gang is placed, and is then tried alone.
            while entry.pod.uid not in self.causes:
                self._take_turn(entry.pod)

    def _take_turn(self, pod: Pod) -> None:
        if failure := self._failures.like(pod):
            self.causes[pod.uid] = self.causes[failure.pod.uid]
        elif cause := self._guess(pod):
            self.causes[pod.uid] = cause
            self.guessed += 1
        else:
            self._attempt([each for each in self._engine.unit_of(pod) if each.uid not in self.causes])

    def _guess(self, pod: Pod) -> Cause | None:
        if (cause := self._last_success.get((pod.namespace, workloads_of(pod)[0]))) is None:
            return None
        spent = (
            self._preemptions >= _MOST_PREEMPTIONS
            if cause.type == "preemption"
            else self._placements >= _MOST_PLACEMENTS
        )
        return cause if spent and not self._engine.is_in_gang(pod) else None

    def _attempt(self, unit: Sequence[Pod]) -> None:
        engine = self._engine
        engine.update_holds()
        for pod in unit:
            engine.queue.take(engine.queue.entries[pod.uid])
        results = self._cluster.schedule(unit)
        # A gang waits as one, also when only some of its members have victims.
        speaker = next((each for each in results if isinstance(each, Unplaced) and each.victims), None)
        shared = cause_of(speaker or results[0], engine)
        for result in results:
            self.causes[result.pod.uid] = cause_of(result, engine) if isinstance(result, Placement) else shared
        if len(unit) == 1:
            self._remember(results[0], shared)
        engine.commit(unit, results)

    def _remember(self, result: ScheduleResult, cause: Cause) -> None:
        if isinstance(result, Unplaced) and not result.nominated_node:
            self._failures.add(result)
            return
        self._placements += isinstance(result, Placement)
        self._preemptions += isinstance(result, Unplaced)
        self._last_success[result.pod.namespace, workloads_of(result.pod)[0]] = cause
