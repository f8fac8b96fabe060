"""`dco evaluate`: its options, and what it prints."""

import itertools
import math
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

import dco_cli
from dco_cli.cli.console import say, show_json, show_table
from dco_cli.cli.options import Device, Json, RunData, Workdir, data_names, run_names

if TYPE_CHECKING:
    import xarray as xr

EXAMPLE = "dco evaluate\n  dco evaluate first second --split val --json"


def command(
    runs: Annotated[
        list[str] | None,
        Argument(
            help="The runs' names or folders. Several are compared with the first. Default: the newest.",
            autocompletion=run_names,
        ),
    ] = None,
    lead: Annotated[
        list[str] | None,
        Option(
            help="The lead times to score, such as 6h,12h, or 6h-5d for every 6 hours. Longer ones than a run's "
            "own are reached by an autoregressive rollout. Default: each run's own.",
            metavar="LIST",
        ),
    ] = None,
    split: Annotated[Literal["train", "val", "test"], Option(help="The period to score.")] = "test",
    truth: Annotated[
        str | None,
        Option(help="A finer data set of the same times, to score against.", metavar="NAME", autocompletion=data_names),
    ] = None,
    data: RunData = None,
    device: Device = "auto",
    json: Json = False,
    workdir: Workdir = None,
) -> None:
    """Score runs beside simple baselines.

    The baselines are persistence, climatology and a local linear regression.
    """
    scores = dco_cli.evaluate(
        runs or None, lead=lead, split=split, truth=truth, data=data, device=device, workdir=workdir
    )
    if json:
        show_json(_as_report(scores))
    else:
        show_scores(scores)


def _as_report(scores: "xr.Dataset") -> dict[str, Any]:
    """The scores as plain values, which `--json` prints. An undefined score is None."""
    from dco_cli.times import format_duration  # which imports NumPy, and `--help` does without that

    rows = []
    for row in scores.to_dataframe(["lead", "model", "channel"]).reset_index().to_dict("records"):
        if math.isnan(row["rmse"]):  # a run that has another lead
            continue
        labels = {"model": row["model"], "lead": format_duration(row["lead"])}
        labels |= {key: row[key] for key in ("channel", "units", "windows", "valid_times")}
        values = {str(key): None if math.isnan(row[key]) else row[key] for key in scores.data_vars}
        rows.append(labels | values)
    definitions = {key: array.attrs["definition"] for key, array in scores.data_vars.items()}
    return {**scores.attrs, "definitions": definitions, "scores": rows}


def show_scores(scores: "xr.Dataset") -> None:
    """Print a table for each lead, then the RMSE of all leads together, then what each score means."""
    report = _as_report(scores)
    say(f"Data: {report['origin']}")
    say(f"The {report['split']} period of {report['truth']}, on {report['grid']}")
    if "caveat" in report:
        say(f"Caveat: {report['caveat']}")
    channels, keys = list(scores["channel"].values), list(report["definitions"])
    for lead, group in itertools.groupby(report["scores"], lambda row: row["lead"]):
        rows = sorted(group, key=lambda row: channels.index(row["channel"]))
        say(f"\nLead {lead}: {rows[0]['windows']} forecasts, valid {rows[0]['valid_times']}\n")
        columns = ["channel", "units", "model", *keys]
        show_table(columns, ([row[column] for column in columns] for row in rows))
    if scores.sizes["lead"] > 1:
        _show_by_lead(report["scores"], channels, list(scores["model"].values))
    say()
    for key, definition in report["definitions"].items():
        say(f"{key}: {definition}")


def _show_by_lead(rows: list[dict[str, Any]], channels: list[str], models: list[str]) -> None:
    rmse = {(row["channel"], row["lead"], row["model"]): row["rmse"] for row in rows}
    leads = dict.fromkeys(row["lead"] for row in rows)
    lines = [
        [channel, lead, *(rmse.get((channel, lead, model)) for model in models)]
        for channel, lead in itertools.product(channels, leads)
    ]
    say("\nRMSE by lead\n")
    show_table(["channel", "lead", *models], lines)
