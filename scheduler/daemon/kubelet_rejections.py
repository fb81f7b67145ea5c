"""Counts Berth's pods that a kubelet refused, which is how a collision with another scheduler shows."""

from collections.abc import Callable

import structlog

from scheduler.daemon.metrics import Metrics
from scheduler.kube.client import Client
from scheduler.kube.informer import Informer
from scheduler.model.pod import Pod
from scheduler.model.pod_json import decode_pod
from scheduler.model.resource import PODS

log = structlog.get_logger()

_REASONS = (
    "OutOfcpu",
    "OutOfmemory",
    "OutOfpods",
    "OutOfephemeral-storage",
    "NodePorts",
    "NodeAffinity",
    "TaintToleration",
    "VolumeAttachmentLimitExceeded",
    "TopologyAffinityError",
    "PodFeatureUnsupported",
    "UnexpectedAdmissionError",
)
_OTHER_RESOURCE = "OutOfOtherResource"


class KubeletRejections:
    """It needs a watch of its own: in the main one, a pod that fails just leaves, with its old status."""

    def __init__(self, client: Client, scheduler_name: str, metrics: Metrics, *, leading: Callable[[], bool]) -> None:
        self._metrics = metrics
        self._leading = leading
        self._rejected: dict[str, Pod] = {}
        self._informer = Informer(
            client,
            PODS,
            decode=decode_pod,
            on_update=self._failed,
            on_delete=self._gone,
            known=self._rejected.values,
            field_selector=f"status.phase=Failed,spec.schedulerName={scheduler_name}",
        )
        for reason in (*_REASONS, _OTHER_RESOURCE):
            metrics.kubelet_rejections(reason)

    async def run(self) -> None:
        await self._informer.run()

    def _failed(self, pod: Pod) -> None:
        reason = pod.reason if pod.reason in _REASONS else _OTHER_RESOURCE if pod.reason.startswith("OutOf") else None
        if reason is None or pod.uid in self._rejected:
            return
        self._rejected[pod.uid] = pod
        if self._informer.synced.is_set() and self._leading():
            self._metrics.kubelet_rejections(reason).inc()
            log.warning("a kubelet refused a pod", pod=str(pod), node=pod.node_name, reason=pod.reason)

    def _gone(self, pod: Pod) -> None:
        self._rejected.pop(pod.uid, None)
