"""The study's results as one long table, with the paper's quoted figures in the same form."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd

from dco_cli.evaluation.bootstrap import rmse_difference
from dco_cli.evaluation.verification import INTERPOLATIONS
from dco_cli.study.plan import Experiment, Part, Variant
from dco_cli.study.study import Study

QUOTED = "Quoted from the paper: ERA5 (WeatherBench 1)"


@dataclass(frozen=True)
class _Row:
    preset: str
    model: str
    squares: np.ndarray  # (seeds, forecasts, targets)
    facts: dict[str, Any]

    @property
    def improving(self) -> bool:
        return self.facts.get("still_improving", False)


def _rows(study: Study, part: Part, lead: timedelta) -> Iterator[_Row]:
    def row(variant: Variant, on_truth: bool, label: str, note: str = "") -> Iterator[_Row]:
        found = (study.results.get(Experiment(variant, lead, on_truth, seed).name) for seed in range(study.seeds))
        if results := [result for result in found if result]:
            facts = {
                "seeds": len(results),
                "parameters": results[0].parameters,
                "learning_rate": results[0].learning_rate,
                "steps": round(np.mean([result.steps for result in results])),
                "still_improving": any(result.improving for result in results),
            }
            squares = np.array([result.squares[part.scale][label] for result in results])
            yield _Row(variant.preset, variant.label + note, squares, facts)

    for variant in part.variants:
        yield from row(variant, part.on_truth, "")
        if part.key in ("table4", "figure2") and variant.model == "dco":
            for suffix in INTERPOLATIONS:
                yield from row(variant, False, suffix, f", coarse run{suffix.removeprefix(',')}")
    for label, squares in study.baselines(part.scale, lead).squares[part.scale].items():
        yield _Row("", label, np.array([squares]), {})


def _verdict(low: float, high: float, row: _Row, reference: _Row) -> str:
    """More training could close a gap only if the model that is behind was still improving."""
    if low > 0 and not row.improving:
        return "worse"
    if high < 0 and not reference.improving:
        return "better"
    return "inconclusive"


def measured(study: Study) -> pd.DataFrame:
    """One row for each part, lead, model and target. Seeds are pooled before the root is taken."""
    records, manifest = [], study.data.manifest
    tabled = [(part, lead) for part in study.parts if part.key != "figure3" for lead in part.leads]
    for part, lead in tabled:
        verification, rows = study.verification(part.scale, lead), list(_rows(study, part, lead))
        references = {row.preset: row for row in rows if row.model == "DCO"}
        for row in rows:
            reference = references.get(row.preset or part.variants[-1].preset)
            pooled, by_seed = row.squares.mean(0), np.sqrt(row.squares.mean(1))
            compared = reference if reference is not row else None
            gaps = (
                rmse_difference(pooled, compared.squares.mean(0), verification.forecasts_per_day) if compared else None
            )
            for index, channel in enumerate(manifest.channels(manifest.targets)):
                record = {
                    "part": part.key,
                    "data": verification.truth.manifest.origin,
                    "grid": str(verification.truth.grid),
                    "lead_hours": lead / timedelta(hours=1),
                    "forecasts": len(pooled),
                    "valid_times": verification.valid_times(lead),
                    "preset": row.preset,
                    "model": row.model,
                    "channel": channel.name,
                    "units": channel.units,
                    "rmse": np.sqrt(pooled[:, index].mean()),
                    "normalised_mse": pooled[:, index].mean() / verification.std[index] ** 2,
                    "rmse_best_seed": by_seed[:, index].min(),
                    "rmse_worst_seed": by_seed[:, index].max(),
                }
                if compared and gaps is not None:
                    gap, low, high = gaps[:, index]
                    record |= {"against": f"DCO ({compared.preset})", "difference": gap, "low": low, "high": high}
                    record["verdict"] = _verdict(low, high, row, compared)
                records.append(record | row.facts)
    return pd.DataFrame(records, columns=list(dict.fromkeys(["part", *(key for record in records for key in record)])))


def quoted(study: Study) -> pd.DataFrame:
    """The paper's RMSE for the study's tables, where our copy of it is legible."""
    with (files("dco_cli") / "assets/paper_rmse.csv").open() as file:
        table = pd.read_csv(file)
    table = table[table["part"].isin([part.key for part in study.parts])]
    return table.melt(["part", "model", "lead_hours"], var_name="channel", value_name="rmse").assign(data=QUOTED)
