"""Decides which plugins run at each extension point, and in what order, by kube-scheduler's multiPoint rules."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pydantic.alias_generators import to_snake

from scheduler import framework
from scheduler.config.errors import FieldProblem, closest, describe
from scheduler.config.kube_scheduler import Plugins, PluginSet
from scheduler.framework import ControllerPlugin, GangPlugin, Plugin, RefreshPlugin
from scheduler.plugins import DEFAULT_PLUGINS

PluginClasses = Mapping[str, type[Plugin]]

POINTS: dict[str, type[Plugin]] = {
    "preEnqueue": framework.PreEnqueuePlugin,
    "queueSort": framework.QueueSortPlugin,
    "filter": framework.FilterPlugin,
    "postFilter": framework.PostFilterPlugin,
    "score": framework.ScorePlugin,
    "reserve": framework.ReservePlugin,
    "preBind": framework.PreBindPlugin,
    "bind": framework.BindPlugin,
    "postBind": framework.PostBindPlugin,
}
"""The points whose lists decide something."""

_BACKGROUND = (
    RefreshPlugin,
    ControllerPlugin,
    framework.HoldPlugin,
    framework.FairSharePlugin,
    framework.VictimLimitPlugin,
)
_GROUP_POINTS = ("placementGenerate", "placementScore", "podGroupPostFilter")
"""kube-scheduler's points for a whole PodGroup, from 1.36 on."""
_NOT_IN_BERTH = {
    "TopologyPlacementGenerator": "GangScheduling itself keeps a PodGroup to one topology domain",
    "PodGroupPodsCount": "Berth chooses a gang's topology domain by its own rule",
    "DeferredPodScheduling": "Berth does not preempt for a pod's resize",
}
"""Plugins that later releases enable by default behind a feature gate, and why naming one changes nothing."""
_DEFAULT_NAMES = {plugin.name for plugin in DEFAULT_PLUGINS}
_PREPARES = {"preFilter": "filter", "preScore": "score"}
_LISTS = ("multiPoint", *POINTS, *_PREPARES, "permit", *_GROUP_POINTS)
_QUOTAS = "CapacityScheduling"
"""In scheduler-plugins it has no filter, and enforces `max` at preFilter."""
_ONLY_UPSTREAM = {
    ("DefaultPreemption", "preEnqueue"),
    ("VolumeBinding", "preScore"),
    ("VolumeBinding", "score"),
    (_QUOTAS, "reserve"),
}
_DEVICES = "DynamicResources"
"""Any list may name it. It runs only if it is at all of `_DEVICE_POINTS`."""
_DEVICE_POINTS = ("filter", "reserve", "preBind")
_SUCCESSORS = {
    **dict.fromkeys(("EBSLimits", "GCEPDLimits", "AzureDiskLimits", "CinderLimits"), "NodeVolumeLimits"),
    **dict.fromkeys(
        ("NodeResourcesLeastAllocated", "NodeResourcesMostAllocated", "RequestedToCapacityRatio"),
        "the scoringStrategy of NodeResourcesFit",
    ),
    "SelectorSpread": "PodTopologySpread",
}


@dataclass(frozen=True, slots=True)
class Selection:
    points: dict[str, list[str]]
    """The names at each of `POINTS`, in order."""
    weights: dict[str, int]
    """Of each score plugin."""
    gangs: list[str]
    background: list[str]
    """The plugins at the points that have no list. They run there once they are enabled anywhere."""

    @property
    def enabled(self) -> list[str]:
        """Every plugin with something to do."""
        return list(
            dict.fromkeys(name for each in (*self.points.values(), self.gangs, self.background) for name in each)
        )

    def joined_by(self, plugins: Sequence[Plugin]) -> "Selection":
        """With more plugins at all their points. Each displaces its namesake, and the queue sort or gang plugin."""
        given = {plugin.name: plugin for plugin in plugins}

        def at(base: type | tuple[type, ...], present: list[str]) -> list[str]:
            names = dict.fromkeys([*present, *given])
            return [name for name in names if name not in given or isinstance(given[name], base)]

        points = {point: at(base, self.points[point]) for point, base in POINTS.items()}
        points["queueSort"] = points["queueSort"][-1:]
        weights = {name: self.weights.get(name, 1) for name in points["score"]}
        gangs = at(GangPlugin, self.gangs)
        gangs = [name for name in gangs if name in _DEFAULT_NAMES or name == gangs[-1]]
        return Selection(points, weights, gangs, at(_BACKGROUND, self.background))


