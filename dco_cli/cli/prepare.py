from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import dco_cli
from dco_cli.cli.console import ask_to_go_ahead, say, show_facts
from dco_cli.cli.options import Cluster, Member, Overlap, Overwrite, Rename, Workdir, command_line

if TYPE_CHECKING:
    from dco_cli.data.plan import Plan

EXAMPLE = "dco prepare --scale small\n  dco prepare z500.nc t850.nc constants.nc --name mine"
_ASK_ABOVE_BYTES = 2e9


def command(
    files: Annotated[
        list[str] | None,
        Argument(help="NetCDF, Zarr, GRIB or zip files, folders or globs. With none, ERA5 is fetched."),
    ] = None,
    scale: Annotated[
        str | None,
        Option(
            help="small (5.625 degrees), medium (2.8125), large (1.40625) or native. "
            "Default: small, or native for a region."
        ),
    ] = None,
    name: Annotated[str | None, Option(help="What to call the data set.")] = None,
    inputs: Annotated[
        list[str] | None, Option(help="Channels, such as z500,t850,lsm. Default: all in the files, or the paper's 54.")
    ] = None,
    targets: Annotated[
        list[str] | None, Option(help="Channels to predict. Default: all changing inputs, or the paper's 5.")
    ] = None,
    step: Annotated[str | None, Option(help="The time between states. Default: the files' own, or 3h.")] = None,
    val_from: Annotated[str | None, Option(help="The first time of the validation period.", metavar="DATE")] = None,
    test_from: Annotated[str | None, Option(help="The first time of the test period.", metavar="DATE")] = None,
    years: Annotated[str | None, Option(help="Such as 2006-2018. Default for a source: 2016-2018.")] = None,
    source: Annotated[str | None, Option(help="weatherbench1 (the default), weatherbench2 or cds.")] = None,
    url: Annotated[str | None, Option(help="A mirror or a local copy of the source. Default: DCO_SOURCE_URL.")] = None,
    member: Member = None,
    overlap: Overlap = None,
    rename: Rename = None,
    drop_nan: Annotated[bool, Option("--drop-nan", help="Leave out times with missing values.")] = False,
    overwrite: Overwrite = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the cost, and stop.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask before large work.")] = False,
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
        say(f"Train on it with: {command_line('train', '--data', path.name, '--lead', facts['step'], workdir=workdir)}")
