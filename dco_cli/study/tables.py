"""The study's results as one long table, with the paper's quoted figures in the same form."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd

from dco_cli.evaluation.run_forecasts import INTERPOLATIONS
from dco_cli.study.plan import Experiment, Part
from dco_cli.study.results import CONVERGED, Result
from dco_cli.study.study import Study
from dco_cli.study.verdicts import Scores, compare, compare_overall, stuck_at
from dco_cli.times import format_span

QUOTED = "Quoted from the paper: ERA5 (WeatherBench 1)"


@dataclass(frozen=True)
class Line:
    """A model's line of a table, at one lead. A simple baseline has no preset and no facts."""

    preset: str
    model: str
    scores: Scores
    facts: dict[str, Any]  # of its training


def lines(study: Study, part: Part, lead: timedelta) -> Iterator[Line]:
    """Each variant that has results, then DCO's coarse run interpolated where that is the rival, then the baselines."""
    squares = study.baselines(part.scale, lead).squares[part.scale]
    baselines = {label: Scores(np.array([values])) for label, values in squares.items()}

    def line(experiment: Experiment, label: str, interpolation: str = "") -> Iterator[Line]:
        """Of the seeds that are finished, if any is."""
        stored = (study.results.get(replace(experiment, seed=seed).name) for seed in range(study.seeds))
        if results := [result for result in stored if result]:
            scores = Scores(np.array([result.squares[part.scale][interpolation] for result in results]))
            facts: dict[str, Any] = _facts(results) | {"run": experiment.name}
            facts["stuck_at"] = stuck_at(scores, baselines, experiment.variant.predicts_change)
            counted_gain = facts["last_gain"] if facts["still_improving"] else 0
            yield Line(experiment.variant.preset, label, Scores(scores.squares, counted_gain, facts["stuck_at"]), facts)

    for variant in part.variants:
        experiment = part.experiment(variant, lead)
        yield from line(experiment, variant.label)
        if part.key in ("table4", "figure2") and variant.model == "dco":
            for suffix in INTERPOLATIONS:
                label = f"{variant.label}, coarse run{suffix.removeprefix(',')}"
                yield from line(replace(experiment, on_truth=False), label, suffix)
    yield from (Line("", label, scores, {}) for label, scores in baselines.items())


def _facts(results: list[Result]) -> dict[str, Any]:
    last_gain = float(np.mean([result.last_gain for result in results]))
    settings = {"parameters", "learning_rate", "weight_decay", "width", "dropout", "seconds"}
    return {
        "seeds": len(results),
        **results[0].model_dump(include=settings),
        "steps": round(np.mean([result.steps for result in results])),
        "last_gain": last_gain,
        "still_improving": not last_gain <= CONVERGED,
    }


def measured(study: Study) -> pd.DataFrame:
    """The study's scores, with one row for each part, lead, model and target."""
    scored = [part for part in study.parts if part.key != "figure3"]  # which has maps alone
    records = [record for part in scored for lead in part.leads for record in _records(study, part, lead)]
    return pd.DataFrame(records) if records else pd.DataFrame(columns=["part"])


def _records(study: Study, part: Part, lead: timedelta) -> Iterator[dict[str, Any]]:
    """Seeds are pooled before the root is taken. Each model is compared with DCO in its preset."""
    verification, manifest = study.verification(part.scale, lead), study.data.manifest
    table = list(lines(study, part, lead))
    references = {line.preset: line for line in table if line.model == "DCO"}
    baselines_preset = part.variants[-1].preset
    for line in table:
        scores = line.scores
        comparisons = _comparisons(line, references.get(line.preset or baselines_preset), verification.cases.per_day)
        for index, channel in enumerate(manifest.channels(manifest.targets)):
            yield {
                "part": part.key,
                "data": verification.truth.origin,
                "grid": str(verification.truth.places),
                "lead_hours": lead / timedelta(hours=1),
                "forecasts": scores.squares.shape[1],
                "valid_times": format_span(verification.cases.valid_times(lead)),
                "preset": line.preset,
                "model": line.model,
                "channel": channel.name,
                "units": channel.units,
                "rmse": scores.rmse[index],
                "normalised_mse": (scores.rmse[index] / verification.std[index]) ** 2,
                "rmse_best_seed": scores.rmse_by_seed[:, index].min(),
                "rmse_worst_seed": scores.rmse_by_seed[:, index].max(),
                **comparisons[index],
                **line.facts,
            }


def _comparisons(line: Line, reference: Line | None, forecasts_per_day: float) -> list[dict[str, Any]]:
    """For each target, the line's difference from the reference, and that over all targets. The reference has none."""
    if reference is None or reference is line:
        return [{}] * line.scores.squares.shape[-1]
    overall = compare_overall([line.scores], [reference.scores], forecasts_per_day)
    shared = {
        "against": f"DCO ({reference.preset})",
        "overall_percent": 100 * overall.difference,
        "overall_low": 100 * overall.low,
        "overall_high": 100 * overall.high,
        "overall_verdict": overall.verdict,
        "overall_reason": overall.reason,
    }
    return [one._asdict() | shared for one in compare(line.scores, reference.scores, forecasts_per_day)]


def by_model(rows: pd.DataFrame) -> pd.DataFrame:
    """One part's rows at one lead as the paper prints them: a line for each model, with each target's RMSE."""
    keys = ["model", "preset"]
    overall = ["overall_percent", "overall_low", "overall_high", "overall_verdict"]
    facts = rows.drop_duplicates(keys).set_index(keys).reindex(columns=[*overall, "still_improving"])
    rmse = rows.assign(column=rows["channel"] + " RMSE").pivot(index=keys, columns="column", values="rmse")
    return rmse.loc[facts.index, rows["channel"].unique() + " RMSE"].join(facts).reset_index()


def training(table: pd.DataFrame) -> pd.DataFrame:
    """From `measured`: the first seed of every run, with what the search chose and how far it converged."""
    columns = ["run", "width", "parameters", "learning_rate", "weight_decay", "dropout", "steps", "seconds"]
    runs = table.reindex(columns=[*columns, "last_gain"]).dropna(subset="run").drop_duplicates("run")
    return runs[columns].assign(last_gain_percent=100 * runs["last_gain"])


def quoted(study: Study) -> pd.DataFrame:
    """The paper's RMSE for the study's tables, where our copy of it is legible."""
    with (files("dco_cli") / "assets/paper_rmse.csv").open() as file:
        table = pd.read_csv(file)
    table = table[table["part"].isin([part.key for part in study.parts])]
    return table.melt(["part", "model", "lead_hours"], var_name="channel", value_name="rmse").assign(data=QUOTED)
