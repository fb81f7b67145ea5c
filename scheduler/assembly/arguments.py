"""Reads a profile's `pluginConfig`, and checks each plugin's args with that plugin's own model."""

from collections.abc import Iterator

from pydantic import BaseModel

from scheduler.assembly.discovery import BUILT_IN, describe_exception
from scheduler.assembly.selection import PluginClasses, Selection, misspelt
from scheduler.config import Config, FieldPath, InputError, Problem
from scheduler.config.errors import describe, raise_if_any
from scheduler.config.kube_scheduler import API_VERSION, PluginConfig
from scheduler.config.validation import validate

_FIT = "NodeResourcesFit"


def plugin_args(config: Config, index: int, known: PluginClasses, selection: Selection) -> dict[str, BaseModel]:
    """The args of the plugins that profile `index` enables or configures."""
    given = {entry.name: (entry, at) for entry, at in _entries(config, index)}
    models = {name: plugin.Args for name, plugin in known.items()}
    args: dict[str, BaseModel] = {}
    problems: list[Problem] = []
    for name in dict.fromkeys([*given, *selection.enabled]):
        entry, at = given.get(name) or (PluginConfig(name=name), ("profiles", index, "pluginConfig", name))
        if name in models:
            try:
                args[name] = _validated(config, entry, at=(*at, "args"), model=models[name])
            except InputError as error:
                problems += error.problems
        elif meant := misspelt(name, models):
            cause = f"there is no plugin {describe(name)}"
            problems.append(config.document.problem((*at, "name"), cause, f'did you mean "{meant}"?'))
    raise_if_any(problems)
    return args


def unused_args(config: Config, index: int, selection: Selection) -> Iterator[Problem]:
    for entry, at in _entries(config, index):
        if entry.name not in selection.enabled:
            yield config.document.problem(at, f"these args have no effect, since {describe(entry.name)} is not enabled")


def _entries(config: Config, index: int) -> Iterator[tuple[PluginConfig, FieldPath]]:
    for position, entry in enumerate(config.scheduler.profiles[index].plugin_config):
        yield entry, ("profiles", index, "pluginConfig", position)


def _validated(config: Config, entry: PluginConfig, *, at: FieldPath, model: type[BaseModel]) -> BaseModel:
    values, document = dict(entry.args), config.document
    for key, wanted in ("apiVersion", API_VERSION), ("kind", f"{entry.name}Args"):
        # Only Berth's own plugins belong to kube-scheduler's API group.
        if (found := values.pop(key, wanted)) != wanted and (key == "kind" or entry.name in BUILT_IN):
            raise InputError(document.problem((*at, key), f"{describe(found)} is wrong here", f"change it to {wanted}"))
    if entry.name == _FIT:
        managed = (resource for extender in config.scheduler.extenders for resource in extender.managed_resources)
        if ignored := [resource.name for resource in managed if resource.ignored_by_scheduler]:
            values["ignoredResources"] = ignored
    try:
        return validate(model, values, document=document, at=at)
    except InputError:
        raise
    except Exception as error:
        cause = f"{entry.name} failed while checking its args: {describe_exception(error)}"
        raise InputError(document.problem(at, cause)) from None
