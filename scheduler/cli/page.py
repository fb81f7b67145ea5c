"""Prints reports as Rich tables on a terminal, as plain columns in a pipe, or as JSON, and shows progress."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import msgspec
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from scheduler.cli.terminal import print_lines, printable

Row = Sequence[object]


def print_json(report: msgspec.Struct) -> None:
    # The standard library escapes everything outside ASCII, so the output cannot drive a terminal.
    print(json.dumps(msgspec.to_builtins(report), indent=2))


class Page:
    """Prints lines and tables on standard output. Text is never read as markup, and control characters are escaped."""

    def __init__(self) -> None:
        self._console = Console(highlight=False) if sys.stdout.isatty() else None

    @property
    def on_terminal(self) -> bool:
        return self._console is not None

    def line(self, text: str, *, style: str = "") -> None:
        if self._console:
            self._console.print(Text(printable(text), style=style))
        else:
            print_lines([text])

    def heading(self, text: str) -> None:
        self.line("")
        self.line(text, style="bold")

    def pairs(self, rows: Sequence[tuple[str, str]]) -> None:
        """Labels on the left. On a terminal, the text beside each wraps under itself."""
        if not self._console:
            self._columns(rows)
        elif rows:
            grid = Table.grid(padding=(0, 2))
            grid.add_column(style="cyan", overflow="fold")
            grid.add_column(overflow="fold")
            for row in rows:
                grid.add_row(*(Text(printable(cell)) for cell in row))
            self._console.print(grid)

    def table(self, header: Sequence[str], rows: Sequence[Row], *, numeric: Sequence[int] = ()) -> None:
        """`numeric` holds the positions of the columns to align to the right."""
        if not self._console:
            self._columns([header, *rows], numeric)
            return
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, header_style="dim")
        for position, title in enumerate(header):
            table.add_column(
                Text(printable(title)), overflow="fold", justify="right" if position in numeric else "left"
            )
        for row in rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        self._console.print(table)

    def _columns(self, rows: Sequence[Row], numeric: Sequence[int] = ()) -> None:
        cells = [[printable(cell) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        formats = [f"{'>' if position in numeric else '<'}{width}" for position, width in enumerate(widths)]
        print_lines("  ".join(map(format, row, formats)).rstrip() for row in cells)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int | None], None]]:
    """Shows progress on standard error if that is a terminal. Yields a function of the stage, done and total."""
    if not sys.stderr.isatty():
        yield lambda stage, done, total: None
        return
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as progress:
        task = progress.add_task("", total=None)
        yield lambda stage, done, total: progress.update(task, description=stage, completed=done, total=total)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: int) -> str:
    """In the largest unit of which there are two, such as `90s`, `14m` or `3d`."""
    for unit, length in ("d", 86400), ("h", 3600), ("m", 60):
        if seconds >= 2 * length:
            return f"{seconds // length}{unit}"
    return f"{seconds}s"


def some_of(names: Sequence[str], limit: int) -> str:
    more = f" +{len(names) - limit:,}" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
