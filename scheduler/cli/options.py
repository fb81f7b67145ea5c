"""Options that several commands share. A command passes them through `load_settings`, which adds the variables."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"


OutputOption = Annotated[Output, typer.Option("--output", "-o", metavar="text|json", help="The form of the answer.")]
ContextOption = Annotated[str | None, typer.Option("--context", metavar="NAME", help="The kubeconfig context to use.")]
ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="A KubeSchedulerConfiguration, bare or in a ConfigMap."),
]
KubeconfigOption = Annotated[
    Path | None,
    typer.Option("--kubeconfig", metavar="FILE", help="The cluster's address and credentials."),
]
PluginOption = Annotated[
    list[str] | None,
    typer.Option("--plugin", metavar="FILE_OR_MODULE", help="Python code with more plugins. May be repeated."),
]
NamespaceOption = Annotated[
    str | None, typer.Option("--namespace", "-n", metavar="NAME", help="[default: the context's]")
]
InstalledOption = Annotated[
    str | None,
    typer.Option(
        "--installed",
        metavar="NAMESPACE/NAME",
        help="The ConfigMap of the installed Berth, or none. Without --config it is searched for.",
    ),
]
RunInstalledPluginsOption = Annotated[
    bool,
    typer.Option("--run-installed-plugins", help="Run the Python code in that ConfigMap, here and as you."),
]
