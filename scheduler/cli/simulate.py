"""`berth simulate`."""

from typing import Annotated

import typer

from scheduler.cli.offline_setup import offline_setup
from scheduler.cli.options import ConfigOption, ContextOption, KubeconfigOption, Output, OutputOption, PluginOption
from scheduler.cli.terminal import print_warnings

Texts = list[str] | None


def simulate(
    more_files: Annotated[Texts, typer.Argument(metavar="[FILE_OR_DIR]...", help="More for -f.")] = None,
    filename: Annotated[
        Texts, typer.Option("--filename", "-f", metavar="FILE_OR_DIR", help="Manifests; - is stdin. May be repeated.")
    ] = None,
    from_cluster: Annotated[bool, typer.Option("--from-cluster", help="Start from the live cluster.")] = False,
    drain: Annotated[
        Texts, typer.Option(metavar="SELECTOR", help="Remove the nodes with these labels, or of this name.")
    ] = None,
    outage: Annotated[
        Texts, typer.Option(metavar="SELECTOR", help="Make the nodes with these labels, or of this name, unreachable.")
    ] = None,
    add_nodes: Annotated[
        Texts, typer.Option(metavar="NAME=N|auto", help="Add N copies of a node, or the fewest with which all fits.")
    ] = None,
    reschedule: Annotated[Texts, typer.Option(metavar="NAMESPACE", help="Place its pods afresh.")] = None,
    reschedule_all: Annotated[bool, typer.Option("--reschedule-all", help="Place every namespace afresh.")] = False,
    skip_kind: Annotated[Texts, typer.Option(metavar="KIND", help="Leave out the workloads of this kind.")] = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NAME", help="For manifests that name none.")
    ] = None,
    output: OutputOption = Output.TEXT,
    config: ConfigOption = None,
    plugin: PluginOption = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Schedule manifests without a cluster, and write nothing.

    Exits 0 if every pod fits, 1 if not or if a workload could not be simulated, and 2 for bad input.
    """
    files = [*(filename or ()), *(more_files or ())]
    if not files and not from_cluster:
        raise typer.BadParameter("give manifests with -f, or pass --from-cluster")
    if (kubeconfig or context) and not from_cluster:
        raise typer.BadParameter("--kubeconfig and --context need --from-cluster")

    from scheduler.assembly import build_profiles
    from scheduler.cli.page import print_json, progress_bar
    from scheduler.cli.simulate_page import print_simulation
    from scheduler.config.settings import load_settings
    from scheduler.offline import simulate as offline

    what_if = offline.WhatIf(
        drain=drain or (),
        outage=outage or (),
        add_nodes=add_nodes or (),
        reschedule=reschedule or (),
        reschedule_all=reschedule_all,
    )
    with offline_setup(config, kubeconfig, context, plugin) as setup, progress_bar() as bar:
        sources = offline.Sources(
            files=files, cluster=setup.access if from_cluster else None, namespace=namespace, skip_kinds=skip_kind or ()
        )
        report, warnings = offline.simulate(
            sources,
            what_if,
            config=setup.config,
            profiles=setup.profiles,
            new_profiles=lambda: build_profiles(setup.config, load_settings(plugin=plugin).plugin),
            progress=bar,
        )
    print_warnings(warnings)
    if output is Output.JSON:
        print_json(report)
    else:
        print_simulation(report)
    raise typer.Exit(0 if report.fits else 1)
