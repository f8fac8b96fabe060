"""`dco forecast`: its options, and what it prints."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import dco_cli
from dco_cli.cli.console import say
from dco_cli.cli.options import Device, Member, Overlap, Rename, Seed, Workdir, run_names
from dco_cli.storage.disk import unused_path

EXAMPLE = """dco forecast input.nc --grid 1.40625deg -o out.nc
  dco forecast input.nc --points stations.csv -o out.csv
  dco forecast input.nc --run week --lead 1h-48h --ensemble 16 -o members.nc"""


def command(
    files: Annotated[
        list[str] | None, Argument(help="Files, folders or globs with the run's inputs at two times, one step apart.")
    ] = None,
    run: Annotated[
        str | None,
        Option(help="A run's name or folder. Default: the newest.", metavar="NAME", autocompletion=run_names),
    ] = None,
    source: Annotated[
        str | None,
        Option(help="Fetch today's analyses in place of files, or those of --time: gfs or ifs.", metavar="NAME"),
    ] = None,
    url: Annotated[str | None, Option(help="A mirror or a local copy of the --source.", metavar="ADDRESS")] = None,
    time: Annotated[
        str,
        Option(help="The initial times, in UTC: latest, all, one such as 2021-04-15T06, or START/END.", metavar="WHEN"),
    ] = "latest",
    lead: Annotated[
        list[str] | None,
        Option(
            help="The lead times, such as 0h,6h,12h, or 1h-48h for every hour. Long ones are reached by an "
            "autoregressive rollout, and those between the run's steps are interpolated. Default: the run's own.",
            metavar="LIST",
        ),
    ] = None,
    ensemble: Annotated[
        int | None,
        Option(
            help="How many members to write, from a run that was trained with --ensemble. Without this or "
            "--quantiles, such a run gives the mean of 16.",
            metavar="N",
        ),
    ] = None,
    quantiles: Annotated[
        list[str] | None, Option(help="Write these in place of the members, such as 0.1,0.5,0.9.", metavar="LIST")
    ] = None,
    seed: Seed = None,
    variables: Annotated[
        list[str] | None,
        Option(
            help="What to write, such as t2m,ws10,wd10: targets, and a wind's speed and direction. "
            "Default: all targets.",
            metavar="LIST",
        ),
    ] = None,
    grid: Annotated[
        str | None,
        Option(
            help="Forecast on a regular grid of this spacing, such as 1.40625deg. Default: the run's grid.",
            metavar="SPACING",
        ),
    ] = None,
    like: Annotated[Path | None, Option(help="Forecast on the grid of this file, of any kind.", metavar="FILE")] = None,
    points: Annotated[
        Path | None,
        Option(
            help="Forecast at the points of a CSV file, with columns lat, lon and perhaps name and elevation.",
            metavar="FILE",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            help="The file to write or replace: .nc, .zarr or .grib2 for a grid, and .csv or .nc for points. "
            "Default: a new forecast.nc, or stdout for points.",
            metavar="FILE",
        ),
    ] = None,
    detail: Annotated[bool, Option(help="Keep the small scales of an input that is finer than the run's grid.")] = True,
    member: Member = None,
    overlap: Overlap = None,
    rename: Rename = None,
    device: Device = "auto",
    workdir: Workdir = None,
) -> None:
    """Forecast with a run, on any grid or at any points."""
    forecast = partial(
        dco_cli.forecast,
        files or None,
        run=run,
        source=source,
        url=url,
        time=time,
        lead=lead,
        ensemble=ensemble,
        quantiles=quantiles,
        seed=seed,
        variables=variables,
        grid=grid,
        like=like,
        points=points,
        detail=detail,
        member=member,
        overlap=overlap,
        rename=rename,
        device=device,
        workdir=workdir,
    )
    if points and not output:
        from dco_cli.forecasting.output import write_csv

        write_csv([forecast()], sys.stdout)
    else:
        path = forecast(output=output or unused_path(Path("forecast.nc")))
        say(f"Wrote {path}")
