"""Finds the ConfigMap of a Berth that the chart or the manifests installed, and builds profiles from it.

The ConfigMap may also hold plugins. They would run with the user's credentials, so they are left out unless asked for.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import msgspec

from scheduler.assembly import Assembly, assemble
from scheduler.assembly.discovery import find_plugins
from scheduler.assembly.selection import PluginClasses, select
from scheduler.config import Config, InputError, ProfileConfig, load_config
from scheduler.config.errors import describe
from scheduler.config.kube_scheduler import PluginRef, Plugins, PluginSet
from scheduler.kube.client import ApiError
from scheduler.model.meta import Fields, Meta
from scheduler.model.names import is_subdomain
from scheduler.model.resource import Resource
from scheduler.offline.live import LiveCluster

CONFIG_MAPS = Resource("ConfigMap", "v1", "configmaps")
_LABEL = "app.kubernetes.io/name=berth"
_CONFIG_KEY = "config.yaml"
_USUAL_NAMESPACE, _USUAL_NAME = "berth-system", "berth"
# A plugin that is enabled only in these lists cannot keep a pod off a node.
_NEVER_REJECT = {"queue_sort", "post_filter", "pre_score", "score", "pre_bind", "bind", "post_bind"}


class NotFound(Exception):
    """There is no installation that this user may read."""


class LeftOut(NamedTuple):
    names: Sequence[str]
    may_reject: bool

    def __str__(self) -> str:
        return f"{', '.join(self.names)} (code that is not loaded here: pass --plugin, or --run-installed-plugins)"


class _ConfigMap(Fields, frozen=True):
    metadata: Meta
    data: dict[str, str] = {}


class _ConfigMaps(Fields, frozen=True):
    items: list[_ConfigMap] | None = None


@dataclass(frozen=True, slots=True)
class Installation:
    name: str
    """The ConfigMap's, as NAMESPACE/NAME."""
    files: dict[str, str]

    def scheduler_names(self) -> set[str]:
        try:
            with self._mounted([_CONFIG_KEY]) as (path,):
                return {profile.scheduler_name for profile in load_config(path).scheduler.profiles}
        except InputError:
            return set()

    def assemble(self, plugins: Sequence[str], *, run_its_plugins: bool) -> tuple[Config, Assembly, dict[str, LeftOut]]:
        """`plugins` are the user's own sources. Also returns what each profile lacks. Raises `InputError`."""
        own = [key for key in self.files if key.endswith(".py")] if run_its_plugins else []
        with self._mounted([_CONFIG_KEY, *own]) as (path, *modules):
            config, sources = load_config(path), [*plugins, *map(str, modules)]
            known = find_plugins(sources).plugins
            reduced = [_only_with(known, profile) for profile in config.scheduler.profiles]
            scheduler = config.scheduler.model_copy(update={"profiles": [profile for profile, _ in reduced]})
            config = replace(config, scheduler=scheduler)
            left_out = {profile.scheduler_name: lacking for profile, lacking in reduced if lacking.names}
            return config, assemble(config, sources), left_out

    @contextmanager
    def _mounted(self, keys: Sequence[str]) -> Iterator[list[Path]]:
        """The keys as files, as Berth's pods see them. The API server allows no key that leaves the directory."""
        with TemporaryDirectory(prefix="berth-") as directory:
            paths = [Path(directory).resolve() / key for key in keys]
            for key, path in zip(keys, paths, strict=True):
                path.write_text(self.files[key], encoding="utf-8")
            try:
                yield paths
            except InputError as error:
                here, there = str(paths[0].parent), f"ConfigMap {self.name}"
                places = (replace(each.place, file=each.place.file.replace(here, there)) for each in error.problems)
                problems = (replace(each, place=place) for each, place in zip(error.problems, places, strict=True))
                raise InputError(*problems) from None


async def find_installations(live: LiveCluster, named: str | None) -> list[Installation]:
    """The one that is named as NAMESPACE/NAME, or else all, the oldest first. Raises NotFound."""
    if named is not None:
        namespace, _, name = named.partition("/")
        if not (is_subdomain(namespace) and is_subdomain(name)):
            raise NotFound(f"{describe(named)} is not a ConfigMap's NAMESPACE/NAME, nor none")
        return [await _get(live, namespace, name)]
    for namespace in dict.fromkeys(["", _USUAL_NAMESPACE, live.namespace]):
        try:
            body = await live.client.request("GET", CONFIG_MAPS, namespace=namespace, params={"labelSelector": _LABEL})
        except ApiError as error:
            if error.status != 403:
                raise
            continue
        items = [each for each in msgspec.json.decode(body, type=_ConfigMaps).items or () if _CONFIG_KEY in each.data]
        if items:
            return [_installation(each) for each in sorted(items, key=lambda it: str(it.metadata.creation_timestamp))]
        if not namespace:
            raise NotFound("no installed Berth was found")
    return [await _get(live, _USUAL_NAMESPACE, _USUAL_NAME)]


async def _get(live: LiveCluster, namespace: str, name: str) -> Installation:
    try:
        body = await live.client.request("GET", CONFIG_MAPS, namespace=namespace, name=name)
    except ApiError as error:
        if error.status == 403:
            raise NotFound(f"you may not read the ConfigMap {namespace}/{name}") from None
        if error.status == 404:
            raise NotFound(f"there is no ConfigMap {namespace}/{name}") from None
        raise
    found = msgspec.json.decode(body, type=_ConfigMap)
    if _CONFIG_KEY not in found.data:
        raise NotFound(f"the ConfigMap {namespace}/{name} has no {_CONFIG_KEY}")
    return _installation(found)


def _installation(config_map: _ConfigMap) -> Installation:
    return Installation(f"{config_map.metadata.namespace}/{config_map.metadata.name}", config_map.data)


def _only_with(known: PluginClasses, profile: ProfileConfig) -> tuple[ProfileConfig, LeftOut]:
    """The profile without the plugins that are not known. `_fall_back` fills the two points that must not be empty."""
    lists = {point: each for point, each in profile.plugins if isinstance(each, PluginSet)}
    unknown = [(point, ref.name) for point, each in lists.items() for ref in each.enabled if ref.name not in known]
    for point, each in lists.items():
        lists[point] = each.model_copy(update={"enabled": [ref for ref in each.enabled if ref.name in known]})
    plugins = profile.plugins.model_copy(update=lists)
    changes = {
        "plugins": _fall_back(plugins, known) if unknown else plugins,
        "plugin_config": [each for each in profile.plugin_config if each.name in known],
    }
    names = list(dict.fromkeys(name for _, name in unknown))
    return profile.model_copy(update=changes), LeftOut(names, any(point not in _NEVER_REJECT for point, _ in unknown))


def _fall_back(plugins: Plugins, known: PluginClasses) -> Plugins:
    points = select(plugins, known).points
    for point, field, name in ("queueSort", "queue_sort", "PrioritySort"), ("bind", "bind", "DefaultBinder"):
        if not points[point]:
            plugins = plugins.model_copy(update={field: PluginSet(enabled=[PluginRef(name=name)])})
    return plugins
