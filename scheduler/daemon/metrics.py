"""Every metric of the daemon: kube-scheduler's under their own names, and Berth's. Labels take few values."""

import time
from collections.abc import Callable
from functools import cache

import structlog
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Metric,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.registry import Collector

from scheduler.daemon.backlog_gauges import BacklogGauges
from scheduler.daemon.plugin_gauges import PluginGauges
from scheduler.engine.engine import Engine
from scheduler.engine.observer import Observer, PluginError
from scheduler.engine.queue import Entry, State
from scheduler.kube.events import EventRecorder
from scheduler.model.kinds import AnyObject
from scheduler.model.pod import Pod
from scheduler.model.resource import Resource

log = structlog.get_logger()

_LOG_INTERVAL_SECONDS = 60.0
_QUEUES = (State.ACTIVE, State.BACKOFF, State.UNSCHEDULABLE, State.GATED)


def _doubling(start: float, count: int) -> list[float]:
    return [start * 2**step for step in range(count)]


class _Sampled(Collector):
    """Keeps what its sources last reported. They read the engine, which the thread that serves a scrape may not."""

    def __init__(self) -> None:
        self.sources: list[Collector] = []
        self._latest: list[Metric] = []

    def sample(self) -> None:
        self._latest = [metric for source in self.sources for metric in source.collect()]

    def collect(self) -> list[Metric]:
        return self._latest


