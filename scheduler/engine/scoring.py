"""PreScore and Score: how good each feasible node is."""

from typing import NamedTuple

import numpy as np

from scheduler.cache.columns import read_only
from scheduler.engine.observer import Observer, Step
from scheduler.engine.profile import Profile
from scheduler.framework import MAX_SCORE, SKIP, Cluster, Indexes, Numbers, Pod


class Scores(NamedTuple):
    total: Numbers
    by_plugin: dict[str, Numbers | int]
    """Before weighting. A plugin that skipped the pod is absent."""


def score_nodes(pod: Pod, rows: Indexes, cluster: Cluster, profile: Profile, observer: Observer) -> Scores:
    prepared = []
    with Step(observer, "PreScore", profile.name) as step:
        for plugin, weight in profile.scores:
            step.running(plugin)
            if (state := plugin.pre_score(pod, cluster)) is not SKIP:
                prepared.append((plugin, weight, state))
    rows, by_plugin = read_only(rows), {}
    total: Numbers | float = 0.0
    with Step(observer, "Score", profile.name) as step:
        for plugin, weight, state in prepared:
            step.running(plugin)
            scores = by_plugin[plugin.name] = plugin.score(state, cluster, rows)
            _check(scores, rows)
            if isinstance(scores, np.ndarray):
                total = np.add(total, scores if weight == 1 else scores * float(weight), dtype=np.float64)
            elif scores:
                total += float(scores) * weight
    return Scores(total if isinstance(total, np.ndarray) else np.full(len(rows), total), by_plugin)


def _check(scores: object, rows: Indexes) -> None:
    if isinstance(scores, np.ndarray) and scores.shape == rows.shape and scores.dtype.kind in "biuf":
        low, high = scores.min(), scores.max()
    elif isinstance(scores, int | float | np.integer | np.floating):
        low = high = scores
    else:
        raise TypeError(f"score must return a number, or an array with one for each of the {len(rows)} rows")
    if not 0 <= low <= high <= MAX_SCORE:
        raise ValueError(f"scores must be from 0 to {MAX_SCORE}, but run from {low} to {high}")
