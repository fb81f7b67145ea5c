"""Has the engine schedule the pod once, with its gang if it has one, and turns the result into an explanation."""

from collections.abc import Sequence

from scheduler.config import InputError, Place, Problem
from scheduler.config.errors import closest, describe
from scheduler.engine.observer import PluginError
from scheduler.engine.results import Placement, Plan, ScheduleResult, Unplaced
from scheduler.framework import Cluster
from scheduler.model.quantity import format_amount
from scheduler.offline.explain.advice import Adviser
from scheduler.offline.explain.nodes import describe_nodes, group_by_cause
from scheduler.offline.explain.question import Subject
from scheduler.offline.explain.report import Condition, Explanation, GangResult, Preemption, Victim
from scheduler.offline.explain.targets import Gone
from scheduler.offline.explain.waiting import other_causes
from scheduler.offline.outside import extender_notes
from scheduler.offline.queued import QueuedCluster


def answer(subject: Subject, *, only_node: str | None) -> Explanation:
    pod, rules = subject.pod, subject.snapshot.rules
    report = Explanation(
        namespace=pod.namespace,
        name=pod.name,
        scheduler_name=pod.scheduler_name,
        profile=rules.profile_for(pod.scheduler_name).name,
        configuration=rules.origin_for(pod.scheduler_name),
        priority=pod.priority,
        requests={name: format_amount(name, n) for name, n in sorted(pod.requests.amounts.items()) if name != "pods"},
        condition=Condition(*pod.unscheduled) if pod.unscheduled else None,
        node=pod.node_name or None,
        workload=subject.workload,
        preempted=subject.preempted,
    )
    if subject.exists and (pod.finished or pod.deleted is not None):
        report.verdict = "ended"
        report.message = f"It has ended: {pod.phase} {pod.reason}".strip() if pod.finished else "It is being deleted"
    elif subject.exists and pod.node_name and not only_node:
        report.verdict, report.message = "bound", f"It is already on {pod.node_name}"
        if pod.phase == "Pending":
            report.waiting = ["Scheduling is over: it waits for the kubelet. `kubectl describe pod` shows for what."]
    else:
        _Explainer(subject, report, only_node).run()
    return report


def answer_for_gone(gone: Gone) -> Explanation:
    return Explanation(
        namespace=gone.namespace,
        name=gone.name,
        verdict="ended",
        message="It was preempted, and is gone",
        scheduler_name="",
        profile="",
        priority=0,
        requests={},
        condition=None,
        preempted=gone.preempted,
    )


class _Explainer:
    """Loads the snapshot into an engine of its own, and fills in the report. Nothing is committed."""

    def __init__(self, subject: Subject, report: Explanation, only_node: str | None) -> None:
        pod, snapshot = subject.pod, subject.snapshot
        self._subject = subject
        self._report = report
        self._only_node = only_node
        self._cluster = QueuedCluster(snapshot, [pod])
        self._engine = self._cluster.engine
        report.unchecked = subject.unchecked + self._cluster.unchecked
        report.notes = [*snapshot.notes, *snapshot.rules.gang_notes([pod])]
        if snapshot.rules.profile_for(pod.scheduler_name) in snapshot.rules.profiles:
            report.notes += extender_notes(snapshot.rules.config)
        if pod.node_name and subject.exists:
            report.notes.append(f"It is already on {pod.node_name}, and is judged as if it were not.")
            pod = pod.on("")
        elif pod.node_name:
            report.notes.append("It sets spec.nodeName, so no scheduler will see it; the kubelet checks fewer rules.")
        self._pod = self._cluster.as_scheduled(pod)
        self._cycle = self._engine.cycle_of(self._pod)
        if only_node:
            _check_node(only_node, self._engine.cluster)

    def run(self) -> None:
        report = self._report
        try:
            with self._cluster.holds_for(self._pod):
                fits = self._schedule()
        except PluginError as error:
            report.message = str(error)
            return
        if fits is not None:
            certain = self._cluster.certain and not self._subject.unchecked
            report.verdict = "does-not-fit" if not fits else "fits" if certain else "unknown"
        if not self._subject.pod.node_name:
            gate, fits = self._engine.queue_plugins.gate_of(self._pod), bool(fits) and not self._only_node
            report.waiting += other_causes(self._subject, self._engine.cluster, gate, fits=fits)

    def _schedule(self) -> bool | None:
        """Whether the pod fits. None if a plugin failed."""
        engine, pod, report = self._engine, self._pod, self._report
        # The daemon refuses one member alone while its gang lacks its minResources, but advice must admit them all.
        unit = engine.gangs.unit_of(pod, despite_shortage=True)
        results = engine.schedule(unit)
        result = next((each for each in results if each.pod.uid == pod.uid), None)
        if gang := engine.gangs.gang_of(pod, despite_shortage=True):
            waiting = 1 + len(engine.gangs.waiting_with(pod))
            report.gang = GangResult(gang.name, gang.min_members, len(gang.placed), waiting)
        if isinstance(result, Unplaced) and result.error:
            report.message = result.message
            return None
        placed, gone, blocked = [each for each in results if isinstance(each, Placement)], [], None
        if isinstance(result, Unplaced) and (best := result.shortfall) and best.blocked:
            placed, gone, blocked = best.placed, best.leaving, best.blocked
        others = [each for each in placed if each.pod.uid != (blocked.pod if blocked else pod).uid]
        # If the rest of the gang has found nodes, only this spare member needs help.
        adviser = Adviser(self._cluster, unit if result else [pod], self._subject.snapshot, report)
        is_spare = result is None
        with self._cycle.filters.trial_without(gone, placing=others):
            # A spare member that found no node beside the others is tried again alone.
            result = result or engine.schedule([pod])[0]
            passing = self._describe_nodes(blocked or result)
            adviser.try_nodes(blocked or result)
        if isinstance(result, Unplaced):
            adviser.advise(planning=not (is_spare or self._only_node or pod.node_name))
        self._count_gang(placed, _plans(results, result), blocked)
        if isinstance(result, Placement):
            report.message = f"{passing}/{engine.cluster.node_count} nodes are available."
            return not (self._only_node and report.nodes[0].failures)
        report.message = result.message
        if gang and gang.shortage and all(node.failures for node in report.nodes):
            report.waiting.append(gang.shortage)
        report.waiting += [description for _, description in (blocked or result).holds]
        if plans := _plans(results, result):
            report.preemption = _preemption(result.plan or plans[0], plans)
        else:
            report.no_preemption = (blocked or result).post_filter_message or None
        return False

    def _count_gang(self, placed: Sequence[Placement], plans: Sequence[Plan], blocked: Unplaced | None) -> None:
        if (gang := self._report.gang) and (placed or plans or blocked):
            gang.fit = gang.placed + (len(placed) or len(plans))
            gang.next = blocked.pod.name if blocked else None

    def _describe_nodes(self, result: ScheduleResult) -> int:
        """Reports on each node for this result's pod, and returns how many of all nodes pass."""
        report = self._report
        nodes = describe_nodes(result.pod, self._cycle, result.area)
        report.nodes = [node for node in nodes if self._only_node in (None, node.name)]
        report.causes = group_by_cause(report.nodes)
        report.weights = {plugin.name: weight for plugin, weight in self._cycle.profile.scores}
        return sum(not node.failures for node in nodes)


def _plans(results: Sequence[ScheduleResult], own: ScheduleResult) -> list[Plan]:
    plans = {each.pod.uid: each.plan for each in (*results, own) if isinstance(each, Unplaced) and each.plan}
    return list(plans.values())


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
