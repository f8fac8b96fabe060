"""Results go to stdout. Notes, progress and errors go to stderr."""

import json
import logging
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import Any

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, RenderableColumn, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from dco_cli import progress

_LINE_EVERY_S = 20  # between lines of progress in a log
_UNLIMITED_WIDTH = 10_000


def _cleaned(text: str) -> str:
    """Remove control characters, with which a file or a server could steer the terminal, and addresses' passwords."""
    without_passwords = re.sub(r"(?<=://)[^/\s]+@", "", text)
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", without_passwords)


class _Console(Console):
    """Shows every string as it is, with no markup, once it is `_cleaned`."""

    def __init__(self, **options: Any) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, soft_wrap=True, **options)

    def render_str(self, text: str, **options: Any) -> Text:
        """Rich passes every string through here: lines, table cells and the titles of bars."""
        return super().render_str(_cleaned(text), **options)


def say(text: str = "") -> None:
    """Print a line of the result."""
    _Console().print(text)


def keep_quiet() -> None:
    """Show no notes and no progress, as in every process of a distributed run but rank 0."""
    progress.log.setLevel(logging.ERROR)
    progress.display.set(progress.unseen)


def fail(message: str) -> None:
    """Print an error."""
    _Console(stderr=True).print(f"Error: {message}", style="red")


def ask_to_go_ahead() -> None:
    """Ask whether to go on, if there is a terminal to ask. A no ends the command."""
    if sys.stdin.isatty():
        typer.confirm("Go ahead?", default=True, abort=True, err=True)


def show_json(content: object) -> None:
    """Print the result as strict JSON."""
    typer.echo(json.dumps(content, indent=2, allow_nan=False))


def cell(value: object) -> str:
    """Write a value for a table. A float gets four significant digits, or all those before the point."""
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 1e4 else f"{value:#.4g}".rstrip(".")
    if isinstance(value, list):
        return ", ".join(value) or "none"
    return "-" if value is None else str(value)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table, with numbers to the right. No cell is cut short: a wide table is left to the terminal to wrap."""
    rows = list(rows)
    table = Table(box=None, pad_edge=False)
    for index, title in enumerate(header):
        is_numeric = any(isinstance(row[index], int | float) for row in rows)
        table.add_column(title, justify="right" if is_numeric else "left")
    for row in rows:
        table.add_row(*map(cell, row))
    console = _Console(width=_UNLIMITED_WIDTH)
    with console.capture() as capture:
        console.print(table)
    for line in capture.get().splitlines():
        console.file.write(f"{line.rstrip()}\n")


def show_facts(facts: Mapping[str, object]) -> None:
    """Print names and values, in two columns."""
    width = max(map(len, facts))
    for key, value in facts.items():
        say(f"{key:<{width}}  {cell(value)}")


class _Notes(logging.Handler):
    """Prints the library's log, with warnings in yellow."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self.console = console

    def emit(self, record: logging.LogRecord) -> None:
        self.console.print(record.getMessage(), style="yellow" if record.levelno > logging.INFO else None)


@contextmanager
def _bar(console: Console, description: str, total: float) -> Iterator[progress.Advance]:
    """Progress for a terminal: a bar that goes when the task ends."""
    columns = (
        RenderableColumn(description),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("left  {task.fields[status]}", markup=False),  # it may quote a server
    )
    with Progress(*columns, console=console, transient=True, refresh_per_second=4) as bars:
        task = bars.add_task(description, total=total, status="")
        yield lambda amount, status="": bars.update(task, advance=amount, status=_cleaned(status))


@contextmanager
def _lines(console: Console, description: str, total: float) -> Iterator[progress.Advance]:
    """Progress for logs and pipes: a plain line now and then. Until there is a pace to go by, it gives the status."""
    started = time.monotonic()
    due = started + _LINE_EVERY_S / 4  # the first line comes early
    done = 0.0
    done_at_start = None

    def advance(amount: float, status: str = "") -> None:
        nonlocal started, due, done, done_at_start
        done += amount
        now = time.monotonic()
        if done_at_start is None:  # the first amount may be work that an earlier attempt did
            done_at_start, started = done, now
        elif now > due and done_at_start < done < total:
            left = timedelta(seconds=round((now - started) * (total - done) / (done - done_at_start)))
            console.print(f"{description}: {done / total:.0%}, {left} left{status and ', '}{status}")
            due = now + _LINE_EVERY_S
        elif now > due and status and done < total:
            console.print(f"{description}: {done / total:.0%}, {status}")
            due = now + _LINE_EVERY_S

    yield advance


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show the library's notes and progress on stderr, for the length of the block."""
    console = _Console(stderr=True)
    handler, level = _Notes(console), progress.log.level
    progress.log.addHandler(handler)
    progress.log.setLevel(logging.INFO)
    token = progress.display.set(partial(_bar if sys.stderr.isatty() else _lines, console))
    try:
        yield
    finally:
        progress.display.reset(token)
        progress.log.removeHandler(handler)
        progress.log.setLevel(level)
