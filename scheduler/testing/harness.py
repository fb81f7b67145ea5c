"""The daemon's own engine in memory, with a clock that moves only when told."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import numpy as np

from scheduler import framework
from scheduler.assembly import build_profiles
from scheduler.config import Config, load_config
from scheduler.engine.profile import Profile
from scheduler.engine.queue import State
from scheduler.engine.results import Placement, ScheduleResult
from scheduler.framework import Plugin, Pod
from scheduler.model.kinds import AnyObject
from scheduler.offline.engine import OfflineEngine
from scheduler.testing.objects import decode

T = TypeVar("T", bound=Plugin)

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
    Nothing asynchronous runs: call `refresh`, `pre_bind` and the like yourself.
    """

    def __init__(self, *plugins: Plugin, config: str = "", plugin_sources: Sequence[str] = (), seed: int = 0) -> None:
        loaded = _load(config)
        profiles = [_joined(profile, plugins) for profile in build_profiles(loaded, plugin_sources)]
        self._offline = OfflineEngine(profiles, loaded, now=_START, seed=seed)
        self._engine = self._offline.engine
        self.cluster = self._engine.cluster
        self.attempts: list[tuple[str, Outcome]] = []
        """Each attempt that `run` has made, with the pod's name."""
        self.evicted: list[str] = []

    def add(self, *items: AnyObject | Mapping[str, Any]) -> None:
        """Adds or updates pods, nodes, or manifests of any kind that scheduling reads."""
        for item in items:
            self._engine.put(decode(item))

    def remove(self, *items: AnyObject | Mapping[str, Any]) -> None:
        for item in items:
            self._engine.remove(decode(item))

    def advance(self, seconds: float) -> None:
        self._offline.now += seconds

    def verdict(self, pod: Pod) -> Outcome:
        """What an attempt would decide now. The pod need not have been added, and nothing changes."""
        return _outcome(self._engine.schedule([pod])[0])

    def rejections(self, pod: Pod) -> dict[str, list[str]]:
        """By node, every reason why the pod cannot go there. A node that it fits on is left out."""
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
        for verdicts in self._offline.run(victims_linger=victims_linger):
            for verdict in verdicts:
                self.attempts.append((verdict.pod.name, _outcome(verdict)))
                if isinstance(verdict, Placement):
                    placed[verdict.pod.name] = verdict.node_name
                else:
                    self.evicted += [victim.pod.name for victim in verdict.victims]
        return placed

    @property
    def pending(self) -> dict[str, Outcome]:
        """The pods that wait for a node, each with its latest outcome. That is blank if it was never tried."""
        latest, entries = dict(self.attempts), self._engine.queue.entries.values()
        return {e.pod.name: latest.get(e.pod.name, Outcome()) for e in entries if e.state is not State.IN_FLIGHT}


def _outcome(verdict: ScheduleResult) -> Outcome:
    if isinstance(verdict, Placement):
        return Outcome(node=verdict.node_name)
    victims = sorted(victim.pod.name for victim in verdict.victims)
    return Outcome(message=verdict.message, nominated_node=verdict.nominated_node or None, victims=tuple(victims))


def _load(text: str) -> Config:
    if not text:
        return load_config(None)
    with TemporaryDirectory() as folder:
        path = Path(folder, "config.yaml")
        path.write_text(text, encoding="utf-8")
        return load_config(path)


def _joined(profile: Profile, plugins: Sequence[Plugin]) -> Profile:
    def at(point: Any, present: Sequence[T]) -> list[T]:
        given: list[Any] = [plugin for plugin in plugins if isinstance(plugin, point)]
        return list({plugin.name: plugin for plugin in (*present, *given)}.values())

    weights = {plugin.name: weight for plugin, weight in profile.scores}
    scores = at(framework.ScorePlugin, [plugin for plugin, _ in profile.scores])
    gangs = at(framework.GangPlugin, [profile.gangs] if profile.gangs else [])
    return replace(
        profile,
        pre_enqueue=at(framework.PreEnqueuePlugin, profile.pre_enqueue),
        queue_sort=at(framework.QueueSortPlugin, [profile.queue_sort])[-1],
        gangs=gangs[-1] if gangs else None,
        filters=at(framework.FilterPlugin, profile.filters),
        post_filters=at(framework.PostFilterPlugin, profile.post_filters),
        scores=[(plugin, weights.get(plugin.name, 1)) for plugin in scores],
        reserve=at(framework.ReservePlugin, profile.reserve),
    )
