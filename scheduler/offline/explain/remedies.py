"""Searches for small changes that would let the pod onto a node. Each is offered only if the filters then pass."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from scheduler.cache.trial import Trial
from scheduler.engine.results import Placement
from scheduler.framework import Finding, Node, Pod
from scheduler.model.meta import FrozenMap
from scheduler.model.node import Toleration, untolerated
from scheduler.model.quantity import format_amount
from scheduler.model.rules import NodeAffinity
from scheduler.model.selectors import Selector
from scheduler.offline.explain.blockers import Movers
from scheduler.offline.explain.nodes import excess_of
from scheduler.offline.explain.playthrough import Playthrough
from scheduler.offline.explain.report import Cause, Remedy
from scheduler.offline.queued import QueuedCluster
from scheduler.offline.serving import is_node_bound

_OFFERED = 4
_CAUSES_TRIED = 8
_NODES_TRIED = 3
_MOST_CHANGES = 6
_MIB = 2**20
_CHANGED_FIELDS = ("tolerations", "node_selector", "node_affinity", "requests")


@dataclass(slots=True)
class Trying:
    """What the searches for remedies work with."""

    cluster: QueuedCluster
    movers: Movers
    play: Playthrough
    health_taints: tuple[str, ...]
    """The prefixes of the taints that say that a node is unhealthy."""


@dataclass(slots=True)
class Found:
    """A remedy, with the pod and the node as it leaves them."""

    pod: Pod
    node: Node
    changes: list[str] = field(default_factory=list)
    moved: list[Pod] = field(default_factory=list)
    only_moves: bool = True
    stranded: bool = False
    """Whether a moved pod's replacement would find no node."""


def find_remedies(pod: Pod, causes: Iterable[Cause], trying: Trying) -> list[Found]:
    """For the closest nodes of each cause, one remedy that shrinks the pod and one that moves other pods instead."""
    found: dict[tuple[str, ...], Found] = {}
    for cause in list(causes)[:_CAUSES_TRIED]:
        for shrink in (True, False):
            tries = (_RemedySearch(pod, name, trying, shrink=shrink).run() for name in cause.nodes[:_NODES_TRIED])
            if remedy := next(filter(None, tries), None):
                found.setdefault(tuple(remedy.changes), remedy)
    return list(found.values())


def shortest(remedies: Iterable[Remedy]) -> list[Remedy]:
    remedies = sorted(remedies, key=lambda remedy: len(remedy.changes))
    return [each for each in remedies if len(each.changes) <= len(remedies[0].changes) + 1][:_OFFERED]


def for_whole_gang(found: Found, member: Pod, unit: Sequence[Pod], cluster: QueuedCluster) -> Remedy | None:
    """The remedy, if it admits the gang when it is applied to its one member, or else to every member like it."""
    if found.moved:
        return None
    cache, remedy = cluster.engine.cache, None
    changed = {
        name: getattr(found.pod, name) for name in _CHANGED_FIELDS if getattr(found.pod, name) != getattr(member, name)
    }
    alike = {pod.uid for pod in unit if all(getattr(pod, name) == getattr(member, name) for name in changed)}
    original = cluster.engine.cluster.node(cluster.engine.cluster.row(found.node.name))
    cache.put(found.node)
    try:
        for uids, more in (({member.uid}, []), (alike, ["do the same for every member like it"])):
            members = [replace(pod, **changed) if pod.uid in uids else pod for pod in unit]
            if not remedy and all(isinstance(it, Placement) for it in cluster.schedule(members, preempting=False)):
                remedy = Remedy(found.node.name, found.changes + more)
    finally:
        cache.put(original)
    return remedy


