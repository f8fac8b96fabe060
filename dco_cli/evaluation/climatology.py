"""The usual weather for a place, an hour and a season: a baseline, and what anomalies are taken from."""

import math

import numpy as np

from dco_cli.data.dataset import DataSet
from dco_cli.errors import DcoError
from dco_cli.geometry.blocks import block_length, blocks
from dco_cli.models.diurnal import year_angle
from dco_cli.seasons import day_of_year, days_to_nearest, is_unseen, sees_whole_year

_DAY_S = 86400
_MOST_HARMONICS = 2
_DAYS_PER_SAMPLE = 7  # weather stays alike for about this long, so a period holds few independent samples


def harmonics(angle: np.ndarray, count: int) -> np.ndarray:
    """1, and the cosine and sine of each multiple up to `count`, on a new last axis."""
    waves = [wave(n * angle) for n in range(1, count + 1) for wave in (np.cos, np.sin)]
    return np.stack([np.ones_like(angle), *waves], -1)


class Climatology:
    """Each grid point's mean over the training period, by hour of day and by season.

    A period that sees the whole year gets two annual harmonics. In a shorter one, each target gets as many as its data
    supports, and a date outside the period's seasons gets the values of the nearest day within them. A masked point
    has those of the nearest valid one.
    """

    def __init__(self, data: DataSet, targets: list[str], until: np.datetime64) -> None:
        times = data.times[data.times < until]
        if not len(times):
            raise DcoError(f"'{data.name}' has no training period to take a climatology from. Prepare it whole.")
        self._grid = data.grid
        self._hours_s = np.unique(times.astype(np.int64) % _DAY_S)
        self.seen_days = np.unique(day_of_year(times))
        self._has_whole_year = sees_whole_year(self.seen_days)

        samples = len(np.unique(times.astype("datetime64[D]"))) / _DAYS_PER_SAMPLE
        affordable = [count for count in range(1, _MOST_HARMONICS + 1) if samples > _terms(count) + 1]
        counts = [_MOST_HARMONICS] if self._has_whole_year else [0, *affordable]
        fits, residuals = self._fit(data, targets, times, counts)
        chosen = np.zeros(len(targets), int)
        if len(counts) > 1:
            chosen = np.argmin([_akaike(residuals[n], _terms(count), samples) for n, count in enumerate(counts)], 0)
        # For each target, its number of harmonics and its coefficients, (terms, points).
        self._fits = [(counts[n], fits[n][:, target]) for target, n in enumerate(chosen)]

    def _fit(
        self, data: DataSet, targets: list[str], times: np.ndarray, counts: list[int]
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Least squares for each count of harmonics, in one pass over the data.

        Returns the coefficients, each (terms, targets, points), and each target's sum of squared residuals.
        """
        bases = [self._basis(times, count) for count in counts]
        solutions = [np.linalg.pinv(basis, rcond=1e-6) for basis in bases]
        fits = [np.zeros((basis.shape[1], len(targets), data.grid.size)) for basis in bases]
        total, is_valid = np.zeros(len(targets)), data.is_valid(targets)
        usual = _point_means(data, targets, len(times)) if data.manifest.with_holes else None
        for block in blocks(len(times), block_length(len(targets), data.grid)):
            fields = data.read_filled(targets, block)
            if usual is not None:
                fields = np.where(np.isnan(fields), usual, fields)
            for fit, solution in zip(fits, solutions, strict=True):
                fit += (solution[:, block] @ fields.reshape(len(fields), -1)).reshape(fit.shape)
            if len(counts) > 1:
                total += data.grid.mean_square(fields * is_valid).sum(0)
        if len(counts) == 1:
            return fits, []
        residuals = []
        for basis, fit in zip(bases, fits, strict=True):
            fitted = np.tensordot(np.linalg.qr(basis, "r"), fit, 1)  # as long as the fit at all times would be
            residuals.append(
                total - data.grid.mean_square(fitted.reshape(-1, len(targets), *data.grid.shape) * is_valid).sum(0)
            )
        return fits, residuals

    def _basis(self, times: np.ndarray, count: int) -> np.ndarray:
        """(times, terms): `count` annual harmonics for each hour of day. An hour never seen counts as the nearest."""
        seconds = times.astype(np.int64)
        apart = np.abs((seconds[:, None] - self._hours_s + _DAY_S // 2) % _DAY_S - _DAY_S // 2)
        hours = np.eye(len(self._hours_s))[apart.argmin(1)]
        if not self._has_whole_year:
            seconds = seconds + _DAY_S * days_to_nearest(self.seen_days, day_of_year(times))
        return (hours[:, :, None] * harmonics(year_angle(seconds), count)[:, None]).reshape(len(times), -1)

    def __call__(self, times: np.ndarray) -> np.ndarray:
        """(times, targets, rows, columns)"""
        fields = np.stack([self._basis(times, count) @ fit for count, fit in self._fits], 1, dtype=np.float32)
        return fields.reshape(len(times), len(self._fits), *self._grid.shape)

    def knows_season(self, times: np.ndarray) -> np.ndarray:
        return ~is_unseen(self.seen_days, day_of_year(times))


def _point_means(data: DataSet, targets: list[str], count: int) -> np.ndarray:
    """(target, row, column): over the first so many times, to stand in for a hole. With no value, the field's mean."""
    sums, counts = np.zeros((2, len(targets), *data.grid.shape))
    for block in blocks(count, block_length(len(targets), data.grid)):
        fields = data.read_filled(targets, block)
        sums += np.nansum(fields, 0, np.float64)
        counts += (~np.isnan(fields)).sum(0)
    overall = np.array([data.manifest.moments[name].mean for name in targets])[:, None, None]
    return np.where(counts > 0, sums / counts.clip(min=1), overall).astype(np.float32)


def _terms(harmonic_count: int) -> int:
    return 1 + 2 * harmonic_count


def _akaike(residual: np.ndarray, terms: int, samples: float) -> np.ndarray:
    """Akaike's information criterion, with its correction for few samples. The least marks the best fit."""
    penalty = 2 * terms * samples / (samples - terms - 1)
    return samples * np.log(residual.clip(min=math.ulp(0))) + penalty
