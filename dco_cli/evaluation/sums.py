"""The one scorer, for validation, `evaluate` and the study.

Each forecast gives named, area-weighted sums, which add over points and over forecasts. Roots and ratios come last.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from dco_cli.geometry.grid import Grid

DEFINITIONS = {
    "rmse": "root of the area-weighted squared error's mean over all forecasts (root last, as in WeatherBench)",
    "rmse_per_forecast": "each forecast's area-weighted RMSE, then their mean (root first, as in ClimaX)",
    "normalised_mse": "area-weighted MSE over the training period's variance (the paper's MSE)",
    "bias": "area-weighted mean of forecast minus truth",
    "acc": "each forecast's area-weighted, uncentred correlation of anomalies from the climatology, then their mean",
}


def area_weights(grid: Grid) -> np.ndarray:
    """(point,): each point's cell area, row by row, scaled to a mean of 1."""
    return np.repeat(grid.row_weights(), grid.shape[1])


@dataclass(frozen=True)
class Sums:
    """Weighted sums over the points of some forecasts. Each is float64 (forecast, channel)."""

    weight: np.ndarray
    error: np.ndarray
    squared_error: np.ndarray
    # Of the anomalies from a climatology. They are NaN where there is none.
    squared_forecast_anomaly: np.ndarray
    squared_truth_anomaly: np.ndarray
    anomaly_product: np.ndarray

    @classmethod
    def of(
        cls, forecast: np.ndarray, truth: np.ndarray, weights: np.ndarray, climate: np.ndarray | None = None
    ) -> Self:
        """`forecast`, `truth` and `climate` are (forecast, channel, ...), with as many points as `weights` has."""

        def minus(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            by_point = (*first.shape[:2], len(weights))
            return (first.reshape(by_point) - second.reshape(by_point)).astype(np.float64)

        def weighted_product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            return np.einsum("fcp,fcp,p->fc", first, second, weights)

        error = minus(forecast, truth)
        anomaly_sums = [np.full(error.shape[:2], np.nan)] * 3
        if climate is not None:
            predicted, observed = minus(forecast, climate), minus(truth, climate)
            pairs = (predicted, predicted), (observed, observed), (predicted, observed)
            anomaly_sums = [weighted_product(*pair) for pair in pairs]
        weight = np.full(error.shape[:2], weights.sum())
        return cls(weight, np.einsum("fcp,p->fc", error, weights), weighted_product(error, error), *anomaly_sums)

    @classmethod
    def concatenate(cls, parts: Iterable["Sums"]) -> Self:
        """The forecasts of all the parts, in order."""
        parts = list(parts)
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    @property
    def mse_by_forecast(self) -> np.ndarray:
        """(forecast, channel): the mean squared error."""
        return self.squared_error / self.weight

    @property
    def rmse(self) -> np.ndarray:
        """(channel,): over all the forecasts, with the root taken last."""
        return np.sqrt(self.squared_error.sum(0) / self.weight.sum(0))

    def scores(self, std: np.ndarray) -> dict[str, np.ndarray]:
        """The scores of `DEFINITIONS`, each by channel. `std` is the training period's.

        ACC is NaN for the climatology itself, and where any forecast has no climatology.
        """
        norm = np.sqrt(self.squared_forecast_anomaly * self.squared_truth_anomaly)
        return {
            "rmse": self.rmse,
            "rmse_per_forecast": np.sqrt(self.mse_by_forecast).mean(0),
            "normalised_mse": (self.rmse / std) ** 2,
            "bias": self.error.sum(0) / self.weight.sum(0),
            "acc": (self.anomaly_product / np.where(norm > 0, norm, np.nan)).mean(0),
        }
