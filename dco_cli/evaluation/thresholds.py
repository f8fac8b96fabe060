"""Scores of precipitation at thresholds: of the event that there is at least so much."""

import re
from collections.abc import Iterable

import numpy as np

from dco_cli.errors import DcoError
from dco_cli.evaluation.sums import Sums
from dco_cli.precipitation import millimetres_per_unit
from dco_cli.sizes import MAX_THRESHOLDS
from dco_cli.variables import Channel

Thresholds = str | float | Iterable[str | float]

USUAL_THRESHOLDS_MM = (0.1, 1.0, 10.0)
DEFINITIONS = {
    "brier": "area-weighted fair Brier score of at least `threshold` mm, or of a rate so many mm an hour",
    "frequency_bias": "forecast_frequency over observed_frequency: 1 where it is forecast as often as it happens",
    "forecast_frequency": "area-weighted share of the cases, and of the members, in which it is forecast",
    "observed_frequency": "area-weighted share of the cases in which it happens",
}
_ROUNDING = 1e-5  # a value that is stored as the threshold itself reaches it, whichever way it was rounded


def parse_thresholds(given: Thresholds) -> list[float]:
    """Read `0.1,1,10`, with or without `mm`, or a list of numbers. The result ascends."""
    entries = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    items = [item for entry in entries for item in re.split(r"[,;\s]+|mm", str(entry).lower()) if item]
    try:
        thresholds = sorted(set(map(float, items)))
    except ValueError:
        thresholds = []
    if not 0 < len(thresholds) <= MAX_THRESHOLDS or not all(0 < threshold < np.inf for threshold in thresholds):
        raise DcoError(f"--thresholds takes up to {MAX_THRESHOLDS} amounts in mm, such as 0.1,1,10, not '{given}'.")
    return thresholds


def in_own_units(thresholds_mm: Iterable[float], channels: list[Channel]) -> np.ndarray:
    """(channel, threshold), which is NaN for a channel that is no precipitation."""
    per_unit = np.array([millimetres_per_unit(channel) or np.nan for channel in channels])
    return np.array(list(thresholds_mm)) / per_unit[:, None]


def event_sums(members: np.ndarray, truth: np.ndarray, weights: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """(forecast, channel, threshold, 3): the weighted sums of the Brier score, the probability and the outcome.

    The arguments are those of `Sums.of_members`, and `thresholds` is from `in_own_units`.
    """
    count, truth = members.shape[1], truth.reshape(*truth.shape[:2], -1)
    sums = np.full((len(truth), *thresholds.shape, 3), np.nan)
    for channel, index in np.argwhere(np.isfinite(thresholds)):
        least = thresholds[channel, index] * (1 - _ROUNDING)
        probability = (members[:, :, channel] >= least).mean(1).reshape(len(truth), -1)
        outcome = truth[:, channel] >= least
        brier = (probability - outcome) ** 2 - probability * (1 - probability) / max(count - 1, 1)
        valid_weights = ~np.isnan(truth[:, channel]) * weights
        sums[:, channel, index] = (np.stack([brier, probability, outcome]) * valid_weights).sum(2).T
    return sums


def event_scores(sums: Sums) -> dict[str, np.ndarray]:
    """The scores of `DEFINITIONS`, each (channel, threshold)."""
    brier, forecast, observed = np.moveaxis(sums.events.sum(0) / sums.weight.sum(0)[:, None, None], 2, 0)
    frequency_bias = forecast / np.where(observed > 0, observed, np.nan)
    return dict(zip(DEFINITIONS, (brier, frequency_bias, forecast, observed), strict=True))
