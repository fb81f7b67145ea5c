from collections.abc import Iterator

from scheduler.framework import (
    MAX_SCORE,
    Change,
    Cluster,
    Event,
    FilterPlugin,
    Hint,
    Indexes,
    Mask,
    Numbers,
    Pod,
    Rejection,
    ScorePlugin,
    normalized,
)


class TaintToleration(FilterPlugin[Pod], ScorePlugin[Pod]):
    """Keeps pods off nodes whose taints they do not tolerate, and away from those that prefer so."""

    wakes_on = Change.NODE_TAINTS
    judges_by_shape = True
    shape_ignores = ("labels", "annotations", "claims", "device_claims")
    judges_node_alone = True

    def filter(self, pod: Pod, cluster: Cluster, nodes: Mask) -> Iterator[Rejection]:
        def detail(row: int) -> str:
            return "has taint " + ", ".join(map(str, cluster.node(row).untolerated(pod.tolerations)))

        tainted = cluster.untolerated(pod.tolerations) > 0
        yield Rejection(tainted, "node(s) had untolerated taint(s)", resolvable=False, detail=detail)

    def score(self, pod: Pod, cluster: Cluster, rows: Indexes) -> Numbers | int:
        unwelcome = cluster.untolerated(pod.tolerations, ("PreferNoSchedule",))
        return MAX_SCORE - normalized(unwelcome.take(rows)) if unwelcome.any() else MAX_SCORE

    def wakes(self, event: Event, cluster: Cluster) -> Hint:
        node = cluster.find_node(event.node_name)
        return node is not None and (lambda pod: not node.untolerated(pod.tolerations))
