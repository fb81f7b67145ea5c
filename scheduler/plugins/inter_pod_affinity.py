from collections.abc import Iterator
from itertools import chain

import numpy as np
from pydantic import Field

from scheduler.framework import (
    MAX_SCORE,
    SKIP,
    AffinityTerm,
    Change,
    Cluster,
    Event,
    FilterPlugin,
    Hint,
    Indexes,
    Mask,
    Namespace,
    Numbers,
    PluginArgs,
    Pod,
    PodSelector,
    PodSet,
    Rejection,
    ScorePlugin,
    Selector,
    Skip,
    Topology,
)
from scheduler.plugins.holders import kept_off_by
from scheduler.plugins.limits import MAX_HINT_RULES

_NO_PEER = "node(s) didn't match pod affinity rules"
_REPELS = "node(s) didn't match pod anti-affinity rules"
_REPELLED = "node(s) didn't satisfy existing pods anti-affinity rules"

# By topology key, the signed weights that each node's pods give to its domain.
_Credits = dict[str, Numbers]


class InterPodAffinity(FilterPlugin[Pod], ScorePlugin[_Credits]):
    """Places a pod near or away from others, by its own terms and by theirs."""

    class Args(PluginArgs):
        hard_pod_affinity_weight: int = Field(default=1, ge=0, le=100)
        ignore_preferred_terms_of_existing_pods: bool = False

    args: Args
    watches = (Namespace,)
    wakes_on = (
        Change.POD_PLACED
        | Change.POD_CHANGED
        | Change.POD_LEFT
        | Change.NODE_LABELS
        | Change.NODE_REMOVED
        | Change.NAMESPACE
    )
    judges_by_shape = True
    shape_ignores = ("labels", "annotations", "claims", "device_claims")

    def filter(self, pod: Pod, cluster: Cluster, nodes: Mask) -> Iterator[Rejection]:
        required = [term for term in pod.affinity_terms if not term.weight]
        if attracting := [term for term in required if not term.repels]:
            yield from _lacking_peers(pod, attracting, cluster)
        for term in required:
            if term.repels and (others := cluster.pods(_sought(term))):
                topology = cluster.topology(term.topology_key)
                yield kept_off_by(others, _REPELS, what="the pod must avoid", topology=topology)
        for (key, repels, weight), owners in cluster.terms_about(pod, preferred=False, absent_keys=False).items():
            if repels and not weight:
                yield kept_off_by(owners, _REPELLED, what="the pod is avoided by", topology=cluster.topology(key))

    def pre_score(self, pod: Pod, cluster: Cluster) -> _Credits | Skip:
        own = [term for term in pod.affinity_terms if term.weight]
        if not own and self.args.ignore_preferred_terms_of_existing_pods:
            return SKIP
        # The pods that one term selects may be many, so they are counted at once and not kept.
        credits: _Credits = {}
        for key, weight, pods in chain(_own_credits(own, cluster), self._others_credits(pod, cluster)):
            if weight and pods:
                if key not in credits:
                    credits[key] = np.zeros(len(cluster.nodes), dtype=np.int64)
                pods.add_per_node(credits[key], weight)
        return credits or SKIP

    def _others_credits(self, pod: Pod, cluster: Cluster) -> Iterator[tuple[str, int, PodSet]]:
        for (key, repels, weight), owners in cluster.terms_about(pod, absent_keys=False).items():
            yield key, -weight if repels else weight or self.args.hard_pod_affinity_weight, owners

    def score(self, credits: _Credits, cluster: Cluster, rows: Indexes) -> Numbers | int:
        raw = np.zeros(len(rows))
        for key, per_node in credits.items():
            raw += cluster.topology(key).around(per_node).take(rows)
        low, high = raw.min(), raw.max()
        return np.floor(MAX_SCORE * ((raw - low) / (high - low))) if high > low else 0

    def wakes(self, event: Event, cluster: Cluster) -> Hint:
        if not (others := event.pods):
            return True
        arrived = event.change is Change.POD_PLACED
        repelling = [term for term in others[0].affinity_terms if term.repels and not term.weight and not arrived]
        if len(repelling) > MAX_HINT_RULES:
            return True

        def helped(pod: Pod) -> bool:
            if len(pod.affinity_terms) > MAX_HINT_RULES:
                return True
            for term in pod.affinity_terms:
                # A peer's leaving helps too: it may let the pod be the first of its kind.
                swayed = not term.weight and not (term.repels and arrived)
                if swayed and any(cluster.selects(_sought(term), other) for other in others):
                    return True
            return any(cluster.selects(term.pods, pod) for term in repelling)

        return helped


def _own_credits(terms: list[AffinityTerm], cluster: Cluster) -> Iterator[tuple[str, int, PodSet]]:
    weights: dict[tuple[str, PodSelector], int] = {}
    for term in terms:
        rule = term.topology_key, _sought(term)
        weights[rule] = weights.get(rule, 0) + (-term.weight if term.repels else term.weight)
    keys = {key for key in {key for key, _ in weights} if cluster.topology(key).labelled.any()}
    return ((key, weight, cluster.pods(selector)) for (key, selector), weight in weights.items() if key in keys)


def _sought(term: AffinityTerm) -> PodSelector:
    """The pods that an incoming pod's own term selects.

    kube-scheduler also tests its namespace selector against no labels, so one that accepts that takes every namespace.
    """
    by_label = term.pods.namespace_selector
    return term.pods._replace(namespace_selector=Selector()) if by_label and by_label.matches({}) else term.pods


def _lacking_peers(pod: Pod, terms: list[AffinityTerm], cluster: Cluster) -> Iterator[Rejection]:
    """A peer must match all the terms. With no peer anywhere, a pod that is its own peer may go first."""
    selectors = [_sought(term) for term in terms]
    peers = cluster.pods(*dict.fromkeys(selectors)).per_node()
    topologies = [cluster.topology(key) for key in dict.fromkeys(term.topology_key for term in terms)]
    nearby = [topology.around(peers) > 0 for topology in topologies]
    first = not any(mask.any() for mask in nearby) and all(cluster.selects(selector, pod) for selector in selectors)

    def lacking(topology: Topology, has_peer: Mask) -> Rejection:
        def detail(row: int) -> str:
            if not topology.domains[row]:
                return f"has {topology.describe(row)}"
            return f"has no pod with {' and '.join(str(s.labels) for s in selectors)} in {topology.describe(row)}"

        return Rejection(~(topology.labelled if first else has_peer), _NO_PEER, resolvable=False, detail=detail)

    yield from map(lacking, topologies, nearby)
