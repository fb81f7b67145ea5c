from collections.abc import Iterator

from scheduler.framework import SKIP, Change, Cluster, Event, FilterPlugin, Hint, Mask, Pod, Rejection, Skip


class NodeDeclaredFeatures(FilterPlugin[Pod]):
    """Keeps a pod off the nodes whose kubelet does not declare every feature that the pod needs."""

    wakes_on = Change.NODE_FEATURES
    judges_by_shape = True
    shape_ignores = ("labels", "annotations", "claims", "device_claims")
    judges_node_alone = True

    def pre_filter(self, pod: Pod, cluster: Cluster) -> Pod | Skip:
        return pod if pod.required_features else SKIP

    def filter(self, pod: Pod, cluster: Cluster, nodes: Mask) -> Iterator[Rejection]:
        def detail(row: int) -> str:
            missing = sorted(pod.required_features - cluster.node(row).declared_features)
            return f"does not declare the feature{'s' if len(missing) > 1 else ''} {', '.join(missing)}"

        lacking = ~cluster.declaring(pod.required_features)
        yield Rejection(lacking, "node(s) didn't match Pod's required features", resolvable=False, detail=detail)

    def wakes(self, event: Event, cluster: Cluster) -> Hint:
        node = cluster.find_node(event.node_name)
        return node is not None and (lambda pod: pod.required_features <= node.declared_features)
