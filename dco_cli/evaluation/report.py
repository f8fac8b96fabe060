"""A comparison as one self-contained HTML page: scorecards, curves, maps, spectra, calibration and tables."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from dco_cli.errors import listing
from dco_cli.evaluation.figures.curves import error_by_lead
from dco_cli.evaluation.figures.ensemble_figures import rank_histograms
from dco_cli.evaluation.figures.error_figures import error_maps, power_spectra
from dco_cli.evaluation.pages import image, tag, write_page
from dco_cli.evaluation.score_files import flat_rows
from dco_cli.evaluation.tables import SCORE_DIMS
from dco_cli.times import format_duration

_STYLE = """
.wide { overflow-x: auto } .long { overflow: auto; max-height: 36rem; width: fit-content; max-width: 100% }
.long thead { position: sticky; top: 0; background: white }
.card td { text-align: center; border: 2px solid white; min-width: 5.5rem } .card th { text-align: center }
.card small { color: #333 } .caveat { border-left: 4px solid #d9a400; padding-left: .6rem }
summary { cursor: pointer; margin: .5rem 0; font-weight: 600 }
"""
_BETTER, _WORSE, _UNDECIDED = "33, 102, 172", "202, 60, 30", "#f1f1f1"
_STRONGEST_PERCENT = 30  # a gap this large gets the full colour
_MOST_CHANNELS = 8  # in a figure
_MOST_ROWS = 1000
# Each score that has intervals, with the variables of its difference.
_COMPARED = {
    "crps": ("crps_difference", "crps_difference_low", "crps_difference_high"),
    "rmse": ("rmse_difference", "difference_low", "difference_high"),
}
_TEXT_COLUMNS = ("model", "channel", "units", "season", "region", "station")


def write_report(
    path: Path, scores: xr.Dataset, broken_down: xr.Dataset | None, maps: xr.Dataset, spectra: xr.Dataset | None
) -> None:
    """`scores` are of the whole period and domain, with their differences from the first model."""
    title = f"{listing(maps['model'].values, 4)} against {scores.attrs['truth']}"
    write_page(path, title, _body(scores, broken_down, maps, spectra), _STYLE)


def _body(
    scores: xr.Dataset, broken_down: xr.Dataset | None, maps: xr.Dataset, spectra: xr.Dataset | None
) -> Iterator[str]:
    names, leads = scores["channel"].values[:_MOST_CHANNELS].tolist(), maps["lead"].values
    leads = np.unique(leads[[0, -1]])
    yield from _facts(scores)
    yield from _scorecards(scores, maps["model"].values.tolist())

    def curves(*keys: str) -> Iterator[str]:
        drawn = [key for key in keys if key in scores and scores[key].notnull().any() and scores.sizes["lead"] > 1]
        return (image(error_by_lead(scores[key].assign_attrs(scores.attrs), names)) for key in drawn)

    if scores.sizes["lead"] > 1:
        yield tag("h2", "Scores by lead")
        yield from curves("crps", "rmse", "bias", "acc")
    if "rank_histogram" in scores:
        yield tag("h2", "Calibration")
        yield from curves("spread_error_ratio")
        histograms = scores["rank_histogram"].sel(lead=leads).assign_attrs(scores.attrs)
        yield image(rank_histograms(histograms, names))
    yield tag("h2", "Where the errors lie")
    for index, lead in enumerate(leads):
        figure = error_maps(maps.sel(lead=lead).assign_attrs(scores.attrs).assign_coords(units=scores["units"]), names)
        yield from _folded(f"At {_lead(lead)}", [image(figure)], is_open=index == 0)
    if spectra is not None and spectra["truth_power_spectrum"].notnull().any():
        yield tag("h2", "Sharpness")
        yield image(power_spectra(spectra.sel(lead=leads).assign_attrs(scores.attrs), names))
    if broken_down is not None:
        yield from _breakdown(broken_down)
    yield tag("h2", "All scores")
    table = flat_rows(scores.drop_dims("rank", errors="ignore"))
    yield _table(table.drop(columns=[one for one in table if "difference" in one or one in ("valid_times", "members")]))
    yield "<dl>"
    for key, array in scores.data_vars.items():
        yield "" if "difference" in str(key) else tag("dt", key) + tag("dd", array.attrs["definition"])
    yield "</dl>"


def _lead(lead: np.timedelta64) -> str:
    return format_duration(lead.astype("timedelta64[s]").item())


def _folded(summary: str, content: Iterable[str], is_open: bool) -> Iterator[str]:
    yield f"<details{' open' if is_open else ''}>{tag('summary', summary)}"
    yield from content
    yield "</details>"


def _facts(scores: xr.Dataset) -> Iterator[str]:
    attrs, counts = scores.attrs, scores["windows"].values
    period = f" in the {attrs['split']} period" if "split" in attrs else ""
    yield tag("p", f"Scored against {attrs['truth']}{period}, on {attrs['grid']}. Data: {attrs['origin']}")
    count = f"{counts.max():,}" if counts.min() == counts.max() else f"{counts.min():,} to {counts.max():,}"
    first = f"At {_lead(scores['lead'].values[0])} they are valid {scores['valid_times'].values[0]}."
    yield tag("p", f"Each lead has {count} forecasts, the same for every model. {first} {attrs.get('left_out', '')}")
    if "caveat" in attrs:
        yield tag("p", attrs["caveat"], "caveat")


def _scorecards(scores: xr.Dataset, compared: list[str]) -> Iterator[str]:
    """The first model against each other in turn. Its rivals and the best of the baselines are unfolded."""
    first, keys = scores["model"].values[0], [key for key in _COMPARED if key in scores]
    others = scores["model"].values[1:].tolist()
    if not others:
        return
    relative = (scores[keys[0]] / scores[keys[0]].sel(model=first)).mean(["lead", "channel"]).fillna(np.inf)
    best = min((one for one in others if one not in compared), key=lambda one: relative.sel(model=one), default=None)
    shown = [one for one in others if one in compared or one == best]
    yield tag("h2", "Scorecards")
    yield tag(
        "p",
        f"Each cell says how much larger the error of {first} is than the reference's, so below zero is better. Under "
        "it stands the 95% interval, from a paired block bootstrap over the forecasts. Blue is better, red is worse, "
        "and grey is undecided. An interval takes five forecasts.",
    )
    for reference in [*shown, *(one for one in others if one not in shown)]:
        pair = scores.sel(model=[first, reference])
        yield from _folded(f"{first} against {reference}", (_scorecard(pair, key) for key in keys), reference in shown)


def _scorecard(pair: xr.Dataset, key: str) -> str:
    """Of the first of two models against the second."""
    own, reference = (pair.isel(model=index).transpose("channel", "lead", ...) for index in range(2))
    # The differences are the reference's from the first model, so their signs and their ends swap.
    with np.errstate(invalid="ignore", divide="ignore"):
        gap, high, low = (-100 * reference[name].values / reference[key].values for name in _COMPARED[key])
    gap[own[key].isnull().values] = np.nan
    header = "".join(tag("th", _lead(lead)) for lead in pair["lead"].values)
    rows = [
        f"<tr>{tag('th', channel, 'name')}{''.join(map(_gap_cell, *(one[index] for one in (gap, low, high))))}</tr>"
        for index, channel in enumerate(pair["channel"].values)
    ]
    return f"<div class=wide><table class=card><tr>{tag('th', key.upper())}{header}</tr>{''.join(rows)}</table></div>"


def _gap_cell(gap: float, low: float, high: float) -> str:
    """All are in percent."""
    if not math.isfinite(gap):
        return "<td>-</td>"
    colour = _UNDECIDED
    if high < 0 or low > 0:
        strength = 0.15 + 0.4 * min(1, abs(gap) / _STRONGEST_PERCENT)
        colour = f"rgba({_BETTER if gap < 0 else _WORSE}, {strength:.2f})"
    interval = f"{low:+.1f} to {high:+.1f}" if math.isfinite(low) else "no interval"
    return f'<td style="background: {colour}">{gap:+.1f}%{tag("small", interval)}</td>'


def _breakdown(scores: xr.Dataset) -> Iterator[str]:
    """For each channel and lead, a row for each group and a column for each model."""
    key = "crps" if "crps" in scores else "rmse"
    kinds = [str(dim) for dim in scores[key].dims if dim not in SCORE_DIMS]
    yield tag("h2", f"{key.upper()} by {' and '.join(kinds)}")
    leads = np.unique(scores["lead"].values[[0, -1]])
    for index, channel in enumerate(scores["channel"].values[:_MOST_CHANNELS]):
        for lead in leads:
            chosen = scores.sel(channel=channel, lead=lead)
            table = chosen[key].to_series().unstack("model", sort=False)
            table.insert(0, "forecasts", chosen["forecasts"].max("model").to_series().astype("Int64"))
            table = table[table["forecasts"] > 0].dropna(axis=1, how="all").reset_index()
            summary = f"{channel} ({chosen['units'].item()}) at {_lead(lead)}"
            yield from _folded(summary, [_table(table)], is_open=index == 0 and lead == leads[0])


def _table(table: pd.DataFrame) -> str:
    def cell(name: str, header: str, value: object) -> str:
        if isinstance(value, float):
            value = "-" if math.isnan(value) else f"{value:.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
        return tag(name, value, "name" if header in _TEXT_COLUMNS else "")

    head = "".join(cell("th", header, header) for header in table)
    rows = [
        f"<tr>{''.join(cell('td', header, value) for header, value in row.items())}</tr>"
        for row in table.head(_MOST_ROWS).to_dict("records")
    ]
    rest = f"The first {_MOST_ROWS:,} of {len(table):,} rows. A .csv file has them all." * (len(table) > _MOST_ROWS)
    body = f"<thead><tr>{head}</tr></thead>{''.join(rows)}"
    return f"<div class=long><table>{tag('caption', rest) if rest else ''}{body}</table></div>"