class Metrics(Observer):
    """Also the observer of the engine, the API clients and the informers."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._sampled = _Sampled()
        registry.register(self._sampled)
        self._quiet_until: dict[tuple[str, str, str], float] = {}

        # Labelled children are cached, since `labels` takes a lock and validates on every call.
        def counters(name: str, text: str, *labels: str) -> Callable[..., Counter]:
            return cache(Counter(name, text, labels, registry=registry).labels)

        def histograms(name: str, text: str, buckets: list[float], *labels: str) -> Callable[..., Histogram]:
            return cache(Histogram(name, text, labels, registry=registry, buckets=buckets).labels)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(name, text, labels, registry=registry)

        def histogram(name: str, text: str, buckets: list[float]) -> Histogram:
            return Histogram(name, text, registry=registry, buckets=buckets)

        self._attempts = counters(
            "scheduler_schedule_attempts_total", "Attempts to schedule a pod.", "result", "profile"
        )
        self._attempt_seconds = histograms(
            "scheduler_scheduling_attempt_duration_seconds",
            "How long an attempt took, binding included.",
            _doubling(0.001, 15),
            "result",
            "profile",
        )
        self.algorithm_seconds = histogram(
            "scheduler_scheduling_algorithm_duration_seconds",
            "How long it took to decide on a pod or a gang, without binding.",
            _doubling(0.001, 15),
        )
        self._point_seconds = histograms(
            "scheduler_framework_extension_point_duration_seconds",
            "How long all plugins of one extension point took.",
            _doubling(0.0001, 12),
            "extension_point",
            "status",
            "profile",
        )
        self._pod_attempts = histogram(
            "scheduler_pod_scheduling_attempts", "Attempts that a pod needed.", _doubling(1, 5)
        )
        self._pod_seconds = histograms(
            "scheduler_pod_scheduling_sli_duration_seconds",
            "From a pod's entering the queue, past its gates, to its binding.",
            _doubling(0.01, 20),
            "attempts",
        )
        self._incoming = counters(
            "scheduler_queue_incoming_pods_total", "Pods that entered a queue, by cause.", "queue", "event"
        )
        self._pending = gauge("scheduler_pending_pods", "Pods in each queue.", "queue")
        self._preemptions = Counter("scheduler_preemption_attempts_total", "Searches for victims.", registry=registry)
        self.victims = histogram("scheduler_preemption_victims", "Victims chosen by one preemption.", _doubling(1, 7))
        self.leader = gauge("leader_election_master_status", "1 on the leader and 0 on a standby.", "name")

        self._oldest = gauge("berth_oldest_pending_pod_age_seconds", "The longest wait of a pod that is not gated.")
        self._assumed = gauge("berth_assumed_pods", "Pods that have a node and are not yet seen bound.")
        self._search_seconds = histograms(
            "berth_preemption_search_duration_seconds", "One search for victims.", _doubling(0.0001, 15), "plugin"
        )
        self._exhausted = counters(
            "berth_preemption_budget_exhausted_total", "Searches that stopped at maxTrials.", "plugin"
        )
        self.evictions = counters("berth_evictions_total", "Victims, by what became of them.", "plugin", "result")
        self.unknown_bindings = Counter(
            "berth_binding_unknown_outcomes_total", "Bindings that got no definite answer.", registry=registry
        )
        self.kubelet_rejections = counters(
            "berth_kubelet_rejections_total", "Berth's pods that a kubelet refused to run.", "reason"
        )
        self._set_aside = counters(
            "berth_set_aside_total", "Attempts that were stopped for taking too long.", "profile"
        )
        self._plugin_errors = counters(
            "berth_plugin_errors_total", "Calls that raised or returned nonsense.", "plugin", "extension_point"
        )
        self._plugin_stalls = counters(
            "berth_plugin_slow_calls_total", "Calls that blocked for over 0.1 s.", "plugin", "extension_point"
        )
        self.extender_errors = counters("berth_extender_errors_total", "Failed calls.", "extender", "verb")
        self._requests = counters("berth_api_requests_total", "API requests.", "verb", "resource", "code")
        self._request_seconds = histograms(
            "berth_api_request_duration_seconds", "API requests.", _doubling(0.001, 15), "verb", "resource"
        )
        self._lists = histograms("berth_informer_list_duration_seconds", "Full lists.", _doubling(0.01, 14), "resource")
        self._watches = counters("berth_informer_watch_restarts_total", "Watches that ended.", "resource")
        self._changes = counters("berth_informer_events_total", "Changes seen by watch.", "resource", "type")
        self._undecodable = counters(
            "berth_informer_undecodable_objects_total", "Objects that could not be read.", "resource"
        )
        self._event_backlog = gauge("berth_event_backlog", "Events waiting to be written.")
        self._events_dropped = Counter("berth_events_dropped_total", "Events that were given up.", registry=registry)
        self._dropped_seen = 0
        self.loop_delay = histogram("berth_event_loop_delay_seconds", "How late a timer ran.", _doubling(0.001, 15))

    def start_at_zero(self, engine: Engine) -> None:
        """A counter that first appears at 1 hides that step from `rate`."""
        self._sampled.sources += [PluginGauges(engine, self), BacklogGauges(engine)]
        for name, profile in engine.profiles.items():
            self._set_aside(name)
            for result in ("scheduled", "unschedulable", "error"):
                self._attempts(result, name)
            for plugin in profile.post_filters:
                self._exhausted(plugin.name)
                for result in ("evicted", "refused", "failed"):
                    self.evictions(plugin.name, result)

    def sample(self, engine: Engine, recorder: EventRecorder) -> None:
        """Reads the gauges. Call it on the main loop before each scrape."""
        self._sampled.sample()
        backlog = engine.backlog()
        for queue in _QUEUES:
            self._pending.labels(queue).set(backlog.pods[queue])
        self._oldest.set(backlog.longest_wait)
        self._assumed.set(backlog.assumed)
        self._event_backlog.set(recorder.backlog)
        self._events_dropped.inc(recorder.dropped - self._dropped_seen)
        self._dropped_seen = recorder.dropped

    def attempt(self, result: str, profile: str, seconds: float) -> None:
        self._attempts(result, profile).inc()
        self._attempt_seconds(result, profile).observe(seconds)

    def scheduled(self, entry: Entry, now: float) -> None:
        self._pod_attempts.observe(entry.attempts)
        attempts = str(entry.attempts) if entry.attempts < 15 else "15+"
        self._pod_seconds(attempts).observe(now - (entry.first_active or now))

    def extension_point(self, point: str, status: str, profile: str, seconds: float) -> None:
        self._point_seconds(point, status, profile).observe(seconds)

    def queued(self, queue: str, event: str) -> None:
        self._incoming(queue, event).inc()

    def preemption_searched(self, plugin: str, seconds: float, *, exhausted: bool) -> None:
        self._preemptions.inc()
        self._search_seconds(plugin).observe(seconds)
        if exhausted:
            self._exhausted(plugin).inc()

    def plugin_failed(self, error: PluginError) -> None:
        self._plugin_errors(error.plugin, error.point).inc()
        if self._may_log("failed", error.plugin, error.point):
            log.error("a plugin failed", plugin=error.plugin, point=error.point, exc_info=error.__cause__)

    def set_aside(self, pod: Pod, seconds: float) -> None:
        self._set_aside(pod.scheduler_name).inc()
        log.warning("set a pod aside, because its attempt took too long", pod=str(pod), seconds=round(seconds, 3))

    def cache_rebuilt(self, item: AnyObject, error: Exception) -> None:
        where = {"resource": str(item.resource), "namespace": item.namespace, "name": item.name}
        log.error("failed to apply a change, and rebuilt the cache", **where, exc_info=error)

    def plugin_slow(self, plugin: str, point: str, seconds: float) -> None:
        self._plugin_stalls(plugin, point).inc()
        if self._may_log("slow", plugin, point):
            log.warning("a slow plugin held up scheduling", plugin=plugin, point=point, seconds=round(seconds, 3))

    def _may_log(self, fault: str, plugin: str, point: str) -> bool:
        now = time.monotonic()
        if now < self._quiet_until.get((fault, plugin, point), now):
            return False
        self._quiet_until[fault, plugin, point] = now + _LOG_INTERVAL_SECONDS
        return True

    def request(self, verb: str, resource: str, code: str, seconds: float) -> None:
        self._requests(verb, resource, code).inc()
        self._request_seconds(verb, resource).observe(seconds)

    def listed(self, resource: Resource, seconds: float) -> None:
        self._lists(resource.plural).observe(seconds)

    def watch_restarted(self, resource: Resource) -> None:
        self._watches(resource.plural).inc()

    def event(self, resource: Resource, kind: str) -> None:
        self._changes(resource.plural, kind).inc()

    def undecodable(self, resource: Resource) -> None:
        self._undecodable(resource.plural).inc()
