"""`berth check-config`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from scheduler.cli.options import PluginOption
from scheduler.cli.terminal import print_lines, print_warnings
from scheduler.config import ConditionTaints, Config, ExtenderConfig, load_config


def check_config(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The configuration file, or - for standard input.")],
    plugin: PluginOption = None,
) -> None:
    """Validate a configuration file and print what it means.

    Needs no cluster, and opens no file or address that the configuration names. Exits 0 if it is valid, 2 if not.
    """
    from scheduler.assembly import assemble
    from scheduler.config.settings import load_settings

    config = load_config(file)
    assembly = assemble(config, load_settings(plugin=plugin).plugin)
    print_warnings((*config.warnings, *assembly.warnings))
    for name, points in assembly.effective.items():
        print_lines([f"profile {name}", *(f"  {point:<11}{', '.join(names)}" for point, names in points.items())])
    print_lines(_summary(config))
    print_lines(["The configuration is valid."])


def _summary(config: Config) -> Iterator[str]:
    yield from map(_extender, config.scheduler.extenders)
    election = config.scheduler.leader_election
    if election.leader_elect:
        yield f"lease {election.resource_name} in {election.resource_namespace or 'the namespace that Berth runs in'}"
    else:
        yield "no leader election"
    if config.condition_taints:
        yield from _taints(config.condition_taints)


def _extender(extender: ExtenderConfig) -> str:
    roles = {
        "filter": extender.filter_verb,
        f"prioritize (weight {extender.weight})": extender.prioritize_verb,
        "preempt": extender.preempt_verb,
        "bind": extender.bind_verb,
        "ignorable": extender.ignorable,
    }
    return f"extender {extender.name}: {', '.join(role for role, has in roles.items() if has) or 'no verbs'}"


def _taints(taints: ConditionTaints) -> Iterator[str]:
    yield f"condition taints with maxTaintedNodes {taints.max_tainted_nodes}" + (" (dry run)" if taints.dry_run else "")
    for rule in taints.rules:
        where = ",".join(f"{key}={value}" for key, value in sorted(rule.node_selector.items())) or "any node"
        yield (
            f"  {rule.condition}={rule.status} for {rule.hold_for:g}s on {where}: "
            f"{taints.prefix}/{rule.condition}:{'+'.join(rule.effects)}, cleared after {rule.clear_after:g}s"
        )
