"""Results go to stdout. Notes, progress and errors go to stderr."""

import json
import logging
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, RenderableColumn, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from dco_cli import progress

_LINE_EVERY_S = 20


def _cleaned(text: str) -> str:
    """Text from a file or a server cannot steer the terminal, and an address's password stays out of logs."""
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
    _Console().print(text)


def keep_quiet() -> None:
    """No notes and no progress, from a process whose leader gives them."""
    progress.log.setLevel(logging.ERROR)
    progress.display.set(progress.unseen)


def fail(message: str) -> None:
    _Console(stderr=True).print(f"Error: {message}", style="red")


def ask_to_go_ahead() -> None:
    """Only on a terminal. A no ends the command."""
    if sys.stdin.isatty():
        typer.confirm("Go ahead?", default=True, abort=True, err=True)


def show_json(content: object) -> None:
    typer.echo(json.dumps(content, indent=2, allow_nan=False))


def cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 1e4 else f"{value:#.4g}".rstrip(".")
    return "-" if value is None else (", ".join(value) or "none") if isinstance(value, list) else str(value)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """No cell is ever cut short: a wide table is left to the terminal to wrap."""
    rows = list(rows)
    table = Table(box=None, pad_edge=False)
    for index, title in enumerate(header):
        is_numeric = any(isinstance(row[index], int | float) for row in rows)
        table.add_column(title, justify="right" if is_numeric else "left")
    for row in rows:
        table.add_row(*map(cell, row))
    console = _Console(width=10_000)
    with console.capture() as capture:
        console.print(table)
    for line in capture.get().splitlines():
        console.file.write(f"{line.rstrip()}\n")


def show_facts(facts: Mapping[str, object]) -> None:
    width = max(map(len, facts))
    for key, value in facts.items():
        say(f"{key:<{width}}  {cell(value)}")


class _Notes(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self.console = console

    def emit(self, record: logging.LogRecord) -> None:
        self.console.print(record.getMessage(), style="yellow" if record.levelno > logging.INFO else None)


@contextmanager
def showing_progress() -> Iterator[None]:
    console = _Console(stderr=True)

    @contextmanager
    def bar(description: str, total: float) -> Iterator[progress.Advance]:
        status_column = TextColumn("left  {task.fields[status]}", markup=False)  # it may quote a server
        columns = (BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), status_column)
        with Progress(
            RenderableColumn(description), *columns, console=console, transient=True, refresh_per_second=4
        ) as bars:
            task = bars.add_task(description, total=total, status="")
            yield lambda amount, status="": bars.update(task, advance=amount, status=_cleaned(status))

    @contextmanager
    def lines(description: str, total: float) -> Iterator[progress.Advance]:
        """For logs and pipes: a plain line now and then. Until there is a pace to judge by, it gives the status."""
        started = time.monotonic()
        due, done, before = started + _LINE_EVERY_S / 4, 0.0, None

        def advance(amount: float, status: str = "") -> None:
            nonlocal started, due, done, before
            done, now = done + amount, time.monotonic()
            if before is None:  # the first amount may be work that an earlier attempt did
                before, started = done, now
            elif now > due and before < done < total:
                left = timedelta(seconds=round((now - started) * (total - done) / (done - before)))
                console.print(f"{description}: {done / total:.0%}, {left} left{status and ', '}{status}")
                due = now + _LINE_EVERY_S
            elif now > due and status and done < total:
                console.print(f"{description}: {done / total:.0%}, {status}")
                due = now + _LINE_EVERY_S

        yield advance

    handler, level = _Notes(console), progress.log.level
    progress.log.addHandler(handler)
    progress.log.setLevel(logging.INFO)
    token = progress.display.set(bar if sys.stderr.isatty() else lines)
    try:
        yield
    finally:
        progress.display.reset(token)
        progress.log.removeHandler(handler)
        progress.log.setLevel(level)
