import math
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import model_validator

from scheduler.framework import (
    MAX_SCORE,
    SKIP,
    Blockers,
    Change,
    Cluster,
    Event,
    FilterPlugin,
    Hint,
    Indexes,
    Mask,
    Numbers,
    PluginArgs,
    Pod,
    PodSelector,
    PodSet,
    Rejection,
    Requirement,
    ScorePlugin,
    Selector,
    Service,
    Skip,
    SpreadConstraint,
)
from scheduler.plugins.api_args import SpreadArg
from scheduler.plugins.controllers import CONTROLLERS, ReplicationController
from scheduler.plugins.limits import MAX_HINT_RULES
from scheduler.plugins.node_labels import HOSTNAME, ZONE

_SKEWED = "node(s) didn't match pod topology spread constraints"
_NOTHING = Selector.parse(None)
_SYSTEM_DEFAULTS = (
    SpreadConstraint(Selector(), HOSTNAME, max_skew=3, required=False),
    SpreadConstraint(Selector(), ZONE, max_skew=5, required=False),
)


class _Spread(NamedTuple):
    """A pod's required constraints, or its preferred ones."""

    pod: Pod
    constraints: list[SpreadConstraint]

    def labelled(self, cluster: Cluster) -> Mask:
        """The nodes that have every constraint's key."""
        return cluster.matching(Selector.of({}, (Requirement(c.topology_key, "Exists") for c in self.constraints)))

    def counted_nodes(self, among: Mask, cluster: Cluster) -> Callable[[SpreadConstraint], Mask]:
        """Gives the nodes whose pods a constraint counts. They are found once for each pair of policies."""
        found: dict[tuple[bool, bool], Mask] = {}

        def counted(constraint: SpreadConstraint) -> Mask:
            if (policies := (constraint.honors_affinity, constraint.honors_taints)) not in found:
                nodes = among
                if constraint.honors_affinity:
                    nodes = nodes & cluster.matching(self.pod.node_selector)
                    if required := self.pod.node_affinity.required:
                        nodes &= cluster.matching(required)
                if constraint.honors_taints:
                    nodes = nodes & (cluster.untolerated(self.pod.tolerations) == 0)
                found[policies] = nodes
            return found[policies]

        return counted

    def peers(self, constraint: SpreadConstraint, cluster: Cluster) -> PodSet:
        selector = constraint.selector if constraint.selector.requirements else _NOTHING
        return cluster.pods(PodSelector(selector, frozenset([self.pod.namespace])), terminating=False)


