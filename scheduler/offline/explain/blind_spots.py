"""Leaves out the plugins that would decide on objects that the user may not read.

Such a plugin would take what it cannot see for absent, and call a claim missing or a budget unspent.
"""

from typing import NamedTuple

from scheduler.assembly.discovery import BUILT_IN
from scheduler.engine.profile import Profile
from scheduler.framework import Claim, Namespace, Plugin, Pod, StorageClass, Volume
from scheduler.model.groups import POD_GROUP_LABEL, PodGroup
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
            kind for kind in plugin.watches if kind.resource in snapshot.forbidden and _reads(plugin, kind, snapshot)
        ]
        if kinds:
            lacking[name] = permissions(kind.resource for kind in kinds)
    only_scoring = [name for name in lacking if _only_scores(profile.plugins[name])]
    restricted = profile.without(lacking, still_filtering=only_scoring)
    names_by_need: dict[str, list[str]] = {}
    for name, need in lacking.items():
        names_by_need.setdefault(need, []).append(f"the score of {name}" if name in only_scoring else name)
    unchecked = [f"{', '.join(names)} (missing permission: {need})" for need, names in names_by_need.items()]
    return RestrictedProfile(
        restricted,
        unchecked,
        len(restricted.filters) == len(profile.filters) and len(restricted.gangs) == len(profile.gangs),
    )


def _reads(plugin: Plugin, kind: type[Object], snapshot: Snapshot) -> bool:
    """Whether the kind bears on this pod. Of a plugin that is not built in, nothing is known."""
    pod = snapshot.pod
    if plugin.name not in BUILT_IN:
        return True
    if kind in (Claim, Volume) or kind.resource.group == StorageClass.resource.group:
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
