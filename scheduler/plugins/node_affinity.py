from collections.abc import Iterator

import numpy as np

from scheduler.framework import (
    SKIP,
    Change,
    Cluster,
    Event,
    FilterPlugin,
    Hint,
    Indexes,
    Mask,
    Narrowed,
    NodeSelector,
    NodeTerm,
    Numbers,
    PluginArgs,
    Pod,
    Refusal,
    Rejection,
    ScorePlugin,
    Skip,
    normalized,
)
from scheduler.plugins.api_args import NodeAffinityArg

_POD_MISMATCH = "node(s) didn't match Pod's node affinity/selector"
_ENFORCED_MISMATCH = "node(s) didn't match scheduler-enforced node affinity"

_Preferences = tuple[tuple[int, NodeSelector], ...]


class NodeAffinity(FilterPlugin[Pod], ScorePlugin[_Preferences]):
    """Follows a pod's nodeSelector and node affinity, and the profile's added affinity."""

    class Args(PluginArgs):
        added_affinity: NodeAffinityArg | None = None

    args: Args
    wakes_on = Change.NODE_LABELS
    judges_by_shape = True
    shape_ignores = ("labels", "annotations", "claims", "device_claims")
    judges_node_alone = True

    def __init__(self, args: Args | None = None) -> None:
        super().__init__(args)
        self._added = (self.args.added_affinity or NodeAffinityArg()).fields().canonical()

    def pre_filter(self, pod: Pod, cluster: Cluster) -> Pod | Narrowed[Pod] | Refusal | Skip:
        required = pod.node_affinity.required
        if required is None:
            return pod if self._added.required or pod.node_selector.requirements else SKIP
        names: set[str] = set()
        for term in required.terms:
            listed = [set(field.values) for field in term.fields.requirements if field.operator == "In"]
            if not listed:
                return pod
            names |= set.intersection(*listed)
        if not required.terms:
            return pod
        return Narrowed(pod, names) if names else Refusal("pod affinity terms conflict")

    def filter(self, pod: Pod, cluster: Cluster, nodes: Mask) -> Iterator[Rejection]:
        if self._added.required:
            yield _mismatch(self._added.required, _ENFORCED_MISMATCH, cluster)
        if pod.node_selector.requirements:
            yield _mismatch(NodeSelector((NodeTerm(pod.node_selector),)), _POD_MISMATCH, cluster)
        if pod.node_affinity.required:
            yield _mismatch(pod.node_affinity.required, _POD_MISMATCH, cluster)

    def pre_score(self, pod: Pod, cluster: Cluster) -> _Preferences | Skip:
        return self._added.preferred + pod.node_affinity.preferred or SKIP

    def score(self, preferences: _Preferences, cluster: Cluster, rows: Indexes) -> Numbers:
        raw = np.zeros(len(cluster.nodes))
        for weight, selector in preferences:
            raw += weight * cluster.matching(selector)
        return normalized(raw.take(rows))

    def wakes(self, event: Event, cluster: Cluster) -> Hint:
        node = cluster.find_node(event.node_name)
        return node is not None and (
            lambda pod: (
                pod.node_selector.matches(node.labels)
                and (pod.node_affinity.required is None or pod.node_affinity.required.matches(node.name, node.labels))
            )
        )


def _mismatch(selector: NodeSelector, reason: str, cluster: Cluster) -> Rejection:
    def detail(row: int) -> str:
        node = cluster.node(row)
        return selector.unmet(node.name, node.labels)

    return Rejection(~cluster.matching(selector), reason, resolvable=False, detail=detail)