class _RemedySearch:
    """Fixes one node's first failure, again and again, until the node passes or a failure has no known fix."""

    def __init__(self, pod: Pod, node_name: str, trying: Trying, *, shrink: bool) -> None:
        engine = trying.cluster.engine
        self._pod = pod
        self._trying = trying
        self._cache = engine.cache
        self._filters = engine.cycle_of(pod).filters
        self._shrink = shrink
        self._cluster = engine.cluster
        self._row = self._cluster.row(node_name)
        self._moved: list[Pod] = []

    @property
    def _node(self) -> Node:
        return self._cluster.node(self._row)

    def run(self) -> Found | None:
        original, changes = self._node, list[str]()
        try:
            with Trial(self._cache) as trial:
                while findings := self._filters.on_node(self._pod, original.name).findings:
                    before = len(self._moved)
                    change = self._fix(findings[0], trial)
                    if len(changes) == _MOST_CHANGES or not (change or len(self._moved) > before):
                        return None
                    changes += [change] if change else []
                found = Found(self._pod, self._node, changes, self._moved, only_moves=not changes)
                if self._moved:
                    trial.place(self._pod, original.name)
                    found.stranded = bool(self._trying.play.place_replacements(self._moved, trial, {}))
                    names = ", ".join(map(str, self._moved))
                    changes.append(
                        f"stop {names}, for which no other node has room" if found.stranded else f"move {names} away"
                    )
        finally:
            self._cache.put(original)
        return found if changes else None

    def _fix(self, finding: Finding, trial: Trial) -> str | None:
        """Changes the pod or the node and says how, or else adds the pods in the way to `_moved`."""
        match finding.plugin:
            case "NodeUnschedulable":
                return self._uncordon()
            case "TaintToleration":
                return self._tolerate()
            case "NodeAffinity":
                return self._relax_selector()
            case "NodeResourcesFit" if self._shrink and (resource := self._lacking_resource(finding)):
                return self._request_less(resource, int(excess_of(finding)[self._row]))
        for pod in self._trying.movers.for_node(finding, self._row):
            trial.evict(pod)
            self._moved.append(pod)
        return None

    def _uncordon(self) -> str:
        taints = tuple(taint for taint in self._node.taints if taint.key != "node.kubernetes.io/unschedulable")
        self._cache.put(replace(self._node, unschedulable=False, taints=taints))
        return "uncordon the node"

    def _tolerate(self) -> str:
        taints = untolerated(self._node.taints, self._pod.tolerations)
        added = (Toleration(taint.key, "Equal", taint.value, taint.effect) for taint in taints)
        self._pod = replace(self._pod, tolerations=(*self._pod.tolerations, *added))
        # Tolerating an unhealthy node would get the pod placed, but not running.
        unhealthy = all(taint.key.startswith(self._trying.health_taints) for taint in taints)
        return f"{'clear the condition behind' if unhealthy else 'tolerate'} the taint {', '.join(map(str, taints))}"

    def _relax_selector(self) -> str | None:
        pod, node = self._pod, self._node
        wanted = pod.node_selector.requirements
        if unmet := [each for each in wanted if not each.accepts(node.labels.get(each.key))]:
            self._pod = replace(pod, node_selector=Selector(tuple(each for each in wanted if each not in unmet)))
            return f"drop {', '.join(map(str, unmet))} from the pod's nodeSelector"
        required = pod.node_affinity.required
        if required is None or required.matches(node.name, node.labels) or is_node_bound(pod):
            return None
        self._pod = replace(pod, node_affinity=NodeAffinity(preferred=pod.node_affinity.preferred))
        return f"relax the pod's node affinity, which {required.unmet(node.name, node.labels)}"

    def _lacking_resource(self, finding: Finding) -> str | None:
        """The resource without which the pod would not fail this rule. A pod cannot ask for fewer `pods`."""
        amounts = self._pod.requests.amounts
        for resource in amounts.keys() - {"pods"}:
            smaller = self._requesting({name: amount for name, amount in amounts.items() if name != resource})
            if all(each.rule != finding.rule for each in self._filters.on_node(smaller, self._node.name).findings):
                return resource
        return None

    def _requesting(self, amounts: dict[str, int]) -> Pod:
        return replace(self._pod, requests=self._pod.requests._replace(amounts=FrozenMap(amounts)))

    def _request_less(self, resource: str, excess: int) -> str | None:
        amounts = self._pod.requests.amounts
        amount = amounts[resource] - excess
        if resource in ("memory", "ephemeral-storage"):
            amount -= amount % _MIB
        if amount <= 0:
            return None
        self._pod = self._requesting({**amounts, resource: amount})
        return f"lower the pod's {resource} request to {format_amount(resource, amount)}"
