"""`dco evaluate`: its options, and what it prints."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

import dco_cli
from dco_cli.cli.console import say, show_json, show_table
from dco_cli.cli.options import Cluster, Device, Json, Overlap, Rename, Seed, Truths, Workdir, run_names

if TYPE_CHECKING:
    import xarray as xr

EXAMPLE = """dco evaluate
  dco evaluate first second --split val --json
  dco evaluate first rival.nc --by region -o report.html
  dco evaluate first --truth reports.csv --by station -o scores.csv"""
_EVEN_DIGIT = 5
_MOST_ROWS = 200  # that are printed when a file has them all


def command(
    runs: Annotated[
        list[str] | None,
        Argument(
            help="Runs, by name or folder, and forecast files. A folder or a quoted pattern is one forecast. Several "
            "are compared with the first. Default: the newest run.",
            autocompletion=run_names,
        ),
    ] = None,
    truth: Truths = None,
    lead: Annotated[
        list[str] | None,
        Option(
            help="The lead times to score, such as 6h,12h, or 6h-5d for every 6 hours. A run reaches longer ones than "
            "its own by an autoregressive rollout. Default: those that all files and runs share, or each run's own.",
            metavar="LIST",
        ),
    ] = None,
    time: Annotated[
        str | None,
        Option(
            help="The initial times to score: START/END, or all. Default: every date that no model trained or "
            "validated on.",
            metavar="PERIOD",
        ),
    ] = None,
    split: Annotated[
        Literal["train", "val", "test"] | None,
        Option(help="A period of the data set to score. On a run's own data, the default is the test period."),
    ] = None,
    channels: Annotated[
        list[str] | None,
        Option(help="The channels to score. Default: all that the forecasts and the truth share.", metavar="LIST"),
    ] = None,
    by: Annotated[
        list[str] | None,
        Option(help="Score each season, month, hour, region or station apart. May be repeated.", metavar="KIND"),
    ] = None,
    region: Annotated[
        list[str] | None,
        Option(
            help="A region to score apart: a name such as europe, or north, west, south and east, as in "
            "alps=48,5,44,16. May be repeated. Default with --by region: WeatherBench 2's.",
            metavar="NAME|BOX",
        ),
    ] = None,
    maps: Annotated[bool, Option("--maps", help="Add the bias and the RMSE at each place to the .nc file.")] = False,
    spectra: Annotated[bool, Option("--spectra", help="Add the zonal power spectra to the .nc file.")] = False,
    baselines: Annotated[
        list[str] | None,
        Option(
            help="Some of persistence, climatology and regression, or all or none. Default: all, but for a slow "
            "regression beside files alone.",
            metavar="LIST",
        ),
    ] = None,
    ensemble: Annotated[
        int | None, Option(help="How many members of each ensemble run to score. Default: 16.", metavar="N")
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
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="A file to write: .csv, .nc, or a report in .html.", metavar="FILE"),
    ] = None,
    data: Annotated[
        str | None,
        Option(
            help="The folder of the run's data set, if it is not in the work folder. Beside files alone, a data set "
            "to fit the baselines on.",
            metavar="NAME",
        ),
    ] = None,
    member: Annotated[
        str | None, Option(help="Which member to read from a truth that is an ensemble.", metavar="ID")
    ] = None,
    overlap: Overlap = None,
    rename: Rename = None,
    cluster: Cluster = None,
    device: Device = "auto",
    json: Json = False,
    workdir: Workdir = None,
) -> None:
    """Score runs and forecast files beside simple baselines.

    All are scored on the cases that they share. The baselines are persistence, climatology and a local linear
    regression. An ensemble also gets its CRPS, spread and rank histogram, beside a climatological ensemble and the
    regression dressed with its own errors.
    """
    if (maps or spectra) and output is None:
        raise dco_cli.DcoError("--maps and --spectra go into a file. Give -o scores.nc, or draw them with `dco plot`.")
    scores = dco_cli.evaluate(
        runs or None,
        truth=truth or None,
        lead=lead,
        time=time,
        split=split,
        channels=channels,
        by=by,
        region=region,
        maps=maps,
        spectra=spectra,
        baselines=baselines,
        ensemble=ensemble,
        seed=seed,
        thresholds=thresholds,
        output=output,
        data=data,
        member=member,
        overlap=overlap,
        rename=rename,
        cluster=cluster,
        device=device,
        workdir=workdir,
    )
    if json:
        show_json(_as_report(scores))
        return
    if output is None or scores["rmse"].size <= _MOST_ROWS:
        show_scores(scores)
    else:
        _show_facts(scores)
    if output:
        say(f"\nWrote {output}")


def _as_report(scores: "xr.Dataset") -> dict[str, Any]:
    """The scores as plain values, which `--json` prints. An undefined score is None."""
    # These import NumPy, and `--help` does without that.
    from dco_cli.evaluation.score_files import score_rows
    from dco_cli.times import format_duration

    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return None if all(map(math.isnan, value)) else list(map(plain, value))
        return None if isinstance(value, float) and math.isnan(value) else value

    table = score_rows(scores)
    rows = [
        {"model": row["model"]}
        | {key: plain(value) for key, value in row.items()}
        | {"lead": format_duration(row["lead"])}
        for row in table.to_dict("records")
    ]
    definitions = {key: array.attrs["definition"] for key, array in scores.data_vars.items() if key in table}
    thresholds = {"thresholds_mm": scores["threshold"].values.tolist()} if "threshold" in scores.dims else {}
    return {**scores.attrs, **thresholds, "definitions": definitions, "scores": rows}


def _show_facts(scores: "xr.Dataset") -> None:
    """Print what was scored."""
    from dco_cli.times import format_duration

    attrs = scores.attrs
    say(f"Data: {attrs['origin']}")
    period = f" in the {attrs['split']} period" if "split" in attrs else ""
    say(f"Against {attrs['truth']}{period}, on {attrs['grid']}")
    if "members" in attrs:
        counts = {label: count for label, count in scores["members"].to_series().items() if count > 1}
        sizes = f"Each ensemble has {attrs['members']} members"
        if len(set(counts.values())) > 1:
            sizes = "Members: " + ", ".join(f"{label} {count}" for label, count in counts.items())
        say(f"{sizes}. An ensemble's errors are those of its mean.")
    if "left_out" in attrs:
        say(attrs["left_out"])
    if "caveat" in attrs:
        say(f"Caveat: {attrs['caveat']}")
    say()
    by_lead = (scores[key].values.tolist() for key in ("windows", "valid_times", "left_out"))
    for lead, count, span, left_out in zip(scores["lead"].values.astype("m8[s]").tolist(), *by_lead, strict=True):
        say(f"Lead {format_duration(lead)}: {count} forecasts, valid {span}{f'; {left_out} left out' * bool(left_out)}")


def show_scores(scores: "xr.Dataset") -> None:
    """Print one table of all channels, leads, groups and models, and then what each score means."""
    report = _as_report(scores)
    _show_facts(scores)
    say()

    lead, model, channel, *groups = map(str, scores["rmse"].dims)
    places = {dim: {one: index for index, one in enumerate(scores[dim].values.tolist())} for dim in (channel, *groups)}
    rows = sorted(report["scores"], key=lambda row: [order[row[dim]] for dim, order in places.items()])
    labels = [*groups, *[lead] * (scores.sizes[lead] > 1), model]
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


def _bars(shares: list[float | None] | None) -> str | None:
    """A rank histogram as one digit for each rank, up to 9."""
    if shares is None:
        return None
    own = [share for share in shares if share is not None]  # a smaller ensemble has fewer ranks
    return "".join(str(min(9, round(_EVEN_DIGIT * share * len(own)))) for share in own)
