"""`dco evaluate`: its options, and what it prints."""

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

import dco_cli
from dco_cli.cli.console import say, show_json, show_table
from dco_cli.cli.options import Device, Json, RunData, Seed, Workdir, data_names, run_names

if TYPE_CHECKING:
    import xarray as xr

EXAMPLE = "dco evaluate\n  dco evaluate first second --split val --json"
_EVEN_DIGIT = 5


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
    ensemble: Annotated[
        int | None, Option(help="How many members of each ensemble to score. Default: 16.", metavar="N")
    ] = None,
    seed: Seed = None,
    thresholds: Annotated[
        list[str] | None,
        Option(
            help="The amounts at which precipitation is scored too, in mm or for a rate in mm an hour. "
            "Default: 0.1,1,10.",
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

    The baselines are persistence, climatology and a local linear regression. An ensemble also gets its CRPS,
    spread and rank histogram, beside a climatological ensemble and the regression dressed with its own errors.
    """
    scores = dco_cli.evaluate(
        runs or None,
        lead=lead,
        ensemble=ensemble,
        seed=seed,
        thresholds=thresholds,
        split=split,
        truth=truth,
        data=data,
        device=device,
        workdir=workdir,
    )
    if json:
        show_json(_as_report(scores))
    else:
        show_scores(scores)


def _as_report(scores: "xr.Dataset") -> dict[str, Any]:
    """The scores as plain values, which `--json` prints. An undefined score is None."""
    from dco_cli.times import format_duration  # which imports NumPy, and `--help` does without that

    rows = []
    single = scores.drop_dims(["rank", "threshold"], errors="ignore")
    for row in single.to_dataframe(["lead", "model", "channel"]).reset_index().to_dict("records"):
        if math.isnan(row["rmse"]):  # a run that has another lead
            continue
        labels = {"model": row["model"], "lead": format_duration(row["lead"])}
        labels |= {key: row[key] for key in ("channel", "units", "windows", "valid_times")}
        values = {str(key): None if math.isnan(row[key]) else row[key] for key in single.data_vars}
        for key in (str(key) for key in scores.data_vars if key not in single):
            along = scores[key].sel({dim: row[dim] for dim in single.dims}).values.tolist()
            values[key] = None if all(map(math.isnan, along)) else [None if math.isnan(one) else one for one in along]
        rows.append(labels | values)
    definitions = {key: array.attrs["definition"] for key, array in scores.data_vars.items()}
    thresholds = {"thresholds_mm": scores["threshold"].values.tolist()} if "threshold" in scores.dims else {}
    return {**scores.attrs, **thresholds, "definitions": definitions, "scores": rows}


def show_scores(scores: "xr.Dataset") -> None:
    """Print one table of all channels, leads and models, and then what each score means."""
    report = _as_report(scores)
    say(f"Data: {report['origin']}")
    say(f"The {report['split']} period of {report['truth']}, on {report['grid']}")
    if "members" in report:
        say(f"Each ensemble has {report['members']} members. Its errors are those of their mean.")
    if "caveat" in report:
        say(f"Caveat: {report['caveat']}")
    say()
    for row in {row["lead"]: row for row in report["scores"]}.values():
        say(f"Lead {row['lead']}: {row['windows']} forecasts, valid {row['valid_times']}")
    say()

    channels = list(scores["channel"].values)
    rows = sorted(report["scores"], key=lambda row: channels.index(row["channel"]))
    labels = [*["lead"] * (scores.sizes["lead"] > 1), "model"]
    at_thresholds = [key for key in report["definitions"] if "threshold" in scores[key].dims]
    columns = ["channel", "units", *labels, *(key for key in report["definitions"] if key not in at_thresholds)]
    show_table(columns, ([_bars(row[key]) if key == "rank_histogram" else row[key] for key in columns] for row in rows))
    if at_thresholds:
        lines = [
            [row["channel"], f"{threshold:g} mm", *(row[key] for key in labels)]
            + [row[key] and row[key][index] for key in at_thresholds]
            for index, threshold in enumerate(report["thresholds_mm"])
            for row in rows
            if row["brier"]
        ]
        say()
        show_table(["channel", "threshold", *labels, *at_thresholds], lines)
    say()
    for key, definition in report["definitions"].items():
        say(f"{key}: {definition}")
    if "rank_histogram" in report["definitions"]:
        say(f"Its digits are in fifths of an even share, so that a flat one reads {_EVEN_DIGIT * 111}...")


def _bars(shares: list[float] | None) -> str | None:
    """A rank histogram as one digit for each rank, up to 9."""
    if shares is None:
        return None
    return "".join(str(min(9, round(_EVEN_DIGIT * share * len(shares)))) for share in shares)
