"""`dco plot`: its options, and what it prints."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import dco_cli
from dco_cli.cli.console import say
from dco_cli.cli.options import Member, Overlap, Rename, RunData, Workdir, data_names, run_names

EXAMPLE = """dco plot
  dco plot first --kind curves
  dco plot --kind leads --lead 6h-5d
  dco plot out.nc --channels z500 -o z500.png
  dco plot week --kind ranks --lead 1d,3d"""


def command(
    thing: Annotated[
        str | None,
        Argument(
            help="A run's name or folder, or a file of fields. Default: the newest run.", autocompletion=run_names
        ),
    ] = None,
    kind: Annotated[
        Literal["maps", "curves", "leads", "ranks"] | None,
        Option(
            help="What to draw of a run: maps of the truth, the forecast and its error; learning curves; error by "
            "lead time; or an ensemble's rank histograms. Default: maps."
        ),
    ] = None,
    lead: Annotated[
        list[str] | None,
        Option(
            help="The lead time of the maps, or several for --kind leads or ranks, such as 6h-5d. Default: the run's "
            "longest for maps, and else all of its own.",
            metavar="LIST",
        ),
    ] = None,
    channels: Annotated[
        list[str] | None,
        Option(help="The channels to draw, such as z500,t850. Default: the first eight.", metavar="LIST"),
    ] = None,
    time: Annotated[
        str | None,
        Option(
            help="A run's initial time in the test period, or a file's valid time. Default: the last.", metavar="DATE"
        ),
    ] = None,
    truth: Annotated[
        str | None,
        Option(
            help="A finer data set of the same times, to compare the run with.",
            metavar="NAME",
            autocompletion=data_names,
        ),
    ] = None,
    data: RunData = None,
    member: Member = None,
    overlap: Overlap = None,
    rename: Rename = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            help="The .png, .pdf or .svg file to write. Default: a new PNG in the work folder.",
            metavar="FILE",
        ),
    ] = None,
    workdir: Workdir = None,
) -> None:
    """Draw a run's results, or a file's fields.

    A run has maps, learning curves, and its error by lead time. An ensemble's forecast is drawn as maps of its
    spread, or as plumes at points.
    """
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
