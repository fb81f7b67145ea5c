from collections.abc import Iterator

from scheduler.framework import SKIP, Change, Cluster, Event, FilterPlugin, Hint, Mask, Pod, Rejection, Skip
from scheduler.plugins.holders import kept_off_by
from scheduler.plugins.limits import MAX_HINT_RULES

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
        if not freed:
            return False
        numbers = {(port.protocol, port.port) for port in freed}

        def helped(pod: Pod) -> bool:
            close = [port for port in pod.host_ports if (port.protocol, port.port) in numbers]
            many = len(close) * len(freed) > MAX_HINT_RULES
            return many or any(port.clashes(other) for port in close for other in freed)

        return helped
