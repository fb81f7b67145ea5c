"""What the controller tells operators: its metrics, its Events and its log."""

import structlog
from prometheus_client import CollectorRegistry, Counter, Gauge

from scheduler.config.condition_taints import ConditionTaints
from scheduler.kube.events import EventRecorder, Reference
from scheduler.model.resource import NODES
from scheduler.taints.nodes import Node, Taints, TaintUpdate, listed

log = structlog.get_logger()


class TaintReporter:
    def __init__(
        self, config: ConditionTaints, *, recorder: EventRecorder, registry: CollectorRegistry, reporter: str
    ) -> None:
        self._config = config
        self._recorder = recorder
        self._reporter = reporter
        self._tainted = Gauge("berth_tainted_nodes", "Nodes with a condition taint.", registry=registry)
        self._held_back = Gauge(
            "berth_taint_held_back_nodes",
            "Sick nodes left untainted because of maxTaintedNodes.",
            registry=registry,
        )
        self._failed_writes = Counter(
            "berth_taint_write_failures_total", "Patches of a node's taints that failed.", registry=registry
        )
        self._restarts = Counter(
            "berth_taint_controller_restarts_total", "Failures of the condition-taint controller.", registry=registry
        )

    def counts(self, *, tainted: int, held_back: int) -> None:
        self._tainted.set(tainted)
        self._held_back.set(held_back)

    def changed(self, node: Node, update: TaintUpdate) -> None:
        if added := update.after - update.before:
            self._record(node, "Warning", "ConditionTaintAdded", f"Added {listed(added)}")
        if removed := update.before - update.after:
            self._record(node, "Normal", "ConditionTaintRemoved", f"Removed {listed(removed)}")

    def held_back(self, node: Node, wanted: Taints) -> None:
        note = f"Held back {listed(wanted)}: maxTaintedNodes ({self._config.max_tainted_nodes}) is reached"
        self._record(node, "Warning", "ConditionTaintHeldBack", note)

    def write_failed(self, node: Node, error: Exception) -> None:
        self._failed_writes.inc()
        log.warning("cannot write a node's taints, will retry", node=node.metadata.name, error=str(error))

    def restarting(self, error: BaseException | None) -> None:
        self._restarts.inc()
        log.warning("the condition-taint controller failed, will restart", error=str(error) or repr(error))

    def _record(self, node: Node, type: str, reason: str, note: str) -> None:
        if self._config.dry_run:
            type, reason, note = "Normal", "ConditionTaintDryRun", f"Dry run, nothing written. {note}"
        log.info(note, node=node.metadata.name)
        regarding = Reference(NODES, "", node.metadata.name, node.metadata.uid)
        self._recorder.record(
            controller=self._reporter, regarding=regarding, type=type, reason=reason, action="Tainting", note=note
        )
