from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import dco_cli
from dco_cli.cli.console import say
from dco_cli.cli.options import Lead, Member, Overlap, Rename, RunData, Truth, Workdir, run_names

EXAMPLE = """dco plot
  dco plot first --kind curves
  dco plot --kind leads --lead 6h-5d
  dco plot out.nc --channels z500 -o z500.png"""


def command(
    thing: Annotated[
        str | None, Argument(help="A run, or a file of fields. Default: the newest run.", autocompletion=run_names)
    ] = None,
    kind: Annotated[
        Literal["maps", "curves", "leads"], Option(help="Truth, forecast and error; learning curves; or error by lead.")
    ] = "maps",
    lead: Lead = None,
    channels: Annotated[list[str] | None, Option(help="Such as z500,t850. Default: the first eight.")] = None,
    time: Annotated[
        str | None, Option(help="A run's initial time in the test period, or a file's valid time. Default: the last.")
    ] = None,
    truth: Truth = None,
    data: RunData = None,
    member: Member = None,
    overlap: Overlap = None,
    rename: Rename = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .png, .pdf or .svg file. Default: a new PNG in the work folder.")
    ] = None,
    workdir: Workdir = None,
) -> None:
    """Draw a run's maps, learning curves or error by lead, or a file's fields."""
    path = dco_cli.plot(
        thing,
        kind=kind,
        lead=lead,
        channels=channels,
        time=time,
        truth=truth,
        data=data,
        member=member,
        overlap=overlap,
        rename=rename,
        output=output,
        workdir=workdir,
    )
    say(f"Wrote {path}")
