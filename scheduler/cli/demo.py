"""`berth demo`."""

import shutil
import textwrap
from collections.abc import Sequence
from typing import Annotated

import typer

from scheduler.cli.terminal import BAD_INPUT, print_errors, print_lines

_INTERRUPTED = 130


class _Terminal:
    def heading(self, text: str) -> None:
        typer.secho(f"\n{text}", bold=True)

    def say(self, text: str) -> None:
        print_lines(text.split("\n"))

    def pods(self, rows: Sequence[tuple[str, str, str]]) -> None:
        width = max(len(name) for name, _, _ in rows)
        for name, node, why in rows:
            outcome = typer.style(f"{node or 'Pending':7}", fg="green" if node else "yellow")
            indent = width + 13
            lines = textwrap.wrap(why, max(shutil.get_terminal_size((120, 24)).columns - indent, 30))
            typer.echo(f"  {name:{width}}  {outcome}  " + f"\n{' ' * indent}".join(lines))


def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Leave the cluster running until Ctrl-C.")] = False,
    kubernetes_version: Annotated[
        str | None, typer.Option(metavar="X.Y.Z", help="The API server to run. [default: the newest tested]")
    ] = None,
) -> None:
    """Watch Berth work on a throwaway local cluster.

    The first run downloads etcd and kube-apiserver. Your own clusters are never touched.
    """
    import asyncio
    import re
    import signal

    from scheduler.cli.logs import configure_logging
    from scheduler.kube.errors import KubeError
    from scheduler.sandbox.binaries import DEFAULT_VERSION
    from scheduler.sandbox.demo import run_demo
    from scheduler.sandbox.errors import SandboxError

    version = (kubernetes_version or DEFAULT_VERSION).removeprefix("v")
    if not re.fullmatch(r"[0-9]+\.[0-9]+\.[0-9]+", version):
        print_errors([f"--kubernetes-version: {version!r} is not a version; write it as {DEFAULT_VERSION}"])
        raise typer.Exit(BAD_INPUT)
    configure_logging(log_format="console", level="error")

    async def play() -> None:
        playing = asyncio.create_task(run_demo(_Terminal(), version=version, keep=keep))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, playing.cancel)
        await playing

    try:
        asyncio.run(play())
    except asyncio.CancelledError:
        typer.echo("\nStopped, and cleaned up.")
        raise typer.Exit(_INTERRUPTED) from None
    except (SandboxError, KubeError) as error:
        first, *rest = str(error).split("\n")
        print_errors([first])
        print_lines(rest)
        raise typer.Exit(1) from None
