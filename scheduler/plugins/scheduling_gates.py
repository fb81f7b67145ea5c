from scheduler.framework import Change, Cluster, Pod, PreEnqueuePlugin


class SchedulingGates(PreEnqueuePlugin):
    """Holds a pod back until its gates are removed."""

    wakes_on = Change(0)
    judges_by_shape = True

    def pre_enqueue(self, pod: Pod, cluster: Cluster) -> str | None:
        return f"waiting for scheduling gates: [{' '.join(pod.gates)}]" if pod.gates else None
