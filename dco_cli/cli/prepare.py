"""`dco prepare`: its options, and what it prints."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import dco_cli
from dco_cli.cli.console import ask_to_go_ahead, say, show_facts
from dco_cli.cli.options import Cluster, Member, Overlap, Overwrite, Rename, Workdir, command_line

if TYPE_CHECKING:
    from dco_cli.data.plan import Plan

EXAMPLE = "dco prepare --scale small\n  dco prepare z500.nc t850.nc constants.nc --name mine"
_ASK_ABOVE_BYTES = 2e9  # of disk; any download is asked about


def command(
    files: Annotated[
        list[str] | None,
        Argument(
            help="NetCDF, Zarr or GRIB files, plain or as zip, gzip or bzip2, or folders or globs. With none, ERA5 "
            "is fetched."
        ),
    ] = None,
    scale: Annotated[
        str | None,
        Option(
            help="The grid: small (5.625 degrees), medium (2.8125), large (1.40625), or native for the files' own. "
            "Default: small, or native for a region.",
            metavar="NAME",
        ),
    ] = None,
    area: Annotated[
        str | None,
        Option(help="A region to cut out: north, west, south and east, such as 60,-20,30,15.", metavar="N,W,S,E"),
    ] = None,
    name: Annotated[
        str | None, Option(help="What to call the data set. Default: a name made from the options.", metavar="TEXT")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        Option(
            help="The channels that a model sees, such as z500,t850,lsm. Default: all in the files or, of ERA5, "
            "the paper's 54.",
            metavar="LIST",
        ),
    ] = None,
    targets: Annotated[
        list[str] | None,
        Option(
            help="The channels to predict. Default: all inputs that change in time or, of ERA5, the paper's 5.",
            metavar="LIST",
        ),
    ] = None,
    step: Annotated[
        str | None,
        Option(
            help="The time between states, such as 6h. Default: the files' own, or 3h for ERA5.", metavar="DURATION"
        ),
    ] = None,
    val_from: Annotated[
        str | None,
        Option(
            help="The first time of the validation period. Default: after 70% of the times, or a year's start with "
            "three or more --years.",
            metavar="DATE",
        ),
    ] = None,
    test_from: Annotated[
        str | None,
        Option(
            help="The first time of the test period. Default: after 80% of the times, or a year's start with three "
            "or more --years.",
            metavar="DATE",
        ),
    ] = None,
    years: Annotated[
        str | None,
        Option(
            help="The years to take, such as 2006-2018. Default: all in the files, or 2016-2018 of ERA5.",
            metavar="FIRST-LAST",
        ),
    ] = None,
    source: Annotated[
        str | None,
        Option(
            help="Where to fetch ERA5: weatherbench1, weatherbench2 or cds. Default: weatherbench1.", metavar="NAME"
        ),
    ] = None,
    url: Annotated[
        str | None,
        Option(
            help="A mirror or a local copy of the source. Default: DCO_SOURCE_URL, or the source's own address.",
            metavar="ADDRESS",
        ),
    ] = None,
    member: Member = None,
    overlap: Overlap = None,
    rename: Rename = None,
    drop_nan: Annotated[
        bool, Option("--drop-nan", help="Leave out the times at which a field has missing values.")
    ] = False,
    keep_nan: Annotated[
        bool, Option("--keep-nan", help="Keep missing values that come and go, in a data set that is to be a --truth.")
    ] = False,
    overwrite: Overwrite = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan and its cost, and stop.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask before a download or large work.")] = False,
    cluster: Cluster = None,
    workdir: Workdir = None,
) -> None:
    """Make a data set from your files, or from ERA5."""

    def review(plan: "Plan") -> None:
        show_facts(plan.rows())
        is_large = plan.transfer_bytes > 0 or plan.needed_bytes > _ASK_ABOVE_BYTES
        if is_large and plan.fits and not (yes or dry_run):
            ask_to_go_ahead()

    path = dco_cli.prepare(
        files or None,
        scale=scale,
        name=name,
        inputs=inputs,
        targets=targets,
        step=step,
        val_from=val_from,
        test_from=test_from,
        years=years,
        source=source,
        url=url,
        member=member,
        overlap=overlap,
        rename=rename,
        drop_nan=drop_nan,
        keep_nan=keep_nan,
        area=area,
        overwrite=overwrite,
        dry_run=dry_run,
        cluster=cluster,
        review=review,
        workdir=workdir,
    )
    if not dry_run:
        facts = dco_cli.inspect(path)
        say(f"\nPrepared the data set {path.name}, with {facts['times']} times, at {path}")
        say(f"Data: {facts['origin']}")
        next_command = command_line("train", "--data", path.name, "--lead", facts["step"], workdir=workdir)
        say(f"Train on it with: {next_command}")
