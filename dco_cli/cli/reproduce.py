"""`dco reproduce`: its options, and what it prints."""

from typing import Annotated

from typer import Option

import dco_cli
from dco_cli.cli.console import ask_to_go_ahead, say, show_facts
from dco_cli.cli.options import Data, Device, Overwrite, Rename, Workdir, data_names

EXAMPLE = "dco reproduce --data coarse --truth fine --minutes 60\n  dco reproduce --only table3 --leads 9h"


def command(
    data: Data = None,
    truth: Annotated[
        list[str] | None,
        Option(
            help="A finer data set, or finer files, of the same times. May be repeated. Without it, the data is "
            "its own finer truth, for runs that read a copy at half the resolution.",
            metavar="NAME|FILE",
            autocompletion=data_names,
        ),
    ] = None,
    rename: Rename = None,
    minutes: Annotated[
        float,
        Option(
            help="The training time of all runs together. Resume with more to train on those that have not converged.",
            metavar="N",
        ),
    ] = 60,
    seeds: Annotated[int, Option(help="How many times to train each model.", metavar="N")] = 1,
    only: Annotated[
        list[str] | None,
        Option(
            help="The parts to do, among table3, table4, table5, figure1, figure2 and figure3. Default: all.",
            metavar="LIST",
        ),
    ] = None,
    models: Annotated[
        list[str] | None,
        Option(
            help="The models to compare, such as dco,deeponet,loca,ipot. Default: all that are installed.",
            metavar="LIST",
        ),
    ] = None,
    presets: Annotated[
        list[str] | None,
        Option(
            help="The presets to train each model in, among global, paper and default. Default: paper,default.",
            metavar="LIST",
        ),
    ] = None,
    leads: Annotated[
        list[str] | None,
        Option(
            help="The lead times. Default: those of 3h,6h,9h,12h that the data allows, or else one step.",
            metavar="LIST",
        ),
    ] = None,
    name: Annotated[
        str | None, Option(help="What to call the study. Default: the data set's name.", metavar="TEXT")
    ] = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan and its time, and stop.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask before starting.")] = False,
    workdir: Workdir = None,
) -> None:
    """Run the paper's study, and write its report.

    The same command resumes a study that was stopped.
    """

    def review(plan: dict[str, str]) -> None:
        show_facts(plan)
        if not (yes or dry_run):
            ask_to_go_ahead()

    report = dco_cli.reproduce(
        data,
        truth=truth,
        rename=rename,
        minutes=minutes,
        seeds=seeds,
        only=only,
        models=models,
        presets=presets,
        leads=leads,
        name=name,
        device=device,
        overwrite=overwrite,
        dry_run=dry_run,
        review=review,
        workdir=workdir,
    )
    if not dry_run:
        say(f"\nThe report is at {report}. Beside it are results.csv, tables/ and figures/.")
