"""Prints lines, errors and warnings, with the control characters in users' text escaped."""

from collections.abc import Iterable

import typer

BAD_INPUT = 2


def printable(text: object) -> str:
    """One line that cannot move the cursor or recolour a terminal. For Rich, also wrap it in `Text`."""
    line = str(text)
    if line.isprintable():
        return line
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in line)


def print_lines(lines: Iterable[object]) -> None:
    for line in lines:
        typer.echo(printable(line))


def print_errors(errors: Iterable[object]) -> None:
    _print_labelled("error:", errors, colour="red")


def print_warnings(warnings: Iterable[object]) -> None:
    _print_labelled("warning:", warnings, colour="yellow")


def _print_labelled(label: str, messages: Iterable[object], *, colour: str) -> None:
    for message in messages:
        typer.echo(f"{typer.style(label, fg=colour, bold=True)} {printable(message)}", err=True)
