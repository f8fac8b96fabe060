"""The one scorer, for validation, `evaluate` and the study.

Each forecast gives named, weighted sums, which add over points and over forecasts. Roots and ratios come last.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from dco_cli.compiling import compiled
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
_POINT_SUMS = 7
_ROUNDING = 1e-5  # a value that is stored as a threshold itself reaches it, whichever way it was rounded


def area_weights(grid: Grid) -> np.ndarray:
    """(point,): each point's cell area, row by row, scaled to a mean of 1."""
    return np.repeat(grid.row_weights(), grid.shape[1])


@dataclass(frozen=True)
class Sums:
    """Weighted sums over the points of some forecasts. Each is float64 (forecast, column), and adds over forecasts.

    A column is a channel or, where there are several areas, one channel in one area: all channels of each in turn.
    """

    weight: np.ndarray
    error: np.ndarray
    squared_error: np.ndarray
    crps: np.ndarray
    # Of the anomalies from a climatology, at the points that have one.
    squared_forecast_anomaly: np.ndarray
    squared_truth_anomaly: np.ndarray
    anomaly_product: np.ndarray
    # 1, the RMSE and the ACC of a forecast that has any truth, and else 0.
    count: np.ndarray
    root_error: np.ndarray
    correlation: np.ndarray
    variance: np.ndarray  # of the members; NaN for a single forecast
    ranks: np.ndarray  # with a last axis of the truth's rank among the members, which is empty for a single forecast
    events: np.ndarray  # with last axes of the thresholds, which may be none, and of `_event_sums`' three sums

    @classmethod
    def of(cls, forecast: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> Self:
        """As `of_members`, for a deterministic (forecast, channel, ...)."""
        return cls.of_members(forecast[:, None], truth, weights)

    @classmethod
    def of_members(
        cls,
        members: np.ndarray,
        truth: np.ndarray,
        weights: np.ndarray,
        climate: np.ndarray | None = None,
        thresholds: np.ndarray | None = None,
    ) -> Self:
        """The errors are those of the members' mean. A point at which it or the truth is NaN is left out.

        Args:
            members: (forecast, member, channel, ...), with as many points as `weights` has.
            truth: (forecast, channel, ...), and so is `climate`.
            weights: (point,), or (area, point).
            thresholds: (channel, threshold), which is NaN for a channel that has none.
        """
        weights = np.atleast_2d(weights).astype(float, copy=False)
        by_point = (*truth.shape[:2], weights.shape[1])
        count, truth = members.shape[1], truth.reshape(by_point).astype(np.float32, copy=False)
        members = members.reshape(len(truth), count, *by_point[1:]).astype(np.float32, copy=False)
        if climate is None:
            climate = np.broadcast_to(np.full(by_point[2], np.nan, np.float32), by_point)
        climate = climate.reshape(by_point).astype(np.float32, copy=False)

        if count == 1:
            weight, error, squared_error, crps, *anomalies = _point_sums(members[:, 0], truth, climate, weights)
            variance, ranks = np.full_like(weight, np.nan), np.empty((*weight.shape, 0))
        else:
            errors = np.empty((*by_point, count), np.float32)  # the members come last, where they sort quickly
            np.subtract(members, truth[:, None], out=np.moveaxis(errors, -1, 1))
            # Counted from the truth, the members' mean loses no digits to float32.
            mean_error = errors @ np.full(count, 1 / count, np.float32)
            weight, error, squared_error, _, *anomalies = _point_sums(mean_error, 0 * truth, climate - truth, weights)
            crps, variance, ranks = _ensemble_sums(errors, mean_error, weights)

        has_truth, norm = weight > 0, np.sqrt(anomalies[0] * anomalies[1])
        return cls(
            weight=weight,
            error=error,
            squared_error=squared_error,
            crps=crps,
            squared_forecast_anomaly=anomalies[0],
            squared_truth_anomaly=anomalies[1],
            anomaly_product=anomalies[2],
            count=has_truth.astype(float),
            root_error=np.where(has_truth, np.sqrt(ratio(squared_error, weight)), 0),
            correlation=np.where(has_truth, ratio(anomalies[2], norm), 0),
            variance=variance,
            ranks=ranks,
            events=_event_sums(
                members, truth, weights, np.empty((by_point[1], 0)) if thresholds is None else thresholds
            ),
        )

    @classmethod
    def concatenate(cls, parts: Iterable["Sums"], axis: int = 0) -> Self:
        """The forecasts of all the parts in order or, along axis 1, their columns."""
        return cls(*(np.concatenate(arrays, axis) for arrays in zip(*(part.arrays for part in parts), strict=True)))

    @property
    def arrays(self) -> list[np.ndarray]:
        """All of its sums, in the order that it is made from."""
        return [getattr(self, field.name) for field in fields(self)]

    @property
    def mse_by_forecast(self) -> np.ndarray:
        """(forecast, column): the mean squared error."""
        return by_forecast(self.squared_error, self.weight)

    @property
    def crps_by_forecast(self) -> np.ndarray:
        """(forecast, column), likewise."""
        return by_forecast(self.crps, self.weight)

    def mean(self, sums: np.ndarray) -> np.ndarray:
        """(column, ...): one of its sums over all the forecasts, for each unit of weight. NaN where there is none."""
        return ratio(sums.sum(0).T, self.weight.sum(0)).T

    @property
    def rmse(self) -> np.ndarray:
        """(column,): over all the forecasts, with the root taken last."""
        return np.sqrt(self.mean(self.squared_error))

    @property
    def rank_histogram(self) -> np.ndarray:
        """(column, rank): the shares of `RANK_DEFINITION`."""
        return self.mean(self.ranks)

    @property
    def pooled_acc(self) -> np.ndarray:
        """(column,): the anomalies' correlation over all points and forecasts together."""
        norm = np.sqrt(self.squared_forecast_anomaly.sum(0) * self.squared_truth_anomaly.sum(0))
        return ratio(self.anomaly_product.sum(0), norm)

    def ensemble_scores(self) -> dict[str, np.ndarray]:
        """The scores of `ENSEMBLE_DEFINITIONS`, each by column. A single forecast has the CRPS alone."""
        members, spread = max(1, self.ranks.shape[2] - 1), np.sqrt(self.mean(self.variance))
        spread_error_ratio = np.sqrt(1 + 1 / members) * ratio(spread, self.rmse)
        return {"crps": self.mean(self.crps), "spread": spread, "spread_error_ratio": spread_error_ratio}

    def scores(self, std: np.ndarray) -> dict[str, np.ndarray]:
        """The scores of `DEFINITIONS`, each by column. `std` is the training period's.

        ACC is NaN for the climatology itself, and where any forecast has no climatology.
        """
        return {
            "rmse": self.rmse,
            "rmse_per_forecast": ratio(self.root_error.sum(0), self.count.sum(0)),
            "normalised_mse": (self.rmse / std) ** 2,
            "bias": self.mean(self.error),
            "acc": ratio(self.correlation.sum(0), self.count.sum(0)),
        }


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """NaN where the denominator is not above zero."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def by_forecast(sums: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Each forecast's mean, from two (forecast, column). One with no truth at all gets that of the others."""
    return np.where(weight > 0, ratio(sums, weight), ratio(sums.sum(0), weight.sum(0)))


def _point_sums(forecast: np.ndarray, truth: np.ndarray, climate: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The first seven of the `Sums`, from (forecast, channel, point) and (area, point)."""
    out = np.zeros((_POINT_SUMS, len(truth), len(weights), truth.shape[1]))
    # Only the runs of points that lie in an area are visited for it.
    areas, edges = np.nonzero(np.diff(weights > 0, prepend=False, append=False))
    runs = np.column_stack([areas[::2], edges[::2], edges[1::2]])
    _add_point_sums(*map(_as_rows, (forecast, truth, climate)), np.ascontiguousarray(weights), runs, out)
    return out.reshape(_POINT_SUMS, len(truth), -1)


def _as_rows(values: np.ndarray) -> np.ndarray:
    """Contiguous and read-only, whatever it was, so that the kernel is compiled for one type alone."""
    rows = np.ascontiguousarray(values).view()
    rows.flags.writeable = False
    return rows


@compiled("contract", "reassoc")
def _add_point_sums(
    forecast: np.ndarray, truth: np.ndarray, climate: np.ndarray, weights: np.ndarray, runs: np.ndarray, out: np.ndarray
) -> None:
    """One pass over the points, with no branch, so that it is vectorised. Each run is an area, a start and a stop."""
    for case in range(truth.shape[0]):
        for channel in range(truth.shape[1]):
            for run in range(len(runs)):
                area, start, stop = runs[run, 0], runs[run, 1], runs[run, 2]
                predicted, observed = forecast[case, channel, start:stop], truth[case, channel, start:stop]
                usual, point_weights = climate[case, channel, start:stop], weights[area, start:stop]
                weight = error = squared = absolute = forecast_squared = truth_squared = product = 0.0
                for point in range(len(observed)):
                    miss: float = np.float64(predicted[point] - observed[point])
                    truth_anomaly: float = np.float64(observed[point] - usual[point])
                    forecast_anomaly: float = np.float64(predicted[point] - usual[point])
                    share = point_weights[point]
                    is_known = miss == miss
                    has_climate = is_known & (truth_anomaly == truth_anomaly)
                    miss = miss if is_known else 0.0
                    truth_anomaly = truth_anomaly if has_climate else 0.0
                    forecast_anomaly = forecast_anomaly if has_climate else 0.0
                    weight += share if is_known else 0.0
                    error += share * miss
                    squared += share * miss * miss
                    absolute += share * abs(miss)
                    forecast_squared += share * forecast_anomaly * forecast_anomaly
                    truth_squared += share * truth_anomaly * truth_anomaly
                    product += share * forecast_anomaly * truth_anomaly
                totals = (weight, error, squared, absolute, forecast_squared, truth_squared, product)
                for index in range(_POINT_SUMS):
                    out[index, case, area, channel] += totals[index]


def _by_column(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(forecast, channel, point), summed with the weights of each area."""
    return (values @ weights.T).swapaxes(1, 2).reshape(len(values), -1)


def _ensemble_sums(
    errors: np.ndarray, mean_error: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The CRPS, the variance and the ranks. The errors, (forecast, channel, point, member), are sorted in place."""
    count, is_missing = errors.shape[-1], np.isnan(mean_error)
    errors[is_missing] = 0
    errors.sort()
    # Among sorted members, the sum of the distances of all pairs counts each with a factor of its own.
    pair_factors = (2 * np.arange(count, dtype=np.float32) - count + 1) / (count * (count - 1))
    crps = np.abs(errors) @ np.full(count, 1 / count, np.float32) - errors @ pair_factors
    deviations = errors - np.nan_to_num(mean_error)[..., None]
    variance = np.einsum("...m,...m->...", deviations, deviations) / (count - 1)
    below, tied = np.count_nonzero(errors < 0, -1), np.count_nonzero(errors == 0, -1)
    ranks = [_rank_weights(below, tied, ~is_missing * of_area, count) for of_area in weights]
    return _by_column(crps, weights), _by_column(variance, weights), np.concatenate(ranks, 1)


def _rank_weights(below: np.ndarray, tied: np.ndarray, weights: np.ndarray, members: int) -> np.ndarray:
    """The weight of the points at each rank of the truth, from the members below it and equal to it at each point."""
    # A point's weight is spread over a run of ranks. It is added where that starts, and taken off past its end.
    bins = members + 2
    cases = np.arange(below.shape[0] * below.shape[1]).reshape(*below.shape[:2], 1)
    shares, first = (weights / (tied + 1)).ravel(), (cases * bins + below).ravel()
    added, taken_off = (np.bincount(at, shares, cases.size * bins) for at in (first, first + tied.ravel() + 1))
    return (added - taken_off).reshape(*below.shape[:2], bins).cumsum(-1)[..., :-1].clip(min=0)


def _event_sums(members: np.ndarray, truth: np.ndarray, weights: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """(forecast, column, threshold, 3): the weighted sums of the Brier score, the probability and the outcome."""
    count = members.shape[1]
    sums = np.full((len(truth), len(weights), *thresholds.shape, 3), np.nan)
    for channel in np.flatnonzero(np.isfinite(thresholds).any(1)):
        is_known = ~np.isnan(truth[:, channel] + members[:, :, channel].max(1))
        for index, least in enumerate(thresholds[channel] * (1 - _ROUNDING)):
            probability, outcome = (members[:, :, channel] >= least).mean(1), truth[:, channel] >= least
            brier = (probability - outcome) ** 2 - probability * (1 - probability) / max(count - 1, 1)
            sums[:, :, channel, index] = np.moveaxis(
                (np.stack([brier, probability, outcome]) * is_known) @ weights.T, 0, 2
            )
    return sums.reshape(len(truth), len(weights) * len(thresholds), thresholds.shape[1], 3)
