"""Finds plugin classes in Berth itself, in installed packages, and in the files and modules that the user names."""

import hashlib
import importlib
import importlib.metadata
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from scheduler.config.errors import InputError, Place, Problem
from scheduler.framework import Plugin
from scheduler.plugins import DEFAULT_PLUGINS, OPTIONAL_PLUGINS

ENTRY_POINT_GROUP = "berth.plugins"

BUILT_IN = {plugin.name: plugin for plugin in (*DEFAULT_PLUGINS, *OPTIONAL_PLUGINS)}


@dataclass(slots=True)
class Catalog:
    plugins: dict[str, type[Plugin]] = field(default_factory=BUILT_IN.copy)
    origins: dict[str, str] = field(default_factory=dict)
    """Where each plugin that is not built in was found."""

    def add(self, origin: str, load: Callable[[], object]) -> None:
        try:
            found = _plugins_in(load())
        except (Exception, SystemExit) as error:
            raise InputError(_import_problem(origin, error)) from None
        if not found:
            fix = "subclass an extension point of scheduler.framework, such as NodeFilter"
            raise InputError(Problem(Place(origin), "defines no plugin", fix))
        for plugin in found:
            known = self.plugins.setdefault(plugin.name, plugin)
            if known is plugin:
                self.origins.setdefault(plugin.name, origin)
            elif not inspect.isabstract(plugin):
                holder = f"one in {self.origins[known.name]}" if known.name in self.origins else "a built-in one"
                cause = f"the plugin {plugin.name} has the same name as {holder}"
                raise InputError(Problem(Place(origin), cause, "rename the class or set its `name`"))


def find_plugins(sources: Sequence[str]) -> Catalog:
    catalog = Catalog()
    for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        catalog.add(f"entry point {entry.name} = {entry.value}", entry.load)
    for source in sources:
        is_file = source.endswith(".py") or "/" in source
        catalog.add(source, partial(_import_file if is_file else importlib.import_module, source))
    return catalog


def _import_file(source: str) -> ModuleType:
    path = Path(source).resolve()
    # Its own name could hide a real module, such as `random`.
    name = f"berth_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path, loader=(loader := SourceFileLoader(name, str(path))))
        assert spec is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _plugins_in(found: object) -> list[type[Plugin]]:
    """A class, or a module's public classes. Unfinished ones count, so that enabling one says what it lacks."""
    members: dict[str, Any] = vars(found) if isinstance(found, ModuleType) else {"": found}
    return [
        member
        for name, member in members.items()
        if inspect.isclass(member) and issubclass(member, Plugin)
        if not name.startswith("_") and member.__module__.partition(".")[0] != "scheduler"
    ]


def _import_problem(origin: str, error: BaseException) -> Problem:
    if isinstance(error, SyntaxError):
        return Problem(Place(error.filename or origin, error.lineno), f"cannot be loaded: {error.msg}")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    if frames:
        return Problem(Place(frames[0].filename, frames[0].lineno), f"cannot be loaded: {describe_exception(error)}")
    if isinstance(error, OSError):
        return Problem(Place(origin), f"cannot be read: {error.strerror}")
    fix = "name a .py file, or a module that is installed" if isinstance(error, ModuleNotFoundError) else None
    return Problem(Place(origin), f"cannot be loaded: {describe_exception(error)}", fix)


def describe_exception(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
