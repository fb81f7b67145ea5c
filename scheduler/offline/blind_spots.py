"""Leaves out the plugins that would decide on objects that the user may not read.

Such a plugin would take what it cannot see for absent, and call a claim missing or a budget unspent.
"""

from collections.abc import Sequence
from typing import NamedTuple

from scheduler.assembly.discovery import BUILT_IN
from scheduler.engine.profile import Profile
from scheduler.framework import Claim, FilterPlugin, Namespace, Node, Plugin, Pod, StorageClass, Volume
from scheduler.model.groups import POD_GROUP_LABEL, PodGroup
from scheduler.model.meta import Object
from scheduler.offline.live import permissions
from scheduler.offline.snapshot import Snapshot
from scheduler.plugins import DEFAULT_PLUGINS
from scheduler.plugins.pod_topology_spread import PodTopologySpread


class RestrictedProfile(NamedTuple):
    profile: Profile
    unchecked: list[str]
    certain: bool
    """Whether a pod that passes what is left really fits."""


def without_blind_plugins(profile: Profile, pods: Sequence[Pod], snapshot: Snapshot) -> RestrictedProfile:
    """`pods` are those that the profile will be asked about."""
    lacking = {}
    for name, plugin in profile.plugins.items():
        hidden = (kind for kind in plugin.watches if kind.resource in snapshot.forbidden)
        if kinds := [kind for kind in hidden if _reads(plugin, kind, pods, snapshot)]:
            lacking[name] = permissions(kind.resource for kind in kinds)
    only_scoring = [name for name in lacking if _only_scores(profile.plugins[name])]
    restricted = profile.without(lacking, still_filtering=only_scoring)
    names_by_need: dict[str, list[str]] = {}
    for name, need in lacking.items():
        names_by_need.setdefault(need, []).append(f"the score of {name}" if name in only_scoring else name)
    unchecked = [f"{', '.join(names)} (missing permission: {need})" for need, names in names_by_need.items()]
    certain = len(restricted.filters) == len(profile.filters) and len(restricted.gangs) == len(profile.gangs)
    if profile in snapshot.rules.profiles and (left_out := snapshot.rules.left_out.get(profile.name)):
        unchecked.append(str(left_out))
        certain &= not left_out.may_reject
    return RestrictedProfile(restricted, unchecked, certain)


def _reads(plugin: Plugin, kind: type[Object], pods: Sequence[Pod], snapshot: Snapshot) -> bool:
    """Whether the kind bears on one of these pods. Of a plugin that is not built in, nothing is known."""
    if plugin.name not in BUILT_IN:
        return True
    if kind in (Claim, Volume) or kind.resource.group == StorageClass.resource.group:
        return any(pod.claims or pod.inline_volumes for pod in pods)
    if kind is Namespace:
        terms = (term for each in (*pods, *snapshot.pods) for term in each.affinity_terms)
        return any(term.pods.namespace_selector and term.pods.namespace_selector.requirements for term in terms)
    if kind is PodGroup:
        return any(POD_GROUP_LABEL in pod.labels for pod in pods)
    if kind.optional and type(plugin) in DEFAULT_PLUGINS:
        return _is_asked_for(plugin, pods, snapshot)
    return not (isinstance(plugin, PodTopologySpread) and all(pod.spread for pod in pods))


def _is_asked_for(plugin: Plugin, pods: Sequence[Pod], snapshot: Snapshot) -> bool:
    """Whether a pod has a field of the plugin's, or wants a resource that no node lists and the plugin might serve."""
    if any(name in plugin.pod_fields for pod in pods for name in pod.unsupported):
        return True
    if not isinstance(plugin, FilterPlugin) or type(plugin).serves_resource is FilterPlugin.serves_resource:
        return False
    listed = {name for item in snapshot.objects if isinstance(item, Node) for name in item.allocatable}
    return any("/" in name and name not in listed for pod in pods for name in pod.requests.amounts)


def _only_scores(plugin: Plugin) -> bool:
    """Services and controllers shape only the default constraints, and the system's own are preferences."""
    return isinstance(plugin, PodTopologySpread) and not plugin.args.default_constraints
