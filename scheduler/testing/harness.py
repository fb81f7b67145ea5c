"""The daemon's own engine in memory, with a clock that moves only when told."""

import asyncio
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from scheduler.assembly import assemble
from scheduler.assembly.refresh import refresh_plugin
from scheduler.config import Config, load_config
from scheduler.engine.observer import Observer, PluginError
from scheduler.engine.profile import watched_kinds
from scheduler.engine.queue import State
from scheduler.engine.results import Placement, ScheduleResult
from scheduler.framework import Api, Change, Event, Plugin, Pod
from scheduler.model.kinds import AnyObject, is_over_pods
from scheduler.offline.engine import OfflineEngine
from scheduler.testing.objects import decode, decode_as, outline

log = logging.getLogger(__name__)

_REFRESH_SECONDS = 60.0
_START = 1_700_000_000.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """What one attempt decided for a pod."""

    node: str | None = None
    message: str = ""
    """Why it has no node."""
    nominated_node: str | None = None
    victims: Sequence[str] = ()
    """Their names, sorted."""


class Harness:
    """A cluster in memory. Pods are known by name, so give each its own, also across namespaces.

    `config` is the text of a configuration file, which may enable plugins from `plugin_sources`, as `--plugin` does.
    `plugins` join each of its profiles with weight 1, or take the place of the plugin that has their name.
    Nothing asynchronous runs by itself: use `refresh`, and call `pre_bind` and the like yourself.
    """

    def __init__(self, *plugins: Plugin, config: str = "", plugin_sources: Sequence[str] = (), seed: int = 0) -> None:
        loaded = _load(config)
        self._profiles = assemble(loaded, plugin_sources, extra=plugins).profiles
        self._kinds = watched_kinds(self._profiles)
        self.errors: list[BaseException] = []
        """Each exception that a plugin or an index has raised, with its traceback. They are logged too."""
        self._offline = OfflineEngine(self._profiles, loaded, now=_START, seed=seed, observer=_Errors(self.errors))
        self._engine = self._offline.engine
        self.cluster = self._engine.cluster
        self.attempts: list[tuple[str, Outcome]] = []
        """Each attempt that `run` has made, with the pod's name."""
        self.evicted: list[str] = []

    def add(self, *items: AnyObject | Mapping[str, Any]) -> None:
        """Adds or updates pods, nodes or manifests. As in the daemon, a kind that no plugin watches stays unseen."""
        for item in self._watched(items):
            self._engine.put(item)

    def remove(self, *items: AnyObject | Mapping[str, Any]) -> None:
        for item in self._watched(items):
            self._engine.remove(item)

    def _watched(self, items: Iterable[AnyObject | Mapping[str, Any]]) -> Iterator[AnyObject]:
        over_pods = [kind for kind in self._kinds if is_over_pods(kind)]
        for item in items:
            decoded = (isinstance(item, Mapping) and decode_as(item, self._kinds)) or [decode(item)]
            if isinstance(item, Pod) and over_pods:
                decoded += decode_as(outline(item), over_pods)
            yield from (each for each in decoded if type(each) in self._kinds)

    def refresh(self, api: Api | None = None) -> None:
        """Runs each plugin's `refresh` with `api`, such as a mock, and wakes pods as the daemon would.

        Without `api` it only announces new data, for a test that has given its plugin the data itself.
        """
        changed = api is None
        for profile in self._profiles:
            if api is None:
                profile.missing_data.clear()
                continue
            for plugin in profile.refreshing:
                changed |= asyncio.run(refresh_plugin(profile, plugin, api, timeout=_REFRESH_SECONDS))
        if changed:
            self._engine.notice(Event(Change.OUTSIDE))

    def advance(self, seconds: float) -> None:
        self._offline.now += seconds

    def verdict(self, pod: Pod) -> Outcome:
        """What an attempt would decide now, with its gang's waiting pods. It need not have been added."""
        self._engine.update_holds()
        results = self._engine.schedule(self._engine.unit_of(pod))
        own = next((result for result in results if result.pod.uid == pod.uid), None)
        return _outcome(own) if own else Outcome(message="its gang has enough members without it, and it found no room")

    def rejections(self, pod: Pod) -> dict[str, list[str]]:
        """By node, every reason why the pod cannot go there. A node that it fits on is left out."""
        self._engine.update_holds()
        found: dict[str, dict[str, None]] = {}
        for finding in self._engine.cycle_of(pod).filters.run(pod, self.cluster.nodes, every_rule=True).findings:
            for row in np.flatnonzero(finding.nodes).tolist():
                found.setdefault(self.cluster.node(row).name, {})[finding.rejection.reason] = None
        return {name: list(reasons) for name, reasons in found.items()}

    def scores(self, pod: Pod, plugin: str) -> dict[str, float]:
        """One plugin's score, before weighting, for each node that the pod fits on. Empty if it skips the pod."""
        cycle = self._engine.cycle_of(pod)
        if not any(each.name == plugin for each, _ in cycle.profile.scores):
            raise ValueError(f"the profile {cycle.profile.name} has no score plugin {plugin}")
        rows = np.flatnonzero(cycle.filters.run(pod, self.cluster.nodes).passing)
        scores = cycle.score(pod, rows).by_plugin.get(plugin) if len(rows) else None
        if scores is None:
            return {}
        names = [self.cluster.node(row).name for row in rows.tolist()]
        return dict(zip(names, np.broadcast_to(scores, len(rows)).tolist(), strict=True))

    def run(self, *, victims_linger: bool = False) -> dict[str, str]:
        """Schedules until no pod is ready, and returns the node of each pod that it placed.

        Victims vanish at once, or with `victims_linger` stay terminating until they are removed.
        A pod whose attempt ended in an error waits for `advance`.
        """
        placed = {}
        for results in self._offline.run(victims_linger=victims_linger):
            for result in results:
                self.attempts.append((result.pod.name, _outcome(result)))
                if isinstance(result, Placement):
                    placed[result.pod.name] = result.node_name
                else:
                    self.evicted += [victim.pod.name for victim in result.victims]
        return placed

    @property
    def pending(self) -> dict[str, Outcome]:
        """The pods that wait for a node, each with its latest outcome. That is blank if it was never tried."""
        latest, entries = dict(self.attempts), self._engine.queue.entries.values()
        return {e.pod.name: latest.get(e.pod.name, Outcome()) for e in entries if e.state is not State.IN_FLIGHT}


class _Errors(Observer):
    def __init__(self, errors: list[BaseException]) -> None:
        self._errors = errors

    def plugin_failed(self, error: PluginError) -> None:
        self._errors.append(error.__cause__ or error)
        log.error("%s", error, exc_info=error.__cause__)


def _outcome(result: ScheduleResult) -> Outcome:
    if isinstance(result, Placement):
        return Outcome(node=result.node_name)
    victims = sorted(victim.pod.name for victim in result.victims)
    return Outcome(message=result.message, nominated_node=result.nominated_node or None, victims=tuple(victims))


def _load(text: str) -> Config:
    if not text:
        return load_config(None)
    with TemporaryDirectory() as folder:
        path = Path(folder, "config.yaml")
        path.write_text(text, encoding="utf-8")
        return load_config(path)
