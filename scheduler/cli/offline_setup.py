"""What `pending`, `explain` and `simulate` do with their flags before they read anything."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import typer

from scheduler.cli.terminal import print_errors, print_warnings

if TYPE_CHECKING:
    from scheduler.config import Config
    from scheduler.engine.profile import Profile
    from scheduler.offline.live import Access
    from scheduler.offline.rules import RuleSource


class Setup(NamedTuple):
    config: "Config"
    profiles: "list[Profile]"
    access: "Access"


@contextmanager
def reading_cluster(
    config: Path | None,
    kubeconfig: Path | None,
    context: str | None,
    plugin: list[str] | None,
    installed: str | None = None,
    run_installed_plugins: bool = False,
) -> "Iterator[tuple[RuleSource, Access]]":
    """What plugins print goes to standard error. Exits 1 if the cluster cannot be read."""
    from scheduler.config.settings import load_settings
    from scheduler.offline.live import Access, Unreadable
    from scheduler.offline.rules import RuleSource

    settings = load_settings(config=config, kubeconfig=kubeconfig, plugin=plugin)
    source = RuleSource(
        config=settings.config,
        plugins=settings.plugin,
        installed=installed,
        run_installed_plugins=run_installed_plugins,
    )
    # As for kubectl, $KUBECONFIG wins over the service account of the pod that the command runs in.
    ambient = os.environ.get("KUBECONFIG")
    with redirect_stdout(sys.stderr):
        try:
            yield source, Access(settings.kubeconfig or (Path(ambient) if ambient else None), context)
        except Unreadable as error:
            print_errors([error])
            raise typer.Exit(1) from None


@contextmanager
def offline_setup(
    config: Path | None, kubeconfig: Path | None, context: str | None, plugin: list[str] | None
) -> Iterator[Setup]:
    """The same, with the profiles of the file or the defaults."""
    from scheduler.offline.rules import local_rules

    with reading_cluster(config, kubeconfig, context, plugin) as (source, access):
        rules = local_rules(source)
        print_warnings(rules.warnings)
        yield Setup(rules.config, list(rules.profiles), access)
