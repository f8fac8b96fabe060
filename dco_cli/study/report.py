"""The study as one self-contained HTML page, with each table and figure as a file beside it."""

from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd

from dco_cli.evaluation.pages import image, tag, write_page
from dco_cli.evaluation.sums import DEFINITIONS
from dco_cli.models.operators.registry import operator_class
from dco_cli.study.claims import verdicts
from dco_cli.study.exports import save_csv, save_figure, save_table
from dco_cli.study.figures import figures
from dco_cli.study.results import CONVERGED
from dco_cli.study.search import TRIALS
from dco_cli.study.study import Study
from dco_cli.study.tables import QUOTED, by_model, measured, quoted, training
from dco_cli.study.verdicts import HEADROOM, TIE

_STYLE = """
.pair { display: flex; flex-wrap: wrap; gap: 0 1.5rem; align-items: flex-start; overflow-x: auto }
.pair caption { height: 3.2em }
.better small, .held b { color: #0a6b2d } .worse small, .not-held b { color: #a32020 }
.quoted { background: #f5f2e9 }
.claims th, .claims td { text-align: left; padding-right: 1.5rem } .claims small { white-space: normal }
"""

_Record = dict[Any, Any]  # a row of the results, less its empty cells


def write_report(study: Study) -> Path:
    """Write `report.html`, `results.csv`, `tables/` and `figures/` in the study's folder, and return the first."""
    ours, theirs = measured(study), quoted(study)
    save_csv(pd.concat([ours, theirs], ignore_index=True), study.folder / "results.csv")
    write_page(study.folder / "report.html", f"The DCO study on {study.data.name}", _page(study, ours, theirs), _STYLE)
    return study.folder / "report.html"


def _page(study: Study, ours: pd.DataFrame, theirs: pd.DataFrame) -> Iterator[str]:
    """The lines of the page, from our results and from the paper's. Each table and figure is saved on the way."""
    origin = study.data.manifest.origin
    claims = verdicts(study)
    save_table(claims, study.folder, "claims", f"The paper's claims, on {origin}")
    yield from _claims(claims, origin)
    yield tag("h2", "Method")
    yield from (tag("p", paragraph) for paragraph in _method(study))
    for part in study.parts:
        yield tag("h2", part.title)
        rows = ours[ours["part"] == part.key]
        for name, figure in figures(study, part, rows):
            save_figure(figure, study.folder, name)
            yield image(figure)
        if len(rows):
            yield from _tables_by_lead(study, rows, theirs[theirs["part"] == part.key])
    if len(runs := training(ours)):
        save_table(runs, study.folder, "training", f"The first seed of each run, on {origin}")
        yield tag("h2", "Training")
        yield tag("p", f"Other commands take a run as {study.folder.name}/RUN. Its other seeds have the same settings.")
        yield _training(runs)


def _claims(claims: pd.DataFrame, origin: str) -> Iterator[str]:
    """A line for each claim, with a cell for each preset."""
    caption = (
        f"The paper's claims, on {origin}. Each figure is how much more error the rival has than DCO, over all "
        "targets and leads, with its 95% interval."
    )
    head = [tag("th", "Claim"), *(tag("th", f"{preset} preset") for preset in claims["preset"].unique())]
    yield f"<table class=claims>{tag('caption', caption)}<tr>{''.join(head)}</tr>"
    for claim, rows in claims.groupby("claim", sort=False):
        cells = [tag("th", claim, "name")]
        for row in _records(rows):
            interval = ""
            if "against" in row:
                interval = _percent(row["lead_percent"], row.get("low_percent"), row.get("high_percent"))
            small_print = tag("small", "; ".join(filter(None, [row.get("against"), row.get("reason")])))
            style = row["verdict"].replace(" ", "-")
            cells.append(f"<td class={style}>{tag('b', row['verdict'])} {interval}{small_print}</td>")
        yield f"<tr>{''.join(cells)}</tr>"
    yield "</table>"


def _method(study: Study) -> list[str]:
    """The paragraphs that say what was run, how to read the tables, and what is left out."""
    data = study.data.manifest
    notices = dict.fromkeys(operator_class(variant.model).notice for variant in study.searched)
    is_searched = any(study.results.get(variant.trial_name(0)) for variant in study.searched)
    search = f"Each model had {TRIALS} short trials of its rate, width and regularisation. " if is_searched else ""
    return [
        f"Data: {data.origin}. {len(data.inputs)} inputs on {data.grid}; fingerprint {data.fingerprint}.",
        f"{search}The runs had equal shares of {study.first_minutes:g} minutes, and {study.seeds} seed(s). Time to "
        f"spare, within {study.minutes:g} minutes in all, went to those that had not converged. Settings and weights "
        "were chosen on the validation period. An ablation had the settings and the steps of the whole model. "
        "EMD is computed beforehand, while LOCA's scattering takes part of its time. With anchored slots, a plain "
        "location changes psi alone: the RBF stays in the score.",
        f"Figures are test-period RMSE: the {DEFINITIONS['rmse']}. Under each stands its difference from DCO in the "
        "same preset (for the simple baselines, the last preset), with a 95% interval. That joins a paired block "
        "bootstrap over the forecasts with the spread of the seeds, if there are several. It is rough with only dozens "
        f"of forecasts. An interval within {TIE:.0%} of DCO's error is a tie.",
        f"† marks a model that was still improving: the second half of its training took over {CONVERGED:.0%} off its "
        f"validation RMSE. A verdict must also hold if each such model goes on to gain {HEADROOM} times that. ‡ marks "
        "one that never left persistence or climatology, and gets no verdict.",
        *study.notes,
        *filter(None, notices),
        *(f"{name} failed: {cause}" for name, cause in study.failures.items()),
    ]


