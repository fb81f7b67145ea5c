"""Exports the gauges that plugins declare."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from prometheus_client import Metric
from prometheus_client.registry import Collector

from scheduler.assembly.discovery import BUILT_IN
from scheduler.engine.engine import Engine
from scheduler.engine.observer import Observer, PluginError, Step
from scheduler.engine.profile import declared


class PluginGauges(Collector):
    """A gauge with no sample reads 0, and so do those of disabled built-in plugins, which dashboards expect."""

    def __init__(self, engine: Engine, observer: Observer) -> None:
        self._engine = engine
        self._observer = observer

    def collect(self) -> Iterable[Metric]:
        gauges: dict[str, Metric] = {}
        plugins = [each for each in self._engine.plugins.values() if declared(each, "gauges")]
        for texts in [each.gauges for each in BUILT_IN.values()] + [each.gauges for each in plugins]:
            gauges |= {name: Metric(name, text, "gauge") for name, text in texts.items()}
        # Plugins may share a gauge, and Prometheus accepts each series only once.
        totals = {name: defaultdict[frozenset[tuple[str, str]], float](float) for name in gauges}
        for plugin in plugins:
            with suppress(PluginError), Step(self._observer, "Measure") as step:
                step.running(plugin)
                for name, value, labels in plugin.measure(self._engine.cluster):
                    totals[name][frozenset((str(key), str(text)) for key, text in labels.items())] += float(value)
        for name, gauge in gauges.items():
            for pairs, total in (totals[name] or {frozenset(): 0.0}).items():
                gauge.add_sample(name, dict(pairs), total)
        return gauges.values()
