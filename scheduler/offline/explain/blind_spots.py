"""Owns leaving out the plugins that would judge on objects that the user may not read.

Such a plugin would take what it cannot see for absent, and call a claim missing or a budget unspent.
"""

from dataclasses import replace
from typing import NamedTuple

from scheduler.assembly.discovery import BUILT_IN
from scheduler.engine.profile import Profile
from scheduler.framework import Namespace, Plugin, Pod
from scheduler.model import storage
from scheduler.model.groups import POD_GROUP_LABEL, PodGroup
from scheduler.model.kinds import RESOURCES
from scheduler.model.meta import Object
from scheduler.offline.explain.snapshot import Snapshot
from scheduler.offline.live import permissions
from scheduler.plugins.pod_topology_spread import PodTopologySpread


class RestrictedProfile(NamedTuple):
    profile: Profile
    unchecked: list[str]
    certain: bool
    """Whether a pod that passes what is left really fits."""


def without_blind_plugins(snapshot: Snapshot) -> RestrictedProfile:
    profile, lacking = snapshot.profile, {}
    for name, plugin in profile.plugins.items():
        kinds = [
            kind for kind in plugin.watches if RESOURCES[kind] in snapshot.forbidden and _reads(plugin, kind, snapshot)
        ]
        if kinds:
            lacking[name] = permissions(RESOURCES[kind] for kind in kinds)
    filters = [plugin for plugin in profile.filters if plugin.name not in lacking or _only_scores(plugin)]
    sighted = replace(
        profile,
        pre_enqueue=[plugin for plugin in profile.pre_enqueue if plugin.name not in lacking],
        gangs=None if profile.gangs and profile.gangs.name in lacking else profile.gangs,
        filters=filters,
        post_filters=[plugin for plugin in profile.post_filters if plugin.name not in lacking],
        scores=[(plugin, weight) for plugin, weight in profile.scores if plugin.name not in lacking],
        reserve=[plugin for plugin in profile.reserve if plugin.name not in lacking],
    )
    names_by_need: dict[str, list[str]] = {}
    for name, need in lacking.items():
        names_by_need.setdefault(need, []).append(f"the score of {name}" if profile.plugins[name] in filters else name)
    unchecked = [f"{', '.join(names)} (missing permission: {need})" for need, names in names_by_need.items()]
    return RestrictedProfile(
        sighted, unchecked, len(filters) == len(profile.filters) and sighted.gangs is profile.gangs
    )


def _reads(plugin: Plugin, kind: type[Object], snapshot: Snapshot) -> bool:
    """Whether the kind bears on this pod. Of a plugin that is not built in, nothing is known."""
    pod = snapshot.pod
    if plugin.name not in BUILT_IN:
        return True
    if kind.__module__ == storage.__name__:
        return bool(pod.claims or pod.inline_volumes)
    if kind is Namespace:
        terms = (term for each in (pod, *snapshot.objects) if isinstance(each, Pod) for term in each.affinity_terms)
        return any(term.pods.namespace_selector and term.pods.namespace_selector.requirements for term in terms)
    if kind is PodGroup:
        return POD_GROUP_LABEL in pod.labels
    return not (isinstance(plugin, PodTopologySpread) and pod.spread)


def _only_scores(plugin: Plugin) -> bool:
    """Services and controllers shape only the default constraints, and the system's own are preferences."""
    return isinstance(plugin, PodTopologySpread) and not plugin.args.default_constraints
