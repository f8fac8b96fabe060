"""`dco plot`: its options, and what it prints."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import dco_cli
from dco_cli.cli.console import say
from dco_cli.cli.options import Member, Overlap, Rename, RunData, Truths, Workdir, run_names

EXAMPLE = """dco plot
  dco plot first --kind curves
  dco plot --kind leads --lead 6h-5d
  dco plot out.nc --channels z500 -o z500.png
  dco plot first rival.nc --kind spectra
  dco plot rival.nc --lead 12h
  dco plot week --kind ranks --lead 1d,3d"""


def command(
    things: Annotated[
        list[str] | None,
        Argument(
            help="A run's name or folder, or a file of fields, of a forecast or of scores. Several runs and forecasts "
            "are drawn together. Default: the newest run.",
            autocompletion=run_names,
        ),
    ] = None,
    kind: Annotated[
        Literal["maps", "curves", "leads", "ranks", "errors", "spectra"] | None,
        Option(
            help="Of a run: maps of the truth, the forecast and its error, or learning curves. Of runs, forecasts or "
            "their scores: the error at their leads, an ensemble's ranks, maps of their errors over the period, or "
            "power spectra. Default: maps, or leads for several."
        ),
    ] = None,
    lead: Annotated[
        list[str] | None,
        Option(
            help="The lead time of a map, or several to score, such as 6h-5d. Default: the longest for a map, and "
            "else all.",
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
            help="The initial time of a run, or of a forecast with --lead; or else a file's valid time. Default: the "
            "last. For scores, a period of initial times.",
            metavar="DATE",
        ),
    ] = None,
    truth: Truths = None,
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
    """Draw a run's results, a file's fields, or the scores of several models.

    An ensemble's forecast is drawn as maps of its spread, or as plumes at points.
    """
    path = dco_cli.plot(
        things or None,
        kind=kind,
        lead=lead,
        channels=channels,
        time=time,
        truth=truth or None,
        data=data,
        member=member,
        overlap=overlap,
        rename=rename,
        output=output,
        workdir=workdir,
    )
    say(f"Wrote {path}")
