"""Chooses the configuration that `explain` and `pending` answer with: a file, the installed one or the defaults."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from scheduler.assembly import assemble
from scheduler.config import Config, InputError, Place, Problem, load_config
from scheduler.engine.profile import Profile
from scheduler.model.pod import Pod
from scheduler.offline.installed import Installation, LeftOut, NotFound, find_installations
from scheduler.offline.live import LiveCluster
from scheduler.offline.serving import gang_notes

DEFAULTS = "kube-scheduler's default plugins"
NO_INSTALLATION = "none"


@dataclass(frozen=True, slots=True, kw_only=True)
class RuleSource:
    """What the user's flags say."""

    config: Path | None = None
    plugins: Sequence[str] = ()
    installed: str | None = None
    run_installed_plugins: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Rules:
    config: Config
    profiles: Sequence[Profile]
    stand_in: Profile
    """The profile that judges the pods of other schedulers."""
    origin: str
    """Where the configuration came from, for the user."""
    left_out: Mapping[str, LeftOut] = field(default_factory=dict)
    """By profile, the plugins of the installed configuration whose code is not run."""
    notes: Sequence[str] = ()
    warnings: Sequence[Problem] = ()

    def profile_for(self, scheduler_name: str) -> Profile:
        return next((profile for profile in self.profiles if profile.name == scheduler_name), self.stand_in)

    def gang_notes(self, pods: Iterable[Pod]) -> list[str]:
        notes = (note for pod in pods for note in gang_notes([pod], [self.profile_for(pod.scheduler_name)]))
        return list(dict.fromkeys(notes))

    def origin_for(self, scheduler_name: str) -> str:
        if self.profile_for(scheduler_name) in self.profiles:
            return self.origin
        return f"{DEFAULTS}, since {self.origin} has no profile {scheduler_name}"


def local_rules(source: RuleSource) -> Rules:
    """The file's rules, or the defaults. Raises `InputError`."""
    if source.config and (source.installed or source.run_installed_plugins):
        cause = "a file replaces the installed configuration"
        raise InputError(Problem(Place("--config"), cause, "drop it, or --installed and --run-installed-plugins"))
    config = load_config(source.config)
    assembly = assemble(config, source.plugins)
    return Rules(
        config=config,
        profiles=assembly.profiles,
        stand_in=assembly.profiles[0],
        origin=str(source.config or DEFAULTS),
        warnings=(*config.warnings, *assembly.warnings),
    )


async def installed_rules(local: Rules, source: RuleSource, live: LiveCluster, serving: Collection[str] = ()) -> Rules:
    """The installed Berth's rules if they are wanted and usable, or else `local`.

    Among several installations it takes the oldest, but first those with a profile for one of the names in `serving`.
    """
    if source.config or source.installed == NO_INSTALLATION:
        return local
    try:
        found = await find_installations(live, source.installed)
    except NotFound as error:
        if source.installed:
            raise InputError(Problem(Place("--installed"), str(error))) from None
        return replace(local, origin=f"{DEFAULTS}: {error}")
    if source.run_installed_plugins and len(found) > 1:
        # Whoever may create a ConfigMap in any namespace can make one that looks like Berth's.
        cause = f"several ConfigMaps claim to be Berth's: {', '.join(each.name for each in found)}"
        raise InputError(Problem(Place("--run-installed-plugins"), cause, "name the one you trust with --installed"))
    chosen = next((each for each in found if each.scheduler_names().intersection(serving)), found[0])
    try:
        rules = _rules_of(chosen, local, source)
    except InputError as error:
        if source.installed or source.run_installed_plugins:
            raise
        rules = replace(local, origin=f"{DEFAULTS}: the installed configuration is not usable ({error.problems[0]})")
    if others := [each.name for each in found if each is not chosen]:
        note = f"Berth is also installed as {', '.join(others)}; choose one with --installed."
        rules = replace(rules, notes=[note])
    return rules


def _rules_of(installation: Installation, local: Rules, source: RuleSource) -> Rules:
    config, assembly, left_out = installation.assemble(source.plugins, run_its_plugins=source.run_installed_plugins)
    return Rules(
        config=config,
        profiles=assembly.profiles,
        # Berth's own quotas and plugins say nothing about another scheduler's pods.
        stand_in=local.stand_in,
        origin=f"ConfigMap {installation.name}",
        left_out=left_out,
    )
