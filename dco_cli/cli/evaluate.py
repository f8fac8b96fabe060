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
    single = scores.drop_dims("rank", errors="ignore")
    for row in single.to_dataframe(["lead", "model", "channel"]).reset_index().to_dict("records"):
        if math.isnan(row["rmse"]):  # a run that has another lead
            continue
        labels = {"model": row["model"], "lead": format_duration(row["lead"])}
        labels |= {key: row[key] for key in ("channel", "units", "windows", "valid_times")}
        values = {str(key): None if math.isnan(row[key]) else row[key] for key in single.data_vars}
        if "rank_histogram" in scores:
            shares = scores["rank_histogram"].sel({dim: row[dim] for dim in single.dims})
            values["rank_histogram"] = None if shares.isnull().any() else shares.values.tolist()
        rows.append(labels | values)
    definitions = {key: array.attrs["definition"] for key, array in scores.data_vars.items()}
    return {**scores.attrs, "definitions": definitions, "scores": rows}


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
    columns = ["channel", "units", *["lead"] * (scores.sizes["lead"] > 1), "model", *report["definitions"]]
    show_table(columns, ([_bars(row[key]) if key == "rank_histogram" else row[key] for key in columns] for row in rows))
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
