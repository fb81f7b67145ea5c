"""A pod's placement rules: node affinity, pod affinity and topology spread."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from scheduler.model.meta import Fields
from scheduler.model.selectors import (
    NOTHING,
    NodeSelector,
    NodeSelectorFields,
    NodeTermFields,
    PodSelector,
    Selector,
    SelectorFields,
)

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class NodeAffinity(NamedTuple):
    required: NodeSelector | None = None
    preferred: tuple[tuple[int, NodeSelector], ...] = ()


class AffinityTerm(NamedTuple):
    """A wish to be near some pods, or away from them. A weight of 0 makes it a requirement."""

    pods: PodSelector
    topology_key: str
    repels: bool
    weight: int = 0
    repeat: int = 0
    """Tells apart equal terms of one pod, because a term that is listed twice scores twice."""


class SpreadConstraint(NamedTuple):
    selector: Selector
    topology_key: str
    max_skew: int
    required: bool
    min_domains: int = 1
    honors_affinity: bool = True
    honors_taints: bool = False


class _PreferredNodes(Fields, frozen=True):
    weight: int = 0
    preference: NodeTermFields = NodeTermFields()


class NodeAffinityFields(Fields, frozen=True):
    required: NodeSelectorFields | None = msgspec.field(default=None, name=_REQUIRED)
    preferred: tuple[_PreferredNodes, ...] = msgspec.field(default=(), name=_PREFERRED)

    def canonical(self) -> NodeAffinity:
        return NodeAffinity(
            self.required.canonical() if self.required else None,
            tuple((each.weight, NodeSelector((each.preference.canonical(),))) for each in self.preferred),
        )


class _PodTerm(Fields, frozen=True):
    topology_key: str = ""
    label_selector: SelectorFields | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: SelectorFields | None = None

    def canonical(self, own_namespace: str, *, repels: bool, weight: int = 0) -> AffinityTerm:
        by_label = Selector.parse(self.namespace_selector) if self.namespace_selector else None
        namespaces = self.namespaces if self.namespaces or by_label else (own_namespace,)
        pods = PodSelector(Selector.parse(self.label_selector), frozenset(namespaces), by_label)
        return AffinityTerm(pods, self.topology_key, repels, weight)


class _PreferredPods(Fields, frozen=True):
    weight: int
    pod_affinity_term: _PodTerm


class _PodAffinity(Fields, frozen=True):
    required: tuple[_PodTerm, ...] = msgspec.field(default=(), name=_REQUIRED)
    preferred: tuple[_PreferredPods, ...] = msgspec.field(default=(), name=_PREFERRED)


class AffinityFields(Fields, frozen=True):
    node_affinity: NodeAffinityFields = NodeAffinityFields()
    pod_affinity: _PodAffinity = _PodAffinity()
    pod_anti_affinity: _PodAffinity = _PodAffinity()

    def pod_terms(self, namespace: str) -> tuple[AffinityTerm, ...]:
        terms: list[AffinityTerm] = []
        for repels, side in ((False, self.pod_affinity), (True, self.pod_anti_affinity)):
            terms += (term.canonical(namespace, repels=repels) for term in side.required)
            terms += (
                each.pod_affinity_term.canonical(namespace, repels=repels, weight=each.weight)
                for each in side.preferred
                if each.weight
            )
        seen: Counter[AffinityTerm] = Counter()
        for index, term in enumerate(terms):
            terms[index] = term._replace(repeat=seen[term])
            seen[term] += 1
        return tuple(terms)


class SpreadFields(Fields, frozen=True):
    topology_key: str
    max_skew: int
    when_unsatisfiable: str
    label_selector: SelectorFields | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: int | None = None
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None

    def canonical(self, own_labels: Mapping[str, str]) -> SpreadConstraint:
        selector = Selector.parse(self.label_selector)
        if selector != NOTHING:
            own = {key: own_labels[key] for key in self.match_label_keys if key in own_labels}
            selector = Selector.of(own, selector.requirements)
        return SpreadConstraint(
            selector,
            self.topology_key,
            self.max_skew,
            required=self.when_unsatisfiable == "DoNotSchedule",
            min_domains=self.min_domains or 1,
            honors_affinity=self.node_affinity_policy != "Ignore",
            honors_taints=self.node_taints_policy == "Honor",
        )