class PodTopologySpread(FilterPlugin[_Spread], ScorePlugin[_Spread]):
    """Evens matching pods out over zones, hosts or any other label."""

    class Args(PluginArgs):
        defaulting_type: Literal["System", "List"] = "System"
        default_constraints: list[SpreadArg] = []

        @model_validator(mode="after")
        def _consistent(self) -> Self:
            if self.defaulting_type == "System" and self.default_constraints:
                raise ValueError("defaultConstraints needs defaultingType: List")
            keys = [(each.topology_key, each.when_unsatisfiable) for each in self.default_constraints]
            if len(set(keys)) < len(keys):
                raise ValueError("two defaultConstraints have the same topologyKey and whenUnsatisfiable")
            return self

    args: Args
    wakes_on = (
        Change.POD_PLACED
        | Change.POD_CHANGED
        | Change.POD_LEFT
        | Change.NODE_LABELS
        | Change.NODE_TAINTS
        | Change.NODE_REMOVED
        | Change.WORKLOAD
    )
    judges_by_shape = True

    def __init__(self, args: Args | None = None) -> None:
        super().__init__(args)
        self._system = self.args.defaulting_type == "System"
        self._defaults = _SYSTEM_DEFAULTS if self._system else [c.canonical() for c in self.args.default_constraints]
        self.watches = (Service, *CONTROLLERS.values()) if self._defaults else ()
        self.shape_ignores = {"annotations", "claims", "device_claims"}
        # A default constraint takes its selector from the pod's Services, which may read any label.
        if not any(each.required for each in self._defaults):
            self.shape_ignores.add("labels")

    def _spread(self, pod: Pod, cluster: Cluster, *, required: bool) -> _Spread | Skip:
        constraints = [each for each in pod.spread or self._defaults if each.required == required]
        if constraints and not pod.spread:
            selector = _siblings(pod, cluster)
            constraints = [each._replace(selector=selector) for each in constraints if selector.requirements]
        return _Spread(pod, constraints) if constraints else SKIP

    def pre_filter(self, pod: Pod, cluster: Cluster) -> _Spread | Skip:
        return self._spread(pod, cluster, required=True)

    def filter(self, spread: _Spread, cluster: Cluster, nodes: Mask) -> Iterator[Rejection]:
        counted = spread.counted_nodes(spread.labelled(cluster), cluster)
        for constraint in spread.constraints:
            yield from _violations(spread, constraint, counted(constraint), cluster)

    def pre_score(self, pod: Pod, cluster: Cluster) -> _Spread | Skip:
        return self._spread(pod, cluster, required=False)

    def score(self, spread: _Spread, cluster: Cluster, rows: Indexes) -> Numbers | int:
        # The system defaults must work in clusters without zones, so there a missing label skips just that constraint.
        labelled = cluster.nodes if self._system and not spread.pod.spread else spread.labelled(cluster)
        scored = labelled.take(rows)
        rows = rows[scored]
        if not len(rows):
            return 0
        raw, counted = np.zeros(len(rows)), spread.counted_nodes(labelled, cluster)
        for constraint in spread.constraints:
            topology = cluster.topology(constraint.topology_key)
            domains = topology.domains.take(rows)
            per_node = spread.peers(constraint, cluster).per_node()
            if constraint.topology_key == HOSTNAME:
                counts, distinct = per_node.take(rows), len(rows)
            else:
                counts = topology.per_domain(per_node * counted(constraint)).take(domains)
                distinct = int(np.count_nonzero(np.bincount(domains)))
            raw += (counts * math.log(distinct + 2) + (constraint.max_skew - 1)) * (domains != 0)
        raw = np.floor(raw + 0.5)
        low, high = raw.min(), raw.max()
        scores = np.zeros(len(scored))
        scores[scored] = np.floor(MAX_SCORE * (high + low - raw) / high) if high else MAX_SCORE
        return scores

    def wakes(self, event: Event, cluster: Cluster) -> Hint:
        if event.change is Change.WORKLOAD:
            return any(each.required for each in self._defaults) and (lambda pod: not pod.spread)
        if not (others := event.pods):
            return True

        def counts_them(pod: Pod) -> bool:
            if pod.namespace != others[0].namespace:
                return False
            if len(pod.spread) > MAX_HINT_RULES:
                return True
            if (spread := self.pre_filter(pod, cluster)) is SKIP:
                return False
            return any(each.selector.matches(other.labels) for each in spread.constraints for other in others)

        return counts_them


def _siblings(pod: Pod, cluster: Cluster) -> Selector:
    """What the pod's Services and its controller all select."""
    requirements = [each for service in cluster.services_of(pod) for each in service.selector.requirements]
    if (owner := pod.controller) and (kind := CONTROLLERS.get((owner.api_version, owner.kind))):
        controller = cluster.get(kind, owner.name, pod.namespace)
        if isinstance(controller, ReplicationController):
            # kube-scheduler merges these two as maps, so the controller's value for a key replaces a Service's.
            requirements = [each for each in requirements if each.key not in controller.spec.selector]
        if controller and controller.selector != _NOTHING:
            requirements += controller.selector.requirements
    return Selector.of({}, requirements)


def _violations(spread: _Spread, constraint: SpreadConstraint, counted: Mask, cluster: Cluster) -> Iterator[Rejection]:
    topology = cluster.topology(constraint.topology_key)
    labelled = topology.labelled
    yield Rejection(
        ~labelled,
        f"{_SKEWED} (missing required label)",
        resolvable=False,
        detail=lambda row: f"has {topology.describe(row)}",
    )
    peers = spread.peers(constraint, cluster)
    counts = topology.per_domain(peers.per_node() * counted)
    eligible = counts[topology.per_domain(counted) > 0]
    fewest = eligible.min() if len(eligible) >= constraint.min_domains else 0
    itself = constraint.selector.matches(spread.pod.labels)
    excess = (counts + (itself - fewest - constraint.max_skew)).take(topology.domains)

    def detail(row: int) -> str:
        held = int(counts[topology.domains[row]])
        return (
            f"{topology.describe(row)} has {held} pod(s) with {constraint.selector} and the emptiest domain "
            f"{int(fewest)}, with maxSkew {constraint.max_skew}"
        )

    def blockers() -> Blockers:
        def weights(slots: Indexes) -> Numbers:
            return counted.take(cluster.placed.row.take(slots))

        return Blockers(peers, excess, domains=topology.domains, weights=weights, exact=True)

    yield Rejection((excess > 0) & labelled, _SKEWED, detail=detail, blockers=blockers)
