"""The study as one self-contained HTML page, with its numbers as CSV beside it."""

from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd

from dco_cli.evaluation.pages import image, tag, write_page
from dco_cli.evaluation.sums import DEFINITIONS
from dco_cli.models.operators.registry import operator_class
from dco_cli.storage.staging import staged
from dco_cli.study.figures import figures
from dco_cli.study.plan import TRIALS
from dco_cli.study.results import STILL_IMPROVING
from dco_cli.study.study import Study
from dco_cli.study.tables import QUOTED, measured, quoted
from dco_cli.text import escape_formulas

_STYLE = """
.pair { display: flex; flex-wrap: wrap; gap: 0 1.5rem; align-items: flex-start; overflow-x: auto }
caption { height: 3.2em }
.better small { color: #0a6b2d } .worse small { color: #a32020 }
.quoted { background: #f5f2e9 }
"""

_Record = dict[Any, Any]  # a row of the results, less its empty cells


def write_report(study: Study) -> Path:
    """Write `report.html` and `results.csv` in the study's folder, and return the path of the former."""
    ours, theirs = measured(study), quoted(study)
    table = pd.concat([ours, theirs], ignore_index=True)
    for column in {"data", "channel", "units"} & set(table):
        table[column] = escape_formulas(table[column].fillna("").astype(str))
    with staged(study.folder / "results.csv") as aside:
        table.to_csv(aside, index=False, float_format="%.6g", encoding="utf-8")
    write_page(study.folder / "report.html", f"The DCO study on {study.data.name}", _page(study, ours, theirs), _STYLE)
    return study.folder / "report.html"


def _page(study: Study, ours: pd.DataFrame, theirs: pd.DataFrame) -> Iterator[str]:
    """The lines of the page, from our results and from the paper's."""
    yield from (tag("p", paragraph) for paragraph in _introduction(study))
    for part in study.parts:
        yield tag("h2", part.title)
        rows = ours[ours["part"] == part.key]
        yield from map(image, figures(study, part, rows))
        if len(rows):
            yield from _tables_by_lead(rows, theirs[theirs["part"] == part.key])


def _introduction(study: Study) -> list[str]:
    """The paragraphs that say what was run, how to read the tables, and what is left out."""
    data = study.data.manifest
    notices = dict.fromkeys(operator_class(experiment.variant.model).notice for experiment in study.experiments)
    return [
        f"Data: {data.origin}. {len(data.inputs)} inputs on {data.grid}; fingerprint {data.fingerprint}.",
        f"Every run had {60 * study.run_minutes:.0f} seconds of training and {study.seeds} seed(s), at the best of "
        f"{TRIALS} learning rates in shorter trials. Rates and weights were chosen on the validation period. An "
        "ablation had the rate and the steps of the whole model. EMD is computed beforehand, while LOCA's "
        "scattering takes part of its time. With anchored slots, a plain location changes psi alone: the RBF "
        "stays in the score.",
        f"Figures are test-period RMSE: the {DEFINITIONS['rmse']}. Under each stands its difference from DCO in the "
        "same preset (for the simple baselines, the default one), with a 95% interval from a paired block bootstrap "
        "over forecasts. The interval does not cover the luck of the seed, and is rough with only dozens of forecasts.",
        f"† marks a model that was still improving: its validation loss fell by more than {STILL_IMPROVING:.0%} in the "
        "second half of training. A comparison is inconclusive if its interval holds zero, or if the model behind "
        "was still improving.",
        "The paper's figures, on the tinted tables, come from other data and budgets. Compare the order of the "
        "models with ours, not the values.",
        *study.notes,
        *filter(None, notices),
        *(f"{name} failed: {cause}" for name, cause in study.failures.items()),
    ]


def _tables_by_lead(ours: pd.DataFrame, theirs: pd.DataFrame) -> Iterator[str]:
    """Our table of one part at each lead, beside the paper's where it has one."""
    for hours, rows in ours.groupby("lead_hours"):
        first = rows.iloc[0]
        caption = f"Ours: {first['data']}. {first['grid']}; {first['forecasts']} forecasts, {first['valid_times']}"
        yield tag("h3", f"Lead {hours:g} h") + '<div class="pair">' + _table(rows, caption)
        printed = theirs[theirs["lead_hours"] == hours]
        yield (_table(printed, QUOTED, "quoted") if len(printed) else "") + "</div>"


def _table(rows: pd.DataFrame, caption: str, style: str = "ours") -> str:
    """A line for each model and preset, and a column for each target."""
    by_model: dict[tuple[str, str], list[_Record]] = {}
    for row in rows.to_dict("records"):
        record = {key: value for key, value in row.items() if pd.notna(value)}
        by_model.setdefault((row["model"], row.get("preset", "")), []).append(record)
    shows_training = "steps" in rows

    head = [tag("th", "model", "name")]
    if shows_training:
        head += [tag("th", "preset"), tag("th", "steps")]
    for record in next(iter(by_model.values())):
        head.append(f"<th>{escape(record['channel'])}{tag('small', record.get('units', ''))}</th>")
    lines = [f"<table class={style}>{tag('caption', caption)}<tr>{''.join(head)}</tr>"]

    for (model, preset), records in by_model.items():
        first = records[0]
        cells = [tag("th", f"{model} †" if first.get("still_improving") else model, "name")]
        if shows_training:
            cells += [tag("td", preset), tag("td", f"{first['steps']:.0f}" if "steps" in first else "")]
        cells += map(_score_cell, records)
        lines.append(f"<tr>{''.join(cells)}</tr>")
    return "\n".join(lines) + "</table>"


def _score_cell(record: _Record) -> str:
    """The RMSE, over its difference from DCO and its range among the seeds."""
    form = _number_format(record["rmse"])
    notes = []
    if "low" in record:
        difference, low, high = (format(record[key], f"+{form}") for key in ("difference", "low", "high"))
        notes += [f"{difference} [{low}, {high}]", record["verdict"]]
    if record.get("seeds", 1) > 1:
        notes.append(f"seeds {record['rmse_best_seed']:{form}} to {record['rmse_worst_seed']:{form}}")
    small_print = "".join(tag("small", note) for note in notes)
    return f"<td class={record.get('verdict', 'plain')}>{record['rmse']:{form}}{small_print}</td>"


def _number_format(rmse: float) -> str:
    """One format for all the figures of a cell, with about as many digits as the paper prints."""
    if rmse >= 1000:
        return ".0f"
    if rmse >= 10:
        return ".1f"
    return ".3f" if rmse >= 0.01 else ".3g"
