"""Has the engine schedule the pod once, with its gang if it has one, and turns the result into an explanation."""

import time

from msgspec.structs import replace

from scheduler.config import Config, InputError, Place, Problem
from scheduler.config.errors import closest, describe
from scheduler.engine.observer import PluginError
from scheduler.engine.results import Placement, Plan, ScheduleResult, Unplaced
from scheduler.framework import Cluster, Pod
from scheduler.model.quantity import format_amount
from scheduler.offline.engine import OfflineEngine
from scheduler.offline.explain.blind_spots import without_blind_plugins
from scheduler.offline.explain.nodes import describe_nodes, group_by_cause
from scheduler.offline.explain.remedies import find_remedies
from scheduler.offline.explain.report import Condition, Explanation, GangResult, Preemption, Victim
from scheduler.offline.explain.snapshot import Snapshot
from scheduler.offline.explain.waiting import other_causes
from scheduler.offline.outside import extender_notes
from scheduler.offline.serving import gang_notes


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
        _Explainer(snapshot, config, report, only_node).run()
    return report


class _Explainer:
    """Loads the snapshot into an engine of its own, and fills in the report. Nothing is committed."""

    def __init__(self, snapshot: Snapshot, config: Config, report: Explanation, only_node: str | None) -> None:
        self._snapshot = snapshot
        self._report = report
        self._only_node = only_node
        self._profile, unchecked, self._certain = without_blind_plugins(snapshot)
        self._certain &= not snapshot.unchecked
        report.unchecked = snapshot.unchecked + unchecked
        report.notes = [*snapshot.notes, *gang_notes([snapshot.pod], [snapshot.profile]), *extender_notes(config)]
        self._engine = engine = OfflineEngine([self._profile], config, now=time.time()).engine
        self._cycle = engine.cycles[self._profile.name]
        self._pod = self._pod_to_schedule()
        for item in (*snapshot.objects, self._pod.on("")):
            engine.cache.put(item)
        if engine.gangs.key(self._pod):
            # The engine finds a gang's other members in its queue.
            for item in snapshot.objects:
                if isinstance(item, Pod) and not item.node_name and item.scheduler_name == snapshot.pod.scheduler_name:
                    engine.put(replace(item, scheduler_name=self._profile.name))
        if only_node:
            _check_node(only_node, self._engine.cluster)

    def _pod_to_schedule(self) -> Pod:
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
            gate, fits = self._engine.gate_of(self._pod), bool(fits) and not self._only_node
            report.waiting = other_causes(self._snapshot, self._engine.cluster, gate, fits=fits)

    def _schedule(self) -> bool | None:
        """Whether the pod fits. None if a plugin failed."""
        engine, pod, report = self._engine, self._pod, self._report
        results = engine.schedule(engine.unit_of(pod))
        result = next((each for each in results if each.pod.uid == pod.uid), None)
        if gang := engine.gangs.gang_of(pod):
            waiting = 1 + len(engine.gangs.waiting_with(pod))
            report.gang = GangResult(gang.name, gang.min_members, len(gang.placed), waiting)
        if isinstance(result, Unplaced) and result.error:
            report.message = result.message
            return None
        placed, gone, blocked = [each for each in results if isinstance(each, Placement)], [], None
        if isinstance(result, Unplaced) and (best := result.shortfall) and best.blocked:
            placed, gone, blocked = best.placed, best.leaving, best.blocked
        others = [each for each in placed if each.pod.uid != (blocked.pod if blocked else pod).uid]
        with self._cycle.filters.trial_without(gone, placing=others):
            # A spare member that found no node beside the others is tried again alone.
            result = result or engine.schedule([pod])[0]
            passing = self._describe_nodes(blocked or result)
        plans = {each.pod.uid: each.plan for each in (*results, result) if isinstance(each, Unplaced) and each.plan}
        if report.gang and (placed or plans or blocked):
            report.gang.fit = report.gang.placed + (len(placed) or len(plans))
            report.gang.next = blocked.pod.name if blocked else None
        if isinstance(result, Placement):
            report.message = f"{passing}/{engine.cluster.node_count} nodes are available."
            return not (self._only_node and report.nodes[0].failures)
        report.message = result.message
        if plans:
            report.preemption = _preemption(result.plan or next(iter(plans.values())), list(plans.values()))
        return False

    def _describe_nodes(self, result: ScheduleResult) -> int:
        """Reports on each node for this result's pod, and returns how many of all nodes pass."""
        report, area = self._report, result.area
        nodes = describe_nodes(result.pod, self._cycle, area)
        report.nodes = [node for node in nodes if self._only_node in (None, node.name)]
        report.causes = group_by_cause(report.nodes)
        report.weights = {plugin.name: weight for plugin, weight in self._profile.scores}
        if all(node.failures for node in report.nodes):
            row = self._engine.cluster.row
            inside = [cause for cause in report.causes if not area or area.nodes[row(cause.nodes[0])]]
            report.remedies = find_remedies(result.pod, inside, self._engine.cache, self._cycle.filters)
        return sum(not node.failures for node in nodes)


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
