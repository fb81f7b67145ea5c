"""Exports who is waiting and why: the queue by namespace, and by the plugins that rejected its pods."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from scheduler.engine.engine import Engine
from scheduler.engine.queue import Entry, State
from scheduler.framework import FilterPlugin, PostFilterPlugin

MAY_WAIT_ANNOTATION = "berth/may-wait"
MAX_NAMESPACES = 100
OTHER_NAMESPACES = "(other)"
# Prometheus gives every series the `namespace` that Berth itself runs in.
_NAMESPACE_LABEL = "pod_namespace"


@dataclass(slots=True)
class _Waiting:
    pods: int = 0
    gangs: set[Hashable] = field(default_factory=set)
    longest: dict[bool, float] = field(default_factory=dict)
    """The longest wait among the pods that are marked as allowed to wait, and among the others."""

    def waited(self, seconds: float, *, may_wait: bool) -> None:
        self.longest[may_wait] = max(seconds, self.longest.get(may_wait, 0.0))

    def merge(self, other: "_Waiting") -> None:
        self.pods += other.pods
        self.gangs |= other.gangs
        for may_wait, seconds in other.longest.items():
            self.waited(seconds, may_wait=may_wait)


class BacklogGauges(Collector):
    """Walks the queue at each scrape, so a namespace's series end when its last pod is bound."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def collect(self) -> Iterable[Metric]:
        assumed = self._engine.cache.assumed
        entries = [entry for uid, entry in self._engine.queue.entries.items() if uid not in assumed]
        return [*self._by_namespace(entries), self._by_plugin(entries)]

    def _by_namespace(self, entries: list[Entry]) -> Iterator[Metric]:
        pods = GaugeMetricFamily(
            "berth_namespace_pending_pods", "Pods that have no node and are not gated.", labels=[_NAMESPACE_LABEL]
        )
        gangs = GaugeMetricFamily("berth_waiting_gangs", "Gangs with such a pod.", labels=[_NAMESPACE_LABEL])
        oldest = GaugeMetricFamily(
            "berth_namespace_oldest_pending_pod_age_seconds",
            "The longest wait of such a pod.",
            labels=[_NAMESPACE_LABEL, "may_wait"],
        )
        for namespace, waiting in _bounded(self._waiting(entries)).items():
            pods.add_metric([namespace], waiting.pods)
            gangs.add_metric([namespace], len(waiting.gangs))
            for may_wait, seconds in waiting.longest.items():
                oldest.add_metric([namespace, str(may_wait).lower()], seconds)
        yield from (pods, gangs, oldest)

    def _waiting(self, entries: list[Entry]) -> dict[str, _Waiting]:
        now, by_namespace = self._engine.cache.clock(), defaultdict[str, _Waiting](_Waiting)
        for entry in entries:
            if entry.state is not State.GATED:
                waiting = by_namespace[entry.pod.namespace]
                waiting.pods += 1
                if entry.gang:
                    waiting.gangs.add(entry.gang)
                may_wait = entry.pod.annotations.get(MAY_WAIT_ANNOTATION) == "true"
                waiting.waited(now - (entry.waiting_since or now), may_wait=may_wait)
        return by_namespace

    def _by_plugin(self, entries: list[Entry]) -> Metric:
        gauge = GaugeMetricFamily(
            "scheduler_unschedulable_pods",
            "Pods that each plugin rejected in their last attempt, or holds back. A pod counts for each such plugin.",
            labels=["plugin", "profile"],
        )
        rejected = Counter((name, entry.pod.scheduler_name) for entry in entries for name in entry.rejectors)
        for profile in self._engine.profiles.values():
            for name, plugin in profile.plugins.items():
                # Preemption is listed among a pod's rejectors only so that its events wake the pod.
                if isinstance(plugin, FilterPlugin) or (
                    rejected[name, profile.name] and not isinstance(plugin, PostFilterPlugin)
                ):
                    gauge.add_metric([name, profile.name], rejected[name, profile.name])
        return gauge


def _bounded(by_namespace: dict[str, _Waiting]) -> dict[str, _Waiting]:
    """Keeps the namespaces that are closest to an alert, and sums up the rest."""
    names = sorted(by_namespace, key=lambda name: (-by_namespace[name].longest.get(False, -1), name))
    kept = {name: by_namespace[name] for name in names[:MAX_NAMESPACES]}
    for name in names[MAX_NAMESPACES:]:
        kept.setdefault(OTHER_NAMESPACES, _Waiting()).merge(by_namespace[name])
    return kept
