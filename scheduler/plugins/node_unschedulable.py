from collections.abc import Iterator

from scheduler.framework import SKIP, Change, Cluster, FilterPlugin, Mask, Pod, Rejection, Skip, Taint

_CORDON = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")


class NodeUnschedulable(FilterPlugin[Pod]):
    """Keeps pods off cordoned nodes."""

    wakes_on = Change.NODE_TAINTS
    judges_by_shape = True
    shape_ignores = ("labels", "annotations", "claims", "device_claims")
    judges_node_alone = True

    def pre_filter(self, pod: Pod, cluster: Cluster) -> Pod | Skip:
        return SKIP if any(toleration.tolerates(_CORDON) for toleration in pod.tolerations) else pod

    def filter(self, pod: Pod, cluster: Cluster, nodes: Mask) -> Iterator[Rejection]:
        yield Rejection(
            cluster.cordoned(), "node(s) were unschedulable", resolvable=False, detail=lambda row: "is cordoned"
        )
