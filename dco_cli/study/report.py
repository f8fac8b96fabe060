"""The study as one self-contained HTML page, with its numbers as CSV beside it."""

import base64
import io
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from dco_cli.evaluation.sums import DEFINITIONS
from dco_cli.models.operators.registry import operator_class
from dco_cli.storage.staging import staged
from dco_cli.study.figures import figures
from dco_cli.study.plan import TRIALS
from dco_cli.study.results import STILL_IMPROVING
from dco_cli.study.study import Study
from dco_cli.study.tables import QUOTED, measured, quoted
from dco_cli.text import as_text

_STYLE = """
body { font: 14px/1.45 system-ui, sans-serif; max-width: 80rem; margin: 2rem auto; padding: 0 1rem; color: #1b1b1b }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccc }
.pair { display: flex; flex-wrap: wrap; gap: 0 1.5rem; align-items: flex-start; overflow-x: auto }
table { border-collapse: collapse; margin: .6rem 0 1.2rem; font-variant-numeric: tabular-nums }
caption { text-align: left; height: 3.2em; font-size: 13px; color: #555; padding-bottom: .3rem }
th, td { padding: .2rem .45rem; border-bottom: 1px solid #e4e4e4; text-align: right; vertical-align: top }
.name { text-align: left; font-weight: normal }
small { display: block; color: #666; font-weight: normal; white-space: nowrap }
.better small { color: #0a6b2d } .worse small { color: #a32020 }
.quoted { background: #f5f2e9 } img { max-width: 100% }
"""


def write_report(study: Study) -> Path:
    ours, theirs = measured(study), quoted(study)
    table = pd.concat([ours, theirs], ignore_index=True)
    for column in {"data", "channel", "units"} & set(table):
        table[column] = as_text(table[column].fillna("").astype(str))
    with staged(study.folder / "results.csv") as aside:
        table.to_csv(aside, index=False, float_format="%.6g", encoding="utf-8")
    page = "\n".join(_page(study, ours, theirs))
    with staged(study.folder / "report.html") as aside:
        aside.write_text(page, encoding="utf-8")
    return study.folder / "report.html"


def _tag(name: str, text: object, style: str = "") -> str:
    """The only way that text enters the page."""
    return f"<{name}{f' class={style}' if style else ''}>{escape(str(text))}</{name}>"


def _page(study: Study, ours: pd.DataFrame, theirs: pd.DataFrame) -> Iterator[str]:
    data, title = study.data.manifest, f"The DCO study on {study.data.name}"
    yield f'<!doctype html><html lang="en"><meta charset="utf-8">{_tag("title", title)}<style>{_STYLE}</style>'
    yield '<meta name="viewport" content="width=device-width, initial-scale=1">' + _tag("h1", title)
    notices = dict.fromkeys(operator_class(experiment.variant.model).notice for experiment in study.experiments)
    paragraphs = [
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
    yield from (_tag("p", paragraph) for paragraph in paragraphs)
    for part in study.parts:
        yield _tag("h2", part.title)
        rows = ours[ours["part"] == part.key]
        yield from map(_image, figures(study, part, rows))
        for hours, at_lead in rows.groupby("lead_hours") if len(rows) else ():
            first = at_lead.iloc[0]
            caption = f"Ours: {first['data']}. {first['grid']}; {first['forecasts']} forecasts, {first['valid_times']}"
            yield _tag("h3", f"Lead {hours:g} h") + '<div class="pair">' + _table(at_lead, caption)
            printed = theirs[(theirs["part"] == part.key) & (theirs["lead_hours"] == hours)]
            yield (_table(printed, QUOTED, "quoted") if len(printed) else "") + "</div>"
    yield "</html>"


def _table(rows: pd.DataFrame, caption: str, style: str = "ours") -> str:
    models: dict[tuple[str, str], list[dict[Any, Any]]] = {}
    for row in rows.to_dict("records"):
        present = {key: value for key, value in row.items() if pd.notna(value)}
        models.setdefault((row["model"], row.get("preset", "")), []).append(present)
    trained = ["preset", "steps"] if "steps" in rows else []
    head = [_tag("th", "model", "name"), *(_tag("th", key) for key in trained)]
    head += [f"<th>{escape(c['channel'])}{_tag('small', c.get('units', ''))}</th>" for c in next(iter(models.values()))]
    lines = [f"<table class={style}>{_tag('caption', caption)}<tr>{''.join(head)}</tr>"]
    for (model, preset), cells in models.items():
        facts = [preset, f"{cells[0]['steps']:.0f}" if "steps" in cells[0] else ""][: len(trained)]
        name = _tag("th", model + " †" * bool(cells[0].get("still_improving")), "name")
        lines.append(f"<tr>{name}{''.join(_tag('td', fact) for fact in facts)}{''.join(map(_cell, cells))}</tr>")
    return "\n".join(lines) + "</table>"


def _cell(row: dict[Any, Any]) -> str:
    value = row["rmse"]
    digits = next((places for places, least in enumerate((1000, 10, 10, 1e-2)) if value >= least), None)
    form = ".3g" if digits is None else f".{digits}f"
    notes = []
    if "low" in row:
        notes = [f"{row['difference']:+{form}} [{row['low']:+{form}}, {row['high']:+{form}}]", row["verdict"]]
    if row.get("seeds", 1) > 1:
        notes.append(f"seeds {row['rmse_best_seed']:{form}} to {row['rmse_worst_seed']:{form}}")
    return (
        f"<td class={row.get('verdict', 'plain')}>{value:{form}}{''.join(_tag('small', note) for note in notes)}</td>"
    )


def _image(figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=90)
    source = base64.b64encode(picture.getvalue()).decode()
    return f'<p><img alt="{escape(figure.get_suptitle())}" src="data:image/png;base64,{source}"></p>'
