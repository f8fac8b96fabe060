import itertools
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

import dco_cli
from dco_cli.cli.console import say, show_json, show_table
from dco_cli.cli.options import Device, Json, Lead, RunData, Truth, Workdir, run_names

if TYPE_CHECKING:
    import xarray as xr

EXAMPLE = "dco evaluate\n  dco evaluate first second --split val --json"


def command(
    runs: Annotated[
        list[str] | None, Argument(help="Names or folders. Default: the newest.", autocompletion=run_names)
    ] = None,
    lead: Lead = None,
    split: Annotated[Literal["train", "val", "test"], Option(help="The period to score.")] = "test",
    truth: Truth = None,
    data: RunData = None,
    device: Device = "auto",
    json: Json = False,
    workdir: Workdir = None,
) -> None:
    """Score runs beside the simple baselines.

    These are persistence, climatology and a local linear regression.
    """
    from dco_cli.evaluation.records import score_records

    scores = dco_cli.evaluate(
        runs or None, lead=lead, split=split, truth=truth, data=data, device=device, workdir=workdir
    )
    if json:
        show_json(score_records(scores))
    else:
        show_scores(scores)


def show_scores(scores: "xr.Dataset") -> None:
    from dco_cli.evaluation.records import score_records

    report = score_records(scores)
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
    rmse: dict[tuple[str, ...], float] = {(row["channel"], row["lead"], row["model"]): row["rmse"] for row in rows}
    lines = itertools.product(channels, dict.fromkeys(row["lead"] for row in rows))
    say("\nRMSE by lead\n")
    show_table(
        ["channel", "lead", *models], ([*line, *(rmse.get((*line, model)) for model in models)] for line in lines)
    )
