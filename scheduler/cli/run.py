"""`berth run`."""

from typing import Annotated

import typer

from scheduler.cli.options import ConfigOption, KubeconfigOption, PluginOption
from scheduler.cli.terminal import BAD_INPUT, print_errors


def run(
    config: ConfigOption = None,
    kubeconfig: KubeconfigOption = None,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="For metrics and probes. [default: 127.0.0.1:10251]")
    ] = None,
    plugin: PluginOption = None,
    log_format: Annotated[str | None, typer.Option(metavar="console|json", help="[default: console]")] = None,
    log_level: Annotated[str | None, typer.Option(metavar="debug|info|warning|error", help="[default: info]")] = None,
) -> None:
    """Schedule pods until stopped.

    Each option is also a variable, such as BERTH_LOG_LEVEL for --log-level.
    """
    import structlog

    from scheduler.assembly import assemble
    from scheduler.cli.logs import configure_logging
    from scheduler.config import load_config
    from scheduler.config.settings import load_settings

    settings = load_settings(
        config=config, kubeconfig=kubeconfig, listen=listen, plugin=plugin, log_format=log_format, log_level=log_level
    )
    configure_logging(log_format=settings.log_format, level=settings.log_level)
    loaded = load_config(settings.config)
    assembly = assemble(loaded, settings.plugin)
    for warning in (*loaded.warnings, *assembly.warnings):
        structlog.get_logger().warning(str(warning))

    from scheduler import daemon
    from scheduler.kube.errors import CredentialsError

    try:
        code = daemon.run(settings=settings, config=loaded, profiles=assembly.profiles)
    except CredentialsError as error:
        print_errors([error])
        code = BAD_INPUT
    raise typer.Exit(code)