def select(plugins: Plugins, known: PluginClasses) -> Selection:
    """For lists that `list_errors` has passed."""
    everywhere = {name: weight for name, weight in _multi_point(plugins.multi_point).items() if name in known}
    points = {}
    for point, base in POINTS.items():
        own = _list_at(plugins, point)
        disabled = {each.name for each in own.disabled}
        listed = [each.name for each in own.enabled if each.name in known and issubclass(known[each.name], base)]
        inherited = [name for name in everywhere if issubclass(known[name], base) and not disabled & {name, "*"}]
        points[point] = list(dict.fromkeys([*(name for name in listed if name in inherited), *inherited, *listed]))
    if _QUOTAS not in points["filter"] and any(each.name == _QUOTAS for each in plugins.pre_filter.enabled):
        points["filter"].append(_QUOTAS)
    if not all(_DEVICES in points[point] for point in _DEVICE_POINTS):
        # With only some of them, a pod could be bound without its devices.
        points = {point: [name for name in names if name != _DEVICES] for point, names in points.items()}
    weights = everywhere | {each.name: each.weight for each in plugins.score.enabled}
    named = [*everywhere, *(each.name for point in _LISTS for each in _list_at(plugins, point).enabled)]
    gangs = [name for name in dict.fromkeys(named) if name in known and issubclass(known[name], GangPlugin)]
    running = [*(name for names in points.values() for name in names), *gangs]
    # A plugin that was disabled at each of its points must not go on in the background.
    background_only = [name for name in everywhere if not issubclass(known[name], tuple(POINTS.values()))]
    candidates = dict.fromkeys([*running, *background_only])
    return Selection(
        points=points,
        weights={name: weights[name] or 1 for name in points["score"]},
        gangs=gangs,
        background=[name for name in candidates if issubclass(known[name], _BACKGROUND)],
    )


def list_errors(plugins: Plugins, known: PluginClasses) -> Iterator[FieldProblem]:
    """Paths start at `plugins`."""
    for point in _LISTS:
        seen = set()
        for index, entry in enumerate(_list_at(plugins, point).enabled):
            name, path = entry.name, (point, "enabled", index, "name")
            if name in _NOT_IN_BERTH and name not in known:
                continue
            if name in seen:
                yield path, f"{name} is enabled twice here", "keep one"
            elif name not in known:
                yield path, f"there is no plugin {describe(name)}", _fix_unknown(name, known)
            elif name in known and not _may_stand_at(known[name], point):
                has = [each for each, base in POINTS.items() if issubclass(known[name], base)]
                yield path, f"{name} is not a {point} plugin", f"enable it under {' or '.join([*has, 'multiPoint'])}"
            seen.add(name)


def selection_errors(selection: Selection) -> Iterator[FieldProblem]:
    sorts = selection.points["queueSort"]
    if len(sorts) != 1:
        fix = "disable all but one under queueSort" if sorts else "enable PrioritySort"
        yield ("queueSort",), f"a profile needs exactly one queue sort, and has {' and '.join(sorts) or 'none'}", fix
    if not selection.points["bind"]:
        yield ("bind",), "a profile needs a bind plugin", "enable DefaultBinder"
    if len(added := [name for name in selection.gangs if name not in _DEFAULT_NAMES]) > 1:
        yield (), f"{' and '.join(added)} both place gangs", "enable only one"


def list_warnings(plugins: Plugins, known: PluginClasses, selection: Selection) -> Iterator[FieldProblem]:
    for point in _LISTS:
        own = _list_at(plugins, point)
        for index, entry in enumerate(own.enabled):
            if entry.name not in known and (why := _NOT_IN_BERTH.get(entry.name)):
                yield (point, "enabled", index, "name"), f"this has no effect, since {why}", None
        for index, entry in enumerate(own.disabled):
            if entry.name not in known and (meant := misspelt(entry.name, known)):
                cause = f"there is no plugin {describe(entry.name)} to disable"
                yield (point, "disabled", index, "name"), cause, f'did you mean "{meant}"?'
        for index, entry in enumerate(own.enabled):
            name, path = entry.name, (point, "enabled", index, "name")
            if name == _DEVICES:
                if name not in selection.enabled:
                    yield path, f"this has no effect, since {name} needs {', '.join(_DEVICE_POINTS)} together", None
                continue
            if name not in known or name in selection.gangs or (name, point) in _ONLY_UPSTREAM:
                continue
            if point == "permit":
                yield path, "Berth runs nothing at permit", "a plugin that must wait does so in preBind"
            elif point in _GROUP_POINTS:
                yield path, f"Berth runs nothing at {point}", "a gang's members go through filter, score and postFilter"
            elif point in _PREPARES and name not in selection.points[_PREPARES[point]]:
                yield path, f"this has no effect, since {name} is not enabled under {_PREPARES[point]}", None


def misspelt(name: str, known: Iterable[str]) -> str | None:
    """The plugin that was probably meant. A known name with a word added, such as NodeResourcesFitPlus, is another."""
    return closest(name, (each for each in known if abs(len(each) - len(name)) <= 2), cutoff=0.85)


def _list_at(plugins: Plugins, point: str) -> PluginSet:
    found: PluginSet = getattr(plugins, to_snake(point))
    return found


def _multi_point(own: PluginSet) -> dict[str, int]:
    """Weights by name, in order. A default that is enabled again keeps its place but not its weight."""
    disabled = {each.name for each in own.disabled}
    defaults = {each.name: weight for each, weight in DEFAULT_PLUGINS.items() if not disabled & {each.name, "*"}}
    return defaults | {each.name: each.weight for each in own.enabled}


def _may_stand_at(plugin: type[Plugin], point: str) -> bool:
    base = POINTS.get(_PREPARES.get(point, point), Plugin)
    return issubclass(plugin, (base, GangPlugin)) or (plugin.name, point) in _ONLY_UPSTREAM or plugin.name == _DEVICES


def _fix_unknown(name: str, known: PluginClasses) -> str:
    if name in _SUCCESSORS:
        return f"Kubernetes removed it in favour of {_SUCCESSORS[name]}"
    if meant := misspelt(name, known):
        return f'did you mean "{meant}"? If not, load it with --plugin'
    return "load it with --plugin, or remove it"
