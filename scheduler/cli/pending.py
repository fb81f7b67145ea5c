"""`berth pending`."""

from typing import Annotated

import typer

from scheduler.cli.offline_setup import reading_cluster
from scheduler.cli.options import (
    ConfigOption,
    ContextOption,
    InstalledOption,
    KubeconfigOption,
    NamespaceOption,
    Output,
    OutputOption,
    PluginOption,
    RunInstalledPluginsOption,
)
from scheduler.cli.terminal import print_warnings


def pending(
    namespace: NamespaceOption = None,
    all_namespaces: Annotated[bool, typer.Option("--all-namespaces", "-A", help="List every namespace.")] = False,
    every_row: Annotated[bool, typer.Option("--every-row", help="Do not fold a long list to one screen.")] = False,
    output: OutputOption = Output.TEXT,
    config: ConfigOption = None,
    plugin: PluginOption = None,
    installed: InstalledOption = None,
    run_installed_plugins: RunInstalledPluginsOption = False,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """List the workloads and gangs that have Pending pods, and why.

    Only reads, and needs no running Berth. Exits 0 whenever it has an answer.
    """
    if namespace and all_namespaces:
        raise typer.BadParameter("give either -n or -A")

    from scheduler.cli.page import print_json, progress_bar
    from scheduler.cli.pending_page import print_backlog
    from scheduler.offline import pending as offline

    reading = reading_cluster(config, kubeconfig, context, plugin, installed, run_installed_plugins)
    with reading as (source, access), progress_bar() as bar:
        bar("Reading the cluster", 0, None)
        report, warnings = offline.pending(access, source, namespace=namespace, everywhere=all_namespaces)
    print_warnings(warnings)
    if output is Output.JSON:
        print_json(report)
    else:
        print_backlog(report, every_row=every_row)
