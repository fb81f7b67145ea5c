from collections.abc import Iterator

from scheduler.framework import SKIP, Change, Cluster, Event, FilterPlugin, Hint, Mask, Pod, Rejection, Skip
from scheduler.plugins.holders import kept_off_by

_PORTS_TAKEN = "node(s) didn't have free ports for the requested pod ports"


class NodePorts(FilterPlugin[Pod]):
    """Keeps pods that want the same host port off one node."""

    wakes_on = Change.POD_LEFT
    judges_by_shape = True
    shape_ignores = ("labels", "annotations", "claims", "device_claims")
    judges_node_alone = True

    def pre_filter(self, pod: Pod, cluster: Cluster) -> Pod | Skip:
        return pod if pod.host_ports else SKIP

    def filter(self, pod: Pod, cluster: Cluster, nodes: Mask) -> Iterator[Rejection]:
        for port in pod.host_ports:
            if holders := cluster.holding_ports([port]):
                yield kept_off_by(holders, _PORTS_TAKEN, what=f"port {port} is held by")

    def wakes(self, event: Event, cluster: Cluster) -> Hint:
        if event.change is Change.NODE_ADDED:
            return True
        freed = [port for left in event.pods for port in left.host_ports]
        return bool(freed) and (lambda pod: any(port.clashes(other) for port in pod.host_ports for other in freed))
