"""The study's results as one long table, with the paper's quoted figures in the same form."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd

from dco_cli.evaluation.bootstrap import rmse_difference
from dco_cli.evaluation.run_forecasts import INTERPOLATIONS
from dco_cli.study.plan import Experiment, Part, Scale, Variant
from dco_cli.study.results import Result
from dco_cli.study.study import Study
from dco_cli.times import format_span

QUOTED = "Quoted from the paper: ERA5 (WeatherBench 1)"


@dataclass(frozen=True)
class _Row:
    """A model's line of a table, at one lead. A simple baseline has no preset and no facts."""

    preset: str
    model: str
    squares: np.ndarray  # mean squared errors: (seed, forecast, target)
    facts: dict[str, Any]  # of its training

    @property
    def improving(self) -> bool:
        return self.facts.get("still_improving", False)


def _rows(study: Study, part: Part, lead: timedelta) -> Iterator[_Row]:
    """Each variant that has results, then DCO's coarse run interpolated where that is the rival, then the baselines."""
    for variant in part.variants:
        if results := _results(study, variant, lead, part.on_truth):
            yield _row(variant, variant.label, results, part.scale)
        is_interpolated = part.key in ("table4", "figure2") and variant.model == "dco"
        if is_interpolated and (coarse := _results(study, variant, lead, on_truth=False)):
            for suffix in INTERPOLATIONS:
                label = f"{variant.label}, coarse run{suffix.removeprefix(',')}"
                yield _row(variant, label, coarse, part.scale, suffix)
    for label, squares in study.baselines(part.scale, lead).squares[part.scale].items():
        yield _Row("", label, np.array([squares]), {})


def _results(study: Study, variant: Variant, lead: timedelta, on_truth: bool) -> list[Result]:
    """Those of the seeds that are finished."""
    names = [Experiment(variant, lead, on_truth, seed).name for seed in range(study.seeds)]
    return [result for name in names if (result := study.results.get(name))]


def _row(variant: Variant, label: str, results: list[Result], scale: Scale, interpolation: str = "") -> _Row:
    facts = {
        "seeds": len(results),
        "parameters": results[0].parameters,
        "learning_rate": results[0].learning_rate,
        "steps": round(np.mean([result.steps for result in results])),
        "still_improving": any(result.improving for result in results),
    }
    squares = np.array([result.squares[scale][interpolation] for result in results])
    return _Row(variant.preset, label, squares, facts)


def _verdict(low: float, high: float, row: _Row, reference: _Row) -> str:
    """Judge a difference by its interval. More training could close it if the model behind was still improving."""
    if low > 0 and not row.improving:
        return "worse"
    if high < 0 and not reference.improving:
        return "better"
    return "inconclusive"


def measured(study: Study) -> pd.DataFrame:
    """The study's scores, with one row for each part, lead, model and target."""
    scored = [part for part in study.parts if part.key != "figure3"]  # which has maps alone
    records = [record for part in scored for lead in part.leads for record in _records(study, part, lead)]
    return pd.DataFrame(records) if records else pd.DataFrame(columns=["part"])


def _records(study: Study, part: Part, lead: timedelta) -> Iterator[dict[str, Any]]:
    """Seeds are pooled before the root is taken. Each model is compared with DCO in its preset."""
    verification, manifest = study.verification(part.scale, lead), study.data.manifest
    rows = list(_rows(study, part, lead))
    references = {row.preset: row for row in rows if row.model == "DCO"}
    baselines_preset = part.variants[-1].preset
    for row in rows:
        pooled, rmse_by_seed = row.squares.mean(0), np.sqrt(row.squares.mean(1))
        reference = references.get(row.preset or baselines_preset)
        comparisons = _comparisons(row, reference, verification.cases.per_day)
        for index, channel in enumerate(manifest.channels(manifest.targets)):
            mse = pooled[:, index].mean()
            yield {
                "part": part.key,
                "data": verification.truth.origin,
                "grid": str(verification.truth.places),
                "lead_hours": lead / timedelta(hours=1),
                "forecasts": len(pooled),
                "valid_times": format_span(verification.cases.valid_times(lead)),
                "preset": row.preset,
                "model": row.model,
                "channel": channel.name,
                "units": channel.units,
                "rmse": np.sqrt(mse),
                "normalised_mse": mse / verification.std[index] ** 2,
                "rmse_best_seed": rmse_by_seed[:, index].min(),
                "rmse_worst_seed": rmse_by_seed[:, index].max(),
                **comparisons[index],
                **row.facts,
            }


def _comparisons(row: _Row, reference: _Row | None, forecasts_per_day: float) -> list[dict[str, Any]]:
    """For each target, the row's difference from the reference, with its interval. The reference itself has none."""
    if reference is None or reference is row:
        return [{}] * row.squares.shape[-1]
    differences = rmse_difference(row.squares.mean(0), reference.squares.mean(0), forecasts_per_day)
    return [
        {
            "against": f"DCO ({reference.preset})",
            "difference": difference,
            "low": low,
            "high": high,
            "verdict": _verdict(low, high, row, reference),
        }
        for difference, low, high in differences.T
    ]


def quoted(study: Study) -> pd.DataFrame:
    """The paper's RMSE for the study's tables, where our copy of it is legible."""
    with (files("dco_cli") / "assets/paper_rmse.csv").open() as file:
        table = pd.read_csv(file)
    table = table[table["part"].isin([part.key for part in study.parts])]
    return table.melt(["part", "model", "lead_hours"], var_name="channel", value_name="rmse").assign(data=QUOTED)
