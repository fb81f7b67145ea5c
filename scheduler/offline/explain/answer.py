"""Owns putting the question to the engine, and writing down its verdict on a pod or on the pod's gang."""

import time

from msgspec.structs import replace

from scheduler.cache.trial import Trial
from scheduler.config import Config, InputError, Place, Problem
from scheduler.config.errors import closest, describe
from scheduler.engine.engine import Engine
from scheduler.engine.observer import Observer, PluginError, Step
from scheduler.engine.results import Placement, Plan, ScheduleResult, Unplaced
from scheduler.framework import Area, Cluster, Gang, Pod
from scheduler.model.quantity import format_amount
from scheduler.offline.engine import OfflineEngine
from scheduler.offline.explain.blind_spots import without_blind_plugins
from scheduler.offline.explain.nodes import group_by_cause, judge_nodes
from scheduler.offline.explain.remedies import find_remedies
from scheduler.offline.explain.report import Condition, Explanation, GangResult, Preemption, Victim
from scheduler.offline.explain.snapshot import Snapshot
from scheduler.offline.explain.waiting import other_causes
from scheduler.offline.outside import extender_notes
from scheduler.offline.serving import gang_notes, held_back


def answer(snapshot: Snapshot, config: Config, *, only_node: str | None) -> Explanation:
    pod = snapshot.pod
    report = Explanation(
        namespace=pod.namespace,
        name=pod.name,
        scheduler_name=pod.scheduler_name,
        profile=snapshot.profile.name,
        priority=pod.priority,
        requests={name: format_amount(name, n) for name, n in sorted(pod.requests.amounts.items()) if name != "pods"},
        condition=Condition(*pod.unscheduled) if pod.unscheduled else None,
        node=pod.node_name or None,
    )
    if snapshot.exists and (pod.finished or pod.deleted is not None):
        report.verdict = "ended"
        report.message = f"It has ended: {pod.phase} {pod.reason}".strip() if pod.finished else "It is being deleted"
    elif snapshot.exists and pod.node_name and not only_node:
        report.verdict, report.message = "bound", f"It is already on {pod.node_name}"
        if pod.phase == "Pending":
            report.waiting = ["Scheduling is over: it waits for the kubelet. `kubectl describe pod` shows for what."]
    else:
        _Inquiry(snapshot, config, report, only_node).run()
    return report


