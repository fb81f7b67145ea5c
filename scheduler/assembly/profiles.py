"""Builds each profile from its selection of plugins and their args, and checks the rules that span profiles."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from pydantic import BaseModel

from scheduler.assembly.arguments import plugin_args, unused_args
from scheduler.assembly.discovery import Catalog, describe_exception, find_plugins
from scheduler.assembly.selection import Selection, list_errors, list_warnings, select, selection_errors
from scheduler.config import Config, InputError, Place, Problem
from scheduler.config.errors import FieldProblem, raise_if_any
from scheduler.engine.profile import Profile, declared
from scheduler.framework import Node, Object, Plugin, Pod, PostFilterPlugin, Resource
from scheduler.model.kinds import decoder
from scheduler.plugins import SHARED_INDEXES
from scheduler.plugins.preemption import CrossNodePreemption, DefaultPreemption
from scheduler.plugins.quotas import CapacityScheduling


def _is_kind(value: object) -> bool:
    is_class = isinstance(value, type) and issubclass(value, Object | Pod | Node)
    return is_class and isinstance(getattr(value, "resource", None), Resource)


@dataclass(frozen=True, slots=True, kw_only=True)
class Assembly:
    profiles: list[Profile]
    effective: dict[str, dict[str, list[str]]]
    """For display: by profile and extension point, the plugins in running order, scores with their weights."""
    warnings: list[Problem]


def build_profiles(config: Config, plugin_sources: Sequence[str] = ()) -> list[Profile]:
    return assemble(config, plugin_sources).profiles


def assemble(config: Config, plugin_sources: Sequence[str] = (), *, extra: Sequence[Plugin] = ()) -> Assembly:
    """`plugin_sources` are Python files and module names. `extra` joins every profile. Raises `InputError`."""
    catalog = find_plugins(plugin_sources)
    assembly = Assembly(profiles=[], effective={}, warnings=[])
    problems: list[Problem] = []
    queue_sorts = []
    for index, wanted in enumerate(config.scheduler.profiles):
        selection = select(wanted.plugins, catalog.plugins)
        found = _placed(
            config, index, list(list_errors(wanted.plugins, catalog.plugins)) or selection_errors(selection)
        )
        problems += found
        try:
            args = plugin_args(config, index, catalog.plugins, selection)
            if found:
                continue
            instances = _instances(catalog, selection, args) | {each.name: _checked(each, each.name) for each in extra}
            profile = _profile(wanted.scheduler_name, selection.joined_by(extra), instances)
        except InputError as error:
            problems += error.problems
            continue
        queue_sorts.append((profile.queue_sort.name, args.get(profile.queue_sort.name)))
        if queue_sorts[-1] != queue_sorts[0]:
            cause = "all profiles share one queue, so they need the same queue sort with the same args"
            problems += _placed(config, index, [(("queueSort",), cause, None)])
        assembly.profiles.append(profile)
        assembly.effective[profile.name] = _effective(selection, profile)
        assembly.warnings.extend(_placed(config, index, list_warnings(wanted.plugins, catalog.plugins, selection)))
        assembly.warnings.extend(unused_args(config, index, selection))
    raise_if_any(problems)
    assembly.warnings.extend(_unused_sources(catalog, plugin_sources, assembly.profiles))
    return assembly


def _placed(config: Config, index: int, findings: Iterable[FieldProblem]) -> list[Problem]:
    at = ("profiles", index, "plugins")
    return [config.document.problem(at + path, cause, fix) for path, cause, fix in findings]


def _instances(catalog: Catalog, selection: Selection, args: dict[str, BaseModel]) -> dict[str, Any]:
    instances = {}
    for name in selection.enabled:
        try:
            instances[name] = catalog.plugins[name](args[name])
        except Exception as error:
            if name not in catalog.origins:
                raise
            cause = f"the plugin {name} cannot be set up: {describe_exception(error)}"
            raise InputError(Problem(Place(catalog.origins[name]), cause)) from None
        _checked(instances[name], catalog.origins.get(name, name))
    return instances


def _checked(plugin: Plugin, origin: str) -> Plugin:
    """Finds at start-up the mistakes in a plugin's declarations that would otherwise stop the daemon later."""
    if not isinstance(plugin.watches, Collection) or not all(map(_is_kind, plugin.watches)):
        wanted = "a tuple of subclasses of Object, each with a `resource = Resource(...)`"
        raise InputError(Problem(Place(origin), f"the `watches` of {plugin.name} must be {wanted}"))
    for kind in plugin.watches:
        try:
            decoder(kind)
        except (TypeError, NameError) as error:
            raise InputError(Problem(Place(origin), f"{kind.__name__} cannot be decoded from JSON: {error}")) from None
    return plugin


def _profile(name: str, selection: Selection, instances: dict[str, Any]) -> Profile:
    at = {point: [instances[each] for each in names] for point, names in selection.points.items()}
    profile = Profile(
        name=name,
        pre_enqueue=at["preEnqueue"],
        queue_sort=at["queueSort"][0],
        gangs=[instances[each] for each in selection.gangs],
        filters=at["filter"],
        post_filters=_reclaim_first(at["postFilter"]),
        scores=[(instances[each], weight) for each, weight in selection.weights.items()],
        reserve=at["reserve"],
        pre_bind=at["preBind"],
        bind=at["bind"],
        post_bind=at["postBind"],
        background=[instances[each] for each in selection.background],
        indexes=[
            *SHARED_INDEXES,
            *(index for each in selection.enabled for index in declared(instances[each], "indexes")),
        ],
    )
    for plugin in profile.plugins.values():
        plugin.set_profile(list(profile.plugins.values()))
    required = (plugin for plugin in profile.refreshing if plugin.refresh_required)
    profile.missing_data.update((plugin.name, "its first refresh has not finished") for plugin in required)
    return profile


def _reclaim_first(plugins: list[PostFilterPlugin]) -> list[PostFilterPlugin]:
    """Preemption by priority does not see that a reclaim's victims are leaving, so going first it would evict more."""
    reclaiming = [each for each in plugins if isinstance(each, CapacityScheduling) and not each.args.dry_run]
    ahead = takewhile(lambda each: not isinstance(each, DefaultPreemption | CrossNodePreemption), plugins)
    return list({each.name: each for each in (*ahead, *reclaiming, *plugins)}.values())


def _effective(selection: Selection, profile: Profile) -> dict[str, list[str]]:
    scores = [f"{name} ({weight})" for name, weight in selection.weights.items()]
    post_filters = [each.name for each in profile.post_filters]
    points = selection.points | {"postFilter": post_filters, "score": scores, "gangs": selection.gangs}
    return {point: names for point, names in points.items() if names}


def _unused_sources(catalog: Catalog, sources: Sequence[str], profiles: Sequence[Profile]) -> Iterator[Problem]:
    used = {catalog.origins.get(name) for profile in profiles for name in profile.plugins}
    for source in dict.fromkeys(sources):
        names = [name for name, origin in catalog.origins.items() if origin == source]
        if names and source not in used:
            yield Problem(Place(source), f"no profile runs {' or '.join(names)}", "enable it under plugins.multiPoint")
