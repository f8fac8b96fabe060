import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import dco_cli
from dco_cli.cli.console import say
from dco_cli.cli.options import Device, Lead, Member, Overlap, Rename, Workdir, run_names
from dco_cli.storage.disk import unused_path

if TYPE_CHECKING:
    from dco_cli.forecasting.forecast import ForecastOptions

EXAMPLE = "dco forecast input.nc --grid 1.40625deg -o out.nc\n  dco forecast input.nc --points stations.csv -o out.csv"


def command(
    files: Annotated[list[str], Argument(help="Files with the run's inputs at two times, one step apart.")],
    run: Annotated[
        str | None, Option(help="A run's name or folder. Default: the newest.", autocompletion=run_names)
    ] = None,
    time: Annotated[str, Option(help="The initial time: latest, all, DATE or START/END.")] = "latest",
    lead: Lead = None,
    grid: Annotated[str | None, Option(help="A spacing, such as 1.40625deg. Default: the run's grid.")] = None,
    like: Annotated[Path | None, Option(help="A file whose grid to use.")] = None,
    points: Annotated[
        Path | None, Option(help="A CSV file with columns lat and lon, and perhaps name and elevation.")
    ] = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            help="A .nc, .zarr or .csv file, replaced if it exists. Default: a new forecast.nc, or stdout for points.",
        ),
    ] = None,
    detail: Annotated[bool, Option(help="Keep what the input has that is finer than the run's grid.")] = True,
    member: Member = None,
    overlap: Overlap = None,
    rename: Rename = None,
    device: Device = "auto",
    workdir: Workdir = None,
) -> None:
    """Query a run on any grid, or at any points."""
    options: ForecastOptions = {
        "run": run,
        "time": time,
        "lead": lead,
        "grid": grid,
        "like": like,
        "points": points,
        "detail": detail,
        "member": member,
        "overlap": overlap,
        "rename": rename,
        "device": device,
        "workdir": workdir,
    }
    if points and not output:
        from dco_cli.forecasting.output import write_csv

        write_csv([dco_cli.forecast(files, **options)], sys.stdout)
    else:
        say(f"Wrote {dco_cli.forecast(files, output=output or unused_path(Path('forecast.nc')), **options)}")
