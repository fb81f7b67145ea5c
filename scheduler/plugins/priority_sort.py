from scheduler.framework import Cluster, Pod, QueueSortPlugin


class PrioritySort(QueueSortPlugin):
    """Highest priority first, then the pod that has waited longest."""

    def sort_key(self, pod: Pod, queued_at: float, cluster: Cluster) -> tuple[float, ...]:
        return -pod.priority, queued_at
