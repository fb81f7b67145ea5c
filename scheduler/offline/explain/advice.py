"""Fills in "What would help": changes to the pod or a node, and a plan of moves. Each admits the whole unit."""

from collections.abc import Sequence

from scheduler.engine.results import ScheduleResult
from scheduler.framework import Pod
from scheduler.model.resource import DISRUPTION_BUDGETS
from scheduler.offline.explain.blockers import Movers
from scheduler.offline.explain.moves import MoveSearch
from scheduler.offline.explain.playthrough import Playthrough
from scheduler.offline.explain.remedies import Found, Trying, find_remedies, for_whole_gang, shortest
from scheduler.offline.explain.report import Explanation, Remedy
from scheduler.offline.queued import QueuedCluster
from scheduler.offline.snapshot import Snapshot


class Adviser:
    """Call `try_nodes` in the trial in which the nodes were described, and `advise` after it."""

    def __init__(self, cluster: QueuedCluster, unit: Sequence[Pod], snapshot: Snapshot, report: Explanation) -> None:
        self._cluster = cluster
        self._unit = unit
        self._report = report
        taints = snapshot.rules.config.condition_taints
        self._trying = Trying(
            cluster,
            Movers(cluster.engine, budgets_known=DISRUPTION_BUDGETS not in snapshot.forbidden),
            Playthrough(cluster, unit),
            ("node.kubernetes.io/", "condition.berth/", *([f"{taints.prefix}/"] if taints else [])),
        )
        self._member = unit[0]
        self._found: list[Found] = []

    def try_nodes(self, result: ScheduleResult) -> None:
        """`result` is that of the pod that the report's nodes are about."""
        report, area, row = self._report, result.area, self._cluster.engine.cluster.row
        if all(node.failures for node in report.nodes):
            inside = [cause for cause in report.causes if not area or area.nodes[row(cause.nodes[0])]]
            self._member, self._found = result.pod, find_remedies(result.pod, inside, self._trying)

    def advise(self, *, planning: bool) -> None:
        report, unit = self._report, self._unit
        if planning:
            report.plan = MoveSearch(self._cluster, unit, self._trying.movers).run()
        if len(unit) > 1:
            tries = (for_whole_gang(each, self._member, unit, self._cluster) for each in self._found)
            report.remedies = shortest(filter(None, tries))
        elif not (report.gang and report.gang.placed + report.gang.waiting < report.gang.min_members):
            report.remedies = shortest(self._for_one_pod(planned=planning))

    def _for_one_pod(self, *, planned: bool) -> list[Remedy]:
        """Where a plan was searched for, it is the only advice that consists of moves alone."""
        plan = self._report.plan
        kept = (it for it in self._found if not (planned and it.only_moves and (plan or not it.stranded)))
        remedies = [Remedy(each.node.name, each.changes) for each in kept]
        if plan:
            names = ", ".join(f"{move.namespace}/{move.name}" for move in plan.moves)
            remedies.insert(0, Remedy(plan.admitted[0].node, [f"move {names} away"]))
        return remedies
