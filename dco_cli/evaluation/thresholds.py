"""Scores of precipitation at thresholds: of the event that there is at least so much."""

import re
from collections.abc import Iterable

import numpy as np

from dco_cli.errors import DcoError, listing
from dco_cli.evaluation.sums import Sums, ratio
from dco_cli.precipitation import kind_of, millimetres_per_unit
from dco_cli.sizes import MAX_THRESHOLDS
from dco_cli.variables import Channel

Thresholds = str | float | Iterable[str | float]

_USUAL_THRESHOLDS_MM = (0.1, 1.0, 10.0)
DEFINITIONS = {
    "brier": "area-weighted fair Brier score of at least `threshold` mm, or of a rate so many mm an hour",
    "frequency_bias": "forecast_frequency over observed_frequency: 1 where it is forecast as often as it happens",
    "forecast_frequency": "area-weighted share of the cases, and of the members, in which it is forecast",
    "observed_frequency": "area-weighted share of the cases in which it happens",
}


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


def chosen_thresholds(asked: Thresholds | None, channels: list[Channel]) -> list[float]:
    """In mm. There are none unless some channel is precipitation."""
    has_precipitation = any(map(kind_of, channels))
    if asked is None:
        return list(_USUAL_THRESHOLDS_MM) if has_precipitation else []
    if not has_precipitation:
        names = listing(channel.name for channel in channels)
        raise DcoError(f"--thresholds are for precipitation, and the targets are {names}.")
    return parse_thresholds(asked)


def in_own_units(thresholds_mm: Iterable[float], channels: list[Channel]) -> np.ndarray:
    """(channel, threshold), which is NaN for a channel that is no precipitation."""
    per_unit = np.array([millimetres_per_unit(channel) or np.nan for channel in channels])
    return np.array(list(thresholds_mm)) / per_unit[:, None]


def event_scores(sums: Sums) -> dict[str, np.ndarray]:
    """The scores of `DEFINITIONS`, each (column, threshold)."""
    brier, forecast, observed = np.moveaxis(sums.mean(sums.events), 2, 0)
    frequency_bias = ratio(forecast, observed)
    return dict(zip(DEFINITIONS, (brier, frequency_bias, forecast, observed), strict=True))
