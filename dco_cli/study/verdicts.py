"""Judging one model against another: by the luck of the weather and the seed, and by the training still to do."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit

from dco_cli.evaluation.bootstrap import rmse_difference

TIE = 0.01  # of the RMSE
HEADROOM = 2  # if each doubling of the training gains two thirds of the last, all that follow gain twice the last
STILL_IMPROVING, TOO_WIDE = "more training could change it", "the interval is too wide"
TIE_OR_BETTER = "it ties or is better"
LEARNED = 0.02  # of a baseline's error, by which a model must leave it

Verdict = Literal["better", "worse", "tie", "inconclusive", "not learned"]


class Scores(NamedTuple):
    """What is known of one model or baseline."""

    squares: np.ndarray  # mean squared errors: (seed, forecast, column)
    last_gain: float = 0  # the share of its validation RMSE that the second half of training took off, if that counts
    stuck_at: str = ""  # the baseline that it never left, if any

    @property
    def rmse(self) -> np.ndarray:
        """Of each column, with the seeds pooled before the root is taken."""
        return np.sqrt(self.squares.mean((0, 1)))

    @property
    def rmse_by_seed(self) -> np.ndarray:
        """(seed, column)"""
        return np.sqrt(self.squares.mean(1))


class Comparison(NamedTuple):
    """One model's RMSE minus the reference's, with its 95% interval."""

    difference: float
    low: float
    high: float
    verdict: Verdict
    reason: str  # why it is not decided, if it is not


def stuck_at(model: Scores, baselines: dict[str, Scores], predicts_change: bool) -> str:
    """The baseline that a model never left, or nothing.

    One that predicts the field may well lie between the two, and has then learned something.
    """
    ratios = {name: float(np.mean(model.rmse / scores.rmse)) for name, scores in baselines.items()}
    persistence, climatology = (ratios.get(name, 0) for name in ("persistence", "climatology"))
    if persistence > 1 - LEARNED and (predicts_change or persistence < 1 + LEARNED):
        return "persistence"
    return "climatology" if climatology > 1 - LEARNED else ""


def compare(model: Scores, reference: Scores, forecasts_per_day: float) -> list[Comparison]:
    """For each column. The interval covers the choice of forecasts and, given several seeds, that of the seed."""
    difference, low, high = rmse_difference(model.squares.mean(0), reference.squares.mean(0), forecasts_per_day)
    from_seeds = _seed_margin(model, reference)
    low, high = (
        difference - np.hypot(difference - low, from_seeds),
        difference + np.hypot(high - difference, from_seeds),
    )
    drift = HEADROOM * (reference.last_gain * reference.rmse - model.last_gain * model.rmse)
    comparisons = []
    for column, tie in enumerate(TIE * reference.rmse):
        verdict, reason = _judged(low[column], high[column], drift[column], tie, model, reference)
        comparisons.append(Comparison(difference[column], low[column], high[column], verdict, reason))
    return comparisons


def compare_overall(models: Sequence[Scores], references: Sequence[Scores], forecasts_per_day: float) -> Comparison:
    """Over all targets, and over the leads that the two sequences run through, as a share of the reference's RMSE.

    Each target's unit is the geometric mean of the two errors. The reference's own would favour it in any trade-off.
    """
    forecasts = min(scores.squares.shape[1] for scores in models)
    units = [
        (model.rmse * reference.rmse).clip(min=np.finfo(float).tiny)
        for model, reference in zip(models, references, strict=True)
    ]

    def pooled(by_lead: Sequence[Scores]) -> Scores:
        seeds = min(len(scores.squares) for scores in by_lead)
        relative = [scores.squares[:seeds, :forecasts] / unit for scores, unit in zip(by_lead, units, strict=True)]
        stuck = [scores.stuck_at for scores in by_lead]
        last_gain = float(np.mean([scores.last_gain for scores in by_lead]))
        return Scores(np.concatenate(relative, 2).mean(2, keepdims=True), last_gain, stuck[0] if all(stuck) else "")

    model, reference = pooled(models), pooled(references)
    whole = reference.squares.mean()
    model, reference = (one._replace(squares=one.squares / whole) for one in (model, reference))
    return compare(model, reference, forecasts_per_day)[0]


def _seed_margin(*both: Scores) -> np.ndarray | float:
    """Half of Student's 95% interval for the difference of the two means over seeds."""
    by_seed = [scores.rmse_by_seed for scores in both if len(scores.squares) > 1]
    if not by_seed:
        return 0
    variance = sum(rmse.var(0, ddof=1) / len(rmse) for rmse in by_seed)
    return stdtrit(sum(len(rmse) - 1 for rmse in by_seed), 0.975) * np.sqrt(variance)


def _judged(low: float, high: float, drift: float, tie: float, model: Scores, reference: Scores) -> tuple[Verdict, str]:
    """A verdict must hold now, and once the training that is left has moved the interval by `drift`."""
    if model.stuck_at:
        return "not learned", f"it never left {model.stuck_at}"
    if reference.stuck_at:
        return "inconclusive", f"DCO never left {reference.stuck_at}"
    # A run with no validation in its first half has a gain of NaN, which decides nothing.
    lowest, highest = low + np.minimum(drift, 0), high + np.maximum(drift, 0)
    if (verdict := _by_interval(lowest, highest, tie)) != "inconclusive":
        return verdict, ""
    if highest <= tie:
        return verdict, TIE_OR_BETTER
    return verdict, TOO_WIDE if _by_interval(low, high, tie) == "inconclusive" else STILL_IMPROVING


def _by_interval(low: float, high: float, tie: float) -> Verdict:
    if -tie <= low and high <= tie:
        return "tie"
    if low > 0:
        return "worse"
    return "better" if high < 0 else "inconclusive"