def _tables_by_lead(study: Study, ours: pd.DataFrame, theirs: pd.DataFrame) -> Iterator[str]:
    """Our table of one part at each lead, beside the paper's where it has one."""
    for hours, rows in ours.groupby("lead_hours"):
        first = rows.iloc[0]
        caption = f"{first['data']}. {first['grid']}; {first['forecasts']} forecasts, {first['valid_times']}"
        save_table(by_model(rows), study.folder, f"{first['part']}-{hours:g}h", f"Lead {hours:g} h. {caption}")
        yield tag("h3", f"Lead {hours:g} h") + '<div class="pair">' + _table(rows, f"Ours: {caption}")
        printed = theirs[theirs["lead_hours"] == hours]
        yield (
            _table(printed, f"{QUOTED}. Compare the order of the models, not the values.", "quoted")
            if len(printed)
            else ""
        ) + "</div>"


def _records(rows: pd.DataFrame) -> list[_Record]:
    return [{key: value for key, value in row.items() if pd.notna(value)} for row in rows.to_dict("records")]


def _training(runs: pd.DataFrame) -> str:
    """A line for each run."""
    head = [tag("th", "run", "name"), *(tag("th", column.replace("_", " ")) for column in runs.columns[1:])]
    lines = [f"<table><tr>{''.join(head)}</tr>"]
    for name, *figures_of_run in runs.itertuples(index=False):
        texts = ["" if pd.isna(one) else f"{one:,.0f}" if one >= 10 else f"{one:.2g}" for one in figures_of_run]
        lines.append(f"<tr>{tag('th', name, 'name')}{''.join(tag('td', text) for text in texts)}</tr>")
    return "\n".join(lines) + "</table>"


def _table(rows: pd.DataFrame, caption: str, style: str = "ours") -> str:
    """A line for each model and preset, and a column for each target."""
    by_line: dict[tuple[str, str], list[_Record]] = {}
    for record in _records(rows):
        by_line.setdefault((record["model"], record.get("preset", "")), []).append(record)
    is_ours = "preset" in rows

    head = [tag("th", "model", "name"), tag("th", "preset") if is_ours else ""]
    for record in next(iter(by_line.values())):
        head.append(f"<th>{escape(record['channel'])}{tag('small', record.get('units', ''))}</th>")
    head.append(tag("th", "all targets") if is_ours else "")
    lines = [f"<table class={style}>{tag('caption', caption)}<tr>{''.join(head)}</tr>"]

    for (model, preset), records in by_line.items():
        first = records[0]
        marks = " †" * bool(first.get("still_improving")) + " ‡" * bool(first.get("stuck_at"))
        cells = [tag("th", model + marks, "name"), tag("td", preset) if is_ours else ""]
        cells += [*map(_score_cell, records), _overall_cell(first) if is_ours else ""]
        lines.append(f"<tr>{''.join(cells)}</tr>")
    return "\n".join(lines) + "</table>"


def _overall_cell(record: _Record) -> str:
    """The difference from DCO over all targets, its verdict, and the reason if it is not decided."""
    if "overall_verdict" not in record:
        return "<td></td>"
    interval = _percent(record["overall_percent"], record.get("overall_low"), record.get("overall_high"))
    small_print = tag("small", record["overall_verdict"]) + tag("small", record["overall_reason"])
    return f"<td class={record['overall_verdict'].replace(' ', '-')}>{interval}{small_print}</td>"


def _percent(difference: float, low: float | None, high: float | None) -> str:
    """A few forecasts give no interval."""
    return f"{difference:+.1f}%" + ("" if low is None else f" [{low:+.1f}, {high:+.1f}]")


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
    return f"<td class={record.get('verdict', 'plain').replace(' ', '-')}>{record['rmse']:{form}}{small_print}</td>"


def _number_format(rmse: float) -> str:
    """One format for all the figures of a cell, with about as many digits as the paper prints."""
    if rmse >= 1000:
        return ".0f"
    if rmse >= 10:
        return ".1f"
    return ".3f" if rmse >= 0.01 else ".3g"
