"""PreFilter and Filter: which nodes a pod may take, and why not the others."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from scheduler.cache.cache import Cache
from scheduler.cache.columns import read_only
from scheduler.cache.trial import Trial
from scheduler.engine.observer import Observer, Step
from scheduler.engine.profile import Profile
from scheduler.engine.results import Placement
from scheduler.framework import (
    SKIP,
    Cluster,
    FilterPlugin,
    Finding,
    Mask,
    Narrowed,
    Pod,
    Refusal,
    Rejection,
)


@dataclass(slots=True)
class FilterResult:
    passing: Mask
    findings: list[Finding] = field(default_factory=list)
    refusal: str = ""
    """Why a PreFilter ruled out every node, if one did."""
    with_nominees: int = 0
    """The first this many findings were made with nominated pods counted as placed."""

    def reject(self, plugin: str, rejection: Rejection, among: Mask, *, reports_all: bool = False) -> None:
        nodes = rejection.nodes & among
        if np.count_nonzero(nodes):
            self.findings.append(Finding(plugin, nodes, rejection, reports_all))
            self.passing = self.passing & ~nodes

    def rule_out(self, plugin: str, nodes: Mask, reason: str) -> None:
        """Rejects those of the nodes that still pass, for a reason that no eviction can cure."""
        self.reject(plugin, Rejection(nodes, reason, resolvable=False), self.passing)


class Filters:
    """Runs one profile's PreFilter and Filter plugins, on many nodes at once.

    It also answers the question that preemption, gangs and the last check before a Binding share: would this pod fit
    on this node if those pods were gone?
    """

    def __init__(self, cache: Cache, profile: Profile, observer: Observer) -> None:
        self._cache = cache
        self.profile = profile
        self._observer = observer
        self.cluster = Cluster(cache)
        self._with_nominees = Cluster(cache, with_nominees=True)

    def run(self, pod: Pod, nodes: Mask, *, every_rule: bool = False, timed: bool = False) -> FilterResult:
        """A node must pass both with and without the nominees of the pod's priority or higher.

        A node is dropped at the first plugin that it fails, unless `every_rule` is set.
        """
        self._cache.focus(pod)
        filtered = FilterResult(nodes)
        profile = self.profile.name if timed else ""
        if self._cache.nominations.index.table.pods:
            self._run_plugins(pod, self._with_nominees, filtered, nodes if every_rule else None, profile)
            filtered.with_nominees = len(filtered.findings)
            if not every_rule and not filtered.passing.any():
                return filtered
            profile = ""
        self._run_plugins(pod, self.cluster, filtered, nodes if every_rule else None, profile)
        return filtered

    def only(self, plugins: Sequence[FilterPlugin[Any]]) -> "Filters":
        return Filters(self._cache, replace(self.profile, filters=plugins), self._observer)

    def enforcing(self, resource: str) -> dict[str, Mask | bool]:
        """By plugin, the nodes on which it lets no pod take more of a resource than is free."""
        found: dict[str, Mask | bool] = {}
        with Step(self._observer, "Filter") as step:
            for plugin in self.profile.filters:
                step.running(plugin)
                if not isinstance(nodes := plugin.enforces_allocatable(resource, self.cluster), bool):
                    check_mask(nodes, self.cluster.nodes, of="enforces_allocatable")
                if nodes is not False:
                    found[plugin.name] = nodes
        return found

    @contextmanager
    def ignoring_holds(self) -> Iterator[None]:
        holds, before = self._cache.holds, self._cache.holds.ignored
        holds.ignored = True
        try:
            yield
        finally:
            holds.ignored = before

    def on_node(self, pod: Pod, node_name: str) -> FilterResult:
        return self.run(pod, self.cluster.named([node_name]))

    def fits(self, pod: Pod, node_name: str, *, without: Iterable[Pod] = (), preempting: bool = False) -> bool:
        """Whether the pod would pass on the node with `without` gone. See `trial_without` for `preempting`."""
        with self.trial_without(without, preemptors=[pod] if preempting else ()):
            return bool(self.on_node(pod, node_name).passing.any())

    @contextmanager
    def trial_without(
        self, pods: Iterable[Pod], *, preemptors: Iterable[Pod] = (), placing: Iterable[Placement] = ()
    ) -> Iterator[tuple[Trial, list[float]]]:
        """Opens a trial in which `pods` are gone, and those in `placing` are on their nodes.

        A preemptor waits for its room, so what is about to be released, such as a detaching volume, is free for
        `preemptors`. It is not free for a pod that is about to be bound.
        Yields the trial, and since when each released thing has been unused.
        """
        with Trial(self._cache) as trial:
            released = [since for pod in preemptors for since in trial.release_unused(pod)]
            for pod in pods:
                trial.remove(pod)
            for each in placing:
                trial.place(each.pod, each.node_name, each.reserved)
            yield trial, released

    def _run_plugins(
        self, pod: Pod, cluster: Cluster, filtered: FilterResult, always: Mask | None, profile: str
    ) -> None:
        """`always` holds the nodes to ask every plugin about. Without it, each is asked about those still passing."""
        prepared: list[tuple[FilterPlugin[Any], Any]] = []
        narrowed: dict[str, Mask] = {}
        with Step(self._observer, "PreFilter", profile) as step:
            for plugin in self.profile.filters:
                step.running(plugin)
                state = plugin.pre_filter(pod, cluster)
                if state is SKIP:
                    continue
                if isinstance(state, Refusal):
                    step.status = "UnschedulableAndUnresolvable"
                    filtered.refusal = filtered.refusal or str(state.reason)
                    rejection = Rejection(cluster.nodes, str(state.reason), resolvable=False)
                    filtered.reject(plugin.name, rejection, filtered.passing if always is None else always)
                    if always is None:
                        return
                    continue
                if isinstance(state, Narrowed):
                    narrowed[plugin.name], state = cluster.named(state.node_names), state.state
                prepared.append((plugin, state))
        if always is None:
            reason = f"node(s) didn't satisfy plugin(s) [{' '.join(sorted(narrowed))}]" if narrowed else ""
            for name, allowed in narrowed.items():
                filtered.rule_out(name, ~allowed, reason)
        with Step(self._observer, "Filter", profile) as step:
            for plugin, state in prepared:
                step.running(plugin)
                among = filtered.passing if always is None else always
                for rejection in plugin.filter(state, cluster, read_only(among)):
                    _check(rejection, among)
                    filtered.reject(plugin.name, rejection, among, reports_all=plugin.reports_all)
                if always is not None and plugin.name in narrowed:
                    reason = f"node(s) didn't satisfy plugin(s) [{plugin.name}]"
                    filtered.rule_out(plugin.name, ~narrowed[plugin.name], reason)
                if always is None and filtered.passing is not among and not filtered.passing.any():
                    step.status = "Unschedulable"
                    return


def _check(rejection: object, like: Mask) -> None:
    if not isinstance(rejection, Rejection):
        raise TypeError(f"filter must yield Rejection objects, not {type(rejection).__name__}")
    if not isinstance(rejection.reason, str) or not rejection.reason:
        raise TypeError(f"a rejection's reason must be some text, not {rejection.reason!r}")
    check_mask(rejection.nodes, like, of="a rejection")
    if not isinstance(rejection.resolvable, bool):
        check_mask(rejection.resolvable, like, of="a rejection")


def check_mask(mask: object, like: Mask, *, of: str) -> None:
    if not isinstance(mask, np.ndarray) or mask.dtype != np.bool_ or mask.shape != like.shape:
        raise TypeError(f"{of} needs a boolean array of {len(like)} entries, like cluster.nodes")
