from collections.abc import Iterator

from scheduler.framework import SKIP, Change, Cluster, FilterPlugin, Mask, Pod, Rejection, Skip


class NodeName(FilterPlugin[str]):
    """Keeps a pod that names its node off every other."""

    wakes_on = Change.NODE_ADDED
    shape_ignores = ("labels", "annotations", "claims", "device_claims")

    def pre_filter(self, pod: Pod, cluster: Cluster) -> str | Skip:
        return pod.node_name or SKIP

    def filter(self, name: str, cluster: Cluster, nodes: Mask) -> Iterator[Rejection]:
        yield Rejection(
            ~cluster.named([name]),
            "node(s) didn't match the requested node name",
            resolvable=False,
            detail=lambda row: f"is not {name}",
        )
