"""Loads the configuration and the plugins for `explain` and `simulate`."""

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


class Setup(NamedTuple):
    config: "Config"
    profiles: "list[Profile]"
    access: "Access"


@contextmanager
def offline_setup(
    config: Path | None, kubeconfig: Path | None, context: str | None, plugin: list[str] | None
) -> Iterator[Setup]:
    """What plugins print goes to standard error. Exits 1 if the cluster cannot be read."""
    from scheduler.assembly import assemble
    from scheduler.config import load_config
    from scheduler.config.settings import load_settings
    from scheduler.offline.live import Access, Unreadable

    settings = load_settings(config=config, kubeconfig=kubeconfig, plugin=plugin)
    # As for kubectl, $KUBECONFIG wins over the service account of the pod that the command runs in.
    ambient = os.environ.get("KUBECONFIG")
    access = Access(settings.kubeconfig or (Path(ambient) if ambient else None), context)
    with redirect_stdout(sys.stderr):
        loaded = load_config(settings.config)
        assembly = assemble(loaded, settings.plugin)
        print_warnings((*loaded.warnings, *assembly.warnings))
        try:
            yield Setup(loaded, assembly.profiles, access)
        except Unreadable as error:
            print_errors([error])
            raise typer.Exit(1) from None
