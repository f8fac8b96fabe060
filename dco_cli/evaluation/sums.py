"""The one scorer, for validation, `evaluate` and the study.

Each forecast gives named, area-weighted sums, which add over points and over forecasts. Roots and ratios come last.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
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
# Beside an ensemble, whose scores above are those of its members' mean.
ENSEMBLE_DEFINITIONS = {
    "crps": "area-weighted fair CRPS, unbiased for any number of members; of a single forecast, its absolute error",
    "spread": "root of the area-weighted mean of the members' unbiased variance",
    "spread_error_ratio": "spread over rmse, times sqrt(1 + 1/members): 1 where the truth is like one more member",
}
RANK_DEFINITION = "area-weighted share of the cases in which so many members lie below the truth; ties are shared out"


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
    crps: np.ndarray
    variance: np.ndarray  # of the members; NaN for a single forecast
    ranks: np.ndarray  # with a last axis of the truth's rank among the members, which is empty for a single forecast
    events: np.ndarray  # with last axes of the thresholds, which may be none, and of `event_sums`' three sums

    @classmethod
    def of(
        cls, forecast: np.ndarray, truth: np.ndarray, weights: np.ndarray, climate: np.ndarray | None = None
    ) -> Self:
        """`forecast`, `truth` and `climate` are (forecast, channel, ...), with as many points as `weights` has.

        A point at which the truth is NaN is left out.
        """
        is_missing = np.isnan(truth).reshape(*truth.shape[:2], len(weights))
        has_missing = is_missing.any()

        def minus(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            by_point = (*first.shape[:2], len(weights))
            difference = (first.reshape(by_point) - second.reshape(by_point)).astype(np.float64)
            return np.where(is_missing, 0, difference) if has_missing else difference

        def weighted_product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            return np.einsum("fcp,fcp,p->fc", first, second, weights)

        error = minus(forecast, truth)
        undefined = np.full(error.shape[:2], np.nan)
        anomaly_sums = [undefined] * 3
        if climate is not None:
            predicted, observed = minus(forecast, climate), minus(truth, climate)
            pairs = (predicted, predicted), (observed, observed), (predicted, observed)
            anomaly_sums = [weighted_product(*pair) for pair in pairs]
        return cls(
            weight=~is_missing @ weights if has_missing else np.full(error.shape[:2], weights.sum()),
            error=np.einsum("fcp,p->fc", error, weights),
            squared_error=weighted_product(error, error),
            squared_forecast_anomaly=anomaly_sums[0],
            squared_truth_anomaly=anomaly_sums[1],
            anomaly_product=anomaly_sums[2],
            crps=np.einsum("fcp,p->fc", np.abs(error), weights),
            variance=undefined,
            ranks=np.empty((*error.shape[:2], 0)),
            events=np.empty((*error.shape[:2], 0, 3)),
        )

    @classmethod
    def of_members(
        cls, members: np.ndarray, truth: np.ndarray, weights: np.ndarray, climate: np.ndarray | None = None
    ) -> Self:
        """The same for (forecast, member, channel, ...). The errors are those of the members' mean."""
        count = members.shape[1]
        if count == 1:
            return cls.of(members[:, 0], truth, weights, climate)
        by_point = (*truth.shape[:2], len(weights))
        errors = np.empty((*by_point, count), np.float32)  # the members come last, where they sort quickly
        np.subtract(
            members.reshape(len(members), count, *by_point[1:]),
            truth.reshape(by_point)[:, None],
            out=np.moveaxis(errors, -1, 1),
        )
        is_missing = np.isnan(truth).reshape(by_point)
        errors[is_missing] = 0
        errors.sort()
        # Among sorted members, the sum of the distances of all pairs counts each with a factor of its own.
        pair_factors = (2 * np.arange(count, dtype=np.float32) - count + 1) / (count * (count - 1))
        crps = np.abs(errors).mean(-1) - errors @ pair_factors
        return replace(
            cls.of(members.mean(1, np.float64), truth, weights, climate),
            crps=crps @ weights,
            variance=errors.var(-1, ddof=1) @ weights,
            ranks=_rank_weights(errors, ~is_missing * weights),
        )

    @classmethod
    def concatenate(cls, parts: Iterable["Sums"]) -> Self:
        """The forecasts of all the parts, in order."""
        parts = list(parts)
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    @property
    def mse_by_forecast(self) -> np.ndarray:
        """(forecast, channel): the mean squared error. A forecast with no truth at all gets the others'."""
        with np.errstate(invalid="ignore"):
            return np.where(self.weight > 0, self.squared_error / self.weight, self.rmse**2)

    @property
    def crps_by_forecast(self) -> np.ndarray:
        """(forecast, channel), likewise."""
        with np.errstate(invalid="ignore"):
            return np.where(self.weight > 0, self.crps / self.weight, self.crps.sum(0) / self.weight.sum(0))

    @property
    def rmse(self) -> np.ndarray:
        """(channel,): over all the forecasts, with the root taken last."""
        return np.sqrt(self.squared_error.sum(0) / self.weight.sum(0))

    @property
    def spread_error_ratio(self) -> np.ndarray:
        """(channel,): NaN for a single forecast, and where there is no error."""
        members, squared_error = max(1, self.ranks.shape[2] - 1), self.squared_error.sum(0)
        return np.sqrt((1 + 1 / members) * self.variance.sum(0) / np.where(squared_error > 0, squared_error, np.nan))

    @property
    def rank_histogram(self) -> np.ndarray:
        """(channel, rank): the shares of `RANK_DEFINITION`."""
        return self.ranks.sum(0) / self.weight.sum(0)[:, None]

    def ensemble_scores(self) -> dict[str, np.ndarray]:
        """The scores of `ENSEMBLE_DEFINITIONS`, each by channel."""
        weight = self.weight.sum(0)
        return {
            "crps": self.crps.sum(0) / weight,
            "spread": np.sqrt(self.variance.sum(0) / weight),
            "spread_error_ratio": self.spread_error_ratio,
        }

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
            "acc": (self.anomaly_product / np.where(norm > 0, norm, np.nan)).mean(0, where=self.weight > 0),
        }


def _rank_weights(errors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """From the members' (forecast, channel, point, member), the weight of the points at each rank of the truth."""
    below, tied = np.count_nonzero(errors < 0, -1), np.count_nonzero(errors == 0, -1)
    # A point's weight is spread over a run of ranks. It is added where that starts, and taken off past its end.
    bins = errors.shape[-1] + 2
    cases = np.arange(below.shape[0] * below.shape[1]).reshape(*below.shape[:2], 1)
    shares, first = (weights / (tied + 1)).ravel(), (cases * bins + below).ravel()
    added, taken_off = (np.bincount(at, shares, cases.size * bins) for at in (first, first + tied.ravel() + 1))
    return (added - taken_off).reshape(*below.shape[:2], bins).cumsum(-1)[..., :-1].clip(min=0)
