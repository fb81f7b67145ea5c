"""`berth explain`."""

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


def explain(
    pod: Annotated[
        str | None,
        typer.Argument(
            metavar="[POD]",
            help="A pod, NAMESPACE/POD, deploy/NAME, sts/NAME, job/NAME or podgroup/NAME. With -f, one of its pods.",
        ),
    ] = None,
    namespace: NamespaceOption = None,
    filename: Annotated[
        str | None, typer.Option("--filename", "-f", metavar="FILE", help="A pod that is not created yet; - is stdin.")
    ] = None,
    node: Annotated[str | None, typer.Option(metavar="NAME", help="Ask about this node only.")] = None,
    output: OutputOption = Output.TEXT,
    config: ConfigOption = None,
    plugin: PluginOption = None,
    installed: InstalledOption = None,
    run_installed_plugins: RunInstalledPluginsOption = False,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Say why a pod is Pending, and what would help.

    Works for any scheduler's pod, only reads, and needs no running Berth. Exits 0 if the pod fits, 1 if not.
    """
    if not pod and not filename:
        raise typer.BadParameter("name a pod, or give one with -f")

    from scheduler.cli.explain_page import print_explanation
    from scheduler.cli.page import print_json, progress_bar
    from scheduler.offline import explain as offline

    reading = reading_cluster(config, kubeconfig, context, plugin, installed, run_installed_plugins)
    with reading as (source, access), progress_bar() as bar:
        bar("Reading the cluster", 0, None)
        report, warnings = offline.explain(
            offline.Question(access=access, source=source, name=pod, file=filename, namespace=namespace, node=node)
        )
    print_warnings(warnings)
    if output is Output.JSON:
        print_json(report)
    else:
        print_explanation(report, only_node=node)
    raise typer.Exit(0 if report.positive else 1)