class _Inquiry:
    def __init__(self, snapshot: Snapshot, config: Config, report: Explanation, only_node: str | None) -> None:
        self._snapshot = snapshot
        self._report = report
        self._only_node = only_node
        self._profile, unchecked, self._certain = without_blind_plugins(snapshot)
        self._certain &= not snapshot.unchecked
        report.unchecked = snapshot.unchecked + unchecked
        report.notes = [*snapshot.notes, *gang_notes([snapshot.pod], [snapshot.profile]), *extender_notes(config)]
        self._engine: Engine = OfflineEngine([self._profile], config, now=time.time()).engine
        self._cycle = self._engine.cycles[self._profile.name]
        self._pod = self._subject()
        for item in (*snapshot.objects, self._pod.on("")):
            self._engine.cache.put(item)
        if only_node:
            _check_node(only_node, self._engine.cluster)

    def _subject(self) -> Pod:
        """The pod as this profile would be handed it."""
        pod, report = self._snapshot.pod, self._report
        if pod.node_name and self._snapshot.exists:
            report.notes.append(f"It is already on {pod.node_name}, and is judged as if it were not.")
            pod = pod.on("")
        elif pod.node_name:
            report.notes.append("It sets spec.nodeName, so no scheduler will see it; the kubelet checks fewer rules.")
        if pod.unsupported and pod.scheduler_name != self._profile.name:
            report.unchecked.append(f"{', '.join(pod.unsupported)}, which Berth does not support")
            pod, self._certain = replace(pod, unsupported=()), False
        return replace(pod, scheduler_name=self._profile.name)

    def run(self) -> None:
        report = self._report
        try:
            fits = self._schedule()
        except PluginError as error:
            report.message = str(error)
            return
        if fits is not None:
            report.verdict = "does-not-fit" if not fits else "fits" if self._certain else "unknown"
        if not self._snapshot.pod.node_name:
            report.waiting = other_causes(self._snapshot, self._engine.cluster, fits=bool(fits) and not self._only_node)

    def _schedule(self) -> bool | None:
        """Whether the pod fits. None if a plugin failed."""
        pod, report, gang = self._pod, self._report, self._gang()
        unit = [pod, *self._fellows()] if gang else [pod]
        area = None
        if gang:
            report.gang = GangResult(gang.name, gang.min_members, len(gang.placed), len(unit))
            if len(gang.placed) >= gang.min_members:
                with Step(Observer(), "Gang") as step:
                    step.running(self._profile.gangs)
                    unit, area = [pod], next(iter(gang.areas([pod])), None)
        verdicts = self._engine.schedule(unit)
        seats = [each for each in verdicts if isinstance(each, Placement)]
        verdict = next((each for each in verdicts if each.pod.uid == pod.uid), None)
        if isinstance(verdict, Unplaced) and verdict.error:
            report.message = verdict.message
            return None
        with Trial(self._engine.cache) as trial:
            if isinstance(verdict, Unplaced) and (shortfall := verdict.shortfall):
                seats, pod, area = list(shortfall.seated), shortfall.stopped, shortfall.area
                for other in shortfall.cleared:
                    trial.remove(other)
            for seat in seats:
                if seat.pod.uid != pod.uid:
                    trial.place(seat.pod, seat.node_name, seat.reserved)
            if gang and isinstance(verdict, Placement) and area is None:
                area = self._area_around(verdict, gang, unit)
            # A spare member that found no seat beside the others is tried again alone.
            verdict = verdict or self._engine.schedule([pod])[0]
            self._describe(verdict, [*verdicts, verdict], seats, pod, area)
        if self._only_node:
            return not report.nodes[0].failures and isinstance(verdict, Placement)
        return isinstance(verdict, Placement)

    def _describe(
        self,
        verdict: ScheduleResult,
        verdicts: list[ScheduleResult],
        seats: list[Placement],
        judged: Pod,
        area: Area | None,
    ) -> None:
        report = self._report
        nodes = judge_nodes(judged, self._cycle, area if area and area.name else None)
        report.nodes = [node for node in nodes if self._only_node in (None, node.name)]
        report.causes = group_by_cause(report.nodes)
        report.weights = {plugin.name: weight for plugin, weight in self._profile.scores}
        if all(node.failures for node in report.nodes):
            inside = {node.name for node in report.nodes if not area or area.nodes[self._engine.cluster.row(node.name)]}
            causes = [cause for cause in report.causes if cause.nodes[0] in inside]
            report.remedies = find_remedies(judged, causes, self._engine.cache, self._cycle.filters)
        plans = {each.pod.uid: each.plan for each in verdicts if isinstance(each, Unplaced) and each.plan}
        if report.gang and (seats or plans or (isinstance(verdict, Unplaced) and verdict.shortfall)):
            report.gang.fit = report.gang.placed + (len(seats) or len(plans))
            report.gang.next = judged.name if isinstance(verdict, Unplaced) and verdict.shortfall else None
        if isinstance(verdict, Placement):
            passing = sum(not node.failures for node in nodes)
            report.message = f"{passing}/{len(nodes)} nodes are available."
        else:
            report.message = verdict.message
            if plans:
                report.preemption = _preemption(verdict.plan or next(iter(plans.values())), list(plans.values()))

    def _gang(self) -> Gang | None:
        plugin = self._profile.gangs
        if plugin is None or self._engine.gangs.key(self._pod) is None:
            return None
        with Step(Observer(), "Gang") as step:
            step.running(plugin)
            gang = plugin.gang(self._pod, self._engine.cluster)
        return gang if isinstance(gang, Gang) else None

    def _fellows(self) -> list[Pod]:
        """The other members that the scheduler would try together with the pod."""
        snapshot, key = self._snapshot, self._engine.gangs.key(self._pod)
        waiting = (
            replace(other, scheduler_name=self._profile.name)
            for other in snapshot.objects
            if isinstance(other, Pod) and not other.node_name and other.deleted is None
            if other.scheduler_name == snapshot.pod.scheduler_name
        )
        members = (other for other in waiting if self._engine.gangs.key(other) == key)
        return [other for other in members if not held_back(other, self._profile, self._engine.cluster)]

    def _area_around(self, seat: Placement, gang: Gang, unit: list[Pod]) -> Area | None:
        row = self._engine.cluster.row(seat.node_name)
        return next((area for area in gang.areas(unit) if area.nodes[row]), None)


def _check_node(name: str, cluster: Cluster) -> None:
    if cluster.find_node(name) is None:
        meant = closest(name, (cluster.node(row).name for row in cluster.nodes.nonzero()[0].tolist()))
        fix = f'did you mean "{meant}"?' if meant else None
        raise InputError(Problem(Place("--node"), f"there is no node {describe(name)}", fix))


def _preemption(own: Plan, plans: list[Plan]) -> Preemption:
    """`plans` are those of the whole unit."""
    victims = {victim.pod.uid: victim for plan in plans for victim in plan.chosen.victims}
    listed = [Victim(pod.namespace, pod.name, pod.node_name, pod.priority, rule) for pod, rule in victims.values()]
    return Preemption(
        node=own.chosen.node_name,
        victims=sorted(listed, key=lambda victim: (victim.namespace, victim.name)),
        awaited=sorted({str(pod) for plan in plans for pod in plan.chosen.awaited if pod.uid not in victims}),
        budget_violations=sum(plan.chosen.violations for plan in plans),
        dry_run=own.dry_run,
    )
