"""The list of commands. Each command's module imports what it needs only when it runs, to keep start-up short."""

from typing import Annotated

import typer

from scheduler.cli import check_config, demo, explain, pending, run, simulate, untaint

app = typer.Typer(
    help="A Kubernetes scheduler that preempts across nodes, explains itself and takes Python plugins.",
    no_args_is_help=True,
    add_completion=False,
    # Rich's tracebacks can show local variables, and those can hold credentials.
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("run")(run.run)
app.command("pending")(pending.pending)
app.command("explain")(explain.explain)
app.command("simulate")(simulate.simulate)
app.command("check-config")(check_config.check_config)
app.command("untaint")(untaint.untaint)
app.command("demo")(demo.demo)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"berth {version('berth-scheduler')}")
        raise typer.Exit


@app.callback()
def _common_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass
